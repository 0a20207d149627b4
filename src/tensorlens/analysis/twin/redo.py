"""Run one operation again in high precision."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import count
from operator import add, mul, sub, truediv
from typing import Any

import numpy as np

from tensorlens.analysis.twin.alignment import align
from tensorlens.analysis.twin.conform import Misshapen, conform
from tensorlens.arrays import Block
from tensorlens.arrays.backend import Rerun
from tensorlens.arrays.registry import (
    HOST_LIBRARY,
    engine,
)
from tensorlens.arrays.spaces import CACHED_BLOCK, HOST_SPACE, Space, in_float64
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.faults import Unsupported
from tensorlens.core.trees import (
    leaves,
    map_arguments,
    map_leaves,
)
from tensorlens.operations.calls import Call
from tensorlens.operations.entry import INTEGER_ARITHMETIC, Kind, Trait, Use
from tensorlens.precision import DoubleWord, NoRule
from tensorlens.precision.errors import Declined
from tensorlens.precision.words import EXACT_INTEGERS

# A float64 estimate this far from the 64-bit result can only mean that the result wrapped.
_WRAPPED = 2.0**62
_UFUNCS: dict[object, np.ufunc] = {
    add: np.add,
    sub: np.subtract,
    mul: np.multiply,
    truediv: np.divide,
}
_NO_RULE = "there is no rule for it beyond float64"

Choose = Callable[[Value], Twin | None]


@dataclass(slots=True)
class Redo:
    """A call that has run, with its operands as they were before it."""

    call: Call
    operands: dict[int, Value]  # by the id of the user's object
    result: Any
    outputs: list[Value | None]  # the result's leaves, then the operands changed in place
    space: Space = HOST_SPACE
    double: bool = False
    has_floats: bool = False
    wants_floats: bool = False
    integers_as_floats: bool = False
    no_rule: str = ""  # why float64 had to do where double words were called for
    # The results from operands in a short format: rounded to it, or with True, truncated.
    from_shortened: dict[bool, list[Twin | None]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        has_low_words = is_float64 = False
        self.space, self.has_floats, self.wants_floats = HOST_SPACE, False, False
        for each in self.outputs:
            if each is not None:
                self.space = each.space if self.space is HOST_SPACE else self.space
                self.wants_floats |= each.is_float
                is_float64 |= each.dtype.part == "float64"
        for each in self.operands.values():
            self.space = each.space if self.space is HOST_SPACE else self.space
            self.has_floats |= each.is_float and each.location is not None
            has_low_words |= each.twin is not None and each.twin.lo is not None
        if is_float64:
            self.double = has_low_words or self.call.operator.kind not in (Kind.CAST, Kind.MOVE)
        elif not self.wants_floats:
            self.double = has_low_words
        self.double |= self.call.operator.has(Trait.CUTS_RANK)

    def run(self, choose: Choose) -> list[Twin | None]:
        """Return a twin for each output. `choose` gives an operand's twin; None for the real."""
        if self.call.is_ieee and (twins := self._in_numpy(choose)):
            return twins
        if (source := self._cast_source()) is not None:
            twin = choose(source) or _exactly(source)
            return [conform(twin, x, self._keeps_fractions) if x else None for x in self.outputs]
        found = self._attempt(choose)
        twins = list(map(self._conformed, found, count()))
        align(self.call.operator.operation, twins, self.outputs)
        if not self.wants_floats and self.call.operator.operation.can_wrap:
            return self._unwrapped(choose, twins)
        return twins

    def _in_numpy(self, choose: Choose) -> list[Twin | None]:
        """Do arithmetic on real floats here: numpy starts sooner, and widens as it goes."""
        output, rule = self.outputs[0], self.call.operator.operation.reference
        if not (output and output.dtype.kind == "f" and self.operands and callable(rule)):
            return []
        if self.space is not HOST_SPACE or (self.double and output.real.size > CACHED_BLOCK):
            return []
        terms = []
        for each in self.call.args:
            if (value := self.operands.get(id(each))) is not None:
                if value.dtype.kind != "f":
                    return []
                if (twin := choose(value)) is None:
                    hi, lo = value.widened() if self.double else value.real, None
                elif (hi := twin.hi).dtype.kind != "f":
                    return []
                else:
                    lo = twin.lo
                if self.double:
                    hi = DoubleWord(hi, HOST_SPACE.zeros_like(hi) if lo is None else lo)
                terms.append(hi)
            elif type(each) is float or (type(each) is int and abs(each) <= EXACT_INTEGERS):
                terms.append(float(each))
            else:
                return []
        if self.double:
            found = rule(*terms)
            twin = Twin(found.hi, found.lo)
        else:
            twin = Twin(in_float64(_UFUNCS[rule], *terms))
        return [conform(twin, output), *[None] * (len(self.outputs) - 1)]

    def has_made(self, words: Iterable[Block | None], space: Space) -> bool:
        """Whether each of these arrays has memory of its own, which no operand shares."""
        given: list[Block] = []
        for value in self.operands.values():
            given += (value.real, *(value.twin or ()), *(value.perturbed or ()))
        for word in words:
            if word is not None and space.may_overlap(word, given):
                return False
            given.append(word)
        return True

    @property
    def can_pick(self) -> bool:
        """Whether the call is pointwise, on arrays and numbers. A list would be broadcast too."""
        given = (*self.call.args, *self.call.kwargs.values())
        has_list = any(id(x) not in self.operands and hasattr(x, "__len__") for x in given)
        return self.call.operator.operation.is_pointwise and not has_list

    def picked(self, pick: Callable[[Block], Block]) -> Redo:
        """Return the same call, on some elements of each of its arrays."""

        def of(value: Value) -> Value:
            if not value.shape:
                return value
            few = value.mapped(pick)
            few.location = value.location
            few.perturbed = value.perturbed and value.perturbed.mapped(pick)
            return few

        operands = {key: of(value) for key, value in self.operands.items()}
        return Redo(self.call, operands, self.result, [x and of(x) for x in self.outputs])

    @property
    def _keeps_fractions(self) -> bool:
        """Whether a library has truncated a scalar for an integer array, here or earlier."""
        twins = ((x.space, x.twin) for x in self.operands.values() if x.dtype.kind == "i")
        return bool(self.call.narrowed) or any(
            twin and space.dtype_name(twin.hi) == "float64" for space, twin in twins
        )

    def _conformed(self, twin: Twin | None, at: int) -> Twin | None:
        output = self.outputs[at]
        if output is None or twin is None:
            return None
        if not self.call.overwrites and _shape(twin.hi) != output.shape:
            if at:
                return None  # a workspace or a saved statistic, which differs by kernel
            raise Misshapen("its result has another shape")
        return conform(twin, output, not output.is_float and self._keeps_fractions)

    def _cast_source(self) -> Value | None:
        call = self.call
        if call.operator.kind is not Kind.CAST or call.operand(Use.INDEX) is not None:
            return None
        if call.operator.has(Trait.TO_PYTHON) and len(call.args) > 1:
            return None  # it picks one element
        source = call.operand(Use.STORED if call.operator.has(Use.STORED) else Use.DATA)
        return self.operands.get(id(source))

    def _attempt(self, choose: Choose) -> list[Twin | None]:
        if not self.double:
            return self._call(choose)
        try:
            return self._call(choose)
        except NoRule as refusal:
            self.double = False
            reason = str(refusal) if isinstance(refusal, Declined) else _NO_RULE
        if self.call.operator.has(Trait.WORDWISE):
            return self._word_by_word(choose)
        if any(x and x.dtype.part == "float64" for x in self.outputs):
            self.no_rule = reason
        return self._call(choose)

    def _word_by_word(self, choose: Choose) -> list[Twin | None]:
        def low_word(value: Value) -> Twin | None:
            twin = choose(value)
            if not value.is_float:
                return twin
            has_one = twin is not None and twin.lo is not None
            return Twin(twin.lo if twin and has_one else value.space.xp.zeros_like(value.widened()))

        highs, call = self._call(choose), self.call
        key = call.operator.key_of(Use.STORED, call.args, call.kwargs)
        if key is not None:  # the constants that it stores have no low word
            stored = map_leaves(
                lambda x: x if getattr(self.operands.get(id(x)), "is_float", False) else 0,
                call.operand(Use.STORED),
            )
            args = [stored if at == key else x for at, x in enumerate(call.args)]
            kwargs = {name: stored if name == key else x for name, x in call.kwargs.items()}
            self.call = replace(call, args=args, kwargs=kwargs)
        try:
            lows = self._call(low_word)
        finally:
            self.call = call
        return [hi and lo and Twin(hi.hi, lo.hi) for hi, lo in zip(highs, lows, strict=True)]

    def _call(self, choose: Choose) -> list[Twin | None]:
        call = self.call
        mutated, arguments = list(map(id, call.mutates)), {}
        for key, value in self.operands.items():
            if key in mutated and (resized := self._resized(value)):
                arguments[key] = self._argument(resized, None, is_mutated=True)
            else:
                arguments[key] = self._argument(value, choose(value), key in mutated)
        args, kwargs = map_arguments(lambda x: arguments.get(id(x), x), call.args, call.kwargs)
        facts = self.double, self.has_floats, self.wants_floats, self.space.xp is np
        rerun = Rerun(call, args, kwargs, self.result, *facts)
        found = leaves(engine(call.operator.library).redo(rerun))
        returned = len(self.outputs) - len(call.mutates)
        if self.double and call.mutates:
            # A rule changes nothing in place: it returns what the operation would have written.
            if len(found) != len(self.outputs):
                if len(call.mutates) != len(found) or found[0] is None:
                    raise NoRule("it also writes to an operand")
                found = (found if returned == len(found) else [None] * returned) + found
        elif self.double and len(found) != returned:
            raise NoRule("its result has another form")
        else:
            found = found if len(found) == returned else [None] * returned
            found += map(arguments.get, mutated)
        return list(map(_as_twin, found))

    def _resized(self, target: Value) -> Value | None:
        """Return an `out=` as it is now, if the real call has given it another shape."""
        if not any(x is target.source for x in self.call.kwargs.values()):
            return None
        now = next((x for x in self.outputs if x and x.source is target.source), target)
        return None if now.shape == target.shape else now

    def _argument(self, value: Value, twin: Twin | None, is_mutated: bool) -> Any:
        space = value.space
        if twin is None and not value.is_float and not self._widens(value):
            twin = Twin(value.real)
        hi, lo = twin or (value.widened(), None)
        if self.integers_as_floats and value.dtype.kind == "i":
            return space.cast(hi, "float64", copy=True)
        if self.double and value.is_float:
            return DoubleWord(hi, space.zeros_like(hi) if lo is None else lo)
        if value.location is None and (
            self.call.operator.library != HOST_LIBRARY or type(value.source) is float
        ):
            return hi.item()
        return space.copy(hi) if is_mutated else hi

    def _widens(self, integers: Value) -> bool:
        """Indices and packed bits stay as they are; numbers that take part in arithmetic widen."""
        kind = self.call.operator.kind
        is_arithmetic = kind in INTEGER_ARITHMETIC or (
            not self.wants_floats and self.call.operator.operation.can_wrap
        )
        if is_arithmetic or self.call.operator.library == HOST_LIBRARY:
            return not self.call.operator.has(Trait.PACKS)
        return any(x.twin and x.dtype.kind == "i" for x in self.operands.values())

    def _unwrapped(self, choose: Choose, twins: list[Twin | None]) -> list[Twin | None]:
        """Where even 64 bits wrapped round, take a float64 estimate as the twin."""
        if self.double or any(x.is_float for x in self.operands.values()):
            return twins
        self.integers_as_floats = True
        try:
            estimates = self._call(choose)
        except (TypeError, ValueError, IndexError, RuntimeError, Unsupported):
            return twins
        finally:
            self.integers_as_floats = False
        for at, (twin, estimate) in enumerate(zip(twins, estimates, strict=True)):
            if (
                twin
                and estimate
                and 0 not in twin.hi.shape
                and np.shape(estimate.hi) == tuple(twin.hi.shape)
            ):
                rough = self.space.cast(self.space.take(estimate.hi), "float64")
                gap = abs(rough - self.space.cast(twin.hi, "float64")).max()
                twins[at] = Twin(rough) if gap > _WRAPPED else twin
        return twins


def _shape(word: Block) -> tuple[int, ...]:
    return word.shape if type(word) is np.ndarray else tuple(np.shape(word))


def _as_twin(found: Any) -> Twin | None:
    if isinstance(found, DoubleWord):
        return Twin(found.hi, found.lo)
    return None if found is None else Twin(found)


def _exactly(value: Value) -> Twin:
    if value.dtype.kind == "i" and value.dtype.itemsize == 8:
        return Twin(value.real)
    return Twin(value.widened())
