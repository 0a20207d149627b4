"""What an array's values reveal of a narrower past."""

from __future__ import annotations

import numpy as np

from tensorlens.analysis.inspection.values import has_numbers, splittable, weighted_blocks
from tensorlens.analysis.lineage.held import converter_of
from tensorlens.arrays import Array, Block, namespace
from tensorlens.core.formats import float_format

_NARROWEST_FIRST = {"bfloat16": 2, "float16": 2, "float32": 4}  # with their sizes in bytes
# Whole numbers, halves and quarters below this are typed or counted, in any dtype.
_SMALL = 2.0**24


def narrower_fit(array: Array) -> str | None:
    """Return the narrowest float format that holds every value, unless that could be chance.

    One value must use over half of that format's bits, and be no small whole number or quarter.
    """
    info = array.info
    if info.kind != "float" or info.dtype != info.value_dtype or not has_numbers(info):
        return None
    if not (names := [name for name, size in _NARROWEST_FIRST.items() if size < info.itemsize]):
        return None
    with np.errstate(all="ignore"):
        # A few values settle it for most arrays.
        head = next((piece.numbers[:16] for piece in weighted_blocks(array)), None)
        names = [name for name in names if head is not None and _fits(head, name)]
        if not names or all(_is_round(piece.numbers).all() for piece in weighted_blocks(array)):
            return None
        for name in names:
            fits = all(_fits(piece.numbers, name) for piece in weighted_blocks(array))
            pieces = (splittable(array, piece) for piece in weighted_blocks(array))
            if fits and any(_is_telling(piece, name) for piece in pieces):
                return name
    return None


def _is_round(x: Block) -> Block:
    xp = namespace(x)
    return (xp.floor(4 * x) == 4 * x) & (xp.abs(x) <= _SMALL)


def _fits(x: Block, dtype: str) -> bool:
    xp, engine = namespace(x), converter_of(x)
    if engine is None:
        return False
    back = xp.astype(engine.converted(x, dtype), x.dtype)
    return bool(((back == x) | xp.isnan(x)).all())


def _is_telling(x: Block, dtype: str) -> bool:
    xp, limits = namespace(x), float_format(dtype)
    assert limits is not None
    scaled = xp.frexp(x)[0] * 2.0 ** (limits.precision // 2)
    return bool(xp.any(xp.isfinite(x) & (scaled != xp.floor(scaled)) & ~_is_round(x)))
