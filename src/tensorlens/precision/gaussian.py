"""The error function and the normal distribution, from Taylor series of exp(x²) erfc(x)."""

from __future__ import annotations

from decimal import Decimal, localcontext
from fractions import Fraction
from functools import cache
from math import factorial

from tensorlens.precision import words
from tensorlens.precision.constants import DECIMAL, PI, pairs, root
from tensorlens.precision.double import DoubleWord, primitive, quiet, where
from tensorlens.precision.exponential import exp_of_terms
from tensorlens.precision.ordering import absolute, copysign

STEPS = 4  # series are centred on multiples of 1/4
TERMS = 28
LAST = 28.0  # erfc has underflowed by here
TWO_OVER_ROOT_PI = 2 / root(PI)
ROOT_HALF = root(Fraction(1, 2))
# erf(x) / x in x², for |x| <= 1/2, where 1 - erfc(x) would cancel.
ERF_SERIES = pairs(TWO_OVER_ROOT_PI * (-1) ** n / (factorial(n) * (2 * n + 1)) for n in range(21))


def _series_at(c: Decimal) -> list[Decimal]:
    slope = Decimal(TWO_OVER_ROOT_PI.numerator) / TWO_OVER_ROOT_PI.denominator
    if c < 4:  # the series of exp(x²) erf(x), whose terms are all positive
        term, value = slope * c, (c * c).exp()
        for n in range(200):
            value, term = value - term, term * 2 * c * c / (2 * n + 3)
    else:  # Laplace's continued fraction
        tail = c
        for n in range(200, 0, -1):
            tail = c + n / (2 * tail)
        value = slope / (2 * tail)
    series = [value, 2 * c * value - slope]  # from y' = 2xy - 2/√π
    for n in range(2, TERMS):
        series.append(2 * (c * series[-1] + series[-2]) / n)
    return series


@cache
def _table() -> list[list[words.Pair]]:
    with localcontext(DECIMAL):
        centres = [Decimal(j) / STEPS for j in range(int(LAST) * STEPS + 1)]
        return [pairs(map(Fraction, _series_at(c))) for c in centres]


def _scaled_erfc(size: DoubleWord) -> DoubleWord:
    """exp(x²) erfc(x) for 0 <= x <= LAST, and something finite elsewhere."""
    xp = size.xp
    size = where(size.hi < LAST, size, LAST)
    steps = xp.round(size.hi * STEPS)
    table, index = size.array(_table()), xp.astype(steps, xp.int64)
    series = [(table[:, n, 0][index], table[:, n, 1][index]) for n in range(TERMS)]
    offset = words.two_sum(size.hi - steps / STEPS, size.lo)
    return DoubleWord(*words.polynomial(series, *offset, wide=15))


def _bell(x: DoubleWord, factor: float) -> DoubleWord:
    """exp(-factor x²) for a power of two `factor`, with the square unrounded."""
    square, cross = words.two_product(x.hi, x.hi), words.two_product(x.hi, 2 * x.lo)
    return exp_of_terms([-factor * term for term in (*square, cross[0], cross[1] + x.lo * x.lo)])


@quiet
def erfc(x: DoubleWord) -> DoubleWord:
    tail = _bell(x, 1.0) * _scaled_erfc(absolute(x))
    return where(x.hi < 0, 2.0 - tail, tail)


@quiet
def erf(x: DoubleWord) -> DoubleWord:
    square = x * x
    near_zero = x * DoubleWord(*words.polynomial(ERF_SERIES, square.hi, square.lo, wide=12))
    return where(abs(x.hi) <= 0.5, near_zero, copysign(1.0 - erfc(absolute(x)), x))


@primitive("normal_cdf")
@quiet
def normal_cdf(x: DoubleWord) -> DoubleWord:
    tail = _bell(x, 0.5) * _scaled_erfc(absolute(x) * ROOT_HALF) * 0.5
    return where(x.hi < 0, tail, 1.0 - tail)


@primitive("normal_pdf")
@quiet
def normal_pdf(x: DoubleWord) -> DoubleWord:
    return _bell(x, 0.5) * (1 / root(2 * PI))
