"""The heatmap: the largest error in each cell of a coarse grid, so that none is averaged away."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tensorlens.arrays import Block, Index, namespace
from tensorlens.arrays.blocks import extent

# Cells along each side. With a byte a cell, a picture stays well within what a notebook saves.
SIDE = 128
STRIP = 512

SHORT_ROW = 64


@dataclass(frozen=True)
class Layout:
    """Axes before `split` run down the picture, and the others across it."""

    shape: tuple[int, ...]
    cell: tuple[int, ...]  # elements of each axis in one cell
    split: int

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(-(-length // side) for length, side in zip(self.shape, self.cell, strict=True))


@dataclass(frozen=True, eq=False)
class Picture:
    layout: Layout
    errors: NDArray[np.float64]  # rows by columns; infinite where a side has no finite value

    def merge(self, other: Picture) -> Picture:
        return Picture(self.layout, np.maximum(self.errors, other.errors))

    def error_at(self, box: Index) -> float:
        cell = tuple(cut.start // side for cut, side in zip(box, self.layout.cell, strict=True))
        return float(self.errors.reshape(self.layout.counts)[cell])


def lay_out(shape: tuple[int, ...], scanned: tuple[int, ...]) -> Layout:
    """Choose the squarest picture. An axis that is read once is one cell."""

    def imbalance(split: int) -> float:
        return abs(math.log(math.prod(scanned[:split]) / math.prod(scanned[split:])))

    split = min(range(len(shape)), key=imbalance, default=0)
    cell = [length // read for length, read in zip(shape, scanned, strict=True)]
    for axes in (range(split), range(split, len(shape))):
        limit = SIDE if split else STRIP
        counts = {axis: scanned[axis] for axis in axes}
        while (total := math.prod(counts.values())) > limit:
            axis = max(counts, key=counts.__getitem__)
            wanted = max(counts[axis] // 2, counts[axis] * limit // total)
            cell[axis] = -(-shape[axis] // wanted)
            counts[axis] = -(-shape[axis] // cell[axis])
    return Layout(shape, tuple(cell), split)


def pooled(errors: Block, index: Index, layout: Layout) -> Block:
    """Reduce one block's errors to the cells that it touches."""
    errors = errors.reshape(extent(index))
    for axis, (cut, side) in enumerate(zip(index, layout.cell, strict=True)):
        if side > 1 and errors.shape[axis] > 1:
            errors = _pool(errors, axis, -cut.start % side, side)
    return errors


def _pool(x: Block, axis: int, head: int, side: int) -> Block:
    """Take maxima along an axis: of the first `head` elements, then of each `side` more."""
    xp = namespace(x)
    length = x.shape[axis]
    if isinstance(x, np.ndarray) and axis == x.ndim - 1:
        starts = [0] * bool(head) + list(range(head, length, side))
        return np.maximum.reduceat(x, starts, axis)
    head = min(head, length)
    tail = length - (length - head) % side
    pieces = []
    for start, stop in ((0, head), (head, tail), (tail, length)):
        if start < stop:
            piece = x[(slice(None),) * axis + (slice(start, stop),)]
            grouped = (*x.shape[:axis], -1, min(side, stop - start), *x.shape[axis + 1 :])
            pieces.append(xp.max(_folded(piece.reshape(grouped), axis + 1), axis=axis + 1))
    return pieces[0] if len(pieces) == 1 else xp.concat(pieces, axis=axis)


def _folded(x: Block, axis: int) -> Block:
    """Halve an axis again and again, since numpy is slow to reduce one above short rows."""
    before = (slice(None),) * axis
    while (
        isinstance(x, np.ndarray)
        and x.shape[axis] > 1
        and math.prod(x.shape[axis + 1 :]) < SHORT_ROW
    ):
        half = (x.shape[axis] + 1) // 2
        x = np.maximum(x[(*before, slice(half))], x[(*before, slice(-half, None))])
    return x


class Canvas:
    """Collects pooled blocks, in any order."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._cells = np.zeros(layout.counts)

    def add_block(self, index: Index, errors: np.ndarray) -> None:
        cuts = zip(index, self.layout.cell, strict=True)
        place: Index = tuple(slice(cut.start // side, -(-cut.stop // side)) for cut, side in cuts)
        cells = self._cells[place] if place else self._cells
        np.maximum(cells, errors, out=cells, casting="same_kind")

    def add_entries(self, coords: NDArray[np.int64], errors: np.ndarray) -> None:
        cells = coords // np.array(self.layout.cell)[:, None]
        np.maximum.at(self._cells, tuple(cells), errors.astype(float))

    def picture(self) -> Picture:
        rows = math.prod(self.layout.counts[: self.layout.split])
        return Picture(self.layout, self._cells.reshape(rows, -1))
