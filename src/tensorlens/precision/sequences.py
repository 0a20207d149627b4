"""Evenly spaced values, and polynomials. `counts` is 0, 1, 2, ... on the result's device."""

from __future__ import annotations

from tensorlens.precision.double import DoubleWord, exact, lift, where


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
