"""Positions and boxes in a shape, and cutting it into blocks so that work needs bounded memory."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

Index = tuple[slice, ...]
Shape = tuple[int, ...]
Strides = tuple[int, ...] | None

# Elements in a block. On the host a block and its temporaries should stay in the cache; on an
# accelerator each block costs kernel launches and a wait, so they are large.
HOST_BLOCK = 1 << 16
DEVICE_BLOCK = 1 << 22
Position = tuple[int, ...]
N = TypeVar("N", int, np.ndarray)


def whole(shape: Shape) -> Index:
    return tuple(slice(0, length) for length in shape)


def ascending(positions: range) -> slice:
    """Return the slice with a positive step that takes the same positions."""
    forward = positions if positions.step > 0 else positions[::-1]
    return slice(forward[0], forward[-1] + 1, forward.step) if forward else slice(0, 0)


def shape_of(index: Index, shape: Shape) -> Shape:
    """Return the shape of the piece that `index` cuts from an array of `shape`."""
    return tuple(len(range(length)[cut]) for cut, length in zip(index, shape, strict=True))


def block_shape(shape: Shape, size: int, strides: Strides = None) -> Shape:
    """Return the largest box of at most `size` elements that fills the fastest axes first."""
    lengths = [1] * len(shape)
    for axis in reversed(_slowest_first(shape, strides)):
        lengths[axis] = max(min(shape[axis], size), 1)
        size //= lengths[axis]
    return tuple(lengths)


def block_indices(shape: Shape, size: int, strides: Strides = None) -> Iterator[Index]:
    """Yield boxes of at most `size` elements that cover `shape` exactly once.

    They come in row-major order, or in the order of memory when `strides` are given.
    """
    if 0 < math.prod(shape) <= size:
        yield whole(shape)
        return
    lengths = block_shape(shape, size, strides)
    order = _slowest_first(shape, strides)
    index = [slice(0)] * len(shape)
    for corner in _corners([range(0, shape[axis], lengths[axis]) for axis in order]):
        for axis, start in zip(order, corner, strict=True):
            index[axis] = slice(start, min(start + lengths[axis], shape[axis]))
        yield tuple(index)


def _corners(starts: list[range]) -> Iterator[tuple[int, ...]]:
    """Like `itertools.product`, which would first list a range of any length."""
    if not starts:
        yield ()
    elif all(starts):
        for head in _corners(starts[:-1]):
            for last in starts[-1]:
                yield (*head, last)


def _slowest_first(shape: Shape, strides: Strides) -> list[int]:
    axes = list(range(len(shape)))
    return axes if strides is None else sorted(axes, key=lambda axis: -abs(strides[axis]))


def overlap(along: range, cut: slice) -> slice:
    """Return which of some positions, counted in their own order, lie within a stretch."""
    ends = (cut.start, cut.stop) if along.step > 0 else (cut.stop - 1, cut.start - 1)
    return slice(*(min(len(range(along.start, end, along.step)), len(along)) for end in ends))


def inside_of(along: range, cut: slice) -> range:
    """Return those of some positions that lie within a stretch, counted from its start."""
    shared = along[overlap(along, cut)]
    return range(shared.start - cut.start, shared.stop - cut.start, shared.step)


def relative(index: Index, box: Index) -> Index:
    """Count an index from the corner of a box that holds it."""
    return tuple(
        slice(cut.start - outer.start, cut.stop - outer.start, cut.step)
        for cut, outer in zip(index, box, strict=True)
    )


def point(position: Position) -> Index:
    return tuple(slice(i, i + 1) for i in position)


def extent(box: Index) -> Shape:
    """Return the shape of a box: an index whose slices have both ends, and no step."""
    return tuple(cut.stop - cut.start for cut in box)


def unravel(flat: N, shape: Sequence[int]) -> tuple[N, ...]:
    """Like `np.unravel_index`, which refuses a shape of more than 2**63 elements."""
    position = []
    for length in reversed(shape):
        flat, i = divmod(flat, length)
        position.append(i)
    return tuple(reversed(position))
