"""Exponentials, logarithms, powers, and the functions made of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from math import factorial

from tensorlens.core.dtypes import Block, namespace
from tensorlens.precision import double, words
from tensorlens.precision.constants import LN2, LN10, ln, pairs, split
from tensorlens.precision.double import (
    DoubleWord,
    exact,
    ldexp,
    lift,
    patch,
    primitive,
    quiet,
    where,
)
from tensorlens.precision.ordering import absolute, copysign, equal, floor, is_odd, maximum, minimum

LN2_WORDS = split(LN2, 3)
# expm1(r) / r for |r| <= ln(2) / 2, and (atanh(s) - s) / s³ in s² for |s| <= 2^-7.
EXPM1_SERIES = pairs(Fraction(1, factorial(n + 1)) for n in range(23))
ATANH_SERIES = pairs(Fraction(1, 2 * n + 3) for n in range(8))
LOG_STEPS = 64  # logarithms are tabulated at multiples of 1/64
EXP_RANGE = 800.0  # beyond this, exp is zero or infinite
NEGLIGIBLE = 2.0**-110  # below this, x² is lost beside x
SATURATED = 50.0  # beyond this, exp(-2x) is lost beside 1


def _reduced_exp(terms: Sequence[Block]) -> tuple[DoubleWord, Block]:
    """Return m and k with exp(sum of terms) = (1 + m) 2^k. The first term is the rounded sum.

    The argument comes as terms because exp turns its absolute error into a relative one: near 700,
    two words would leave only 96 bits. k ln 2 is taken off error-free (Cody and Waite).
    """
    xp = namespace(terms[0])
    inside = abs(terms[0]) < EXP_RANGE
    lead = xp.where(xp.isnan(terms[0]), 0.0, terms[0].clip(-EXP_RANGE, EXP_RANGE))
    k = xp.round(lead / LN2_WORDS[0])
    first, second = words.two_product(-k, LN2_WORDS[0]), words.two_product(-k, LN2_WORDS[1])
    rest = [xp.where(inside, term, 0.0) for term in terms[1:]]
    small = second[1] - k * LN2_WORDS[2]
    r = DoubleWord(*words.total([small, second[0], first[1], *rest, lead + first[0]]))
    series = DoubleWord(*words.polynomial(EXPM1_SERIES, r.hi, r.lo, wide=13))
    return r * series, xp.astype(k, xp.int64)


@quiet
def exp_of_terms(terms: Sequence[Block]) -> DoubleWord:
    """Return exp of an unevaluated sum, whose other terms are small beside the first."""
    m, k = _reduced_exp(terms)
    return patch(~m.xp.isnan(terms[0]), ldexp(m + 1.0, k), terms[0])


def exp(x: DoubleWord) -> DoubleWord:
    return exp_of_terms([x.hi, x.lo])


@quiet
def exp_of_difference(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    lead = (a - b).hi
    rest = words.total([a.hi, -b.hi, -lead, a.lo, -b.lo], passes=3)
    return exp_of_terms([lead, *rest])


@quiet
def exp2(x: DoubleWord) -> DoubleWord:
    xp = x.xp
    whole = xp.round(xp.where(xp.isnan(x.hi), 0.0, x.hi).clip(-2 * EXP_RANGE, 2 * EXP_RANGE))
    return ldexp(exp((x - whole) * LN2), xp.astype(whole, xp.int64))


@quiet
def expm1(x: DoubleWord) -> DoubleWord:
    m, k = _reduced_exp([x.hi, x.lo])
    return where(abs(x.hi) > NEGLIGIBLE, where(k == 0, m, ldexp(m + 1.0, k) - 1.0), x)


@cache
def _log_table() -> list[list[float]]:
    return [split(ln(max(j, 1) / LOG_STEPS), 3) for j in range(3 * LOG_STEPS // 2 + 1)]


def _log_words(x: DoubleWord) -> list[Block]:
    """Return log x in three words, good to about 118 bits, which powers need. For finite x > 0.

    With x = m 2^e and c the table's point nearest to m (Tang's method),
    log x = e ln 2 + log c + 2 atanh(s), where s = (m - c) / (m + c).
    """
    xp = x.xp
    e = double.exponent_of(x.hi)
    e = xp.where(ldexp(x, -e).hi < 0.75, e - 1, e)  # so that nothing cancels near x = 1
    m = ldexp(x, -e)
    steps = xp.round(m.hi * LOG_STEPS)
    c = steps / LOG_STEPS
    row = x.array(_log_table())[xp.astype(steps, xp.int64)]
    top = words.two_sum(m.hi - c, m.lo)
    bottom = words.add(m.hi, m.lo, c, 0.0)
    s = words.divide(*top, *bottom)
    # The third word of s, from the exact residual top - s (top + 2c).
    residual = [*top]
    for word in s:
        for factor in (2 * c, *top):
            residual += words.two_product(-word, factor)
    third = words.total(residual)[0] / bottom[0]
    square = words.multiply(*s, *s)
    tail = words.multiply(*words.multiply(*s, *square), *words.polynomial(ATANH_SERIES, *square, 4))
    e = xp.astype(e, xp.float64)
    terms = [2 * third + row[..., 2] + e * LN2_WORDS[2], row[..., 1], row[..., 0]]
    terms += [2 * word for word in (*tail, *s)]
    terms += [*words.two_product(e, LN2_WORDS[1]), *words.two_product(e, LN2_WORDS[0])]
    *rest, hi = words.distil(terms, passes=2)
    return [hi, *words.total(rest, passes=1)]


@quiet
def log(x: DoubleWord) -> DoubleWord:
    xp = x.xp
    regular = xp.isfinite(x.hi) & (x.hi > 0)
    hi, lo, _ = _log_words(where(regular, x, 1.0))
    return patch(regular, DoubleWord(*words.fast_two_sum(hi, lo)), xp.log(x.hi))


def _snapped(x: DoubleWord) -> DoubleWord:
    """Drop a `lo` that is only noise, so that log10(1000) is 3 and its floor does not flip."""
    return DoubleWord(x.hi, x.xp.where(abs(x.lo) < abs(x.hi) * 2.0**-103, 0.0, x.lo))


def log2(x: DoubleWord) -> DoubleWord:
    return _snapped(log(x) * (1 / LN2))


def log10(x: DoubleWord) -> DoubleWord:
    return _snapped(log(x) * (1 / LN10))


@quiet
def log1p(x: DoubleWord) -> DoubleWord:
    """log(1 + x), with a first-order correction for what the addition rounded away."""
    u = x + 1.0
    lost = words.total([x.hi, -u.hi, 1.0, x.lo, -u.lo], passes=3)[0] / u.hi
    value = log(u) + x.xp.where(x.xp.isfinite(lost), lost, 0.0)
    return where(abs(x.hi) > NEGLIGIBLE, value, x)


@primitive("rsqrt")
def rsqrt(x: DoubleWord) -> DoubleWord:
    return 1.0 / double.sqrt(x)


_SHORT_POWERS: dict[float, Callable[[DoubleWord], DoubleWord]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    -1: lambda x: 1.0 / x,
    0.5: double.sqrt,  # as in numpy and torch, also for -0 and -inf
    -0.5: rsqrt,
}


@quiet
def power(base: object, exponent: object) -> DoubleWord:
    """exp(y log |x|), with the product kept in three words, and C's rules for the special cases."""
    x, y = lift(base, exponent)
    if isinstance(exponent, int | float) and exponent in _SHORT_POWERS:
        return _SHORT_POWERS[exponent](x)
    xp = x.xp
    regular = xp.isfinite(x.hi) & (x.hi != 0)
    first, second, third = _log_words(where(regular, absolute(x), 1.0))
    lead = exact(first) * y.hi
    crossed = exact(second) * y.hi, exact(first) * y.lo
    small = crossed[0].lo + crossed[1].lo + third * y.hi + second * y.lo
    size = _snapped(exp_of_terms([lead.hi, lead.lo, crossed[0].hi, crossed[1].hi, small]))
    size = patch(regular & xp.isfinite(y.hi), size, abs(x.hi) ** y.hi)
    whole = equal(floor(y), y)
    value = where(xp.signbit(x.hi) & whole & is_odd(y), -size, size)
    return where(regular & (x.hi < 0) & ~whole, float("nan"), value)


