"""Which step to blame for rounding that has done harm. This never changes whether it has."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from flint import arb

from tensorlens.analysis.audit.errors import Element
from tensorlens.analysis.audit.history import Cause, Facts, Finding, History, Step
from tensorlens.analysis.audit.thresholds import ABSORBED_SHARE
from tensorlens.analysis.twin.program import Recipe
from tensorlens.operations.entry import Kind
from tensorlens.precision.balls import Evaluation, Formula, Known

_OWN_CAUSES = (Cause.ACCUMULATION, Cause.CANCELLATION, Cause.CONDITIONING, Cause.INTERNAL)


class Blame(NamedTuple):
    culprit: Finding
    # Where one step made a small error and another magnified it: both, one being the culprit.
    origin: Finding | None = None
    magnifier: Finding | None = None


def culprit_of(history: History) -> Blame:
    """Go by the blame that the run handed forward."""
    assert history.step is not None
    u, error, magnifier = history.unit, history.error, history.magnifier
    origin = history.origin or Finding(history.step)
    if magnifier and origin.cause is Cause.NARROWING:
        return Blame(origin, origin, magnifier)
    # Of a long chain of small errors, no single jump explains much.
    if magnifier is None or magnifier.size**2 < min(error / u, 1 / u):
        leader = history.leader or origin.step
        absorbs = leader.absorptions > ABSORBED_SHARE * leader.count / 2
        cause = Cause.ABSORPTION if absorbs else Cause.ACCUMULATION
        return Blame(Finding(leader, cause, error, {"chain": 1.0}))
    step = origin.step
    if magnifier.step is step and origin.cause in _OWN_CAUSES:
        return Blame(origin)
    if origin.cause is Cause.ABSORPTION and step.count == 1:
        return Blame(origin, origin, magnifier)
    if step.absorptions > ABSORBED_SHARE * step.count:
        return Blame(Finding(step, Cause.ABSORPTION, error, {"chain": 1.0}), origin, magnifier)
    return Blame(magnifier, origin, magnifier)


def culprit_by_replay(
    plan: Evaluation, exact: Known, makers: Mapping[Formula, Recipe], bar: float, runs: int
) -> Blame | None:
    """Find the first step whose rounding, with that of the earlier ones, ruins an element.

    None if that may take more than so many runs of the plan.
    """
    made = [each for each in plan.needed if each in makers]
    if not made or len(made).bit_length() > 2 * runs:  # on average, half of a run is repeated
        return None
    dtypes = {each: makers[each].placement.dtype.name for each in made}
    got = plan.run(exact.copy(), dtypes, made[0].order)

    def rounding(last: int) -> Known:
        return plan.run(got.copy(), since=made[last].order + 1)

    def is_ruined(last: int) -> bool:
        return _error(*plan.results(rounding(last)), *plan.results(exact)) > bar

    def worst(formula: Formula) -> tuple[Step, Element, arb]:
        elements, recipe = plan.needed[formula], makers[formula]
        step = recipe.step
        assert isinstance(step, Step)
        rows = zip(elements, got.at(formula, elements), exact.at(formula, elements), strict=True)
        at, real, truth = max(rows, key=lambda row: _error(*row[1:]))
        position = tuple(map(int, np.unravel_index(at, recipe.placement.shape)))
        return step, Element(position, float(real), float(truth), _error(real, truth)), truth

    first = bisect_left(range(len(made)), True, key=is_ruined)
    got = rounding(min(first, len(made) - 1))
    if first == len(made):  # rounding each step's result is not enough
        steps = [worst(each)[0] for each in made]
        sums = [each for each in steps if each.kind in (Kind.SUM, Kind.CONTRACTION)]
        kernels = sums or [each for each in steps if not each.is_function]
        if not kernels:
            return None  # the digits went in a step that the replay does not reach
        return Blame(Finding(kernels[-1], Cause.CANCELLATION, math.inf, {"inside": True}))
    step, element, truth = worst(made[first])
    held, size = makers[made[first]].placement.dtype.format, abs(truth.mid())
    if held and not held.smallest_normal <= size <= held.largest:
        facts: Facts = {"magnitude": size.str(3, radius=False).replace("+", "")}
        cause = Cause.OVERFLOW if size > 1 else Cause.UNDERFLOW
        return Blame(Finding(step, cause, element.error, facts, (element,)))
    ruined = (each for each in map(worst, made[first:]) if each[1].error > bar)
    later, shown, _ = next(ruined, None) or worst(made[-1])
    facts = {"real": element.real, "reference": element.reference} if step.kind is Kind.MOVE else {}
    origin = Finding(step, Cause.ABSORPTION, element.error, facts, (element,))
    gain = shown.error / element.error if element.error else math.inf
    magnifier = Finding(later, Cause.CANCELLATION, gain, shown=(shown,))
    # A step that moves values can only have rounded a constant.
    is_dropped = step.kind is Kind.MOVE or (step.kind is Kind.ADD and shown.error > 1 / 2)
    return Blame(origin if is_dropped else magnifier, origin, magnifier)


def _error(real: arb, truth: arb) -> float:
    if truth.contains(0) or not truth.is_finite():
        return 0.0
    return float(abs(real / truth - 1)) if real.is_finite() else math.inf
