"""The twin of a call that cannot be watched, from making it again on other numbers.

In float64 there is nothing wider to run. A run that rounds every operation one way then stands in
for the truth: it is as far from the real run as rounding can take it, and mostly further.
"""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from tensorlens.analysis.error import ordinary, suspect
from tensorlens.analysis.twin.spreads import (
    NEGLIGIBLE,
    conformed,
    difference,
    distance,
    is_negligible,
    is_orthonormal,
    last_bit,
    plus,
    scattered,
    unit_of,
    widened,
)
from tensorlens.arrays.registry import is_a, value_of, whole_library
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.faults import Unsupported, attempt, tolerate
from tensorlens.core.rounding import rounded
from tensorlens.core.worker import in_worker
from tensorlens.operations.entry import Trait
from tensorlens.tracing.whole_calls import Repetition, WholeCall

Key = tuple[str, int]
World = dict[Key, Any]  # what one run gives, where that has the real result's shape

# A low word is put into the high one at this many times its size, and its effect scaled back.
_LEVER = 2.0**12
_NUDGES = 2**4, 2**10, 2**16  # in ulps
_TIE = 8  # roundoffs from halfway, within which either way is right
_PATIENCE = 60  # seconds for the worker, and so many more for each that the call takes here
_NOT_REPEATABLE = "it gives another result each time. If it draws random numbers, set its seed"
_NOT_UNIQUE = "its result is not unique: another order, or another basis, is as right"
_STOPS_EARLY = (
    "it iterates up to a tolerance, and a run that rounds otherwise ends a relative {:.1g} away"
)


class Estimate(NamedTuple):
    twin: Twin
    local: Twin  # from the real operands
    is_measured: bool
    overstated: float = 1.0  # by up to this factor
    overflows: bool = False


