"""Two arrays of one shape, read side by side in blocks of one dtype on one device."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorlens.adapters import Array, Block, Index, adapt, block_indices, namespace, whole
from tensorlens.adapters.blocks import DEVICE_BLOCK, HOST_BLOCK
from tensorlens.adapters.sparse import SparseArray
from tensorlens.analysis.compare import progress, thresholds
from tensorlens.analysis.compare.grids import FLOAT32, FLOAT64, Grid, grid_of
from tensorlens.formats.dtypes import computable

Position = tuple[int, ...]
# What is kept of one block: a few small arrays, on the block's device until they are fetched.
Summary = dict[str, Any]

# Elements in a block on the host. A block takes a hundred numpy calls, whose overhead outweighs the
# cache below this size.
BLOCK = 2 * HOST_BLOCK
# More than a block's temporaries take, and less than the 32 MiB at which glibc stops adapting.
TEMPORARY_BYTES = 24 << 20
# Blocks that an accelerator is given before the host waits for their summaries.
QUEUED_BLOCKS = 64


@dataclass(frozen=True)
class Pair:
    """One block of each side, flattened in row-major order. Masked positions hold zero."""

    a: Block
    b: Block
    # What an integer beyond 2**53 has that its float has not: the value is `a + rests[0]`.
    rests: tuple[Block, Block] | None = None
    lonely: Block | None = None  # masked on one side only

    def swapped(self) -> Pair:
        return Pair(self.b, self.a, self.rests and self.rests[::-1], self.lonely)

    def map(self, change: Callable[[Block], Block]) -> Pair:
        rests = self.rests and (change(self.rests[0]), change(self.rests[1]))
        lonely = None if self.lonely is None else change(self.lonely)
        return Pair(change(self.a), change(self.b), rests, lonely)


Test = Callable[[Pair], Block]


@dataclass(frozen=True)
class Operands:
    a: Array
    b: Array
    shape: tuple[int, ...]  # of the arrays as the user has them
    scanned: tuple[int, ...]  # what is read: less, where values repeat or are not stored
    repeats: int = 1  # elements that each one read stands for
    coords: NDArray[np.int64] | None = None  # where the values of two sparse arrays belong
    box: Index | None = None  # the part of `scanned` that is wanted, if not all
    wide: bool = False  # work in float64 at least, even if that takes the host

    @property
    def sides(self) -> tuple[Array, Array]:
        return self.a, self.b

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def endless(self) -> bool:
        """Whether reading every element would take far longer than their memory suggests."""
        held = sum(r.span[1] - r.span[0] for side in self.sides for r in side.info.regions)
        return math.prod(self.scanned) > max(thresholds.ENDLESS, 8 * held)

    @cached_property
    def grids(self) -> list[Grid]:
        """The float formats of the two sides; none where both hold integers."""
        return [grid for side in self.sides if (grid := grid_of(side.info.value_dtype))]

    @cached_property
    def narrow(self) -> Grid | None:
        return min(self.grids, key=lambda grid: grid.precision, default=None)

    @cached_property
    def _integer_bits(self) -> int:
        return max(_magnitude_bits(side) for side in self.sides)

    @property
    def _has_rests(self) -> bool:
        return self._integer_bits > FLOAT64.precision

    @cached_property
    def working(self) -> np.dtype[Any]:
        """The narrowest dtype that computes at full speed and holds both sides."""
        needed = max([self._integer_bits, *(grid.precision for grid in self.grids)])
        real = np.dtype("float64" if self.wide or needed > FLOAT32.precision else "float32")
        if any(grid.precision > FLOAT64.precision for grid in self.grids):
            real = np.dtype(np.longdouble)
        is_complex = any(side.info.kind == "complex" for side in self.sides)
        return np.promote_types(real, "complex64") if is_complex else real

    @cached_property
    def on_host(self) -> bool:
        """Whether blocks are numpy arrays: they are unless one device holds and can do it all."""
        if any(side.on_host or side.info.masked for side in self.sides):
            return True
        return (
            self.a.info.device != self.b.info.device
            or any(isinstance(side.numbers(corner(side)), np.ndarray) for side in self.sides)
            or (np.finfo(self.working).bits > 32 and not self.a.has_float64)
        )

    @cached_property
    def _views(self) -> list[Block | None]:
        """Each side as one numpy view where that is free, since a library's slicing is slow."""
        return [side.block(whole(self.scanned)) if is_plain(side) else None for side in self.sides]

    def widened(self) -> Operands:
        return replace(self, wide=True)

    def locate(self, position: Position) -> Position:
        """Return where a position among the scanned values lies in the user's arrays."""
        return position if self.coords is None else tuple(map(int, self.coords[:, position[0]]))

    def indices(self, factor: int = 1) -> Iterator[Index]:
        if self.on_host and self.size > BLOCK:
            _keep_freed_memory()
        strides = [side.info.strides for side in self.sides]
        size = factor * BLOCK if self.on_host else DEVICE_BLOCK
        for index in tiles(self.box or whole(self.scanned), size, strides):
            progress.advance(math.prod(cut.stop - cut.start for cut in index))
            yield index

    def stored(self, index: Index) -> list[Block]:
        """Return a piece of each side in its own dtype and shape."""
        pieces = [
            side.block(index) if view is None else view[(*index, ...)]
            for side, view in zip(self.sides, self._views, strict=True)
        ]
        if not self.on_host:
            return pieces
        return [
            piece if isinstance(piece, np.ndarray) else side.to_host(piece)
            for side, piece in zip(self.sides, pieces, strict=True)
        ]

    def read(self, index: Index) -> Pair:
        pair = self.paired(*self.stored(index))
        if not (self.a.info.masked or self.b.info.masked):
            return pair
        a, b = (_mask(side, index, len(pair.a)) for side in self.sides)
        return replace(pair.map(lambda x: np.where(a | b, x.dtype.type(0), x)), lonely=a != b)

    def alone(self, side: Array) -> Iterator[Pair]:
        """Yield one side's blocks as the `a` of pairs, whatever the other side's shape."""
        for index in side.indices(BLOCK if self.on_host else DEVICE_BLOCK):
            progress.advance(math.prod(cut.stop - cut.start for cut in index))
            piece = side.to_host(side.block(index)) if self.on_host else side.block(index)
            values = self._worked(piece)
            rest = _rest(side, piece, values) if self._has_rests else None
            yield Pair(values, values, None if rest is None else (rest, rest))

    def paired(self, *pieces: Block) -> Pair:
        """Bring a stored piece of each side to the working dtype."""
        a, b = (self._worked(piece) for piece in pieces)
        if not self._has_rests:
            return Pair(a, b)
        rest_a, rest_b = map(_rest, self.sides, pieces, (a, b))
        return Pair(a, b, (rest_a, rest_b))

    def _worked(self, piece: Block) -> Block:
        if isinstance(piece, np.ndarray):
            if piece.dtype != self.working:
                piece = computable(piece) if piece.dtype.kind == "V" else piece
            return np.ascontiguousarray(piece, self.working).reshape(-1)
        xp = namespace(piece)
        return xp.reshape(xp.astype(piece, getattr(xp, self.working.name), copy=False), (-1,))

    def fetch(self, pair: Pair) -> Pair:
        return pair if self.on_host else pair.map(self.a.to_host)

    def gather(self, summaries: Iterable[Summary]) -> Iterator[Summary]:
        """Yield each block's summary on the host. An accelerator is not waited for block by block.

        The first block comes alone, so that a caller who stops at a mismatch has wasted little.
        """
        if self.on_host:
            yield from summaries
            return
        summaries, count = iter(summaries), 1
        while batch := list(itertools.islice(summaries, count)):
            yield from _fetched(batch, self.a)
            count = QUEUED_BLOCKS

    def tally(self, required: Test | None, counted: dict[str, Test]) -> dict[str, int] | None:
        """Count the elements that pass each test; None as soon as one fails the required test."""

        def summarise(pair: Pair) -> Summary:
            count = namespace(pair.a).count_nonzero
            counts = {name: count(test(pair)) for name, test in counted.items()}
            return counts | {"holds": required is None or required(pair).all()}

        totals = dict.fromkeys(counted, 0)
        for summary in self.gather(map(summarise, map(self.read, self.indices()))):
            if not summary["holds"]:
                return None
            for name in totals:
                totals[name] += int(summary[name]) * self.repeats
        return totals

    def everywhere(self, test: Test) -> bool:
        return self.tally(test, {}) is not None


