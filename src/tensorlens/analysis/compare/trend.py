"""A difference that all values share: a common factor or a common offset."""

from __future__ import annotations

import math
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
    uncertainty: float = 0.0  # of the amount: its scatter, and rounding that all values share
    scatter: float = 0.0  # its standard error
    size: float = 1.0  # of its effect, relative to the values
    everywhere: bool = True  # it explains each element, rather than the sample's average
    few: bool = False  # of too few distinct values to rule out that all were rounded alike
    rival: Trend | None = None  # an offset that explains each element as well as this factor

    @property
    def effect(self) -> float:
        return abs(self.amount - (self.kind == "factor"))

    @property
    def known(self) -> complex:
        """The amount, without the digits that the values leave open."""
        size = abs(self.amount)
        if not (size and self.effect):
            return complex(self.amount)
        finest = max(self.uncertainty, min(size * 1e-6, self.effect * 1e-3))
        places = -math.ceil(math.log10(finest))
        if self.uncertainty < 0.5 and size < 2**53:
            places = max(places, 0)
        places = max(places, -math.floor(math.log10(1.05 * min(self.effect, size))))
        return complex(*(round(x, places) + 0.0 for x in (self.amount.real, self.amount.imag)))

    @property
    def is_round(self) -> bool:
        """Whether it has far fewer digits than are known, as a number in someone's code has."""
        error = max(self.uncertainty, abs(self.amount) * 2.0**-52)
        places = -math.ceil(math.log10(thresholds.ROUND_AMOUNT * error)) if error else 0
        own = abs(round(self.amount.real, places) - self.amount) <= error
        return own or bool(self.rival and self.rival.is_round)


def find_trend(operands: Aligned, sample: BlockPair, floor: Real, u: float) -> Trend | None:
    """`u` is zero for integers, whose trend must be exact."""
    sample = finite(replace(sample, lone_mask=None)).map(
        lambda x: x.astype(np.promote_types(x.dtype, "f8"))
    )
    a, b = sample.a, sample.b
    scale = np.maximum(np.maximum(np.abs(a), np.abs(b)), floor)
    change = (b - a) / scale
    if u and len(a) and a.dtype.kind == "f" and _is_level(a / scale, 1 / scale, change, u):
        return None
    distinct = min(len(np.unique(a)), len(np.unique(b)))
    few = distinct < thresholds.MOVED_VALUES
    # One wrong value is no pattern, flags are no amounts, and zeros are no multiple of anything.
    has_flags = any(side.info.kind == "bool" for side in operands.sides)
    if sample.rests or (few and (np.count_nonzero(a != b) < 2 or has_flags or not b.any())):
        return None
    guesses = [_fit("factor", a / scale, change, u), _fit("offset", 1 / scale, change, u)]
    fits = sorted(filter(None, guesses), key=lambda fit: fit[0])
    # On constant values both fit, and neither is better by more than rounding.
    is_tie = len(fits) == 2 and fits[1][0] <= 2 * fits[0][0] + max(u, 2.0**-52)
    found = [replace(guess, few=few) for _, guess in fits]
    if few and not u:  # any two whole numbers have some ratio
        found = [trend for trend in found if trend.known == round(trend.known.real)]
    if is_tie:
        found.sort(key=lambda trend: trend.kind != "factor")
    if np.iscomplexobj(a) and np.abs(a.imag / scale).max() > thresholds.ruined(u):
        found.insert(0, Trend("conjugate"))
    found = [trend for trend in found if trend.size > thresholds.systematic(u)]
    explaining = filter(partial(_explains_all, operands, sample, floor, u), found)
    if trend := next(explaining, None):
        is_open = is_tie and trend.kind == "factor"
        return replace(trend, rival=next(explaining, None)) if is_open else trend
    for trend in found if u and distinct >= thresholds.PATTERN else ():
        if trend.kind != "conjugate" and trend.effect > thresholds.SIGNIFICANT * trend.scatter:
            return replace(trend, everywhere=False)
    return None


def _is_level(sizes: np.ndarray, ones: np.ndarray, change: np.ndarray, u: float) -> bool:
    """Whether neither fit can come near a size that counts, which spares working them out."""
    ones = ones / ones.max()
    slopes = (abs(np.dot(x, change)) / np.dot(x, x) for x in (sizes, ones))
    return all(slope < thresholds.systematic(u) / 2 for slope in slopes)


def _explains_all(
    operands: Aligned, sample: BlockPair, floor: Real, u: float, trend: Trend
) -> bool:
    # What is left must be rounding, and small beside the trend itself.
    slack = max(min(thresholds.ordinary(u), max(trend.size / 4, 4 * u)), 2.0**-50)
    test = partial(_explains, trend, floor, slack)
    whole = operands if u else operands.settled(wide=True)
    return bool(test(sample).all()) and everywhere(whole, test)


def _fit(
    kind: TrendKind, x: np.ndarray, change: np.ndarray, u: float
) -> tuple[float, Trend] | None:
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
    scatter = float(left / np.sqrt(weight) / top)
    # Values of one binade round an offset alike, so no number of them averages that away.
    shared = u * float(abs(amount) if kind == "factor" else 1 / (top * median(np.abs(x))))
    amount = amount if amount.imag else amount.real
    trend = Trend(kind, amount, max(4 * scatter, shared), scatter, float(size))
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
