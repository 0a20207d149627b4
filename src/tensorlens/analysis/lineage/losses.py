"""How much a change of dtype really lost."""

from __future__ import annotations

import math

from tensorlens.arrays import Array, Block, adapt, namespace
from tensorlens.core.dtypes import DType, integer_range

# Without these bits, any 64-bit integer fits float64.
_LOW_BITS = 2**11


def can_lose(source: DType, target: DType) -> bool:
    if source.kind == "b" or source == target:
        return False
    if target.format is not None:
        return source.is_wider_than(target)
    if source.kind != "i" or target.kind != "i":
        return True
    (low, high), (lowest, highest) = integer_range(source.name), integer_range(target.name)
    return low < lowest or high > highest


def largest_change(before: object, after: object) -> float:
    """Return max |before - after| over two arrays of one shape.

    A NaN or an infinity that is kept counts as 0, and one that comes or goes as infinite.
    """
    a, b = adapt(before), adapt(after)
    # The error of rounding a float32 is a float32 too, and not every device has float64.
    narrow = all(x.info.kind == "float" and x.info.itemsize <= 4 for x in (a, b))
    largest = 0.0
    for index in a.indices() if a.info.size else ():
        blocks = [a.numbers(index), b.numbers(index)]
        if a.info.device != b.info.device:
            blocks = [a.to_host(blocks[0]), b.to_host(blocks[1])]
        pairs = ((block, None) for block in blocks) if narrow else map(_split, (a, b), blocks)
        (x, x_low), (y, y_low) = pairs
        gap = x - y
        gap = gap if x_low is None else gap + x_low
        gap = gap if y_low is None else gap - y_low
        xp = namespace(x)
        worst = float(xp.max(xp.abs(gap)))
        if math.isnan(worst):
            kept = (x == y) | (xp.isnan(x) & xp.isnan(y))
            size = xp.where(kept, xp.zeros_like(xp.abs(gap)), xp.abs(gap))
            worst = math.inf if bool(xp.any(xp.isnan(size))) else float(xp.max(size))
        largest = max(largest, worst)
    return largest


def _split(array: Array, block: Block) -> tuple[Block, Block | None]:
    """Return floats whose sum is exactly the block."""
    if array.info.kind not in ("int", "uint") or array.info.itemsize < 8:
        return array.widened(block), None
    low = block % (block.dtype.type(_LOW_BITS) if hasattr(block.dtype, "type") else _LOW_BITS)
    return array.widened(block - low), array.widened(low)
