"""Sine, cosine and tangent: Taylor series after an error-free reduction by π/2."""

from __future__ import annotations

from fractions import Fraction
from math import factorial

from tensorlens.core.dtypes import Block
from tensorlens.precision import words
from tensorlens.precision.constants import PI, pairs, split
from tensorlens.precision.double import DoubleWord, patch, quiet, where
from tensorlens.precision.errors import require

# Up to here one float64 division finds the nearest multiple of π/2 well enough for the series.
LARGEST_ANGLE = 2.0**45
# 318 bits: 45 for the multiple, 100 for the result, and the rest for what cancels near a zero.
HALF_PI_WORDS = split(PI / 2, 6)
SINE_SERIES = pairs(Fraction((-1) ** n, factorial(2 * n + 1)) for n in range(15))
COSINE_SERIES = pairs(Fraction((-1) ** n, factorial(2 * n)) for n in range(15))


@quiet
def _quadrant(x: DoubleWord) -> tuple[Block, DoubleWord, DoubleWord]:
    """Return k, sin r and cos r, where x = k π/2 + r."""
    xp = x.xp
    finite = xp.isfinite(x.hi)
    require(not bool((finite & (abs(x.hi) > LARGEST_ANGLE)).any()), "an angle above 2^45")
    k = xp.round(x.hi / HALF_PI_WORDS[0])
    terms = [x.hi, x.lo]
    for word in HALF_PI_WORDS:
        terms += words.two_product(-k, word)
    r = where(k == 0, x, DoubleWord(*words.total(terms, passes=5)))
    square = words.multiply(r.hi, r.lo, r.hi, r.lo)
    sine = r * DoubleWord(*words.polynomial(SINE_SERIES, *square, wide=9))
    cosine = DoubleWord(*words.polynomial(COSINE_SERIES, *square, wide=9))
    return k, patch(finite, sine, x.hi * 0), patch(finite, cosine, x.hi * 0)


def _turned(k: Block, sine: DoubleWord, cosine: DoubleWord) -> DoubleWord:
    value = where(k % 2 == 0, sine, cosine)
    return where(k % 4 < 2, value, -value)


@quiet
def sin(x: DoubleWord) -> DoubleWord:
    return _turned(*_quadrant(x))


@quiet
def cos(x: DoubleWord) -> DoubleWord:
    k, sine, cosine = _quadrant(x)
    return _turned(k + 1, sine, cosine)


@quiet
def tan(x: DoubleWord) -> DoubleWord:
    k, sine, cosine = _quadrant(x)
    return _turned(k, sine, cosine) / _turned(k + 1, sine, cosine)
