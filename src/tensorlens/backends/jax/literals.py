"""Find the user's own number behind a scalar that JAX has rounded.

A jaxpr may have been traced long ago, so the original is looked for by its value: on its line
first, and then in all that the call can reach.
"""

from __future__ import annotations

import dis
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any

import numpy as np

from tensorlens.arrays.registry import is_a
from tensorlens.backends.jax.given import NUMBERS, Caller, Given
from tensorlens.backends.jax.operators import OPERATORS
from tensorlens.backends.jax.places import Place
from tensorlens.core.dtypes import host_dtype
from tensorlens.operations.calls import Call, Role, Site
from tensorlens.tracing.reach import peek
from tensorlens.tracing.sites import source_of
from tensorlens.tracing.tracer import Tracer

# A constant with no more bits than this, such as 0, 1 or 0.375, turns up everywhere by chance.
_SHORT_BITS = 4


class LiteralFinder:
    """For one computation."""

    def __init__(self, caller: Caller, given: Given) -> None:
        self._caller, self._given, self._tracer = caller, given, caller.tracer

    def original(self, value: Any, dtype: Any, place: Place, is_argument: bool) -> Any:
        number = np.asarray(value).item()
        if np.asarray(value).dtype.itemsize > dtype.itemsize and is_a(
            value, (np.ndarray, np.generic)
        ):
            return value  # JAX has yet to narrow it
        if not host_dtype(dtype).format or number != number:
            return number
        if is_argument and (same := _matches(number, dtype, self._operands)):
            return self._chosen(same, value)
        may_be_leaked = self._caller.plan is None and self._given.has_leaked
        if is_argument and (may_be_leaked or self._caller.is_blind):
            return _stranger(value)
        for candidates in self._candidates(number, dtype, place):
            if (same := _matches(number, dtype, candidates)) and not self._are_rivals(same):
                return self._chosen(same, value)
        if self._has_doubtful:  # a library may have worked it out from that
            return _stranger(value)
        key = repr(number), dtype
        is_rounded = is_a(value, (np.ndarray, np.generic)) and dtype.itemsize < 8
        if is_rounded and key not in self._given.constants and _is_long(number) and abs(number) % 1:
            report_constant(self._tracer, np.array(number, dtype), place.site)
        return self._tracer.admitted_number(self._given.constants.setdefault(key, number))

    def _candidates(self, number: Any, dtype: Any, place: Place) -> Iterator[Iterable[Any]]:
        if place.at is not None:
            yield self._given.numbers.get(place.site, ())
            if dtype.name not in source_of(place.site):  # or the user has rounded it on purpose
                yield _numbers_by_line(place.frames[place.at][0]).get(place.site.line, ())
        if _is_long(number):
            yield [x for code, _ in place.frames for x in code.co_consts if type(x) is float]
            yield self._in_reach

    def _are_rivals(self, same: list[Any]) -> bool:
        """Whether these are several constants, as 0.1 is when written to more digits."""
        return any(x != same[0] for x in same) and all(map(self._caller.is_constant, same))

    def _chosen(self, same: list[Any], value: Any) -> Any:
        ledger = self._tracer.ledger
        computed = [x for x in same if not (is_a(x, int) or self._caller.is_constant(x))]
        is_open = any(x != same[0] for x in same)
        if ledger and any(map(ledger.is_doubtful, computed)):
            is_open |= any(ledger.differ(x, computed[-1]) for x in same)
        return _stranger(value) if is_open else (computed or same)[-1]

    @cached_property
    def _operands(self) -> list[Any]:
        return list(filter(_is_scalar, peek(self._caller.operands)))

    @cached_property
    def _in_reach(self) -> list[Any]:
        return [x for x in self._caller.in_reach if _is_scalar(x) and type(x) is not int]

    @cached_property
    def _has_doubtful(self) -> bool:
        ledger = self._tracer.ledger
        if ledger is None or not ledger.has_doubtful_scalars:
            return False
        return any(map(ledger.is_doubtful, self._in_reach))


def report_constant(tracer: Tracer, array: np.ndarray, site: Site) -> None:
    """It is data. Two runs that are compared may have rounded it apart, though."""
    call = Call(OPERATORS.get("constant"), None, (array,), {}, site, Role.SOURCE, is_literal=True)
    tracer.report(call, array)


def _stranger(value: Any) -> Any:
    """Return a float that the audit has not been told of, which it takes for unchecked."""
    return np.array(value)[()]


def _is_scalar(x: Any) -> bool:
    return is_a(x, NUMBERS) or (is_a(x, np.ndarray) and not x.shape and x.dtype.kind in "fc")


def _is_long(number: Any) -> bool:
    return math.isfinite(abs(number)) and bool(math.frexp(abs(number))[0] * 2**_SHORT_BITS % 1)


def _matches(number: Any, dtype: Any, candidates: Iterable[Any]) -> list[Any]:
    """Return those that are this number, or else those that round to it."""
    held = [(x, np.asarray(x)) for x in candidates]
    held = [
        (x, y) for x, y in held if y.dtype != object and (y.dtype.kind != "c" or dtype.kind == "c")
    ]
    equal = [x for x, y in held if y.item() == number]
    return equal or [x for x, y in held if y.astype(dtype).item() == number]


@lru_cache(maxsize=256)
def _numbers_by_line(code: CodeType) -> dict[int, list[Any]]:
    found = defaultdict(list)
    for each in dis.get_instructions(code):
        if each.opname.startswith("LOAD_") and type(each.argval) in (int, float) and each.positions:
            found[each.positions.lineno or 0].append(each.argval)
    return dict(found)
