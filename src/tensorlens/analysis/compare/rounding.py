"""Rounding blocks to a float format, and looking at their bits."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from tensorlens.arrays import Block, namespace
from tensorlens.core.formats import BFLOAT16 as BFLOAT16
from tensorlens.core.formats import TF32, FloatFormat, float_format

FLOAT16, FLOAT32, FLOAT64, LONGDOUBLE = filter(
    None, map(float_format, ("float16", "float32", "float64", np.dtype(np.longdouble).name))
)
# The formats that values pass through on their way back to a wider one, the coarsest first.
INTERMEDIATES = (
    FloatFormat("float8_e5m2", 5, 2, 15, 57344.0),
    FloatFormat("float8_e5m2fnuz", 5, 2, 16, 57344.0, "negative-zero"),
    FloatFormat("float8_e4m3fn", 4, 3, 7, 448.0, "ones"),
    FloatFormat("float8_e4m3fnuz", 4, 3, 8, 240.0, "negative-zero"),
    *(BFLOAT16, FLOAT16, TF32, FLOAT32, FLOAT64),
)

_INTEGERS = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}


def has_bits(x: Block) -> bool:
    """Whether an integer dtype is as wide as x's, which longdouble rules out."""
    return bool(x.dtype.itemsize <= 8)


def bits(x: Block) -> Block:
    """View a block as signed integers of the same width."""
    if isinstance(x, np.ndarray):
        return x.view(_INTEGERS[x.itemsize])
    return x.view(getattr(namespace(x), f"int{8 * x.dtype.itemsize}"))


def own_format(x: Block) -> FloatFormat:
    """Return the format of a real block in a working dtype."""
    return {4: FLOAT32, 8: FLOAT64}.get(x.dtype.itemsize, LONGDOUBLE)


def binade(fmt: FloatFormat, x: Block) -> Block:
    """Return the power of two at or below each magnitude, within the normal range."""
    if has_bits(x):
        own = own_format(x)
        power = (bits(abs(x)) & -(1 << own.fraction_bits)).view(x.dtype)
        return power.clip(max(fmt.smallest_normal, own.smallest_normal), 2.0**own.bias)
    exponent = np.where(x == 0, fmt.min_exponent, np.frexp(x)[1] - 1)
    return np.ldexp(np.ones_like(x), np.maximum(exponent, fmt.min_exponent))


def ulp(fmt: FloatFormat, x: Block) -> Block:
    return binade(fmt, x) * (2 * fmt.unit)


def round_to(fmt: FloatFormat, x: Block, mode: str = "nearest") -> Block:
    """Round with no upper limit. Every operation but the rounding itself is exact."""
    xp, power = namespace(x), binade(fmt, x)
    ulps = x / power / (2 * fmt.unit)
    whole = xp.round(ulps) if mode == "nearest" else xp.trunc(ulps)
    if mode == "ties away":
        whole = xp.where(xp.abs(ulps - whole) >= 0.5, whole + xp.sign(ulps), whole)
    return whole * (2 * fmt.unit) * power


def representable(fmt: FloatFormat, x: Block) -> Block:
    xp = namespace(x)
    return ((round_to(fmt, x) == x) & (xp.abs(x) <= fmt.largest)) | ~xp.isfinite(x)


def at_least(x: Block, low: float) -> Block:
    if isinstance(x, np.ndarray):  # numpy is four times as slow against a scalar
        return np.maximum(x, np.full_like(x, low))
    return x.clip(low, None)


def parts(x: Block) -> tuple[Block, ...]:
    """Return a real block itself, or the two parts of a complex one."""
    is_complex = x.dtype.kind == "c" if isinstance(x, np.ndarray) else x.dtype.is_complex
    return (x.real, x.imag) if is_complex else (x,)


def in_all_parts(test: Callable[..., Block], *blocks: Block) -> Block:
    """Test real blocks, or both the real and the imaginary parts of complex ones."""
    return reduce(operator.and_, map(test, *map(parts, blocks)))


def significant_bits(x: np.ndarray) -> np.ndarray:
    """Return how many bits lie from the first to the last one of each finite host value."""
    fraction = np.abs(np.frexp(x)[0])
    whole = np.ldexp(fraction, 64).astype(np.uint64)
    last = whole & (~whole + np.uint64(1))
    return np.where(whole == 0, 0, 65 - np.frexp(last.astype(np.float64))[1])


def finite_parts(x: Block, y: Block) -> tuple[Block, Block, Block]:
    """Return both blocks with zeros for what is not finite, and where that is not on both sides.

    An infinity or a NaN in one part of a complex value leaves the other part to be compared.
    """
    xp = namespace(x)
    pairs = list(zip(parts(x), parts(y), strict=True))
    are_finite = [xp.isfinite(p) & xp.isfinite(q) for p, q in pairs]
    agree = (
        f | (p == q) | ((p != p) & (q != q)) for f, (p, q) in zip(are_finite, pairs, strict=True)
    )
    paired = reduce(operator.and_, agree)

    def kept(block: Block) -> Block:
        both = zip(are_finite, parts(block), strict=True)
        real, *imaginary = (xp.where(f & paired, part, xp.zeros_like(part)) for f, part in both)
        return real + 1j * imaginary[0] if imaginary else real

    return kept(x), kept(y), ~paired
