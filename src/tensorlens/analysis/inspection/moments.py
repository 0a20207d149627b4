"""Sums and sums of squares as fractions, so that blocks merge without any rounding."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import cast

import numpy as np

from tensorlens.analysis.inspection.values import scalar
from tensorlens.arrays import Array, Block, namespace
from tensorlens.core.formats import Real

# A block's pairwise float64 sum is off by less than this times the sum of its magnitudes.
PLAIN_SUM_ERROR = Fraction(32, 2**53)
# A plain sum is kept only if that bound leaves it this relative error, a sixth of float32's own.
GOOD_ENOUGH = Fraction(1, 10**8)


@dataclass(frozen=True)
class Moments:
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


def moments(array: Array, block: Block, largest: Real, exact: bool) -> Moments:
    """Summarise finite real numbers, none above `largest` in magnitude."""
    if isinstance(largest, int) and largest > 2**52:
        return _of_large_integers(array, block)
    x = array.widened(block)
    xp, size = namespace(x), x.shape[0]
    like = np.longdouble if isinstance(largest, np.longdouble) else np.float64
    total = _exact_sum(array, x, like) if exact else _fraction(scalar(array, xp.sum(x)))
    # Squares are taken about the block's own mean, where nothing cancels.
    centre = rounded(total / size, like)
    _, exponent = np.frexp(like(largest))
    # Only near the ends of the range could a square overflow or underflow.
    shift = int(np.clip(exponent, -1000, None)) if abs(exponent) > 400 else 0
    if shift:
        x = x * _power(like, -shift // 2) * _power(like, -shift - -shift // 2)
        centre = np.ldexp(like(centre), -shift).item()
    if x.dtype == block.dtype:
        deviation = x - centre
    else:  # a copy already; a second large temporary would make malloc hand pages back each block
        deviation = x
        deviation -= centre
    deviation *= deviation
    scale = Fraction(2) ** shift
    about_centre = _fraction(scalar(array, xp.sum(deviation))) * scale**2
    return _about_zero(size, total, about_centre, _fraction(centre) * scale)


def _about_zero(size: int, total: Fraction, squares: Fraction, centre: Fraction) -> Moments:
    return Moments(size, total, squares + 2 * centre * total - size * centre**2)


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


def _exact_sum(array: Array, x: Block, like: type[np.floating]) -> Fraction:
    """Sum with no error, by taking off the leading bits of all values at a time.

    This is Rump, Ogita and Oishi's ExtractVector. It holds while nothing overflows.
    """
    xp, total = namespace(x), Fraction(0)
    headroom, top = int(x.shape[0]).bit_length() + 1, np.finfo(like).maxexp
    while largest := scalar(array, xp.max(xp.abs(x))):
        exponent = int(np.frexp(like(largest))[1]) + headroom
        if exponent >= top:
            huge = x * (xp.abs(x) > 1)
            scaled = _exact_sum(array, huge * _power(like, -64), like)
            return scaled * 2**64 + _exact_sum(array, x - huge, like)
        offset = _power(like, exponent)
        # Zero in real arithmetic: do not simplify.
        leading = (x + offset) - offset
        total += _fraction(scalar(array, xp.sum(leading)))
        x = x - leading
    return total


def _power(like: type[np.floating], exponent: int) -> Real:
    return cast("Real", np.ldexp(like(1), exponent).item())


def _fraction(value: Real) -> Fraction:
    return Fraction(*value.as_integer_ratio())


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
