"""An array's range, mean and spread, and how many of its values are special."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from tensorlens.analysis.inspection import values
from tensorlens.analysis.inspection.values import AUTOMATIC_LIMIT, WeightedBlock, count, scalar
from tensorlens.arrays import Array, Block, Description, namespace
from tensorlens.core.dtypes import numpy_dtype
from tensorlens.core.formats import COMPLEX_PARTS, Real, float_format
from tensorlens.core.work import Work

# A block's pairwise float64 sum is off by less than this times the sum of its magnitudes.
PLAIN_SUM_ERROR = Fraction(32, 2**53)
# A plain sum is kept only if that bound leaves it this relative error, a sixth of float32's own.
GOOD_ENOUGH = Fraction(1, 10**8)
# Up to this many values, summing their squares exactly costs little more than doing so roughly.
MOST_SQUARED = 1 << 16


@dataclass(frozen=True)
class Moments:
    """Sums and sums of squares as fractions, so that blocks merge without any rounding."""

    count: int = 0
    total: Fraction = Fraction(0)
    squares: Fraction = Fraction(0)

    def merge(self, other: Moments, times: int = 1) -> Moments:
        return Moments(
            self.count + times * other.count,
            self.total + times * other.total,
            self.squares + times * other.squares,
        )

    @property
    def mean(self) -> Fraction:
        return self.total / self.count

    @property
    def variance(self) -> Fraction:
        return max(self.squares / self.count - self.mean**2, Fraction(0))

    @property
    def survives_plain_sums(self) -> bool:
        """Whether too little cancelled for a plain sum's error to matter (by Cauchy-Schwarz)."""
        return PLAIN_SUM_ERROR**2 * self.count * self.squares <= (GOOD_ENOUGH * self.total) ** 2


def has_exact_squares(info: Description) -> bool:
    """Whether `std` is correctly rounded, so that js/saved/statistics.ts finds the very same."""
    limits = float_format(info.value_dtype)
    is_short = limits.precision <= 24 if limits else info.itemsize <= 2
    return is_short and info.size <= MOST_SQUARED


