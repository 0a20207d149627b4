"""Cutting two arrays of any layouts into the same blocks, and flattening those quickly."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorlens.adapters import Index
from tensorlens.formats.dtypes import computable


def tiles(region: Index, size: int, layouts: Iterable[tuple[int, ...] | None]) -> Iterator[Index]:
    """Cover a region with boxes that are long along the fastest axes of every layout."""
    shape = [cut.stop - cut.start for cut in region]
    row_major = list(range(len(shape)))[::-1]
    orders = [row_major]
    for strides in filter(None, layouts):
        orders.append(sorted(row_major, key=[abs(s) or math.inf for s in strides].__getitem__))
    box = [1] * len(shape)
    for order in itertools.cycle(dict.fromkeys(map(tuple, orders))):
        axis = next((axis for axis in order if box[axis] < shape[axis]), None)
        if axis is None or 2 * math.prod(box) > size:
            break
        box[axis] = min(2 * box[axis], shape[axis])
    cuts = [
        [slice(start, min(start + side, cut.stop)) for start in range(cut.start, cut.stop, side)]
        for cut, side in zip(region, box, strict=True)
    ]
    return itertools.product(*cuts)


def flattened(piece: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return the same values in row-major order, as a dtype that holds them all."""
    if piece.dtype != dtype and piece.dtype.kind == "V":
        piece = computable(piece)
    return np.ascontiguousarray(piece, dtype).reshape(-1)
