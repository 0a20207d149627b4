"""Small rules of no larger family. `counts` is 0, 1, 2, ... on the result's device."""

from __future__ import annotations

from tensorlens.precision.constants import PI
from tensorlens.precision.double import DoubleWord, exact, lift, where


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
