"""Check an output's twin, by replaying the steps behind it at whatever precision settles them.

A twin can lose a term or leave its range just as the real run does, and then the two agree.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np
from flint import arb, ctx

from tensorlens.analysis.audit.errors import Element
from tensorlens.analysis.audit.history import Cause, Finding, Step
from tensorlens.analysis.audit.thresholds import GOOD_ENOUGH
from tensorlens.analysis.error import median, suspect
from tensorlens.analysis.twin.program import Recipe, Replay
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.dtypes import DType, numpy_dtype
from tensorlens.operations.entry import Kind
from tensorlens.precision.balls import Balls, Formula, Known, Schedule, schedule

# The last holds any sum of float64 numbers exactly.
PRECISIONS = (192, 768, 3072)
SETTLED_BITS = 110
# In terms worked out, at about two microseconds each: for a first look at one output, for all of an
# output whose twin was seen to be wrong, and for the first looks of one audit.
FIRST_LOOK, WHOLE, ALL_OUTPUTS = 40_000, 4_000_000, 400_000
_LONGEST_DENOMINATOR = 10**6


@dataclass(frozen=True)
class Settled:
    twin: Twin | None = None  # where the one that the run gave was wrong
    bits: int = 0
    is_nonzero: Callable[[], bool] = bool  # whether some true value is, however literals are read
    is_certain: bool = False  # no doubt about a twin reaches the elements that were worked out
    vanishes: bool = False  # every true value is too small for float64


class Settler:
    def __init__(self) -> None:
        self._replay, self._left = Replay(), ALL_OUTPUTS

    def settle(self, value: Value, recipe: Recipe | None) -> Settled:
        if self._left <= 0 or (array := self._replay.of(value, recipe)) is None:
            return Settled()
        twin = value.twin or Twin(value.widened())
        if twin.hi.dtype.kind == "c":
            return Settled()
        chosen = _doubtful_first(value, twin)
        while (plan := _Plan.of(array, chosen, FIRST_LOOK)) is None:
            if not len(chosen := chosen[: len(chosen) // 8]):
                return Settled()
        self._left -= plan.cost
        found = _compared(plan, value, twin)
        if found.twin and len(chosen) < array.index.size:
            whole = _Plan.of(array, np.arange(array.index.size), WHOLE)
            found = _compared(whole, value, twin) if whole else found
        return found

    def culprit(self, value: Value, recipe: Recipe | None, at: tuple[int, ...]) -> Finding | None:
        """Find the first step whose rounding, with that of the earlier ones, ruins an element."""
        array = self._replay.of(value, recipe)
        flat = np.array([np.ravel_multi_index(at, value.shape) if at else 0])
        if array is None or (plan := _Plan.of(array, flat, WHOLE)) is None:
            return None
        makers = self._replay.makers
        made = [formula for formula, _ in plan.schedule if formula in makers]
        with ctx.workprec(PRECISIONS[-1]):
            exact = plan.run()
            [truth] = plan.results(exact)

            def is_ruined(count: int) -> bool:
                [got] = plan.results(plan.run(rounded={x: makers[x] for x in made[:count]}))
                return not abs(got - truth).mid() <= abs(truth).mid() * suspect(value.dtype.unit)

            count = bisect_left(range(1, len(made) + 1), True, key=is_ruined)
            if count == len(made):
                return _inside_a_sum([makers[each] for each in made])
            elements = dict(plan.schedule)[made[count]]
            return _rounding_fault(makers[made[count]], elements, exact.at(made[count], elements))


@dataclass(frozen=True)
class _Plan:
    """How to work out some elements of an array, which `chosen` gives by flat position."""

    array: Balls
    chosen: np.ndarray
    schedule: Schedule
    cost: int

    @staticmethod
    def of(array: Balls, chosen: np.ndarray, budget: int) -> _Plan | None:
        found = schedule(array.formula, array.index.flat[chosen].astype(np.int64), budget)
        return found and _Plan(array, chosen, *found)

    def run(
        self, known: Known | None = None, rounded: dict[Formula, Recipe] | None = None
    ) -> Known:
        known = known or Known()
        for formula, elements in self.schedule:
            values = formula.values(elements, known)
            if rounded and formula in rounded:
                values = _rounded(values, rounded[formula].placement.dtype)
            known.add(formula, elements, values)
        return known

    def results(self, known: Known) -> list[arb]:
        found: list[arb] = known.at(self.array.formula, self.array.index.flat[self.chosen])
        return found


def _doubtful_first(value: Value, twin: Twin) -> np.ndarray:
    """List flat positions: where the real value is infinite or zero, then where it has no error."""
    real, size = value.widened().ravel(), value.real.size
    if size <= FIRST_LOOK // 8:
        rank = np.where(real == twin.hi.ravel(), 1, 2) * ((real != 0) & np.isfinite(real))
        return np.argsort(rank, kind="stable")
    kinds = (~np.isfinite(real), real == 0, real == twin.hi.ravel(), np.ones(size, bool))
    generator, count = np.random.default_rng(0), FIRST_LOOK // 32
    draws = [generator.choice(at, count) for at in map(np.flatnonzero, kinds) if len(at)]
    return np.array(list(dict.fromkeys(np.array(draws).T.ravel().tolist())))


def _truths(plan: _Plan, floor: float) -> tuple[list[arb], np.ndarray, np.ndarray, int]:
    """Raise the precision until each value is known to all its digits, or to within `floor`."""
    radii: list[arb] = []
    for bits in PRECISIONS:
        with ctx.workprec(bits):
            truths = plan.results(plan.run())
            hi = np.array([float(x.mid()) for x in truths])
            lo = np.array([float(x.mid() - y) for x, y in zip(truths, hi.tolist(), strict=True)])
        vague = (x for x in truths if x.rel_accuracy_bits() < SETTLED_BITS)
        before, radii = radii, [x.rad() for x in vague if x.is_nan() or not x.rad() < floor]
        # A radius that comes from a twin stays, whatever the precision.
        if not radii or (before and max(radii) > max(before) / 2 and max(radii).is_finite()):
            break
    return truths, hi, lo, bits


def _compared(plan: _Plan, value: Value, twin: Twin) -> Settled:
    assert value.dtype.format is not None
    floor = value.dtype.format.smallest_normal * value.dtype.unit * 2
    truths, hi, lo, bits = _truths(plan, floor)
    radius = np.array([math.inf if x.is_nan() else float(x.rad()) for x in truths])
    is_zero = np.array([x.contains(0) and not x.is_nan() for x in truths])
    is_known = np.isfinite(radius) & ~np.isnan(hi)
    old_hi, old_lo = (np.zeros(len(hi)) if x is None else x.flat[plan.chosen] for x in twin)
    sizes = abs(hi[is_known & ~is_zero & np.isfinite(hi)])
    real, scale = value.widened().flat[plan.chosen], np.where(is_zero, median(sizes), abs(hi))
    allowed = np.fmax(value.dtype.unit / 4 * scale, abs(real - hi) * GOOD_ENOUGH)
    allowed = np.minimum(allowed, GOOD_ENOUGH * scale)
    gap = np.where(old_hi == hi, abs(old_lo - np.nan_to_num(lo)), abs(old_hi - hi + old_lo - lo))
    is_wrong = is_known & ~(gap <= np.where(np.isinf(hi), 0, allowed) + 2 * radius)
    if not len(sizes):  # noise is judged by itself, unless the real run has none
        is_wrong &= ~is_zero | (real == 0)
    better = None
    if is_wrong.any():
        words = twin.hi.copy(), np.zeros(value.shape) if twin.lo is None else twin.lo.copy()
        better = Twin(*words)
        for word, found in zip(words, (hi, np.nan_to_num(lo, posinf=0, neginf=0)), strict=True):
            word.flat[plan.chosen[is_wrong]] = np.where(is_zero, 0.0, found)[is_wrong]
    return Settled(
        better,
        bits,
        is_nonzero=lambda: bool(len(sizes)) and _is_nonzero_as_meant(plan, bits),
        is_certain=bool((radius <= np.fmax(floor, GOOD_ENOUGH * abs(hi))).all()),
        vanishes=bool(len(sizes)) and not sizes.any(),
    )


def _is_nonzero_as_meant(plan: _Plan, bits: int) -> bool:
    """`x * 0.1 * 10 - x` is not zero with the float that Python holds for 0.1."""

    def as_meant(literal: arb) -> arb:
        if not literal.is_finite():
            return literal
        simple = Fraction(number := float(literal)).limit_denominator(_LONGEST_DENOMINATOR)
        meant = simple if float(simple) == number else Fraction(repr(number))
        return arb(meant.numerator) / meant.denominator

    with ctx.workprec(bits):
        return not all(x.contains(0) for x in plan.results(plan.run(Known(as_meant))))


def _inside_a_sum(recipes: list[Recipe]) -> Finding | None:
    steps = [x.step for x in recipes if isinstance(x.step, Step)]
    sums = [each for each in steps if each.kind in (Kind.SUM, Kind.CONTRACTION)]
    return Finding((sums or steps)[-1], Cause.CANCELLATION, math.inf, {"inside": True})


def _rounding_fault(recipe: Recipe, elements: np.ndarray, truths: list[arb]) -> Finding:
    """Say what a step lost, and show the element that rounding moved the most."""
    step, (dtype, shape, *_) = recipe.step, recipe.placement
    assert isinstance(step, Step) and dtype.format is not None
    reals = _rounded(truths, dtype)
    pairs = zip(reals, truths, strict=True)
    errors = [abs(x / y - 1).mid() if not y.contains(0) else arb(0) for x, y in pairs]
    at = max(range(len(errors)), key=errors.__getitem__)
    size, real, truth = abs(truths[at].mid()), float(reals[at]), float(truths[at].mid())
    position = tuple(map(int, np.unravel_index(elements[at], shape)))
    found = partial(Finding, step, shown=(Element(position, real, truth, float(errors[at])),))
    if size > dtype.format.largest:
        return found(Cause.OVERFLOW, math.inf, {"magnitude": size.str(3, radius=False)})
    if size < dtype.format.smallest_normal:
        return found(Cause.UNDERFLOW, 1.0)
    if step.kind is Kind.MOVE:  # it can only have rounded a constant
        return found(Cause.ABSORPTION, dtype.unit, {"real": real, "reference": truth})
    return found(Cause.ABSORPTION, dtype.unit, {"needed_later": True})


def _rounded(values: list[arb], dtype: DType) -> list[arb]:
    held = np.array([float(x.mid()) for x in values]).astype(numpy_dtype(dtype.name))
    return list(map(arb, held.astype(float).tolist()))