class Repeats:
    """The runs of one call. Each is made when it is first needed."""

    def __init__(self, whole: WholeCall, operands: dict[int, Value], real: World) -> None:
        self._whole, self._operands, self._real = whole, operands, real
        self._seconds = 0.0
        self._has_twin = any(x.twin for x in operands.values())
        self._codes = {x for x in operands.values() if not (x.is_float or whole.is_data(x.source))}

    def estimate(self, key: Key, output: Value, is_attribute: bool) -> Estimate:
        real: Any = output.widened()
        if any(x.twin and (x.twin.hi != x.real).any() for x in self._codes):
            raise Unsupported("it is given labels or indices that rounding has decided")
        if (nearest := self.nearest.get(key)) is None:
            raise Unsupported("in float64 its result has another form")
        if not output.is_float:
            wrapped = None if is_attribute else self._unwrapped(key, output)
            return wrapped or self._of_choices(key, real, is_attribute)
        base = widened(nearest)
        shifts = [difference(each[key], base) for each in self._directed if key in each]
        shift = shifts[0] if shifts else np.zeros_like(base)
        spread = np.max(np.abs([shift, *shifts]), 0)
        # One direction may leave an element as it is. Its rounding counts all the same.
        shift = np.where(shift == 0, shifts[-1], shift) if shifts else shift
        local = widened(self._local.get(key, real))
        if is_negligible(spread + unit_of(nearest) * abs(base), real, base, output.dtype.unit):
            found = Estimate(Twin(base), Twin(local), True)
        elif not shifts:
            raise Unsupported("it fails when the processor rounds up or down")
        elif (
            is_attribute
            and not output.location
            and all(np.array_equal(x.get(key, real), real) for x in self._all)
        ):
            return Estimate(Twin(real), Twin(real), True)
        elif not spread.any() and (copied := self._copied(key, base)):
            return Estimate(copied, Twin(real), True)
        else:
            shift = shift + last_bit(base, spread, unit_of(nearest))
            twin, own = (
                plus(base, shift + self._effect_of_low_words(key, base)),
                plus(local, shift),
            )
            overflows = bool((np.isinf(base) & self._is_finite_when_directed(key)).any())
            found = Estimate(twin, own, False, self._overstated(key, base, spread), overflows)
        u = max(x.dtype.unit for x in (output, *self._operands.values()))
        if distance(real, found.local.hi) > ordinary(u):
            self._require_one_answer(key, real, found.local.hi, u)
        return found

    def ignores(self, scalars: set[Value]) -> bool:
        """Whether the results stay as they are when these operands are far off."""
        other = self._tried(lambda x: 2 * abs(_high(x)) + 1 if x in scalars else _high(x))
        return all(key in other and _is_same(other[key], x) for key, x in self.nearest.items())

    def keeps_shape(self, key: Key) -> bool:
        return key in self.nearest and (self._levered is None or key in self._levered)

    def is_steady(self, key: Key) -> bool:
        """Whether a label, or anything else that is no number, is the same in every run."""
        real = self._real[key]
        return key in self.nearest and all(_is_same(x[key], real) for x in self._all if key in x)

    def _of_choices(self, key: Key, real: np.ndarray, is_attribute: bool) -> Estimate:
        found = (np.asarray(x[key]) for x in self._all if key in x)
        other = next((x for x in found if not np.array_equal(x, real)), real)
        if other is not real and not np.array_equal(self._repeated.get(key, ()), real):
            raise Unsupported(_NOT_REPEATABLE)
        if other is not real and is_attribute:
            raise Unsupported("rounding decides some of the labels or indices that it keeps")
        is_measured = all(np.array_equal(x.get(key, other), other) for x in self._all)
        return Estimate(Twin(other.astype(real.dtype)), Twin(real), is_measured, math.inf)

    def _unwrapped(self, key: Key, output: Value) -> Estimate | None:
        """Integers that have wrapped round show when the call is given floats."""
        operands = self._operands.values()
        if output.dtype.kind != "i" or not any(
            x.dtype.kind == "i" and x.location for x in operands
        ):
            return None
        found, real = self._in_floats.get(key), output.widened()
        if cast := _before_a_cast(output, operands):
            return Estimate(cast, cast, True)
        if not _is_float(found := np.asarray(found)) or found.shape != real.shape:
            return None
        wraps = abs(found - real) >= 2.0 ** (8 * output.dtype.itemsize - 1)
        twin = Twin(np.where(wraps, found.round(), real))
        return Estimate(twin, twin, True) if (wraps & np.isfinite(found)).any() else None

    def _require_one_answer(self, key: Key, real: np.ndarray, other: np.ndarray, u: float) -> None:
        if key not in self._repeated or distance(real, widened(self._repeated[key])) > ordinary(u):
            raise Unsupported(_NOT_REPEATABLE)
        apart = distance(real, other)
        is_reordered = distance(np.sort(real, None), np.sort(other, None)) < apart * NEGLIGIBLE**2
        is_basis = apart > 1 / 8 and all(is_orthonormal(x, u) for x in (real, other))
        if is_reordered or is_basis:
            raise Unsupported(_NOT_UNIQUE)
        if apart > suspect(u) / 4 and (self._whole.is_iterative or self._calls_a_solver):
            raise Unsupported(_STOPS_EARLY.format(apart))

    def _overstated(self, key: Key, base: np.ndarray, spread: np.ndarray) -> float:
        """Errors of one sign add up faster than those of rounding to nearest.

        Operands that are moved a little draw those anew, though not always. A move each way
        cancels the true change, and leaves the errors of three runs.
        """
        size = distance(base + spread, base)
        if size <= ordinary(unit_of(base)):
            return math.inf
        pairs = ((a[key], b[key]) for a, b in self._nudged if key in a and key in b)
        draws = [distance((widened(a) + b) / 2, base) for a, b in pairs]
        drawn = sum(min(each, 1.0) for each in draws) / len(_NUDGES)
        return max(min(size, 1.0) / drawn, 1.0) if drawn else math.inf

    def _effect_of_low_words(self, key: Key, base: np.ndarray) -> Any:
        if self._levered is None:
            return 0.0
        if key not in self._levered:
            raise Unsupported("the form of its result hangs on the last bits of what it takes")
        return difference(self._levered[key], base) / _LEVER

    def _is_finite_when_directed(self, key: Key) -> Any:
        """An overflow that is rounded towards zero gives the largest number."""
        return np.any([np.isfinite(each[key]) for each in self._directed if key in each], 0)

    def _copied(self, key: Key, base: np.ndarray) -> Twin | None:
        """Return the twins of the operands' values, if the result holds nothing else."""
        found = base if self._levered is None else self._levered.get(key)
        sources = [x for x in self._operands.values() if x.dtype.kind in "fi"]
        if found is None or base.dtype.kind == "c":
            return None
        constants = np.array([0.0, *(x for x in self._whole.numbers if type(x) is float)])
        known, highs, lows = (
            np.concatenate([np.ravel(x) for x in (*map(pick, sources), rest)], dtype=float)
            for pick, rest in ((_with_lever, constants), (_high, constants), (_low, constants * 0))
        )
        known, highs, lows = (np.r_[x, -x] for x in (known, highs, lows))
        order = np.argsort(known)
        at = order[np.searchsorted(known, found, sorter=order).clip(0, len(known) - 1)]
        is_number = np.isfinite(base)
        if not ((known[at] == found) & (highs[at] == base) | ~is_number).all():
            return None
        return Twin(base, None if self._levered is None else np.where(is_number, lows[at], 0.0))

    @cached_property
    def nearest(self) -> World:
        start = time.perf_counter()
        found = self._run(_high)
        self._seconds = time.perf_counter() - start
        return found

    @cached_property
    def _directed(self) -> list[World]:
        """The one that goes further comes first, for all results, since they belong together."""

        def reach(world: World) -> float:
            floats = (key for key in world.keys() & self.nearest.keys() if _is_float(world[key]))
            return sum(min(distance(world[x], self.nearest[x]), 1.0) for x in floats)

        worlds = [x for upwards in (True, False) if (x := self._rounded(upwards))]
        if worlds and any(x.perturbed for x in self._operands.values()):
            worlds.append(self._tried(_past_dropped_terms))
        return sorted(worlds, key=reach, reverse=True)

    def _rounded(self, upwards: bool) -> World:
        """The worker has other threads and settings, so only its own difference counts."""
        if not self.nearest:
            return {}
        numbers, keys = self._numbers(_high), list(self._real)
        work = partial(_run_rounded, self._whole.again, numbers, keys, upwards)
        try:
            found = in_worker(work, _PATIENCE * (1 + self._seconds))
        except Exception as error:
            tolerate(error)
            return {}
        plain, world = (dict(self._matched(each)) for each in found)
        for key in world.keys() & plain.keys() & self.nearest.keys():
            if _is_float(world[key]):
                moved = self.nearest[key] + (widened(world[key]) - plain[key])
                world[key] = np.where(np.isfinite(moved), moved, world[key])
        return world

    @cached_property
    def _calls_a_solver(self) -> bool:
        """A distribution's `fit`, say, hands its work to an optimizer."""
        work = partial(_modules_called, self._whole.again, self._numbers(_high))
        try:
            modules = in_worker(work, _PATIENCE * (1 + self._seconds))
        except Exception as error:
            tolerate(error)
            return False
        return any(
            (x := whole_library(name.partition(".")[0])) and x.iterates(name) for name in modules
        )

    @cached_property
    def _levered(self) -> World | None:
        has_low_words = any(x.twin and x.twin.lo is not None for x in self._operands.values())
        return self._tried(_with_lever) if has_low_words else None

    @cached_property
    def _all(self) -> list[World]:
        return [self.nearest, *self._directed, self._levered or {}]

    @cached_property
    def _local(self) -> World:
        return self._tried(Value.widened) if self._has_twin else self.nearest

    @cached_property
    def _repeated(self) -> World:
        return self._tried(lambda x: x.real, is_wide=False)

    @cached_property
    def _in_floats(self) -> World:
        def floats(number: Any) -> Any:
            value = self._operands.get(id(number))
            is_data = value and value.location and value not in self._codes
            return (
                _high(value) * 1.0
                if value and is_data and value.dtype.kind == "i"
                else _copy(number)
            )

        try:
            parts = self._whole.again(list(map(floats, self._whole.numbers)), True)
        except Exception as error:
            tolerate(error)
            return {}
        return {key: part.value for key, part in parts.items()}

    @cached_property
    def _nudged(self) -> list[list[World]]:
        return [[self._tried(partial(_moved, x)) for x in (ulps, -ulps)] for ulps in _NUDGES]

    def _tried(self, choose: Callable[[Value], Any], is_wide: bool = True) -> World:
        try:
            return self._run(choose, is_wide)
        except Exception as error:
            tolerate(error)
            return {}

    def _run(self, choose: Callable[[Value], Any], is_wide: bool = True) -> World:
        parts = self._whole.again(self._numbers(choose), is_wide)
        return dict(self._matched({key: part.value for key, part in parts.items()}))

    def _numbers(self, choose: Callable[[Value], Any]) -> list[Any]:
        """An object keeps its real codes: compiled code trusts them to fit its other arrays."""

        def copied(number: Any) -> Any:
            value = self._operands.get(id(number))
            is_replaced = value and value not in self._codes
            return _like(choose(value), value) if value and is_replaced else _copy(number)

        return list(map(copied, self._whole.numbers))

    @cached_property
    def _ties(self) -> dict[Key, tuple[np.ndarray, np.ndarray]]:
        """Where a call rounds a value that lies halfway, and the side that the real run took."""
        if Trait.TIES not in self._whole.operation.traits:
            return {}
        runs = (self._whole.again(self._numbers(partial(_scaled, x)), True) for x in (_TIE, -_TIE))
        up, down = (dict(self._alike({k: x.value for k, x in parts.items()})) for parts in runs)
        found = {}
        for key in (x for x in up.keys() & down.keys() if _is_float(up[x])):
            real, a, b = np.asarray(self._real[key]), up[key], down[key]
            side = np.where(abs(a - real) < abs(b - real), a, b)
            is_taken = abs(side - real) <= _TIE * unit_of(real) * abs(real)
            found[key] = is_taken & (abs(a - b) > _TIE**2 * unit_of(real) * abs(real)), side
        return found

    def _matched(self, results: World) -> Iterable[tuple[Key, Any]]:
        for key, found in self._alike(results):
            yield key, np.where(*self._ties[key], found) if key in self._ties else found

    def _alike(self, results: World) -> Iterable[tuple[Key, Any]]:
        for key in self._real.keys() & results.keys():
            real, found = self._real[key], results[key]
            ours, theirs = value_of(real, integers=True), value_of(found, integers=True)
            if ours is None:
                yield key, found
            elif theirs and ours.shape == theirs.shape and ours.is_float == theirs.is_float:
                yield key, conformed(theirs.real, ours.real) if ours.is_float else theirs.real


