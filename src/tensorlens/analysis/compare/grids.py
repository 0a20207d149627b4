"""The numbers that a float format can hold, as a grid to round to and to count steps along."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from tensorlens.arrays import Block, namespace
from tensorlens.core.dtypes import numpy_dtype
from tensorlens.core.encoding import encoding_of
from tensorlens.core.formats import float_format


@dataclass(frozen=True)
class Grid:
    name: str
    precision: int  # significand bits, the hidden one included
    lowest: int  # the smallest normal number is two to this power
    largest: float
    has_infinity: bool = True

    @property
    def unit(self) -> float:
        return 2.0**-self.precision

    @property
    def smallest_normal(self) -> float:
        """Zero for longdouble, whose range a Python float does not have."""
        return 2.0**self.lowest

    def binade(self, x: Block) -> Block:
        """Return the power of two at or below each magnitude, within the normal range."""
        xp = namespace(x)
        if has_bits(x):
            own = own_grid(x)
            power = (bits(xp.abs(x)) & -(1 << own.precision - 1)).view(x.dtype)
            return power.clip(
                max(self.smallest_normal, own.smallest_normal), 2.0 ** (1 - own.lowest)
            )
        exponent = np.where(x == 0, self.lowest, np.frexp(x)[1] - 1)
        return np.ldexp(np.ones_like(x), np.maximum(exponent, self.lowest))

    def step(self, x: Block) -> Block:
        return self.binade(x) * (2 * self.unit)

    def rounded(self, x: Block, mode: str = "nearest") -> Block:
        """Round with no upper limit. Every operation but the rounding itself is exact."""
        xp = namespace(x)
        binade = self.binade(x)
        steps = x / binade / (2 * self.unit)
        whole = xp.round(steps) if mode == "nearest" else xp.trunc(steps)
        if mode == "ties away":
            whole = xp.where(xp.abs(steps - whole) >= 0.5, whole + xp.sign(steps), whole)
        return whole * (2 * self.unit) * binade

    def holds(self, x: Block) -> Block:
        xp = namespace(x)
        return ((self.rounded(x) == x) & (xp.abs(x) <= self.largest)) | ~xp.isfinite(x)

    def ordinal(self, value: Fraction) -> Fraction:
        """Return how many steps a number lies from zero; a fraction, between two grid points."""
        if not value:
            return value
        # In whole numbers, since each operation on a Fraction reduces it anew.
        top, bottom = abs(value.numerator), value.denominator
        exponent = top.bit_length() - bottom.bit_length()
        is_below = top << max(-exponent, 0) < bottom << max(exponent, 0)
        exponent = max(exponent - is_below, self.lowest)
        top, bottom = top << max(-exponent, 0), bottom << max(exponent, 0)
        steps = ((exponent - self.lowest) * bottom + top) << self.precision - 1
        return Fraction(steps if value.numerator > 0 else -steps, bottom)


@cache
def grid_of(dtype: str) -> Grid | None:
    """Return the grid of a float dtype or of a complex dtype's parts, and None for any other."""
    if (limits := float_format(dtype)) is None:
        return None
    encoding = encoding_of(limits.name)
    if encoding is None:
        return Grid(limits.name, limits.precision, np.finfo(limits.name).minexp, limits.largest)
    lowest = encoding.lowest_exponent + encoding.fraction_bits
    return Grid(limits.name, limits.precision, lowest, limits.largest, encoding.specials == "ieee")


def _known(*names: str) -> tuple[Grid, ...]:
    return tuple(grid for name in names if numpy_dtype(name) and (grid := grid_of(name)))


FLOAT16, FLOAT32, FLOAT64 = _known("float16", "float32", "float64")
# Spelled out, so that comparing numpy's own dtypes need not import ml_dtypes.
BFLOAT16 = Grid("bfloat16", 8, FLOAT32.lowest, 255 * 2.0**120)
TF32 = Grid("TF32", 11, FLOAT32.lowest, FLOAT32.largest)
# The formats that values pass through on their way back to a wider one, the coarsest first.
DETOURS = (
    Grid("float8_e5m2", 3, -14, 57344.0),
    Grid("float8_e5m2fnuz", 3, -15, 57344.0, has_infinity=False),
    Grid("float8_e4m3fn", 4, -6, 448.0, has_infinity=False),
    Grid("float8_e4m3fnuz", 4, -7, 240.0, has_infinity=False),
    BFLOAT16,
    FLOAT16,
    TF32,
    FLOAT32,
    FLOAT64,
)


_INTEGERS = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}


def has_bits(x: Block) -> bool:
    """Whether an integer dtype is as wide as x's, which longdouble rules out."""
    return bool(x.dtype.itemsize <= 8)


def bits(x: Block) -> Block:
    """View a block as signed integers of the same width."""
    return x.view(
        _INTEGERS[x.itemsize]
        if isinstance(x, np.ndarray)
        else getattr(namespace(x), f"int{8 * x.dtype.itemsize}")
    )


def own_grid(x: Block) -> Grid:
    """Return the grid of a real block in a working dtype."""
    return {4: FLOAT32, 8: FLOAT64}.get(x.dtype.itemsize) or _known(x.dtype.name)[0]


def at_least(x: Block, low: float) -> Block:
    if isinstance(x, np.ndarray):  # numpy is four times as slow against a scalar
        return np.maximum(x, np.full_like(x, low))
    return x.clip(low, None)


def parts(x: Block) -> tuple[Block, ...]:
    """Return a real block itself, or the two parts of a complex one."""
    is_complex = x.dtype.kind == "c" if isinstance(x, np.ndarray) else x.dtype.is_complex
    return (x.real, x.imag) if is_complex else (x,)


def significant_bits(x: Any) -> Any:
    """Return how many bits lie from the first to the last one of each finite host value."""
    fraction = np.abs(np.frexp(x)[0])
    whole = np.ldexp(fraction, 64).astype(np.uint64)
    last = whole & (~whole + np.uint64(1))
    return np.where(whole == 0, 0, 65 - np.frexp(last.astype(np.float64))[1])
