"""Constants and series coefficients, worked out in exact or 120-digit arithmetic."""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Context
from fractions import Fraction
from math import isqrt

from tensorlens.precision.words import Pair

DIGITS = 120
DECIMAL = Context(prec=DIGITS)
_ONE = 10**DIGITS


def split(value: Fraction, count: int) -> list[float]:
    """Return `count` floats of falling size whose sum is `value` to 53 bits for each."""
    parts = []
    for _ in range(count):
        parts.append(float(value))
        value -= Fraction(parts[-1])
    return parts


def pairs(values: Iterable[Fraction]) -> list[Pair]:
    return [(hi, lo) for hi, lo in (split(value, 2) for value in values)]


def ln(value: float) -> Fraction:
    return Fraction(DECIMAL.ln(DECIMAL.create_decimal_from_float(value)))


def root(value: Fraction | int) -> Fraction:
    return Fraction(isqrt(int(value * _ONE**2)), _ONE)


def _arccot(n: int) -> Fraction:
    terms = ((-1) ** k * (_ONE // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(DIGITS))
    return Fraction(sum(terms), _ONE)


PI = 16 * _arccot(5) - 4 * _arccot(239)  # Machin's formula
LN2 = ln(2.0)
LN10 = ln(10.0)
