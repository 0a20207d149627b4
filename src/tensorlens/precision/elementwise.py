"""Small rules of no larger family. `counts` is 0, 1, 2, ... on the result's device."""

from __future__ import annotations

import numpy as np

from tensorlens.precision.constants import LN2, PI
from tensorlens.precision.double import DoubleWord, exact, ldexp, lift, where
from tensorlens.precision.errors import require
from tensorlens.precision.exponential import log, log1p, logaddexp
from tensorlens.precision.host import on_host
from tensorlens.precision.ordering import less


def nan_to_num(
    x: DoubleWord, nan: object = None, posinf: object = None, neginf: object = None
) -> DoubleWord:
    xp = x.xp
    largest = float(xp.finfo(xp.float64).max)
    value = where(x.hi == xp.inf, largest if posinf is None else posinf, x)
    value = where(x.hi == -xp.inf, -largest if neginf is None else neginf, value)
    return where(xp.isnan(x.hi), 0.0 if nan is None else nan, value)


def lerp(*operands: object) -> DoubleWord:
    start, end, weight = lift(*operands)
    span = end - start
    return where(abs(weight.hi) < 0.5, start + weight * span, end - (1.0 - weight) * span)


def relu(x: DoubleWord) -> DoubleWord:
    return where(x.hi < 0, 0.0, x)


def deg2rad(x: DoubleWord) -> DoubleWord:
    return x * (PI / 180)


def rad2deg(x: DoubleWord) -> DoubleWord:
    return x * (180 / PI)


def arange(counts: DoubleWord, start: object, step: object) -> DoubleWord:
    return counts * step + start


def linspace(counts: DoubleWord, start: object, stop: object, intervals: int) -> DoubleWord:
    counts, first, last = lift(counts, start, stop)
    intervals = max(intervals, 1)
    return where(counts.hi == intervals, last, first + (last - first) * counts / intervals)


def polyval(coefficients: DoubleWord, x: DoubleWord) -> DoubleWord:
    value = exact(x.xp.zeros_like(x.hi))
    for i in range(coefficients.shape[0]):
        value = value * x + coefficients[i]
    return value


@on_host
def interpolate(
    x: DoubleWord, knots: DoubleWord, values: DoubleWord, left: object = None, right: object = None
) -> DoubleWord:
    """Along straight lines, between knots that rise."""
    is_regular = np.isfinite(knots.hi).all() and np.isfinite(values.hi).all()
    require(is_regular and (np.diff(knots.hi) > 0).all(), "knots that do not rise, or no values")
    at = (np.searchsorted(knots.hi, x.hi, "right") - 1).clip(0)
    at = (at - less(x, knots[at])).clip(0)  # the low words break a tie
    after = (at + 1).clip(0, knots.shape[0] - 1)
    slope = where(after > at, (values[after] - values[at]) / (knots[after] - knots[at]), 0.0)
    found = values[at] + slope * (x - knots[at])
    found = where(less(x, knots[0]), values[0] if left is None else left, found)
    return where(less(knots[-1], x), values[-1] if right is None else right, found)


def xlogy(x: DoubleWord, y: DoubleWord) -> DoubleWord:
    return where((x.hi == 0) & ~y.xp.isnan(y.hi), 0.0, x * log(y))


def logit(x: DoubleWord) -> DoubleWord:
    """Near a half, where the result is small, the logarithm of a quotient would lose digits."""
    return where(x.hi < 0.25, log(x / (1.0 - x)), log1p((x * 2.0 - 1.0) / (1.0 - x)))


def logaddexp2(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    return logaddexp(a * LN2, b * LN2) / LN2


def heaviside(x: DoubleWord, at_zero: DoubleWord) -> DoubleWord:
    return where(x.hi == 0, at_zero, exact((x.xp.sign(x.hi) + 1) / 2))


def scaled(x: DoubleWord, exponent: DoubleWord) -> DoubleWord:
    require(not bool((exponent.hi % 1).any()), "an exponent that is not whole")
    return ldexp(x, x.xp.astype(exponent.hi.clip(-2044, 2046), x.xp.int64))
