"""Run one operation again in high precision."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorlens.analysis.twin.alignment import align
from tensorlens.analysis.twin.conform import Misshapen, conform
from tensorlens.analysis.twin.libraries import library_named
from tensorlens.analysis.twin.values import Twin, Value
from tensorlens.arrays.memory import HOST, Space
from tensorlens.core.trees import leaves, map_leaves
from tensorlens.operations.calls import Call
from tensorlens.operations.kinds import INTEGER_ARITHMETIC, Kind, can_wrap, kind_of, plain_name
from tensorlens.precision import DoubleWord, NoRule

# A float64 estimate this far from the 64-bit result can only mean that the result wrapped.
_WRAPPED = 2.0**62
# Where a cast finds the values to convert, if not in its first argument.
_CAST_SOURCE = {"copy_": 1, "copyto": 1, "fill": 1, "fill_": 1}

# Plain data movement that has no rule of its own: each word is moved by itself.
_STORES_ITS_LAST = frozenset({"setitem", "fill", "fill_diagonal", "putmask", "copyto"})
_WORD_BY_WORD = _STORES_ITS_LAST | {"getitem", "item", "tolist", "copy"}

Choose = Callable[[Value], Twin | None]


@dataclass(slots=True)
class Redo:
    """An operation that has run, with its operands as they were before it."""

    operation: Call
    operands: dict[int, Value]  # by the id of the user's object
    result: Any
    outputs: list[Value | None]  # the result's leaves, then the operands changed in place
    space: Space = HOST
    double: bool = False
    has_floats: bool = False
    wants_floats: bool = False
    integers_as_floats: bool = False
    no_rule: str = ""  # why float64 had to do where double words were called for

    def __post_init__(self) -> None:
        outputs = [each for each in self.outputs if each is not None]
        operands = self.operands.values()
        self.space = next((x.space for x in (*outputs, *operands) if x.space is not HOST), HOST)
        self.has_floats = any(x.is_float and x.place for x in operands)
        self.wants_floats = any(x.is_float for x in outputs)
        has_low_words = any(x.twin and x.twin.lo is not None for x in operands)
        if any(x.number.part == "float64" for x in outputs):
            moves = kind_of(self.operation.name) in (Kind.CAST, Kind.MOVE)
            self.double = has_low_words or not moves
        elif not self.wants_floats or kind_of(self.operation.name) in (Kind.ADD, Kind.LOG):
            self.double = has_low_words

    def run(self, choose: Choose) -> list[Twin | None]:
        """Return a twin for each output. `choose` gives an operand's words; None for the real."""
        if (source := self._cast_source()) is not None:
            words = choose(source) or _exactly(source)
            return [conform(words, x, self._keeps_fractions) if x else None for x in self.outputs]
        found = self._attempt(choose)
        twins = [self._conformed(words, at) for at, words in enumerate(found)]
        align(plain_name(self.operation.name), twins, self.outputs)
        if not self.wants_floats and can_wrap(self.operation.name):
            return self._unwrapped(choose, twins)
        return twins

    @property
    def _keeps_fractions(self) -> bool:
        """Whether a library has truncated a scalar for an integer array, here or earlier."""
        twins = ((x.space, x.twin) for x in self.operands.values() if x.number.kind == "i")
        return bool(self.operation.narrowed) or any(
            twin and space.dtype_name(twin.hi) == "float64" for space, twin in twins
        )

    def _conformed(self, words: Twin | None, at: int) -> Twin | None:
        output = self.outputs[at]
        if output is None or words is None:
            return None
        if tuple(np.shape(words.hi)) != output.shape and not self.operation.overwrites:
            if at:
                return None  # a workspace or a saved statistic, which differs by kernel
            raise Misshapen("its result has another shape")
        return conform(words, output, self._keeps_fractions)

    def _cast_source(self) -> Value | None:
        operation = self.operation
        if kind_of(operation.name) is not Kind.CAST or "where" in operation.kwargs:
            return None
        if operation.name == "item" and len(operation.args) > 1:
            return None
        at = _CAST_SOURCE.get(operation.name, 0)
        source = operation.args[at] if at < len(operation.args) else None
        return self.operands.get(id(source))

    def _attempt(self, choose: Choose) -> list[Twin | None]:
        if not self.double:
            return self._call(choose)
        try:
            return self._call(choose)
        except NoRule:
            self.double = False
        if self.operation.name in _WORD_BY_WORD:
            return self._word_by_word(choose)
        if any(x and x.number.part == "float64" for x in self.outputs):
            self.no_rule = "there is no rule for it beyond float64"
        return self._call(choose)

    def _word_by_word(self, choose: Choose) -> list[Twin | None]:
        def low_word(value: Value) -> Twin | None:
            words = choose(value)
            if not value.is_float:
                return words
            has_one = words is not None and words.lo is not None
            return Twin(
                words.lo if words and has_one else value.space.xp.zeros_like(value.widened())
            )

        highs, operation = self._call(choose), self.operation
        if operation.name in _STORES_ITS_LAST:  # the constants that it stores have no low word
            *others, stored = operation.args
            stored = map_leaves(
                lambda x: x if getattr(self.operands.get(id(x)), "is_float", False) else 0, stored
            )
            self.operation = replace(operation, args=(*others, stored))
        try:
            lows = self._call(low_word)
        finally:
            self.operation = operation
        return [hi and lo and Twin(hi.hi, lo.hi) for hi, lo in zip(highs, lows, strict=True)]

    def _call(self, choose: Choose) -> list[Twin | None]:
        operation = self.operation
        mutated = {id(each) for each in operation.mutates}
        arguments = {
            key: self._argument(value, choose(value), key in mutated)
            for key, value in self.operands.items()
        }

        def replaced(leaf: Any) -> Any:
            return arguments.get(id(leaf), leaf)

        args, kwargs = map_leaves(replaced, (operation.args, operation.kwargs))
        found = leaves(library_named(operation.library).redo(self, args, kwargs))
        returned = len(self.outputs) - len(operation.mutates)
        if self.double and operation.mutates:
            # A rule changes nothing in place: it returns what the operation would have written.
            if len(operation.mutates) != len(found) or found[0] is None:
                raise NoRule("it also writes to an operand")
            found = (found if returned == len(found) else [None] * returned) + found
        else:
            found = found if len(found) == returned else [None] * returned
            found += [arguments.get(id(each)) for each in operation.mutates]
        return [_as_words(each) for each in found]

    def _argument(self, value: Value, words: Twin | None, is_mutated: bool) -> Any:
        space = value.space
        if words is None and not value.is_float and not self._widens(value):
            words = Twin(value.real)
        hi, lo = words or (value.widened(), None)
        if self.integers_as_floats and value.number.kind == "i":
            return space.cast(hi, "float64", copy=True)
        if self.double and value.is_float:
            if space.dtype_name(hi) != "float64":
                raise NoRule("complex numbers")
            return DoubleWord(hi, space.xp.zeros_like(hi) if lo is None else lo)
        if value.place is None and (
            self.operation.library != "numpy" or type(value.source) is float
        ):
            return hi.item()
        return space.copy(hi) if is_mutated else hi

    def _widens(self, integers: Value) -> bool:
        """Indices and packed bits stay as they are; numbers that take part in arithmetic widen."""
        kind = kind_of(self.operation.name)
        is_arithmetic = kind in INTEGER_ARITHMETIC or (
            not self.wants_floats and can_wrap(self.operation.name)
        )
        if is_arithmetic or self.operation.library == "numpy":
            return not self.operation.name.endswith("packbits")
        return any(x.twin and x.number.kind == "i" for x in self.operands.values())

    def _unwrapped(self, choose: Choose, twins: list[Twin | None]) -> list[Twin | None]:
        """Where even 64 bits wrapped round, take a float64 estimate as the twin."""
        if self.double or any(x.is_float for x in self.operands.values()):
            return twins
        self.integers_as_floats = True
        try:
            estimates = self._call(choose)
        except (TypeError, ValueError, IndexError, RuntimeError):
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


def _as_words(found: Any) -> Twin | None:
    if isinstance(found, DoubleWord):
        return Twin(found.hi, found.lo)
    return None if found is None else Twin(found)


def _exactly(value: Value) -> Twin:
    if value.number.kind == "i" and value.number.itemsize == 8:
        return Twin(value.real)
    return Twin(value.widened())
