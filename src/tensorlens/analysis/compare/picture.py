"""The heatmap: the largest error in each cell of a coarse grid, so that none is averaged away."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tensorlens.analysis.inspection.overview import pool
from tensorlens.arrays import Block, Index
from tensorlens.arrays.blocks import extent
from tensorlens.arrays.host import piece_of

# Cells along each side. With a byte a cell, a picture stays well within what a notebook saves.
SIDE = 128
STRIP = 512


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
    """It collects pooled blocks, in any order."""

    layout: Layout
    cells: NDArray[np.floating]  # infinite where a side has no finite value

    @property
    def errors(self) -> NDArray[np.float64]:
        """The cells, as rows by columns."""
        rows = math.prod(self.cells.shape[: self.layout.split])
        return self.cells.astype(np.float64, copy=False).reshape(rows, -1)

    def add_block(self, index: Index, errors: np.ndarray) -> None:
        cuts = zip(index, self.layout.cell, strict=True)
        place = tuple(slice(cut.start // side, -(-cut.stop // side)) for cut, side in cuts)
        cells = piece_of(self.cells, place)
        np.maximum(cells, errors, out=cells, casting="same_kind")

    def add_entries(self, coords: NDArray[np.int64], errors: np.ndarray) -> None:
        cells = coords // np.array(self.layout.cell)[:, None]
        np.maximum.at(self.cells, tuple(cells), errors.astype(self.cells.dtype))

    def merge(self, other: Picture) -> Picture:
        return Picture(self.layout, np.asarray(np.maximum(self.cells, other.cells)))

    def error_at(self, box: Index) -> float:
        cell = tuple(cut.start // side for cut, side in zip(box, self.layout.cell, strict=True))
        return float(self.cells[cell])


@lru_cache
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
        errors = pool(errors, axis, cut.start, side, np.maximum)
    return errors
