"""Comparing, choosing, sorting and rounding. Pairs are ordered by `hi`, then by `lo`."""

from __future__ import annotations

from collections.abc import Callable

from tensorlens.core.dtypes import Block
from tensorlens.precision import words
from tensorlens.precision.double import DoubleWord, exact, lift, patch, primitive, quiet, where
from tensorlens.precision.errors import require

# Up to here a quotient is known to within one, and its product with a word is exact in two.
LARGEST_QUOTIENT = 2.0**52


def less(a: object, b: object) -> Block:
    a, b = lift(a, b)
    return (a.hi < b.hi) | ((a.hi == b.hi) & (a.lo < b.lo))


def equal(a: object, b: object) -> Block:
    a, b = lift(a, b)
    return (a.hi == b.hi) & (a.lo == b.lo)


def less_equal(a: object, b: object) -> Block:
    return less(a, b) | equal(a, b)


def greater(a: object, b: object) -> Block:
    return less(b, a)


def greater_equal(a: object, b: object) -> Block:
    return less_equal(b, a)


def not_equal(a: object, b: object) -> Block:
    return ~equal(a, b)


def absolute(x: DoubleWord) -> DoubleWord:
    return DoubleWord(abs(x.hi), x.xp.where(x.hi < 0, -x.lo, x.lo))


def sign(x: DoubleWord) -> DoubleWord:
    return exact(x.xp.sign(x.hi))


def copysign(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    return where(b.xp.signbit(b.hi), -absolute(a), absolute(a))


def maximum(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    return where(less(b, a) | a.xp.isnan(a.hi), a, b)


def minimum(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    return where(less(a, b) | a.xp.isnan(a.hi), a, b)


def fmax(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    return where(less(b, a) | b.xp.isnan(b.hi), a, b)


def fmin(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    return where(less(a, b) | b.xp.isnan(b.hi), a, b)


@primitive("clip")
def clip(x: object, low: object = None, high: object = None) -> DoubleWord:
    value = DoubleWord.of(x)
    value = value if low is None else maximum(*lift(value, low))
    return value if high is None else minimum(*lift(value, high))


def argmax(x: DoubleWord, axis: int) -> Block:
    """Return the first position of the largest value, or of a NaN, keeping the axis."""
    xp = x.xp
    top = (x.hi == xp.max(x.hi, axis=axis, keepdims=True)) | xp.isnan(x.hi)
    return xp.argmax(xp.where(top, x.lo, -xp.inf), axis=axis, keepdims=True)


def argmin(x: DoubleWord, axis: int) -> Block:
    return argmax(-x, axis)


def argsort(x: DoubleWord, axis: int, descending: bool = False) -> Block:
    """A stable sort by the minor key, then by the major one."""
    xp = x.xp
    minor = xp.argsort(x.lo, axis=axis, descending=descending, stable=True)
    hi = xp.take_along_axis(x.hi, minor, axis=axis)
    major = xp.argsort(hi, axis=axis, descending=descending, stable=True)
    return xp.take_along_axis(minor, major, axis=axis)


def take_along(x: DoubleWord, indices: Block, axis: int) -> DoubleWord:
    return x.map(lambda word: x.xp.take_along_axis(word, indices, axis=axis))


@quiet
def floor(x: DoubleWord) -> DoubleWord:
    xp = x.xp
    hi = xp.floor(x.hi)
    lo = xp.where(hi == x.hi, xp.floor(x.lo), 0.0)
    return patch(lo != 0, DoubleWord(*words.two_sum(hi, lo)), hi)


def ceil(x: DoubleWord) -> DoubleWord:
    return -floor(-x)


def trunc(x: DoubleWord) -> DoubleWord:
    return copysign(floor(absolute(x)), x)


def modf(x: DoubleWord) -> tuple[DoubleWord, DoubleWord]:
    return copysign(where(x.xp.isinf(x.hi), 0.0, x - trunc(x)), x), trunc(x)


def is_odd(x: DoubleWord) -> Block:
    """For whole numbers."""
    return (x.hi % 2 == 1) ^ (x.lo % 2 == 1)


@quiet
def rint(x: DoubleWord) -> DoubleWord:
    """Round to the nearest whole number, and ties to the even one."""
    size = absolute(x)
    below = floor(size)
    rest = size - below
    up = less(0.5, rest) | (equal(rest, 0.5) & is_odd(below))
    return copysign(where(up, below + 1.0, below), x)


@quiet
def round_to(x: DoubleWord, decimals: int = 0) -> DoubleWord:
    require(abs(decimals) <= 22, f"rounding to {decimals} decimals")  # 10^22 is the last exact one
    scale = 10.0 ** abs(decimals)
    rounded = rint(x * scale) / scale if decimals >= 0 else rint(x / scale) * scale
    return where(x.xp.isfinite(rounded.hi), rounded, x)


@quiet
def to_integer(x: DoubleWord, cast: Callable[[Block], Block]) -> Block:
    """Truncate, given the library's own cast of a float64 array to an integer type."""
    whole = trunc(x)
    if not bool((whole.lo != 0).any()):
        return cast(whole.hi)
    # hi alone may round up out of the type's range, so a part of it moves over to lo.
    shift = x.xp.where(whole.lo != 0, x.xp.sign(whole.hi) * 2048.0, 0.0)
    return cast(whole.hi - shift) + cast(whole.lo + shift)


@quiet
def _truncated_divmod(a: DoubleWord, b: DoubleWord) -> tuple[DoubleWord, DoubleWord]:
    """Return the quotient towards zero and the remainder, whose terms are summed error-free."""
    xp = a.xp
    top, bottom = absolute(a), absolute(b)
    regular = xp.isfinite(a.hi) & xp.isfinite(b.hi) & (b.hi != 0)
    ratio = top / bottom
    too_large = regular & (ratio.hi > LARGEST_QUOTIENT)
    require(not bool(too_large.any()), "a remainder whose quotient is above 2^52")
    count = floor(ratio).hi

    def left(count: Block) -> DoubleWord:
        first, second = exact(count) * bottom.hi, exact(count) * bottom.lo
        terms = [top.hi, -first.hi, top.lo, -first.lo, -second.hi, -second.lo]
        return DoubleWord(*words.total(terms, passes=3))

    rest = left(count)
    count = xp.where(rest.hi < 0, count - 1, xp.where(less(rest, bottom), count, count + 1))
    rest = patch(regular, copysign(left(count), a), xp.fmod(a.hi, b.hi))
    quotient = patch(regular, exact(count), ratio.hi)
    quotient = where(xp.signbit(a.hi) ^ xp.signbit(b.hi), -quotient, quotient)
    return quotient, where(xp.isinf(b.hi) & xp.isfinite(a.hi), a, rest)


def fmod(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    return _truncated_divmod(a, b)[1]


@primitive("trunc_divide")
def trunc_divide(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    return _truncated_divmod(a, b)[0]


def floor_divmod(a: DoubleWord, b: DoubleWord) -> tuple[DoubleWord, DoubleWord]:
    """Python's `divmod`: the remainder has the divisor's sign."""
    quotient, rest = _truncated_divmod(a, b)
    opposed = ((rest.hi < 0) & (b.hi > 0)) | ((rest.hi > 0) & (b.hi < 0))
    quotient = where(a.xp.isinf(a.hi) & (b.hi != 0), float("nan"), quotient)
    return where(opposed, quotient - 1.0, quotient), copysign(where(opposed, rest + b, rest), b)


@primitive("floor_divide")
def floor_divide(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    return floor_divmod(a, b)[0]


def remainder(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    return floor_divmod(a, b)[1]
