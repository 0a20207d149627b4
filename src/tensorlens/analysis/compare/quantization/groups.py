"""The ways in which quantizers cut an array into groups with one scale, and reading by groups."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from tensorlens.analysis.compare import thresholds
from tensorlens.analysis.compare.operands import Aligned
from tensorlens.analysis.compare.sample import lattice
from tensorlens.arrays import Index, whole
from tensorlens.arrays.blocks import Position, Shape, block_shape, extent, shape_of
from tensorlens.core.work import progress

T = TypeVar("T")

# The lengths of blocks that are tried, from the longest. Each is a multiple of the last.
BLOCKS = tuple(2**power for power in range(12, 3, -1))
# Values that are read at a time. The work on them takes some twenty float64 temporaries.
PIECE = 1 << 17
# Those of a lazy array are cut from larger windows, since each window computes its chunks anew.
WINDOW = 1 << 22

# Both sides in float64, with one group a row. A short group is filled up with its last value.
# The third array marks the values that are no such filling.
Rows = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Grouping:
    per: Literal["tensor", "channel", "line", "block"]
    axis: int | None = None  # that numbers channels, or that lines and blocks run along
    length: int = 0  # of a block; without an axis, in row-major order

    def cell(self, shape: Shape) -> Shape:
        """Return the box that one group fills. Flat blocks fill none."""
        if self.per == "tensor":
            return shape
        if self.per == "channel":
            return tuple(1 if axis == self.axis else n for axis, n in enumerate(shape))
        return tuple((self.length or n) if i == self.axis else 1 for i, n in enumerate(shape))

    @property
    def is_flat(self) -> bool:
        return self.per == "block" and self.axis is None

    def size(self, shape: Shape) -> int:
        return self.length or math.prod(self.cell(shape))

    def parts(self, shape: Shape) -> list[Grouping]:
        """Return the shortest blocks, each of which lies within one of these groups."""
        if self.is_flat:
            return [Grouping("block", None, BLOCKS[-1])]
        long_axes = (axis for axis, n in enumerate(self.cell(shape)) if n >= BLOCKS[-1])
        return [Grouping("block", axis, BLOCKS[-1]) for axis in long_axes]


def groupings(shape: Shape) -> list[Grouping]:
    """List them from the largest groups, since a part of a group is on its grid too."""
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    found = [Grouping("channel", axis) for axis in axes if len(axes) > 1]
    found += [Grouping("line", axis) for axis in axes if len(axes) > 2]
    for length in BLOCKS:
        found += [Grouping("block", axis, length) for axis in axes if shape[axis] > length]
        is_new = len(axes) > 1 and shape[axes[-1]] % length
        if is_new and math.prod(shape) > length:
            found.append(Grouping("block", None, length))
    found = [each for each in found if each.size(shape) >= thresholds.PATTERN]
    return [Grouping("tensor"), *sorted(found, key=lambda each: -each.size(shape))]


def near(operands: Aligned, grouping: Grouping, position: Position, count: int) -> Rows:
    """Return about `count` values: whole groups around a position, or a sample of one."""
    shape = operands.shape
    if grouping.is_flat:
        count = max(count, grouping.length)
        start = int(np.ravel_multi_index(position, shape)) // count * count
        return _flat(operands, grouping.length, start, start + count)
    cell = grouping.cell(shape)
    corner = zip(position, _box(shape, cell, count), shape, strict=True)
    box = tuple(slice(at // n * n, min(at // n * n + n, end)) for at, n, end in corner)
    if math.prod(cell) > thresholds.SAMPLE:
        return sample_of(operands, box)
    return _rows(_read(operands, box), cell)


def sample_of(operands: Aligned, box: Index) -> Rows:
    cuts = zip(box, lattice(extent(box)), strict=True)
    x, y = _read(operands, tuple(slice(cut.start, cut.stop, own.step) for cut, own in cuts))
    return _rows((x, y), x.shape)


def small_groups(operands: Aligned, grouping: Grouping) -> Iterator[Rows]:
    """Yield all the groups, where one is no larger than a piece."""
    shape, size = operands.shape, WINDOW if operands.is_lazy else PIECE
    if grouping.is_flat:
        starts = range(0, operands.size, size)
        windows = (_flat(operands, grouping.length, start, start + size) for start in starts)
    else:
        cell = grouping.cell(shape)
        boxes = boxes_of(whole(shape), _box(shape, cell, size))
        windows = (_rows(_read(operands, box), cell) for box in boxes)
    for x, y, real in windows:
        count = max(PIECE // x.shape[1], 1)
        for cut in (slice(start, start + count) for start in range(0, len(x), count)):
            progress().advance(x[cut].size)
            yield x[cut], y[cut], real[cut]


def pieces_of(operands: Aligned, box: Index) -> Iterator[Rows]:
    """Yield one large group, a piece at a time."""
    for window in boxes_of(box, block_shape(extent(box), WINDOW if operands.is_lazy else PIECE)):
        x, y = (side.reshape(1, -1) for side in _read(operands, window))
        for cut in (slice(start, start + PIECE) for start in range(0, x.size, PIECE)):
            progress().advance(x[:, cut].size)
            yield x[:, cut], y[:, cut], np.ones(x[:, cut].shape, bool)


def boxes_of(region: Index, box: Shape) -> Iterator[Index]:
    cuts = [
        [slice(start, min(start + side, cut.stop)) for start in range(cut.start, cut.stop, side)]
        for cut, side in zip(region, box, strict=True)
    ]
    return itertools.product(*cuts)


def _box(shape: Shape, cell: Shape, size: int) -> Shape:
    """Return a box of whole cells that has about `size` values."""
    counts = tuple(-(-length // side) for length, side in zip(shape, cell, strict=True))
    many = block_shape(counts, max(size // math.prod(cell), 1))
    return tuple(side * count for side, count in zip(cell, many, strict=True))


def _read(operands: Aligned, index: Index) -> tuple[np.ndarray, np.ndarray]:
    pair, shape = operands.fetch(operands.read(index)), shape_of(index, operands.shape)
    is_finite = np.isfinite(pair.a) & np.isfinite(pair.b)
    x, y = (np.where(is_finite, v, 0).astype(float).reshape(shape) for v in (pair.a, pair.b))
    return x, y


def _rows(sides: tuple[np.ndarray, np.ndarray], cell: Shape) -> Rows:
    shape, rank = sides[0].shape, len(cell)
    filling = [(0, -length % side) for length, side in zip(shape, cell, strict=True)]
    arrays = [*sides, np.ones(shape, bool)]
    if any(after for _, after in filling):
        arrays = [*(np.pad(v, filling, "edge") for v in sides), np.pad(arrays[2], filling)]
    split = [n for i, side in enumerate(cell) for n in (arrays[0].shape[i] // side, side)]
    order = [*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)]
    x, y, real = (v.reshape(split).transpose(order).reshape(-1, math.prod(cell)) for v in arrays)
    return x, y, real


def _flat(operands: Aligned, length: int, start: int, stop: int) -> Rows:
    boxes = _stretch(operands.shape, start, min(stop, operands.size))
    sides = zip(*(_read(operands, box) for box in boxes), strict=True)
    x, y = (np.concatenate([piece.reshape(-1) for piece in side]) for side in sides)
    return _rows((x, y), (length,))


def _stretch(shape: Shape, start: int, stop: int) -> Iterator[Index]:
    """Yield the few boxes that hold some consecutive positions of the row-major order."""
    inner = math.prod(shape[1:])
    while start < stop:
        row, within = divmod(start, inner)
        if within or stop - start < inner:
            end = min(stop, (row + 1) * inner)
            for box in _stretch(shape[1:], within, end - row * inner):
                yield (slice(row, row + 1), *box)
        else:
            end = stop // inner * inner
            yield (slice(row, stop // inner), *whole(shape[1:]))
        start = end


def ordered(result: str, sides: tuple[T, T]) -> tuple[T, T]:
    """Put the originals first, and then the side that is their result."""
    return sides if result == "b" else sides[::-1]


def oriented(result: str, rows: Rows) -> Rows:
    return (*ordered(result, rows[:2]), rows[2])
