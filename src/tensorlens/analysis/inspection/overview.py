"""A picture of any number of values in a fixed number of cells, in which no extreme is lost."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tensorlens.analysis.inspection.values import distinct_shape, magnitudes_of, ordered
from tensorlens.arrays import Array, Block, Index, block_indices, namespace
from tensorlens.arrays.blocks import Position, Shape, ascending, inside_of, overlap
from tensorlens.arrays.chunks import Reduction
from tensorlens.arrays.lazy import reduced
from tensorlens.arrays.sparse import SparseArray
from tensorlens.core.dtypes import basic_namespace, computable
from tensorlens.core.work import Work, finish

# Larger than other host blocks: each is cut into many short runs, and each run costs a call.
BLOCK = 1 << 20
SHORT_ROW = 64
SHORT_RUN = 24  # `reduceat` takes as long to start on a run as transposing this many values does
ZOOM = 4096
PlaneAxes = tuple[int | None, int | None]  # those that run down a picture, and across it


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
    array: Array, ranges: list[range], axes: PlaneAxes, size: Sequence[int], absolute: bool = False
) -> Work[Overview]:
    """Reduce the selected positions to at most `size` cells; all other axes fall into each cell."""
    lengths = [1 if axis is None else len(ranges[axis]) for axis in axes]
    cell = [-(-length // most) for length, most in zip(lengths, size, strict=True)]
    shape = tuple(-(-length // each) for length, each in zip(lengths, cell, strict=True))
    grid = _Grid(axes, cell, absolute)
    if isinstance(array, SparseArray):
        low, high = grid.of_entries(array, ranges, shape)
    elif array.info.lazy:
        of_chunk, within = partial(grid.of_chunk, ranges), tuple(map(ascending, ranges))
        patch = yield from reduced(array, Reduction(of_chunk, _Cells.merge, within))
        low, high = patch.low, patch.high
    else:
        low, high = yield from grid.of_blocks(array, ranges, [0, 0])
    return Overview(np.broadcast_to(low, shape), np.broadcast_to(high, shape), (cell[0], cell[1]))


def extreme_within(
    array: Array, ranges: list[range], highest: bool, absolute: bool
) -> Work[Position | None]:
    """Find the first NaN in a box, or else its highest or its lowest value, by zooming in."""
    box = list(ranges)
    for axis in range(len(box)):
        while len(box[axis]) > 1:
            found = yield from overview(array, box, (None, axis), (1, ZOOM), absolute)
            filled = np.flatnonzero(~(found.low[0] > found.high[0]))
            if not filled.size:
                return None
            cells = (found.high if highest else found.low)[0, filled]
            at, each = int(filled[cells.argmax() if highest else cells.argmin()]), found.cell[1]
            box[axis] = box[axis][at * each : (at + 1) * each]
    return tuple(along[0] for along in box)


_Extremes = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class _Grid:
    axes: PlaneAxes
    cell: list[int]
    magnitudes: bool

    def _prepared(self, array: Array, block: Block) -> Block:
        return magnitudes_of(array, block) if self.magnitudes else ordered(block)

    def of_chunk(self, ranges: list[range], box: Index, chunk: Array) -> _Cells:
        places, inside = list(map(overlap, ranges, box)), list(map(inside_of, ranges, box))
        shown = [slice(0, 1) if axis is None else places[axis] for axis in self.axes]
        corner, leads = zip(*map(divmod, (place.start for place in shown), self.cell), strict=True)
        sides = zip(shown, self.cell, corner, strict=True)
        shape = [-(-place.stop // n) - first for place, n, first in sides]
        low, high = finish(self.of_blocks(chunk, inside, leads))
        return _Cells(corner, np.broadcast_to(low, shape), np.broadcast_to(high, shape))

    def of_blocks(self, array: Array, ranges: list[range], leads: Sequence[int]) -> Work[_Extremes]:
        """`leads` are the rows and the columns of the first cell that come before the ranges."""
        distinct = distinct_shape(array.info)
        ranges = [along if n > 1 else along[:1] for along, n in zip(ranges, distinct, strict=True)]
        counts, sides = tuple(map(len, ranges)), list(zip(self.axes, leads, self.cell, strict=True))
        shape = tuple(1 if a is None else -(-(lead + counts[a]) // n) for a, lead, n in sides)
        backwards = tuple(axis for axis in self.axes if axis is not None and ranges[axis].step < 0)
        low = high = np.empty(0)
        done = 0
        for part in block_indices(counts, max(array.block_size, BLOCK), array.info.strides):
            index = tuple(ascending(along[cut]) for along, cut in zip(ranges, part, strict=True))
            block, mask = self._prepared(array, array.numbers(index)), array.mask(index)
            starts = [0 if axis is None else lead + part[axis].start for axis, lead, _ in sides]
            top, left = starts[0] // self.cell[0], starts[1] // self.cell[1]
            for side, extreme in enumerate([np.minimum, np.maximum]):
                x = block if mask is None else np.where(mask, _bounds(block.dtype)[1 - side], block)
                x = namespace(x).flip(x, axis=backwards) if backwards else x
                with np.errstate(all="ignore"):
                    cells = array.to_host(self._into_cells(x, starts, extreme))
                    if not low.size:
                        low, high = _blank(shape, cells.dtype)
                    place = (low, high)[side][top : top + len(cells), left : left + cells.shape[1]]
                    extreme(place, cells, out=place)
            done += math.prod(block.shape)
            yield done / math.prod(counts)
        return low, high

    def _into_cells(self, x: Block, starts: list[int], extreme: np.ufunc) -> Block:
        xp = namespace(x)
        shown = [axis for axis in self.axes if axis is not None]
        others = tuple(axis for axis in range(x.ndim) if axis not in shown)
        lengths = tuple(1 if axis is None else x.shape[axis] for axis in self.axes)
        if others:
            x = (xp.max if extreme is np.maximum else xp.min)(x, axis=others, keepdims=True)
        x = xp.reshape(xp.permute_dims(x, (*shown, *others)), lengths)
        x = pool(x, 0, starts[0], self.cell[0], extreme)
        return pool(x, 1, starts[1], self.cell[1], extreme)

    def of_entries(self, array: SparseArray, ranges: list[range], shape: Shape) -> _Extremes:
        """Only stored entries count, so that the pattern of a sparse array shows."""
        entries = array.within(tuple(map(ascending, ranges)))
        values = self._prepared(array, computable(entries.values))
        places = []
        for axis, length in zip(self.axes, self.cell, strict=True):
            along = np.zeros(len(values), int) if axis is None else entries.coords[axis]
            if axis is not None and ranges[axis].step < 0:
                along = len(ranges[axis]) - 1 - along
            places.append(along // length)
        low, high = _blank(shape, values.dtype)
        with np.errstate(all="ignore"):
            np.minimum.at(low, (places[0], places[1]), values)
            np.maximum.at(high, (places[0], places[1]), values)
        return low, high


def pool(x: Block, axis: int, start: int, side: int, extreme: np.ufunc) -> Block:
    """Take `np.minimum` or `np.maximum` over runs of `side`. `start` may lie within a run."""
    xp, length = basic_namespace(x), x.shape[axis]
    if side == 1 or length == 1:
        return x
    head = min(-start % side, length)
    if isinstance(x, np.ndarray) and axis == x.ndim - 1 and side > SHORT_RUN:
        return extreme.reduceat(x, [0] * bool(head) + list(range(head, length, side)), axis)
    tail = length - (length - head) % side
    pieces = []
    for first, stop in ((0, head), (head, tail), (tail, length)):
        if first < stop:
            piece = x[(slice(None),) * axis + (slice(first, stop),)]
            grouped = (*x.shape[:axis], -1, min(side, stop - first), *x.shape[axis + 1 :])
            runs = piece.reshape(grouped)
            if xp is np:
                pieces.append(_reduced(runs, axis + 1, extreme))
            else:
                pieces.append((xp.max if extreme is np.maximum else xp.min)(runs, axis=axis + 1))
    return (
        pieces[0]
        if len(pieces) == 1
        else (np.concatenate if xp is np else xp.concat)(pieces, axis=axis)
    )


def _reduced(x: np.ndarray, axis: int, extreme: np.ufunc) -> Block:
    """numpy is slow to reduce a short last axis, which goes first, or one above short rows, which
    is halved again and again."""
    if axis == x.ndim - 1:
        return extreme.reduce(np.ascontiguousarray(x.transpose(axis, *range(axis))))
    before, is_slow = (slice(None),) * axis, math.prod(x.shape[axis + 1 :]) < SHORT_ROW
    while is_slow and x.shape[axis] > 1:
        half = (x.shape[axis] + 1) // 2
        x = extreme(x[(*before, slice(half))], x[(*before, slice(-half, None))])
    return extreme.reduce(x, axis)


def _bounds(dtype: np.dtype) -> tuple[np.generic, np.generic]:
    if dtype.kind == "f":
        return dtype.type(-np.inf), dtype.type(np.inf)
    return dtype.type(np.iinfo(dtype).min), dtype.type(np.iinfo(dtype).max)


def _blank(shape: tuple[int, ...], dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    bottom, top = _bounds(dtype)
    return np.full(shape, top, dtype), np.full(shape, bottom, dtype)
