"""Each floating-point format: its precision, its range, and what its bit patterns stand for."""

from __future__ import annotations

import importlib
import math
import sys
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from types import ModuleType
from typing import Literal, NamedTuple

import numpy as np

COMPLEX_PARTS = {
    "bcomplex32": "bfloat16",
    "complex32": "float16",
    "complex64": "float32",
    "complex128": "float64",
    np.dtype(np.clongdouble).name: np.dtype(np.longdouble).name,
}

# A Python number, or a numpy float: no Python number holds a longdouble.
Real = float | np.floating

# ieee: the top exponent holds infinities and NaNs. ones: only all-ones is NaN.
# negative-zero: that one pattern is NaN. none: every pattern is a number.
Specials = Literal["ieee", "ones", "negative-zero", "none"]


def dtype_named(name: str) -> np.dtype:
    """Look in numpy first, since ml_dtypes can take a second to import."""
    if name in np.sctypeDict:
        return np.dtype(name)
    return np.dtype(getattr(importlib.import_module("ml_dtypes"), name, name))


def home_of(dtype: np.dtype) -> ModuleType:
    """Return the module whose `finfo` and `iinfo` know a dtype."""
    return sys.modules["ml_dtypes"] if dtype.type.__module__.startswith("ml_dtypes") else np


@dataclass(frozen=True)
class Decoded:
    """A finite float is exactly ±significand · 2**exponent."""

    negative: bool
    significand: int = 0
    exponent: int = 0
    special: Literal["nan", "inf"] | None = None


@dataclass(frozen=True)
class FloatFormat:
    """A float format. The range of longdouble is clipped to what a Python float holds."""

    name: str
    exponent_bits: int
    fraction_bits: int
    bias: int
    largest: float
    specials: Specials = "ieee"
    signed: bool = True

    @cached_property
    def precision(self) -> int:
        """The significand's bits, the hidden one included."""
        return self.fraction_bits + 1

    @cached_property
    def unit(self) -> float:
        """The unit roundoff: the largest relative error of one correctly rounded operation."""
        return 2.0**-self.precision

    @property
    def digits(self) -> float:
        return self.precision * math.log10(2)

    @cached_property
    def min_exponent(self) -> int:
        """That of the smallest normal number. A format with no fraction has no subnormals."""
        return (1 if self.fraction_bits else 0) - self.bias

    @cached_property
    def smallest_normal(self) -> float:
        return 2.0**self.min_exponent

    @property
    def min_ulp_exponent(self) -> int:
        return self.min_exponent - self.fraction_bits

    @property
    def explicit_one(self) -> bool:
        """x87 stores the leading bit that every other format implies."""
        return self.fraction_bits == 63

    def decode(self, bits: int) -> Decoded:
        stored = self.explicit_one + self.fraction_bits
        all_ones = (1 << self.exponent_bits + stored) - 1
        negative, magnitude = bits > all_ones, bits & all_ones
        field, significand = divmod(magnitude, 1 << stored)
        one = 1 << self.fraction_bits
        if self.explicit_one and field and significand < one:
            return Decoded(negative, special="nan")  # an "unnormal", which the processor refuses
        if self.specials == "ieee" and field == (1 << self.exponent_bits) - 1:
            return Decoded(negative, special="nan" if significand % one else "inf")
        if self.specials == "ones" and magnitude == all_ones:
            return Decoded(negative, special="nan")
        if self.specials == "negative-zero" and negative and not magnitude:
            return Decoded(negative, special="nan")
        if field == 0 and self.fraction_bits:
            return Decoded(negative, significand, self.min_ulp_exponent)
        return Decoded(negative, significand | one, field - self.bias - self.fraction_bits)

    def ordinal(self, value: Fraction) -> Fraction:
        """Return how many ulps a number lies from zero; a fraction, if the format lacks it."""
        if not value:
            return value
        # In whole numbers, since each operation on a Fraction reduces it anew.
        top, bottom = abs(value.numerator), value.denominator
        exponent = top.bit_length() - bottom.bit_length()
        is_below = top << max(-exponent, 0) < bottom << max(exponent, 0)
        exponent = max(exponent - is_below, self.min_exponent)
        top, bottom = top << max(-exponent, 0), bottom << max(exponent, 0)
        ulps = ((exponent - self.min_exponent) * bottom + top) << self.precision - 1
        return Fraction(ulps if value.numerator > 0 else -ulps, bottom)


@cache
def float_format(dtype: str) -> FloatFormat | None:
    """Return the format of a float dtype or of a complex dtype's parts, and None for any other."""
    name = COMPLEX_PARTS.get(dtype, dtype)
    if not name.startswith(("float", "bfloat")):
        return None
    try:
        info = home_of(found := dtype_named(name)).finfo(found)
    except (TypeError, ValueError):
        return None
    specials: Specials = "ieee"
    if name.endswith("fnuz"):
        specials = "negative-zero"
    elif name.endswith(("fn", "fnu")):
        specials = "ones" if name.startswith("float8") else "none"
    bias = (1 if info.nmant else 0) - int(info.minexp)
    largest = math.inf if info.bits > 64 else float(info.max)
    signed = not name.endswith("fnu")
    return FloatFormat(name, int(info.nexp), int(info.nmant), bias, largest, specials, signed)


def decodable_format(dtype: str) -> FloatFormat | None:
    """Return a real float dtype's format, unless it is PowerPC's longdouble: a pair of doubles."""
    found = None if dtype in COMPLEX_PARTS else float_format(dtype)
    return None if found and found.fraction_bits > 52 and found.exponent_bits == 11 else found


@cache
def bit_width(name: str) -> int:
    """Return how many bits of a bool, integer or real float carry its value."""
    if found := decodable_format(name):
        return found.signed + found.exponent_bits + found.explicit_one + found.fraction_bits
    return 8 if name == "bool" else int(home_of(dtype := dtype_named(name)).iinfo(dtype).bits)


def bits_of(value: np.ndarray, dtype: str = "") -> int:
    """Return the bit pattern of a one-element array in native byte order, without its padding."""
    return int.from_bytes(value.tobytes(), sys.byteorder) % (
        1 << bit_width(dtype or value.dtype.name)
    )


def wider(dtype: str) -> str | None:
    """Return the next dtype in which an audit can still check the work."""
    limits = float_format(dtype)
    if limits is None:
        return "int64" if "int" in dtype and "64" not in dtype else None
    return "float32" if limits.precision < 24 else "float64" if limits.precision < 53 else None


# Spelled out, so that comparing numpy's own dtypes need not import ml_dtypes.
BFLOAT16 = FloatFormat("bfloat16", 8, 7, 127, 255 * 2.0**120)
TF32 = FloatFormat("TF32", 8, 10, 127, float(np.finfo("float32").max))


class Shortened(NamedTuple):
    """A setting that lets float32 products round their operands to fewer bits."""

    held: FloatFormat
    way_off: str  # the statement that turns it off