def moments(array: Array, block: Block, largest: Real, exact: bool) -> Moments:
    """Summarise finite real numbers, none above `largest` in magnitude."""
    if isinstance(largest, int) and largest > 2**52:
        return _of_large_integers(array, block)
    x = array.widened(block)
    size, like = x.shape[0], np.longdouble if isinstance(largest, np.longdouble) else np.float64
    total = _exact_sum(array, x, largest, like) if exact else _fraction(scalar(array, x.sum()))
    if exact and has_exact_squares(array.info):
        return Moments(size, total, _exact_sum(array, x * x, largest * largest, like))
    # Squares are taken about the block's own mean, where nothing cancels.
    centre = rounded(total / size, like)
    exponent = _exponent(largest)
    # Only near the ends of the range could a square overflow or underflow.
    shift = max(exponent, -1000) if abs(exponent) > 400 else 0
    if shift:
        x = x * _power(like, -shift // 2) * _power(like, -shift - -shift // 2)
        centre = np.ldexp(like(centre), -shift).item()
    if x.dtype == block.dtype:
        deviation = x - centre
    else:  # a copy already; a second large temporary would make malloc hand pages back each block
        deviation = x
        deviation -= centre
    deviation *= deviation
    squares = _fraction(scalar(array, deviation.sum()), 2 * shift)
    return _about_zero(size, total, squares, _fraction(centre, shift))


def _about_zero(size: int, total: Fraction, squares: Fraction, centre: Fraction) -> Moments:
    return Moments(size, total, squares + centre * (total * 2 - centre * size))


def _of_large_integers(array: Array, block: Block) -> Moments:
    """Work on the two halves of each integer, which can neither overflow nor round."""
    xp, size = namespace(block), block.shape[0]
    high, low = xp.astype(block >> 32, xp.int64), xp.astype(block & 0xFFFFFFFF, xp.int64)
    total = (int(xp.sum(high)) << 32) + int(xp.sum(low))
    centre = total // size
    deviation = array.widened(high - (centre >> 32)) * 2.0**32
    deviation += array.widened(low - (centre & 0xFFFFFFFF))
    squares = _fraction(scalar(array, namespace(deviation).sum(deviation * deviation)))
    return _about_zero(size, Fraction(total), squares, Fraction(centre))


def _exact_sum(array: Array, x: Block, largest: Real, like: type[np.floating]) -> Fraction:
    """Sum with no error, by taking off the leading bits of all values at a time.

    This is Rump, Ogita and Oishi's ExtractVector. It holds while nothing overflows, and for any
    `largest` that no magnitude exceeds.
    """
    total = Fraction(0)
    headroom, top = int(x.shape[0]).bit_length() + 1, np.finfo(like).maxexp
    while largest:
        exponent = _exponent(largest) + headroom
        if exponent >= top:
            huge, shrink = x * (abs(x) > 1), _power(like, -64)
            scaled = _exact_sum(array, huge * shrink, largest * shrink, like)
            return scaled * 2**64 + _exact_sum(array, x - huge, 1.0, like)
        offset = _power(like, exponent)
        # Zero in real arithmetic: do not simplify.
        leading = (x + offset) - offset
        total += _fraction(scalar(array, leading.sum()))
        x = x - leading
        largest = scalar(array, abs(x).max())
    return total


def _exponent(value: Real) -> int:
    return int(np.frexp(value)[1]) if isinstance(value, np.longdouble) else math.frexp(value)[1]


def _power(like: type[np.floating], exponent: int) -> Real:
    return math.ldexp(1, exponent) if like is np.float64 else like(np.ldexp(like(1), exponent))


def _fraction(value: Real, shift: int = 0) -> Fraction:
    """Return value · 2**shift."""
    top, bottom = value.as_integer_ratio()
    return Fraction(top << max(shift, 0), bottom << max(-shift, 0))


def rounded(value: Fraction, like: type[np.floating]) -> Real:
    """Return the nearest Python float, or the nearest longdouble if `like` is that type."""
    if like is np.float64 or not value:
        try:
            return float(value)
        except OverflowError:
            return math.inf
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    scaled = value / Fraction(2) ** exponent
    high = float(scaled)
    return like(np.ldexp(like(high) + like(float(scaled - Fraction(high))), exponent))


def square_root(value: Fraction) -> Fraction:
    """Return a square root that is right to 128 bits."""
    product = value.numerator * value.denominator
    return Fraction(math.isqrt(product << 256), value.denominator << 128)


@dataclass(frozen=True)
class Statistics:
    """`min`, `max`, `mean` and `std` are those of the finite values, and None if there are none.

    `std` divides by n. Complex values have no `min` or `max`. Masked positions count for nothing.
    """

    min: Real | None = None
    max: Real | None = None
    mean: complex | np.inexact | None = None
    std: Real | None = None
    nan: int = 0
    inf: int = 0
    zero: int = 0
    subnormal: int = 0
    count: int = 0


@dataclass(frozen=True)
class _Totals:
    """The summary of some values. Merging is associative, so blocks can come in any order."""

    nan: int = 0
    inf: int = 0
    zero: int = 0
    subnormal: int = 0
    extremes: tuple[Real, ...] = ()
    parts: tuple[Moments, ...] = ()  # real, then imaginary

    def merge(self, other: _Totals, times: int = 1) -> _Totals:
        if self is _NOTHING and times == 1:
            return other
        extremes = self.extremes + other.extremes
        parts = itertools.zip_longest(self.parts, other.parts, fillvalue=Moments())
        return _Totals(
            self.nan + times * other.nan,
            self.inf + times * other.inf,
            self.zero + times * other.zero,
            self.subnormal + times * other.subnormal,
            (min(extremes, key=_signed), max(extremes, key=_signed)) if extremes else (),
            tuple(mine.merge(theirs, times) for mine, theirs in parts),
        )


_NOTHING = _Totals()


def _signed(value: Real) -> tuple[Real, bool]:
    return value, value != 0 or math.copysign(1, value) > 0


def statistics(array: Array, *, among: int = 0) -> Work[Statistics]:
    """`among` is the workload of all the arrays that are being measured together."""
    info = array.info
    if not values.has_numbers(info):
        return Statistics()
    # float64 has bits to spare for narrower values, so plain sums usually do, and are quicker.
    limits = float_format(info.value_dtype)
    # They can call for a second pass, though, which would compute a lazy array again.
    is_long = max(values.workload(info), among) > AUTOMATIC_LIMIT and not info.lazy
    plain = limits is not None and limits.precision <= 24 and is_long
    totals = yield from _totals(array, exact=not plain)
    if plain and not all(part.survives_plain_sums for part in totals.parts):
        totals = yield from _totals(array, exact=True)
    counts = (totals.nan, totals.inf, totals.zero, totals.subnormal)
    if not totals.parts:
        return Statistics(None, None, None, None, *counts, totals.nan + totals.inf)
    like = np.longdouble if limits and limits.precision > 53 else np.float64
    mean, *imaginary = (rounded(part.mean, like) for part in totals.parts)
    std = rounded(square_root(sum((part.variance for part in totals.parts), Fraction(0))), like)
    low, high = totals.extremes
    size = totals.parts[0].count + totals.nan + totals.inf
    if imaginary:
        return Statistics(None, None, mean + 1j * imaginary[0], std, *counts, size)
    if info.kind == "bool":
        low, high = bool(low), bool(high)
    return Statistics(low, high, mean, std, *counts, size)


def _totals(array: Array, exact: bool) -> Work[_Totals]:
    def summarise(part: Array, block: WeightedBlock) -> _Totals:
        totals = _of_block(part, block.numbers, exact)
        return _NOTHING.merge(totals, block.weight)

    return values.fold(array, summarise, _Totals.merge, _NOTHING)


def _of_block(array: Array, x: Block, exact: bool) -> _Totals:
    xp, nan, inf = namespace(x), 0, 0
    parts, ranges = _parts(array, x)
    if not all(-math.inf < end < math.inf for ends in ranges for end in ends):
        nan = count(xp.isnan(x))
        finite = x[xp.isfinite(x)]
        inf, x = x.shape[0] - finite.shape[0] - nan, finite
        if not x.shape[0]:
            return _Totals(nan, inf)
        parts, ranges = _parts(array, x)
    summaries = tuple(
        moments(array, part, max(-low, high), exact)
        for part, (low, high) in zip(parts, ranges, strict=True)
    )
    low, high = ranges[0]
    if array.info.kind == "float" and not (low and high):
        # -0.0 counts as the lower. Which zero `min` and `max` keep depends on the processor.
        negative = count(xp.signbit(x))
        low = low or type(low)(-0.0 if negative else 0.0)
        high = high or type(high)(-0.0 if negative == x.shape[0] else 0.0)
    return _Totals(nan, inf, *_zero_and_subnormal(array, x, parts), (low, high), summaries)


def _parts(array: Array, x: Block) -> tuple[list[Block], list[tuple[Real, Real]]]:
    parts = values.parts_of(array, x)
    return parts, [(scalar(array, part.min()), scalar(array, part.max())) for part in parts]


def _zero_and_subnormal(array: Array, x: Block, parts: list[Block]) -> tuple[int, int]:
    xp, name = namespace(x), array.info.value_dtype
    limits = float_format(name)
    if limits is None:
        return count(x == 0), 0
    tiny = limits.smallest_normal or np.finfo(numpy_dtype(COMPLEX_PARTS.get(name, name))).tiny
    if len(parts) == 2:
        real, imag = ((xp.abs(part) < tiny) & (part != 0) for part in parts)
        return count(x == 0), count(real | imag)
    small = count(xp.abs(x) < tiny)
    zero = count(x == 0) if small else 0
    return zero, small - zero