def align(a: Array, b: Array) -> Operands:
    """Pair two arrays of one shape. Of large ones, leave out what is repeated or not stored."""
    shape = a.info.shape
    if a.info.size <= thresholds.SMALL or a.info.masked or b.info.masked:
        return Operands(a, b, shape, shape)
    if isinstance(a, SparseArray) and isinstance(b, SparseArray):
        return _stored_entries(a, b)
    if a.info.strides is None or b.info.strides is None:
        return Operands(a, b, shape, shape)
    axes = zip(shape, a.info.strides, b.info.strides, strict=True)
    scanned = tuple(length if step or other else 1 for length, step, other in axes)
    return Operands(a, b, shape, scanned, a.info.size // math.prod(scanned))


def _stored_entries(a: SparseArray, b: SparseArray) -> Operands:
    """Pair the positions that either side stores. Everywhere else both are zero."""
    both = np.concatenate([a.summed.coords, b.summed.coords], axis=1)
    order = np.lexsort(both[::-1])
    first = np.ones(len(order), bool)
    first[1:] = np.diff(both[:, order]).any(axis=0)
    places = np.empty(len(order), np.int64)
    places[order] = np.cumsum(first) - 1
    coords = both[:, order[first]]
    sides = []
    for side, own in zip((a, b), np.split(places, [len(a.summed.values)]), strict=True):
        values = np.zeros(coords.shape[1], side.summed.values.dtype)
        values[own] = side.summed.values
        sides.append(adapt(values))
    return Operands(sides[0], sides[1], a.info.shape, (coords.shape[1],), coords=coords)


def corner(array: Array) -> Index:
    return tuple(slice(0, 1) for _ in array.info.shape)


def is_plain(array: Array) -> bool:
    """Whether a piece of an array is a numpy view of its memory, not a decoded copy."""
    if not array.on_host or array.info.data_ptr is None:
        return False
    return bool(array.block(corner(array)).ctypes.data == array.info.data_ptr)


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


@cache
def _keep_freed_memory() -> None:
    """Free one large allocation, untouched. glibc then stops returning each block's temporaries to
    the system and faulting them in again, which takes three times as long as the work itself."""
    np.empty(TEMPORARY_BYTES, np.uint8)


def _magnitude_bits(side: Array) -> int:
    """Return the bits that an integer side needs; looked up only where its dtype has many."""
    if side.info.kind not in ("int", "uint") or side.info.itemsize <= 2:
        return 0
    size = 16 * HOST_BLOCK if side.on_host else DEVICE_BLOCK
    axes = zip(side.info.shape, side.info.strides or itertools.repeat(1), strict=False)
    distinct = tuple(length if stride else min(length, 1) for length, stride in axes)
    blocks = map(side.numbers, block_indices(distinct, size, side.info.strides))
    ends = [end for block in blocks for end in (block.min(), block.max())]
    return max((int(end).bit_length() for end in ends), default=0)


def _rest(side: Array, piece: Block, rounded: Block) -> Block:
    xp = namespace(rounded)
    rounded = xp.real(rounded) if xp.isdtype(rounded.dtype, "complex floating") else rounded
    if side.info.kind not in ("int", "uint") or side.info.itemsize < 8:
        return xp.zeros_like(rounded)
    # Without its last 11 bits a 64-bit integer fits a float64, so each term here is exact.
    piece = xp.reshape(piece, (-1,))
    low = piece % 2048
    return (xp.astype(piece - low, rounded.dtype) - rounded) + xp.astype(low, rounded.dtype)


def _mask(side: Array, index: Index, size: int) -> NDArray[np.bool_]:
    mask = side.mask(index)
    return np.zeros(size, bool) if mask is None else mask.reshape(-1)


def _fetched(batch: list[Summary], owner: Array) -> list[Summary]:
    """Copy summaries to the host, in one transfer for each dtype."""
    groups: dict[object, list[tuple[Summary, str]]] = {}
    for summary in batch:
        for name, value in summary.items():
            if hasattr(value, "dtype"):
                groups.setdefault(value.dtype, []).append((summary, name))
    for group in groups.values():
        values = [summary[name] for summary, name in group]
        xp = namespace(values[0])
        joined = owner.to_host(xp.concat([xp.reshape(value, (-1,)) for value in values]))
        ends = np.cumsum([math.prod(value.shape) for value in values])
        for (summary, name), piece in zip(group, np.split(joined, ends[:-1]), strict=True):
            summary[name] = piece.reshape(tuple(summary[name].shape))[()]
    return batch
