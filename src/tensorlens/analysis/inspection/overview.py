"""A picture of any number of values in a fixed number of cells, in which no extreme is lost."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tensorlens.analysis.inspection.values import distinct_shape, magnitudes_of, ordered
from tensorlens.arrays import Array, Block, Index, block_indices, namespace
from tensorlens.arrays.blocks import ascending, inside_of, overlap
from tensorlens.arrays.chunks import Reduction
from tensorlens.arrays.lazy import reduced
from tensorlens.arrays.sparse import SparseArray
from tensorlens.core.dtypes import computable
from tensorlens.core.work import Work, finish

# Larger than other host blocks: each is cut into many short runs, and each run costs a call.
BLOCK = 1 << 20


@dataclass(frozen=True)
class Overview:
    """The lowest and highest value under each cell. A NaN is both; low > high means no value."""

    low: np.ndarray
    high: np.ndarray
    cell: tuple[int, int]  # how many rows and columns one cell covers


@dataclass(frozen=True)
class _Cells:
    """The cells that some chunks fall into."""

    corner: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray

    def merge(self, other: _Cells) -> _Cells:
        corners = np.array([self.corner, other.corner])
        ends = corners + np.array([self.low.shape, other.low.shape])
        corner = corners.min(axis=0)
        low, high = _blank(tuple(ends.max(axis=0) - corner), self.low.dtype)
        for patch, start, end in zip((self, other), corners - corner, ends - corner, strict=True):
            place = tuple(map(slice, start, end))
            with np.errstate(all="ignore"):
                np.minimum(low[place], patch.low, out=low[place])
                np.maximum(high[place], patch.high, out=high[place])
        return _Cells(tuple(corner), low, high)


def overview(
    array: Array,
    ranges: list[range],
    axes: tuple[int | None, int | None],
    size: tuple[int, int],
    magnitudes: bool = False,
) -> Work[Overview]:
    """Reduce the selected positions to at most `size` cells; all other axes fall into each cell."""
    lengths = [1 if axis is None else len(ranges[axis]) for axis in axes]
    cell = [-(-length // most) for length, most in zip(lengths, size, strict=True)]
    shape = tuple(-(-length // each) for length, each in zip(lengths, cell, strict=True))
    if isinstance(array, SparseArray):
        low, high = _of_entries(array, ranges, axes, cell, shape, magnitudes)
    elif array.info.lazy:
        of_chunk = partial(_of_chunk, ranges, axes, cell, magnitudes)
        within = tuple(map(ascending, ranges))
        patch = yield from reduced(array, Reduction(of_chunk, _Cells.merge, within))
        low, high = patch.low, patch.high
    else:
        low, high = yield from _of_blocks(array, ranges, axes, cell, magnitudes, [0, 0])
    return Overview(np.broadcast_to(low, shape), np.broadcast_to(high, shape), (cell[0], cell[1]))


def _prepared(array: Array, block: Block, magnitudes: bool) -> Block:
    return magnitudes_of(array, block) if magnitudes else ordered(block)


def _bounds(dtype: np.dtype) -> tuple[np.generic, np.generic]:
    if dtype.kind == "f":
        return dtype.type(-np.inf), dtype.type(np.inf)
    return dtype.type(np.iinfo(dtype).min), dtype.type(np.iinfo(dtype).max)


def _blank(shape: tuple[int, ...], dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    bottom, top = _bounds(dtype)
    return np.full(shape, top, dtype), np.full(shape, bottom, dtype)


def _of_chunk(
    ranges: list[range],
    axes: tuple[int | None, int | None],
    cell: list[int],
    magnitudes: bool,
    box: Index,
    chunk: Array,
) -> _Cells:
    places, inside = list(map(overlap, ranges, box)), list(map(inside_of, ranges, box))
    shown = [slice(0, 1) if axis is None else places[axis] for axis in axes]
    corner, leads = zip(*map(divmod, (place.start for place in shown), cell), strict=True)
    shape = [
        -(-place.stop // n) - first for place, n, first in zip(shown, cell, corner, strict=True)
    ]
    low, high = finish(_of_blocks(chunk, inside, axes, cell, magnitudes, list(leads)))
    return _Cells(corner, np.broadcast_to(low, shape), np.broadcast_to(high, shape))


def _of_blocks(
    array: Array,
    ranges: list[range],
    axes: tuple[int | None, int | None],
    cell: list[int],
    magnitudes: bool,
    leads: list[int],
) -> Work[tuple[np.ndarray, np.ndarray]]:
    """`leads` are the rows and the columns of the first cell that come before the ranges."""
    distinct = distinct_shape(array.info)
    ranges = [along if n > 1 else along[:1] for along, n in zip(ranges, distinct, strict=True)]
    counts = tuple(map(len, ranges))
    sides = list(zip(axes, leads, cell, strict=True))
    shape = tuple(1 if axis is None else -(-(lead + counts[axis]) // n) for axis, lead, n in sides)
    backwards = tuple(axis for axis in axes if axis is not None and ranges[axis].step < 0)
    low = high = np.empty(0)
    done = 0
    for part in block_indices(counts, max(array.block_size, BLOCK), array.info.strides):
        index = tuple(ascending(along[cut]) for along, cut in zip(ranges, part, strict=True))
        block = _prepared(array, array.numbers(index), magnitudes)
        xp, mask = namespace(block), array.mask(index)
        starts = [0 if axis is None else lead + part[axis].start for axis, lead, _ in sides]
        for side, (reduce, merge) in enumerate([(xp.min, np.minimum), (xp.max, np.maximum)]):
            x = block if mask is None else np.where(mask, _bounds(block.dtype)[1 - side], block)
            x = xp.flip(x, axis=backwards) if backwards else x
            with np.errstate(all="ignore"):
                cells = array.to_host(_into_cells(x, reduce, axes, starts, cell))
                if not low.size:
                    low, high = _blank(shape, cells.dtype)
                top, left = starts[0] // cell[0], starts[1] // cell[1]
                place = (low, high)[side][top : top + len(cells), left : left + cells.shape[1]]
                merge(place, cells, out=place)
        done += math.prod(block.shape)
        yield done / math.prod(counts)
    return low, high


def _into_cells(
    x: Block,
    reduce: Callable[..., Block],
    axes: tuple[int | None, int | None],
    starts: list[int],
    cell: list[int],
) -> Block:
    xp = namespace(x)
    shown = [axis for axis in axes if axis is not None]
    others = tuple(axis for axis in range(x.ndim) if axis not in shown)
    lengths = tuple(1 if axis is None else x.shape[axis] for axis in axes)
    x = reduce(x, axis=others, keepdims=True) if others else x
    x = xp.reshape(xp.permute_dims(x, (*shown, *others)), lengths)
    x = _runs(x, reduce, starts[0], cell[0])
    return _runs(x.T, reduce, starts[1], cell[1]).T


def _runs(x: Block, reduce: Callable[..., Block], start: int, length: int) -> Block:
    """Reduce runs of rows. The block begins at row `start`, which may be within a run."""
    if length == 1:
        return x
    xp = namespace(x)
    head = min(-start % length, x.shape[0])
    tail = head + (x.shape[0] - head) // length * length
    groups = [(x[:head], head), (x[head:tail], length), (x[tail:], x.shape[0] - tail)]
    return xp.concat(
        [reduce(xp.reshape(rows, (-1, n, x.shape[1])), axis=1) for rows, n in groups if len(rows)]
    )


def _of_entries(
    array: SparseArray,
    ranges: list[range],
    axes: tuple[int | None, int | None],
    cell: list[int],
    shape: tuple[int, ...],
    magnitudes: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Only stored entries count, so that the pattern of a sparse array shows."""
    entries = array.within(tuple(map(ascending, ranges)))
    values = _prepared(array, computable(entries.values), magnitudes)
    places = []
    for axis, length in zip(axes, cell, strict=True):
        along = np.zeros(len(values), int) if axis is None else entries.coords[axis]
        if axis is not None and ranges[axis].step < 0:
            along = len(ranges[axis]) - 1 - along
        places.append(along // length)
    low, high = _blank(shape, values.dtype)
    with np.errstate(all="ignore"):
        np.minimum.at(low, (places[0], places[1]), values)
        np.maximum.at(high, (places[0], places[1]), values)
    return low, high