def _run_rounded(
    again: Repetition, numbers: list[Any], keys: list[Key], upwards: bool
) -> list[World]:
    """The plain run comes first, so that what the library caches is not rounded one way."""
    runs = [again(list(map(_copy, numbers)), True, x) for x in (attempt, partial(rounded, upwards))]
    return [{key: parts[key].value for key in keys if key in parts} for parts in runs]


def _modules_called(again: Repetition, numbers: list[Any]) -> set[str]:
    found = set()

    def note(frame: FrameType, *_: object) -> None:
        found.add(frame.f_globals.get("__name__", ""))

    sys.settrace(note)
    try:
        again(numbers, True)
    finally:
        sys.settrace(None)
    return found


def _before_a_cast(output: Value, operands: Iterable[Value]) -> Twin | None:
    """Return the column of wider integers that has wrapped round to give the output."""
    real = output.real
    for each in operands:
        if each.dtype.kind == "i" and each.shape[-1:] == output.shape != ():
            for column in _high(each).reshape(-1, real.size) if real.size else ():
                if (column != real).any() and (column.astype(real.dtype) == real).all():
                    return Twin(column.copy())
    return None


def _high(value: Value) -> np.ndarray:
    high: np.ndarray = value.twin.hi if value.twin else value.widened()
    return high


