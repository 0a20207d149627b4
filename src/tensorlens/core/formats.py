"""The precision and range of each floating-point format, by dtype name."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from tensorlens.core.lookup import float_info

COMPLEX_PARTS = {
    "bcomplex32": "bfloat16",
    "complex32": "float16",
    "complex64": "float32",
    "complex128": "float64",
    np.dtype(np.clongdouble).name: np.dtype(np.longdouble).name,
}


@dataclass(frozen=True)
class FloatFormat:
    """A float format. The range of longdouble is clipped to what a Python float holds."""

    name: str
    precision: int  # significand bits, the hidden one included
    smallest_normal: float
    largest: float

    @property
    def unit(self) -> float:
        """The unit roundoff: the largest relative error of one correctly rounded operation."""
        return 2.0**-self.precision

    @property
    def digits(self) -> float:
        return self.precision * math.log10(2)


@cache
def float_format(dtype: str) -> FloatFormat | None:
    """Return the limits of a float dtype or of a complex dtype's parts, and None for any other."""
    name = COMPLEX_PARTS.get(dtype, dtype)
    if not name.startswith(("float", "bfloat")):
        return None
    try:
        info = float_info(name)
    except (TypeError, ValueError):
        return None
    if info.bits > 64:
        return FloatFormat(name, int(info.nmant) + 1, 0.0, math.inf)
    return FloatFormat(name, int(info.nmant) + 1, float(info.smallest_normal), float(info.max))
