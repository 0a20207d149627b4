"""How each float format spends its bits, and the exact number that a bit pattern stands for."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from tensorlens.core.dtypes import kind_of
from tensorlens.core.lookup import float_info, integer_info

# ieee: the top exponent holds infinities and NaNs. ones: only all-ones is NaN.
# negative-zero: that one pattern is NaN. none: every pattern is a number.
Specials = Literal["ieee", "ones", "negative-zero", "none"]


@dataclass(frozen=True)
class Decoded:
    """A finite float is exactly ±significand · 2**exponent."""

    negative: bool
    significand: int = 0
    exponent: int = 0
    special: Literal["nan", "inf"] | None = None


@dataclass(frozen=True)
class Encoding:
    """The fields of a float format, from the most significant bit down."""

    signed: bool
    exponent_bits: int
    explicit_one: bool  # x87 stores the leading bit that every other format implies
    fraction_bits: int
    bias: int
    specials: Specials

    @property
    def width(self) -> int:
        return self.signed + self.exponent_bits + self.explicit_one + self.fraction_bits

    @property
    def lowest_exponent(self) -> int:
        """The exponent of the smallest step. A format with no fraction has no subnormals."""
        return (1 if self.fraction_bits else 0) - self.bias - self.fraction_bits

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
            return Decoded(negative, significand, self.lowest_exponent)
        return Decoded(negative, significand | one, field - self.bias - self.fraction_bits)


@cache
def encoding_of(name: str) -> Encoding | None:
    """Return the encoding of a real float dtype, and None for any other."""
    if kind_of(name) != "float":
        return None
    info = float_info(name)
    exponent_bits, fraction_bits = int(info.nexp), int(info.nmant)
    if fraction_bits > 52 and exponent_bits == 11:
        return None  # PowerPC's longdouble is a pair of doubles, not one field of each kind
    specials: Specials = "ieee"
    if name.endswith("fnuz"):
        specials = "negative-zero"
    elif name.endswith(("fn", "fnu")):
        specials = "ones" if name.startswith("float8") else "none"
    return Encoding(
        signed=not name.endswith("fnu"),
        exponent_bits=exponent_bits,
        explicit_one=fraction_bits == 63,
        fraction_bits=fraction_bits,
        bias=(1 if fraction_bits else 0) - int(info.minexp),
        specials=specials,
    )


def bit_width(name: str) -> int:
    """Return how many bits of a bool, integer or real float carry its value."""
    if encoding := encoding_of(name):
        return encoding.width
    return 8 if name == "bool" else int(integer_info(name).bits)


def bits_of(value: np.ndarray[Any, Any]) -> int:
    """Return the bit pattern of a one-element array in native byte order, without its padding."""
    return int.from_bytes(value.tobytes(), sys.byteorder) % (1 << bit_width(value.dtype.name))
