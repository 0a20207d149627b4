"""From the measured difference to a verdict. docs/compare.md states these rules in words."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import partial
from typing import Any

from tensorlens.adapters import Block, namespace
from tensorlens.analysis.compare import doubts, thresholds
from tensorlens.analysis.compare.casts import Cast, find_cast
from tensorlens.analysis.compare.difference import Difference
from tensorlens.analysis.compare.elements import point
from tensorlens.analysis.compare.grids import Grid
from tensorlens.analysis.compare.operands import Operands, Pair
from tensorlens.analysis.compare.rearrangement import Rearrangement, within_shape
from tensorlens.analysis.compare.sample import finite, joined
from tensorlens.analysis.compare.steps import EDGES
from tensorlens.analysis.compare.trend import Trend, find_trend
from tensorlens.analysis.verdict import Verdict


class Reason(StrEnum):
    """The rule that gave the verdict."""

    EQUAL = auto()
    SMALL = auto()
    CAST = auto()
    CARRIED = auto()
    MOVED = auto()
    OVERFLOW = auto()
    NOT_FINITE = auto()
    TREND = auto()
    LARGE = auto()
    INEXACT = auto()
    SHAPE = auto()
    MISSING = auto()
    NOT_ARRAYS = auto()
    BETWEEN = auto()
    SUBNORMAL = auto()
    RESIDUAL = auto()
    NOISE_BESIDE_PEAK = auto()
    TAIL = auto()
    EXPONENTIAL = auto()
    NEIGHBOURS = auto()
    UNREADABLE = auto()


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    reason: Reason
    grid: Grid | None = None  # the format whose rounding was allowed for
    carried: str = ""  # the sides, "a", "b" or "ab", that hold only values of that coarser format
    cast: Cast | None = None
    rearrangement: Rearrangement | None = None
    trend: Trend | None = None
    detail: str = ""


def judge(
    operands: Operands, difference: Difference, sample: Pair, typical: Any, floor: Any
) -> Ruling:
    """Judge two arrays that differ."""
    suspects = [nominee.position for nominee in difference.worst]
    known = joined([sample, *(operands.fetch(operands.read(point(at))) for at in suspects)])
    if cast := find_cast(operands, known, math.inf if difference.unmatched else difference.peak):
        return Ruling(Verdict.CAST, Reason.CAST, operands.narrow, cast=cast)

    carried = {side: doubts.carried_format(operands, known, side) for side in "ab"}
    grids = filter(None, [operands.narrow, *carried.values()])
    grid = min(grids, key=lambda grid: grid.precision, default=None)
    sides = "".join(side for side, own in carried.items() if own and own == grid)
    ruling = partial(Ruling, grid=grid, carried=sides)
    u = grid.unit if grid else 0.0

    is_small = not difference.unmatched and difference.error <= thresholds.ordinary(u)
    if not is_small and (
        moved := within_shape(operands, known, suspects, difference.mismatched, floor)
    ):
        return ruling(Verdict.REARRANGED, Reason.MOVED, rearrangement=moved)
    if difference.unmatched:
        if _only_overflows(operands, difference, u):
            return ruling(Verdict.UNSTABLE, Reason.OVERFLOW)
        return ruling(Verdict.DIFFERENT, Reason.NOT_FINITE)

    trend = find_trend(operands, sample, floor, u)
    if grid is None:
        return ruling(Verdict.DIFFERENT, Reason.TREND if trend else Reason.INEXACT, trend=trend)
    verdict, reason = _by_size(operands, difference, finite(sample), typical, floor, grid)
    if trend and trend.everywhere:
        is_real = trend.size > thresholds.suspect(u) and reason != Reason.RESIDUAL
        is_real = is_real or verdict == Verdict.DIFFERENT
        return ruling(
            Verdict.DIFFERENT if is_real else Verdict.UNDECIDED, Reason.TREND, trend=trend
        )
    if trend and verdict == Verdict.ROUNDING:
        return ruling(Verdict.UNDECIDED, Reason.TREND, trend=trend)
    found = ruling(verdict, reason)
    if verdict == Verdict.ROUNDING and len(sides) == 1:
        return replace(found, verdict=Verdict.CAST, reason=Reason.CARRIED)
    return found


def _by_size(
    operands: Operands, difference: Difference, sample: Pair, typical: Any, floor: Any, grid: Grid
) -> tuple[Verdict, Reason]:
    u = grid.unit
    if difference.error <= thresholds.ordinary(u):
        if not typical and difference.beyond[EDGES.index(thresholds.SUBNORMAL_STEPS)]:
            return Verdict.UNDECIDED, Reason.SUBNORMAL
        return Verdict.ROUNDING, Reason.SMALL
    gap = difference.largest[0].score[0]
    if doubts.is_residual(sample, gap, grid):
        return Verdict.UNDECIDED, Reason.RESIDUAL
    if doubts.is_noise_beside_peak(sample, gap, difference.peak, u):
        return Verdict.UNDECIDED, Reason.NOISE_BESIDE_PEAK
    if difference.error <= thresholds.ruined(u):
        return Verdict.UNDECIDED, Reason.BETWEEN
    if doubts.is_tail(sample, difference, floor, u):
        return Verdict.UNDECIDED, Reason.TAIL
    if doubts.is_exponential(sample, difference, u):
        return Verdict.UNDECIDED, Reason.EXPONENTIAL
    suspects = [nominee.position for nominee in difference.worst]
    if doubts.is_small_among_neighbours(operands, suspects, floor, u):
        return Verdict.UNDECIDED, Reason.NEIGHBOURS
    return Verdict.DIFFERENT, Reason.LARGE


def _only_overflows(operands: Operands, difference: Difference, u: float) -> bool:
    """Whether each unmatched element is an infinity opposite a value at the end of the range."""
    if not operands.grids or operands.working.kind == "c":
        return False
    edge = min(grid.largest for grid in operands.grids) * (1 - thresholds.ordinary(u))

    def overflowed(pair: Pair) -> Block:
        xp = namespace(pair.a)
        beyond = (xp.minimum(pair.a, pair.b) >= edge) | (xp.maximum(pair.a, pair.b) <= -edge)
        return beyond & (xp.isinf(pair.a) != xp.isinf(pair.b))

    is_close = difference.error <= thresholds.ruined(u)
    return is_close and operands.tally(None, {"all": overflowed}) == {"all": difference.unmatched}
