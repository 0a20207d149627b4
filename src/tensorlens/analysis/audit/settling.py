"""Check an output's twin, by replaying the steps behind it at whatever precision settles them.

A twin can lose a term or leave its range just as the real run does, and then the two agree.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Set
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from flint import arb, ctx

from tensorlens.analysis.audit.culprit import Blame, culprit_by_replay
from tensorlens.analysis.audit.history import History
from tensorlens.analysis.audit.thresholds import GOOD_ENOUGH
from tensorlens.analysis.error import median, suspect
from tensorlens.analysis.twin.program import Recipe, Replay
from tensorlens.arrays.values import Twin, Value
from tensorlens.precision.balls import Evaluation, Known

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
    steps: Set[object] = frozenset()  # those that were replayed for every element
    vanishes: bool = False  # every true value is too small for float64


class Settler:
    def __init__(self) -> None:
        self._replay, self._left = Replay(), ALL_OUTPUTS

    def settle(self, value: Value, history: History) -> Settled:
        twin = value.twin or Twin(value.widened())
        is_suspect = history.is_in_doubt or bool(history.beyond_range)
        if (self._left <= 0 and not is_suspect) or value.dtype.kind != "f":
            return Settled()
        if (array := self._replay.of(value, history.recipe)) is None or twin.hi.dtype.kind == "c":
            return Settled()
        chosen, lost = _doubtful_first(value, twin), history.lost
        if is_located := lost and lost.facts["shape"] == value.shape:
            chosen = np.r_[lost.facts["at"], chosen[chosen != lost.facts["at"]]]
        while (plan := Evaluation.of(array, chosen, FIRST_LOOK)) is None and len(chosen) > 1:
            chosen = chosen[: len(chosen) // 8 or 1]
        self._left -= plan.cost if plan else 0
        found = _compared(plan, value, twin) if plan else Settled()
        is_whole = plan is not None and len(chosen) == array.index.size
        if not is_whole and (found.twin or (is_suspect and not (plan and is_located))):
            plan = Evaluation.of(array, np.arange(array.index.size), WHOLE)
            found = _compared(plan, value, twin) if plan else replace(found, is_certain=False)
            is_whole = plan is not None
        if plan and is_whole and found.is_certain:
            makers = self._replay.makers
            return replace(found, steps={makers[x].step for x in plan.needed if x in makers})
        return found

    def culprit(self, value: Value, recipe: Recipe | None, at: tuple[int, ...]) -> Blame | None:
        array = self._replay.of(value, recipe)
        flat = np.array([np.ravel_multi_index(at, value.shape) if at else 0])
        if array is None or (plan := Evaluation.of(array, flat, WHOLE)) is None:
            return None
        with ctx.workprec(PRECISIONS[-1]):
            return culprit_by_replay(plan, self._replay.makers, suspect(value.dtype.unit))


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


def _truths(plan: Evaluation, floor: float) -> tuple[list[arb], np.ndarray, np.ndarray, int]:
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


def _compared(plan: Evaluation, value: Value, twin: Twin) -> Settled:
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


def _is_nonzero_as_meant(plan: Evaluation, bits: int) -> bool:
    """`x * 0.1 * 10 - x` is not zero with the float that Python holds for 0.1."""

    def as_meant(literal: arb) -> arb:
        if not literal.is_finite():
            return literal
        simple = Fraction(number := float(literal)).limit_denominator(_LONGEST_DENOMINATOR)
        meant = simple if float(simple) == number else Fraction(repr(number))
        return arb(meant.numerator) / meant.denominator

    with ctx.workprec(bits):
        return not all(x.contains(0) for x in plan.results(plan.run(Known(as_meant))))
