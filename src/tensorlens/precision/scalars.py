"""Double-word arithmetic on Python floats, for scalar loops. Nothing here raises.

Ordinary values go straight through the core. Zeros, infinities, NaN and the ends of the range take
the guarded path of `DoubleWord`.
"""

from __future__ import annotations

import math

import numpy as np

from tensorlens.precision import double, words
from tensorlens.precision.double import DoubleWord
from tensorlens.precision.words import TINY

INF = math.inf
_Floats = tuple[float, float]


def add(a_hi: float, a_lo: float, b_hi: float, b_lo: float) -> _Floats:
    result = words.add(a_hi, a_lo, b_hi, b_lo)
    if 0.0 < abs(result[0]) < INF:
        return result
    if result[0] == 0.0:
        return (a_hi + b_hi if a_hi == -b_hi else 0.0), 0.0
    if not (math.isfinite(a_hi) and math.isfinite(b_hi)):
        return a_hi + b_hi, 0.0
    return _floats(_boxed(a_hi, a_lo) + _boxed(b_hi, b_lo))


def subtract(a_hi: float, a_lo: float, b_hi: float, b_lo: float) -> _Floats:
    return add(a_hi, a_lo, -b_hi, -b_lo)


def multiply(a_hi: float, a_lo: float, b_hi: float, b_lo: float) -> _Floats:
    result = words.multiply(a_hi, a_lo, b_hi, b_lo)
    if TINY < abs(result[0]) < INF:
        return result
    plain = a_hi * b_hi
    if plain == 0.0 or not math.isfinite(plain):
        return plain, 0.0
    return _floats(_boxed(a_hi, a_lo) * _boxed(b_hi, b_lo))


def divide(a_hi: float, a_lo: float, b_hi: float, b_lo: float) -> _Floats:
    if b_hi != 0.0:
        result = words.divide(a_hi, a_lo, b_hi, b_lo)
        if TINY < abs(result[0]) < INF and abs(a_hi) > TINY:
            return result
        if a_hi == 0.0:
            return a_hi / b_hi, 0.0
    return _floats(_boxed(a_hi, a_lo) / _boxed(b_hi, b_lo))


def sqrt(hi: float, lo: float) -> _Floats:
    if TINY < hi < 1 / TINY:
        return words.sqrt(hi, lo, math.sqrt(hi))
    return _floats(double.sqrt(_boxed(hi, lo)))


def _boxed(hi: float, lo: float) -> DoubleWord:
    return DoubleWord(np.float64(hi), np.float64(lo))


def _floats(x: DoubleWord) -> _Floats:
    return float(x.hi), float(x.lo)
