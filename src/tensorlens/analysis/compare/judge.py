"""From the measured difference to a verdict. docs/compare.md states these rules in words."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property, partial

from tensorlens.analysis.compare import noise, thresholds
from tensorlens.analysis.compare.casts import Cast, find_cast
from tensorlens.analysis.compare.difference import Difference
from tensorlens.analysis.compare.operands import Aligned, BlockPair
from tensorlens.analysis.compare.passes import count_where
from tensorlens.analysis.compare.quantization.flaws import Quantization
from tensorlens.analysis.compare.quantization.search import find_quantization, is_quantized
from tensorlens.analysis.compare.rearrangement import Rearrangement, within_shape
from tensorlens.analysis.compare.sample import finite, joined
from tensorlens.analysis.compare.signs import Signs, find_signs
from tensorlens.analysis.compare.trend import Trend, find_trend
from tensorlens.analysis.compare.ulps import EDGES
from tensorlens.analysis.verdict import FINE, Verdict
from tensorlens.arrays import Block, namespace
from tensorlens.arrays.blocks import Position, point
from tensorlens.core.formats import FloatFormat, Real


class Reason(StrEnum):
    """The rule that gave the verdict."""

    EQUAL = auto()
    SMALL = auto()
    CAST = auto()
    CARRIED = auto()
    QUANTIZED = auto()
    MOVED = auto()
    SIGNS = auto()
    OVERFLOW = auto()
    NOT_FINITE = auto()
    TREND = auto()
    LARGE = auto()
    INEXACT = auto()
    SHAPE = auto()
    MISSING = auto()
    LABELS = auto()
    NOT_ARRAYS = auto()
    BETWEEN = auto()
    SUBNORMAL = auto()
    RESIDUAL = auto()
    NOISE_BESIDE_PEAK = auto()
    NOISE_OF_ONES = auto()
    WHOLE = auto()
    LOWER_PRECISION = auto()
    TAIL = auto()
    EXPONENTIAL = auto()
    NEIGHBOURS = auto()
    UNREADABLE = auto()


# Few levels may be meant. Any other flaw is one that precision does not explain.
_QUANTIZED = {None: Verdict.CAST, "last level": Verdict.CAST, "coarse": Verdict.UNDECIDED}


@dataclass(frozen=True)
class Diagnosis:
    verdict: Verdict
    reason: Reason
    fmt: FloatFormat | None = None  # the format whose rounding was allowed for
    carried: str = ""  # the sides, "a", "b" or "ab", that hold only values of that coarser format
    cast: Cast | None = None
    rearrangement: Rearrangement | None = None
    trend: Trend | None = None
    signs: Signs | None = None
    quantization: Quantization | None = None
    detail: str = ""

    @property
    def ok(self) -> bool:
        """Whether nothing but rounding was found, a correctly rounded narrower dtype included."""
        return self.verdict in FINE or bool(self.cast and self.cast.correctly_rounded)


@dataclass(frozen=True)
class Measurement:
    """Two arrays that differ, and what the pass over them found."""

    operands: Aligned
    difference: Difference
    sample: BlockPair
    typical: Real
    floor: Real  # no error is relative to less than this

    @property
    def suspects(self) -> list[Position]:
        return [candidate.position for candidate in self.difference.worst]

    @cached_property
    def known(self) -> BlockPair:
        """The sample and the worst elements: what any explanation must fit first."""
        if picked := self.operands.picked(self.suspects):
            return joined([self.sample, self.operands.paired(*picked)])
        worst = (self.operands.fetch(self.operands.read(point(at))) for at in self.suspects)
        return joined([self.sample, *worst])


def judge(measured: Measurement) -> Diagnosis:
    operands, difference, known = measured.operands, measured.difference, measured.known
    # A step of 0.1 also looks like a printout, but not where the dtype says what was done.
    is_declared = any(is_quantized(side.info) for side in operands.sides)
    if is_declared and (quantized := _as_quantized(measured)):
        return quantized
    if cast := find_cast(operands, known, difference):
        return Diagnosis(Verdict.CAST, Reason.CAST, operands.narrow, cast=cast)

    fmt, carried = _coarsest_format(measured)
    diagnosis = partial(Diagnosis, fmt=fmt, carried=carried)
    u = fmt.unit if fmt else 0.0
    if difference.unmatched or difference.error > thresholds.ordinary(u):
        suspects, count = measured.suspects, difference.mismatched
        if not difference.unmatched and (signs := find_signs(operands, known, measured.floor, u)):
            named = Rearrangement("with other signs", f"a * {signs.factor}", not signs.error)
            return diagnosis(Verdict.REARRANGED, Reason.SIGNS, rearrangement=named, signs=signs)
        if moved := within_shape(operands, known, suspects, count, measured.floor):
            return diagnosis(Verdict.REARRANGED, Reason.MOVED, rearrangement=moved)
    if difference.unmatched:
        if _only_overflows(operands, difference, u):
            return diagnosis(Verdict.UNSTABLE, Reason.OVERFLOW)
        return diagnosis(Verdict.DIFFERENT, Reason.NOT_FINITE)

    if not is_declared and (quantized := _as_quantized(measured)):
        return quantized

    trend = find_trend(operands, measured.sample, measured.floor, u)
    if fmt is None:
        return diagnosis(Verdict.DIFFERENT, Reason.TREND if trend else Reason.INEXACT, trend=trend)
    if trend and trend.few:
        if difference.error > thresholds.ordinary(u):
            verdict, why = _of_few_values(measured, fmt, trend)
            return diagnosis(verdict, why, trend=trend)
        trend = None
    if trend and trend.everywhere:
        verdict = Verdict.DIFFERENT if trend.size > thresholds.suspect(u) else Verdict.UNDECIDED
        return diagnosis(verdict, Reason.TREND, trend=trend)
    if difference.error > thresholds.ordinary(u):
        reason = _against_difference(measured, fmt)
        return diagnosis(Verdict.UNDECIDED if reason else Verdict.DIFFERENT, reason or Reason.LARGE)
    if trend:
        return diagnosis(Verdict.UNDECIDED, Reason.TREND, trend=trend)
    if reason := _against_rounding(measured, u):
        return diagnosis(Verdict.UNDECIDED, reason)
    if len(carried) == 1:
        return diagnosis(Verdict.CAST, Reason.CARRIED)
    return diagnosis(Verdict.ROUNDING, Reason.SMALL)


def _as_quantized(measured: Measurement) -> Diagnosis | None:
    found = find_quantization(measured.operands, measured.known, measured.difference)
    if found is None:
        return None
    verdict = _QUANTIZED.get(found.flaw, Verdict.DIFFERENT)
    return Diagnosis(verdict, Reason.QUANTIZED, measured.operands.narrow, quantization=found)


def _of_few_values(measured: Measurement, fmt: FloatFormat, trend: Trend) -> tuple[Verdict, Reason]:
    """Equal values are rounded alike, so they prove no more than one does, or a round amount."""
    doubt = _against_difference(measured, fmt)
    is_meant = trend.is_round and trend.size > thresholds.suspect(fmt.unit)
    if doubt is None or (is_meant and doubt in (Reason.BETWEEN, Reason.LOWER_PRECISION)):
        return Verdict.DIFFERENT, Reason.TREND
    return Verdict.UNDECIDED, Reason.TREND if doubt == Reason.BETWEEN else doubt


def _coarsest_format(measured: Measurement) -> tuple[FloatFormat | None, str]:
    """Return the format to judge by and, if it is neither dtype, the sides that were kept in it."""
    own, error = measured.operands.narrow, measured.difference.error
    if own is None or error <= thresholds.systematic(own.unit):
        return own, ""
    found = {side: noise.carried_format(measured.operands, measured.known, side) for side in "ab"}
    # An error far below a format's ulp does not come from it: that side is merely its input.
    formats = [fmt for fmt in found.values() if fmt and error >= thresholds.LEAST_MOVE * fmt.unit]
    fmt = min(formats, key=lambda fmt: fmt.precision, default=own)
    return fmt, "".join(side for side in found if found[side] == fmt)


def _against_rounding(measured: Measurement, u: float) -> Reason | None:
    difference, known = measured.difference, finite(measured.known)
    if not measured.typical and difference.beyond[EDGES.index(thresholds.SUBNORMAL_ULPS)]:
        return Reason.SUBNORMAL
    if noise.only_small_values_differ(known, measured.typical, u):
        return Reason.NOISE_BESIDE_PEAK
    return Reason.WHOLE if noise.are_whole_numbers(known, difference.peak, u) else None


def _against_difference(measured: Measurement, fmt: FloatFormat) -> Reason | None:
    difference, floor, u = measured.difference, measured.floor, fmt.unit
    sample, gap, peak = finite(measured.sample), difference.largest[0].score[0], difference.peak
    tests: dict[Reason, Callable[[], bool]] = {
        Reason.RESIDUAL: lambda: noise.is_residual(sample, gap, fmt),
        Reason.BETWEEN: lambda: difference.error <= thresholds.ruined(u),
        Reason.TAIL: lambda: noise.is_tail(sample, difference, floor, thresholds.ordinary(u)),
        Reason.EXPONENTIAL: lambda: noise.is_exponential(sample, difference, u),
        Reason.LOWER_PRECISION: lambda: noise.is_lower_precision(sample, difference, floor, fmt),
        Reason.NOISE_BESIDE_PEAK: lambda: noise.is_noise_beside_peak(sample, gap, peak, u),
        Reason.NOISE_OF_ONES: lambda: noise.is_noise_of_ones(sample, measured.typical, peak, u),
        Reason.NEIGHBOURS: lambda: noise.is_small_among_neighbours(
            measured.operands, sample, measured.suspects, floor, u
        ),
    }
    return next((reason for reason, applies in tests.items() if applies()), None)


def _only_overflows(operands: Aligned, difference: Difference, u: float) -> bool:
    """Whether each unmatched element is an infinity opposite a value at the end of the range."""
    if not operands.formats or operands.working.kind == "c":
        return False
    edge = min(fmt.largest for fmt in operands.formats) * (1 - thresholds.ordinary(u))

    def overflowed(pair: BlockPair) -> Block:
        xp = namespace(pair.a)
        beyond = (xp.minimum(pair.a, pair.b) >= edge) | (xp.maximum(pair.a, pair.b) <= -edge)
        return beyond & (xp.isinf(pair.a) != xp.isinf(pair.b))

    is_close = difference.error <= thresholds.ruined(u)
    return is_close and count_where(operands, all=overflowed) == {"all": difference.unmatched}
