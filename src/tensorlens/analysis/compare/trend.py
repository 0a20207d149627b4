"""A difference that all values share: a common factor or a common offset."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from tensorlens.analysis.compare import thresholds
from tensorlens.analysis.compare.equality import matches
from tensorlens.analysis.compare.operands import Aligned, BlockPair
from tensorlens.analysis.compare.passes import everywhere
from tensorlens.analysis.compare.rounding import at_least
from tensorlens.analysis.compare.sample import finite
from tensorlens.analysis.error import median
from tensorlens.arrays import Block, namespace
from tensorlens.core.formats import Real

TrendKind = Literal["factor", "offset", "conjugate"]


@dataclass(frozen=True)
class Trend:
    """b is a times `amount`, a plus `amount`, or a's complex conjugate."""

    kind: TrendKind
    amount: complex = 0
    uncertainty: float = 0.0  # of the amount
    size: float = 1.0  # of its effect, relative to the values
    everywhere: bool = True  # it explains each element, rather than the sample's average


def find_trend(operands: Aligned, sample: BlockPair, floor: Real, u: float) -> Trend | None:
    """`u` is zero for integers, whose trend must be exact."""
    sample = finite(sample).map(lambda x: x.astype(np.promote_types(x.dtype, "f8")))
    a, b = sample.a, sample.b
    distinct = min(len(np.unique(a)), len(np.unique(b)))
    if distinct < thresholds.MOVED_VALUES or sample.rests:
        return None
    scale = np.maximum(np.maximum(np.abs(a), np.abs(b)), floor)
    change = (b - a) / scale
    guesses = [_fit("factor", a / scale, change), _fit("offset", 1 / scale, change)]
    found = [guess for _, guess in sorted(filter(None, guesses), key=lambda fit: fit[0])]
    if np.iscomplexobj(a) and np.abs(a.imag / scale).max() > thresholds.ruined(u):
        found.insert(0, Trend("conjugate"))
    found = [trend for trend in found if trend.size > thresholds.systematic(u)]
    for trend in found:
        # What is left must be rounding, and small beside the trend itself.
        slack = max(min(thresholds.ordinary(u), max(trend.size / 4, 4 * u)), 2.0**-50)
        test = partial(_explains, trend, floor, slack)
        if test(sample).all() and everywhere(operands if u else operands.settled(wide=True), test):
            return trend
    for trend in found if u and distinct >= thresholds.PATTERN else ():
        effect = abs(trend.amount - (trend.kind == "factor"))
        if trend.kind != "conjugate" and effect > thresholds.SIGNIFICANT * trend.uncertainty:
            return replace(trend, everywhere=False)
    return None


def _fit(kind: TrendKind, x: np.ndarray, change: np.ndarray) -> tuple[float, Trend] | None:
    """Fit change = slope · x by least squares; return what is left of it, and the trend."""
    top = np.abs(x).max()
    if not 0 < top < np.inf:
        return None
    x = x / top
    weight = np.vdot(x, x).real
    slope = np.vdot(x, change) / weight
    left = np.sqrt(np.mean(np.abs(change - slope * x) ** 2))
    amount = complex(slope / top) + (kind == "factor")
    size = abs(slope) * (1 / top if kind == "factor" else median(np.abs(x)))
    uncertainty = left / np.sqrt(weight) / top
    trend = Trend(kind, amount if amount.imag else amount.real, float(uncertainty), float(size))
    return (float(left), trend) if np.isfinite(amount) else None


def _explains(trend: Trend, floor: Real, slack: float, pair: BlockPair) -> Block:
    xp = namespace(pair.a)
    if trend.kind == "conjugate":
        expected = xp.conj(pair.a)
    else:
        expected = pair.a * trend.amount if trend.kind == "factor" else pair.a + trend.amount
    # A factor keeps relative errors, while an offset leaves those of the larger side.
    size = xp.abs(pair.b) if trend.kind == "factor" else xp.maximum(xp.abs(pair.a), xp.abs(pair.b))
    least = float(floor) * (min(abs(trend.amount), 1) if trend.kind == "factor" else 1)
    close = xp.abs(expected - pair.b) <= slack * at_least(size, least)
    return xp.where(xp.isfinite(pair.a) & xp.isfinite(pair.b), close, matches(pair))
