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
from tensorlens.analysis.error import median, ordinary, suspect
from tensorlens.analysis.twin.program import Recipe, Replay
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.faults import tolerate
from tensorlens.precision.balls import Balls, Data, Evaluation, Known

# In bits, with what a term costs at each. The last holds any sum of float64 numbers exactly.
PRECISIONS = {192: 1, 768: 3, 3072: 12}
SETTLED_BITS = 110
# In terms worked out, at under a microsecond each: for a first look at one output, for the whole
# outputs of one audit whose twins were seen to be wrong, and for the first looks of one audit.
FIRST_LOOK, WHOLE, ALL_OUTPUTS = 40_000, 4_000_000, 400_000
# A program of more steps is replayed only where something speaks against its twin.
_SHORT = 256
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
        self._left, self._left_for_wholes, self._left_for_culprits = ALL_OUTPUTS, WHOLE, WHOLE
        self.forget()

    def forget(self) -> None:
        """Let go of the formulas, and keep what is left of the budgets."""
        self._deep, self._shallow = Replay(), Replay(is_shallow=True)

    def settle(self, value: Value, history: History) -> Settled:
        try:
            return self._deep_or_shallow(value, history)
        except Exception as error:  # the twin then stands
            tolerate(error)
            return Settled()

    def _deep_or_shallow(self, value: Value, history: History) -> Settled:
        twin = value.truth()
        is_suspect = history.is_in_doubt or bool(history.beyond_range)
        if (self._left <= 0 and not is_suspect) or value.dtype.kind != "f":
            return Settled()
        if not history.recipe or value.space.xp is not np or twin.hi.dtype.kind == "c":
            return Settled()
        is_plain = not (is_suspect or history.noise or history.unchecked or history.blind)
        if is_plain and history.recipe.earlier > _SHORT and history.error <= ordinary(history.unit):
            return Settled()
        found = self._settle(self._deep, value, history, twin, is_suspect)
        if found.twin or found.is_certain or not self._deep.passes_twins:
            return found
        nearer = self._settle(self._shallow, value, history, twin, is_suspect)
        return nearer if nearer.twin or nearer.is_certain or not found.bits else found

    def _settle(
        self, replay: Replay, value: Value, history: History, twin: Twin, is_suspect: bool
    ) -> Settled:
        if (array := replay.of(value, history.recipe)) is None:
            return Settled()
        chosen, lost = _doubtful_first(value, twin), history.lost
        at = lost.facts["at"] if lost and lost.facts.get("shape") == value.shape else chosen[:0]
        plan = _first_look(array, np.r_[at, chosen[~np.isin(chosen, at)]])
        is_located = plan is not None and 0 < len(at) <= len(plan.chosen)
        self._left -= plan.cost if plan else 0
        found = _compared(plan, value, twin) if plan else Settled()
        is_whole = plan is not None and len(plan.chosen) == array.index.size
        if not is_whole and (found.twin or (is_suspect and not is_located)):
            plan = Evaluation.of(array, np.arange(array.index.size), self._left_for_wholes)
            self._left_for_wholes -= plan.cost if plan else self._left_for_wholes // 16  # to plan
            whole = _compared(plan, value, twin) if plan else None
            # The sample may have had a precision that the whole cannot afford.
            is_better = whole and (whole.bits >= found.bits or (whole.twin and not found.twin))
            found = whole if whole and is_better else replace(found, is_certain=False)
            is_whole = plan is not None
        if plan and is_whole and found.is_certain:
            makers = replay.makers
            return replace(found, steps={makers[x].step for x in plan.needed if x in makers})
        return found

    def culprit(self, value: Value, recipe: Recipe | None, at: tuple[int, ...]) -> Blame | None:
        flat = np.array([np.ravel_multi_index(at, value.shape) if at else 0])
        for replay in (self._deep, self._shallow):
            array = replay.of(value, recipe)
            if array is None or not (plan := Evaluation.of(array, flat, self._left_for_culprits)):
                continue
            self._left_for_culprits -= plan.cost
            # A small search can afford the last precision, at which every step is settled.
            is_small = plan.cost < FIRST_LOOK // 4
            with ctx.workprec(max(PRECISIONS) if is_small else _truths(plan, 0.0)[-1]):
                exact = plan.run()
                if replay is self._shallow or not plan.results(exact)[0].is_nan():
                    runs = WHOLE // (plan.cost * PRECISIONS[ctx.prec])
                    bar = suspect(value.dtype.unit)
                    return culprit_by_replay(plan, exact, replay.makers, bar, runs)
        return None


def _first_look(array: Balls, chosen: np.ndarray) -> Evaluation | None:
    plan = Evaluation.of(array, chosen, FIRST_LOOK)
    if plan is None and Evaluation.of(array, chosen[:1], FIRST_LOOK):
        while plan is None:
            chosen = chosen[: len(chosen) // 8 or 1]
            plan = Evaluation.of(array, chosen, FIRST_LOOK)
    return plan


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
    truths, hi, lo = [arb()] * len(plan.chosen), *np.zeros((2, len(plan.chosen)))
    vague, radius = np.arange(len(truths)), arb(math.inf)
    for higher, cost in PRECISIONS.items():
        budget = max(WHOLE // cost, FIRST_LOOK)
        rest = plan if cost == 1 else Evaluation.of(plan.array, plan.chosen[vague], budget)
        if rest is None:
            break
        with ctx.workprec(bits := higher):
            found = rest.results(rest.run())
            hi[vague] = [float(x.mid()) for x in found]
            lo[vague] = [float(x.mid() - y) for x, y in zip(found, hi[vague].tolist(), strict=True)]
        for at, x in zip(vague.tolist(), found, strict=True):
            truths[at] = x
        is_rough = (x.rel_accuracy_bits() < SETTLED_BITS for x in found)
        vague = vague[
            [
                a and (x.is_nan() or not x.rad() < floor)
                for a, x in zip(is_rough, found, strict=True)
            ]
        ]
        before, radius = radius, max((truths[at].rad() for at in vague), default=arb())
        # A radius that comes from a twin stays. Another may stall, as that of cos(1e-150) does.
        has_twins = any(isinstance(x, Data) and x.radius for x in rest.needed)
        if not len(vague) or (has_twins and radius > before / 2 and radius.is_finite()):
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
    if not len(sizes):  # noise is judged by itself, unless the twin has just the same
        is_wrong &= ~is_zero | (real == 0) | (abs(real - old_hi) <= value.dtype.unit * abs(real))
    better = None
    if is_wrong.any():
        is_wrong |= is_zero & (radius <= floor)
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
