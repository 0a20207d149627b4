"""Would it fit? What a cast to each narrower dtype would do to the values.

It is worked out from each format's definition, with one rounding to nearest even. A library's own
cast may round twice, or saturate where another gives NaN.
"""

from __future__ import annotations

import operator
from collections import Counter
from dataclasses import dataclass

from tensorlens.analysis.inspection.values import (
    WeightedBlock,
    count,
    fold,
    like,
    parts_of,
    splittable,
)
from tensorlens.arrays import Array, Block, Description, namespace
from tensorlens.core import formats
from tensorlens.core.dtypes import integer_range, kind_of
from tensorlens.core.formats import COMPLEX_PARTS, FloatFormat, bit_width, float_format
from tensorlens.core.work import Work

FLOATS = ("float64", "float32", "bfloat16", "float16", "float8_e5m2", "float8_e4m3fn")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")


@dataclass(frozen=True)
class Fit:
    """`changed` includes the other two."""

    dtype: str
    changed: int = 0
    overflow: int = 0
    flushed: int = 0


def targets(info: Description) -> list[str]:
    """Return the dtypes that cannot hold every value of this one and take no more room.

    For a complex array these are dtypes for its parts.
    """
    own = COMPLEX_PARTS.get(info.value_dtype, info.value_dtype)
    is_opaque = kind_of(own) == "float" and not formats.decodable_format(own)
    if is_opaque or info.kind in ("bool", "other"):
        return []
    width = bit_width(own)
    floats = [name for name in FLOATS if name != own and bit_width(name) <= width]
    if info.kind == "complex":
        return floats
    if info.kind == "float":
        return floats + [name for name in INTEGERS if bit_width(name) < width]
    return [name for name in INTEGERS if name != own and bit_width(name) <= width] + floats


def fits(array: Array) -> Work[tuple[list[Fit], int]]:
    """Return the effect of each cast, and how many values there are."""
    counts = yield from fold(array, _count_effects, operator.add, Counter[object]())
    found = [Fit(name, *(counts[name, i] for i in range(3))) for name in targets(array.info)]
    return found, counts["values"]


def _count_effects(array: Array, block: WeightedBlock) -> Counter[object]:
    counts = Counter[object]({"values": block.weight * block.numbers.shape[0]})
    numbers = block.numbers if array.info.kind in ("int", "uint") else splittable(array, block)
    for dtype in targets(array.info):
        if array.info.kind in ("int", "uint"):
            rule = _integer_to_integer if dtype in INTEGERS else _integer_to_float
        else:
            rule = _float_to_integer if dtype in INTEGERS else _float_to_float
        effects = [rule(part, dtype) for part in parts_of(array, numbers)]
        for i, flags in enumerate(zip(*effects, strict=True)):
            counts[dtype, i] = block.weight * count(flags[0] | flags[-1])
    return counts


Effects = tuple[Block, Block, Block]  # which values change, overflow, and become zero


def _overflow_threshold(fmt: FloatFormat) -> tuple[int, bool]:
    """Return the midpoint above a format's largest value, and whether that itself overflows."""
    largest = int(fmt.largest)
    ulp = 1 << largest.bit_length() - fmt.precision
    return largest + ulp // 2, largest // ulp % 2 == 1


def _float_to_float(x: Block, dtype: str) -> Effects:
    xp, fmt = namespace(x), float_format(dtype)
    assert fmt is not None
    size, finite = xp.abs(x), xp.isfinite(x)
    significand, exponent = xp.frexp(size)
    # The bits of this value that the format keeps: fewer in its subnormal range.
    kept = (exponent - fmt.min_ulp_exponent).clip(0, fmt.precision)
    scaled = xp.ldexp(significand, kept)
    midpoint, tie_overflows = _overflow_threshold(fmt)
    top = midpoint.bit_length()
    edge = like(x, 1) - like(x, ((1 << top) - midpoint) / (1 << top))  # the midpoint's significand
    beyond = significand >= edge if tie_overflows else significand > edge
    overflow = finite & ((exponent > top) | ((exponent == top) & beyond))
    if fmt.specials != "ieee":
        overflow = overflow | xp.isinf(x)
    half_ulp = fmt.min_ulp_exponent  # frexp's exponent for half of the smallest value
    flushed = (exponent < half_ulp) | ((exponent == half_ulp) & (significand == 0.5))
    flushed = flushed & finite & (size > 0)
    return overflow | (finite & (scaled != xp.floor(scaled))), overflow, flushed


def _float_to_integer(x: Block, dtype: str) -> Effects:
    xp = namespace(x)
    lowest, highest = integer_range(dtype)
    whole = xp.trunc(x)
    # The two bounds are powers of two, so every float format holds them exactly.
    overflow = (whole < float(lowest)) | (whole >= float(highest + 1))
    return overflow | (whole != x), overflow, (whole == 0) & (x != 0)


def _integer_to_integer(x: Block, dtype: str) -> Effects:
    overflow = _outside(x, *integer_range(dtype))
    return overflow, overflow, x != x


def _integer_to_float(x: Block, dtype: str) -> Effects:
    xp, fmt = namespace(x), float_format(dtype)
    assert fmt is not None
    midpoint, tie_overflows = _overflow_threshold(fmt)
    highest = midpoint - tie_overflows
    overflow = _outside(x, -highest, highest)
    if xp.iinfo(x.dtype).bits < 64:
        x = xp.astype(x, xp.int64)
    # Without its trailing zero bits, an integer that fits has no more bits than the significand.
    nonzero = xp.where(x == 0, xp.ones_like(x), x)
    odd = nonzero // (nonzero & -nonzero)
    return overflow | _outside(odd, -(2**fmt.precision), 2**fmt.precision), overflow, x != x


def _outside(x: Block, lowest: int, highest: int) -> Block:
    own = namespace(x).iinfo(x.dtype)
    lowest, highest = max(lowest, int(own.min)), min(highest, int(own.max))
    return (x < like(x, lowest)) | (x > like(x, highest))