def _half_exp(x: DoubleWord) -> DoubleWord:
    """exp(x) / 2, which is finite a little longer than exp(x)."""
    m, k = _reduced_exp([x.hi, x.lo])
    return patch(~x.xp.isnan(x.hi), ldexp(m + 1.0, k - 1), x.hi)


@quiet
def sinh(x: DoubleWord) -> DoubleWord:
    size = absolute(x)
    m = expm1(size)
    value = where(size.hi < SATURATED, (m + m / (m + 1.0)) * 0.5, _half_exp(size))
    return where(size.hi > NEGLIGIBLE, copysign(value, x), x)


@quiet
def cosh(x: DoubleWord) -> DoubleWord:
    half = _half_exp(absolute(x))
    return half + 0.25 / half


@quiet
def tanh(x: DoubleWord) -> DoubleWord:
    m = expm1(absolute(x) * -2.0)
    return where(abs(x.hi) > NEGLIGIBLE, copysign(m / (m + 2.0), x), x)


@primitive("sigmoid")
def sigmoid(x: DoubleWord) -> DoubleWord:
    small = exp(-absolute(x))
    return where(x.hi < 0, small, 1.0) / (small + 1.0)


@quiet
def logaddexp(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    top = maximum(a, b)
    return where(top.xp.isinf(top.hi), top, top + log1p(exp_of_difference(minimum(a, b), top)))


@quiet
def hypot(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    xp = a.xp
    scale = double.exponent_of(xp.maximum(abs(a.hi), abs(b.hi)))
    p, q = ldexp(a, -scale), ldexp(b, -scale)
    return where(
        xp.isinf(a.hi) | xp.isinf(b.hi), float("inf"), ldexp(double.sqrt(p * p + q * q), scale)
    )
