"""Cutting two arrays of any layouts into the same blocks, and flattening those quickly."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from tensorlens.arrays import Index
from tensorlens.core.dtypes import computable

CACHE_LINE = 64
# From this many values, the quicker ways to flatten a block repay their extra calls.
MANY = 1 << 12
# numpy copies row by row, which is slow for rows shorter than this.
FEW = 8


def tiles(region: Index, size: int, layouts: Iterable[tuple[int, ...] | None]) -> Iterator[Index]:
    """Cover a region with boxes that are long along the fastest axes of every layout."""
    shape = [cut.stop - cut.start for cut in region]
    if 0 < math.prod(shape) <= size:
        return iter([region])
    row_major = list(range(len(shape)))[::-1]
    orders = [row_major]
    for strides in filter(None, layouts):
        orders.append(sorted(row_major, key=[abs(s) or math.inf for s in strides].__getitem__))
    box = [1] * len(shape)
    for order in itertools.cycle(dict.fromkeys(map(tuple, orders))):
        axis = next((axis for axis in order if box[axis] < shape[axis]), None)
        if axis is None:
            break
        if 2 * math.prod(box) > size:
            box[axis] = min(box[axis] * size // math.prod(box), shape[axis])
            break
        box[axis] = min(2 * box[axis], shape[axis])
    cuts = [
        [slice(start, min(start + side, cut.stop)) for start in range(cut.start, cut.stop, side)]
        for cut, side in zip(region, box, strict=True)
    ]
    return itertools.product(*cuts)


def flattened(piece: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return the same values in row-major order, as a dtype that holds them all."""
    if piece.size >= MANY:
        if not piece.flags.c_contiguous:
            piece = _by_columns(piece) if piece.shape[-1] < FEW else _staged(piece)
        if widen := _WIDENERS.get(piece.dtype.type.__name__):
            piece = widen(np.ascontiguousarray(piece).view(np.int16))
    if piece.dtype != dtype and piece.dtype.kind == "V":
        piece = computable(piece)
    return np.ascontiguousarray(piece, dtype).reshape(-1)


def _by_columns(piece: np.ndarray) -> np.ndarray:
    copy = np.empty(piece.shape, piece.dtype)
    for column in range(piece.shape[-1]):
        copy[..., column] = piece[..., column]
    return copy


def _staged(piece: np.ndarray) -> np.ndarray:
    """Copy a transposed block in its own order, with room between its rows.

    Rows that lie a power of two apart compete for the same few places in the cache, which makes
    transposing them where they lie four times as slow.
    """
    long_axes = [axis for axis in range(piece.ndim) if piece.shape[axis] > 1]
    order = sorted(range(piece.ndim), key=lambda i: (i in long_axes, -abs(piece.strides[i])))
    if order[-1] == long_axes[-1] or piece.strides[long_axes[-1]] % (8 * CACHE_LINE):
        return piece
    *outer, inner = (piece.shape[axis] for axis in order)
    padded = np.empty((*outer, inner + CACHE_LINE // piece.itemsize), piece.dtype)
    staged = padded[..., :inner].transpose(np.argsort(order))
    staged[...] = piece
    return staged


def _from_bfloat16(words: NDArray[np.int16]) -> np.ndarray:
    wide = words.astype(np.int32)
    wide <<= 16
    return wide.view(np.float32)


def _from_float16(words: NDArray[np.int16]) -> np.ndarray:
    """Move the fields into place and rescale, which is five times as fast as numpy's `astype`."""
    wide = words.astype(np.int32)
    wide <<= 13
    wide &= ~0x70000000  # the copies of the sign
    values = wide.view(np.float32)
    values *= np.float32(2.0**112)
    # Infinities and NaNs have come out finite, and a processor may be set to flush subnormals.
    is_exact = max(values.max(), -values.min()) < 2**16 and _SUBNORMAL * np.float32(2.0**112) > 0
    return values if is_exact else words.view(np.float16)


_SUBNORMAL = np.int32(1).view(np.float32)
_WIDENERS = {"bfloat16": _from_bfloat16, "float16": _from_float16}