def _low(value: Value) -> np.ndarray:
    twin = value.twin
    return np.zeros(value.shape) if twin is None or twin.lo is None else twin.lo


def _with_lever(value: Value) -> np.ndarray:
    return _high(value) + _LEVER * _low(value) if value.is_float else _high(value)


def _scaled(roundoffs: int, value: Value) -> np.ndarray:
    return _high(value) * (1 + roundoffs * value.dtype.unit) if value.is_float else _high(value)


def _moved(most_ulps: int, value: Value) -> np.ndarray:
    high = _high(value)
    if not (value.is_float and value.shape):
        return high
    ulps = np.round(scattered(high.real * (2 * abs(most_ulps) + 1)) * most_ulps)
    return np.where(high.real != 0, high + ulps * np.nan_to_num(np.spacing(high.real)), high)


def _past_dropped_terms(value: Value) -> np.ndarray:
    """Move by an ulp each twin that may have dropped a term, as the real value has."""
    high, other = _high(value), value.perturbed
    if other is None or not value.is_float:
        return high
    is_blind = (other.hi != high) | (False if other.lo is None else other.lo != _low(value))
    return np.where(is_blind, np.where(high == 0, other.hi, high * (1 + 2.0**-52)), high)


def _like(chosen: Any, value: Value) -> Any:
    """Return a copy, of the kind that the real call was given."""
    copy = np.array(chosen, order="K")
    if not value.is_float:  # what has wrapped round needs a wider dtype
        casts = (copy.astype(x) for x in (value.real.dtype, np.int64))
        copy = next((x for x in casts if (x == copy).all()), copy)
    if value.dtype.kind == "f" and copy.dtype.kind == "c":
        raise Unsupported("in high precision it is given complex numbers")
    if value.location:
        return copy
    return copy[()] if value.is_array else copy.item()


def _copy(number: Any) -> Any:
    return number.copy("K") if is_a(number, np.ndarray) else number


def _is_float(found: Any) -> bool:
    return is_a(found, np.ndarray) and found.dtype.kind in "fc"


def _is_same(a: Any, b: Any) -> bool:
    if is_a(a, np.ndarray) and is_a(b, np.ndarray):
        return a.shape == b.shape and (
            a.tobytes() == b.tobytes() or repr(a.tolist()) == repr(b.tolist())
        )
    return repr(a) == repr(b)
