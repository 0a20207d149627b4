"""Functions of each element that belong to no larger family."""

from __future__ import annotations

from tensorlens.precision.constants import PI
from tensorlens.precision.double import DoubleWord, lift, where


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
