"""Two arrays of one shape, read side by side in blocks of one dtype on one device."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from tensorlens.analysis.compare import thresholds
from tensorlens.analysis.compare.rounding import FLOAT32, FLOAT64
from tensorlens.analysis.compare.tiles import flattened, tiles
from tensorlens.analysis.inspection.values import distinct_shape
from tensorlens.arrays import Array, Block, Index, adapt, block_indices, namespace, whole
from tensorlens.arrays.blocks import (
    DEVICE_BLOCK,
    HOST_BLOCK,
    Position,
    block_shape,
    extent,
    point,
    relative,
)
from tensorlens.arrays.chunks import Reduction
from tensorlens.arrays.lazy import reduced
from tensorlens.arrays.sparse import SparseArray
from tensorlens.core.formats import FloatFormat, float_format
from tensorlens.core.work import finish, progress

# Elements in a block on the host. Its temporaries fit the last cache, and each numpy call on it
# takes long enough for the Python around it, which only one thread can run, to matter little.
BLOCK = 4 * HOST_BLOCK
# More than a block's temporaries take, and less than the 32 MiB at which glibc stops adapting.
TEMPORARY_BYTES = 24 << 20
_GLANCE = 32


@dataclass(frozen=True)
class BlockPair:
    """One block of each side, flattened in row-major order. Masked positions hold zero."""

    a: Block
    b: Block
    # What an integer beyond 2**53 has that its float has not: the value is `a + rests[0]`.
    rests: tuple[Block, Block] | None = None
    lone_mask: Block | None = None  # masked on one side only

    def swapped(self) -> BlockPair:
        return BlockPair(self.b, self.a, self.rests and self.rests[::-1], self.lone_mask)

    def map(self, change: Callable[[Block], Block]) -> BlockPair:
        rests = self.rests and (change(self.rests[0]), change(self.rests[1]))
        lone_mask = None if self.lone_mask is None else change(self.lone_mask)
        return BlockPair(change(self.a), change(self.b), rests, lone_mask)


@dataclass(frozen=True)
class Aligned:
    a: Array
    b: Array
    shape: tuple[int, ...]  # of the arrays as the user has them
    scanned: tuple[int, ...]  # what is read: less, where values repeat or are not stored
    repeats: int = 1  # elements that each one read stands for
    coords: NDArray[np.int64] | None = None  # where the values of two sparse arrays belong
    box: Index | None = None  # the part of `scanned` that is wanted, if not all
    wide: bool = False  # work in float64 at least, even if that takes the host
    known_bits: int | None = None  # `integer_bits`, where a pass has found them already
    held: Index | None = None  # where `a` and `b` are one chunk of the arrays: its place in them

    @property
    def sides(self) -> tuple[Array, Array]:
        return self.a, self.b

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_lazy(self) -> bool:
        return self.size > 0 and any(side.info.lazy for side in self.sides)

    @property
    def most_threads(self) -> int:
        """Threads run only numpy, and not within a task, whose scheduler has threads of its own."""
        blocks = math.prod(extent(self._region)) // BLOCK
        if blocks < 2 or self.held is not None:
            return 1
        return blocks if all(side.is_plain and not side.info.masked for side in self.sides) else 1

    @property
    def endless(self) -> bool:
        """Whether reading every element would take far longer than their memory suggests."""
        held = sum(r.span[1] - r.span[0] for side in self.sides for r in side.info.regions)
        return not self.is_lazy and math.prod(self.scanned) > max(thresholds.ENDLESS, 8 * held)

    @cached_property
    def formats(self) -> list[FloatFormat]:
        """The float formats of the two sides; none where both hold integers."""
        return [fmt for side in self.sides if (fmt := float_format(side.info.value_dtype))]

    @cached_property
    def narrow(self) -> FloatFormat | None:
        return min(self.formats, key=lambda fmt: fmt.precision, default=None)

    @cached_property
    def integer_bits(self) -> int:
        if self.known_bits is not None:
            return self.known_bits
        return max(_magnitude_bits(side) for side in self.sides)

    @property
    def _has_rests(self) -> bool:
        return self.integer_bits > FLOAT64.precision

    @cached_property
    def working(self) -> np.dtype:
        """The narrowest dtype that computes at full speed and holds both sides."""
        needed = max([self.integer_bits, *(fmt.precision for fmt in self.formats)])
        real = np.dtype("float64" if self.wide or needed > FLOAT32.precision else "float32")
        if any(fmt.precision > FLOAT64.precision for fmt in self.formats):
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
        everything = whole(self.scanned if self.held is None else extent(self.held))
        return [side.block(everything) if side.is_plain else None for side in self.sides]

    def settled(self, wide: bool = False) -> Aligned:
        """Return operands whose working dtype no part of them will work out for itself."""
        return replace(self, known_bits=self.integer_bits, wide=wide or self.wide)

    def locate(self, position: tuple[int, ...]) -> tuple[int, ...]:
        """Return where a position among the scanned values lies in the user's arrays."""
        return position if self.coords is None else tuple(map(int, self.coords[:, position[0]]))

    @property
    def _region(self) -> Index:
        return self.box or whole(self.scanned)

    @property
    def block_size(self) -> int:
        return BLOCK * 8 // max(self.working.itemsize, 8) if self.on_host else DEVICE_BLOCK

    def indices(self, size: int | None = None) -> Iterator[Index]:
        if self.on_host and self.size > BLOCK:
            _keep_freed_memory()
        strides = [side.info.strides for side in self.sides]
        for index in tiles(self._region, size or self.block_size, strides):
            progress().advance(math.prod(extent(index)))
            yield index

    def bit_indices(self) -> Iterator[Index]:
        """Larger blocks, for work on the stored bits, which needs no working dtype."""
        return self.indices(4 * BLOCK if self.on_host else DEVICE_BLOCK)

    def first_few(self) -> Index:
        lengths = block_shape(extent(self._region), thresholds.SAMPLE)
        cuts = zip(self._region, lengths, strict=True)
        return tuple(slice(cut.start, cut.start + length) for cut, length in cuts)

    def within_sides(self, index: Index) -> Index:
        """Return where a part of the user's arrays lies in `a` and `b`."""
        return index if self.held is None else relative(index, self.held)

    def stored(self, index: Index) -> list[Block]:
        """Return a piece of each side in its own dtype and shape."""
        index = self.within_sides(index)
        pieces = [
            side.block(index) if view is None else view[(*index, ...)]
            for side, view in zip(self.sides, self._views, strict=True)
        ]
        if not self.on_host:
            return pieces
        return [side.to_host(piece) for side, piece in zip(self.sides, pieces, strict=True)]

    def read(self, index: Index) -> BlockPair:
        pair = self.paired(*self.stored(index))
        if not (self.a.info.masked or self.b.info.masked):
            return pair
        masks = (side.mask(self.within_sides(index)) for side in self.sides)
        a, b = (np.zeros(len(pair.a), bool) if x is None else x.reshape(-1) for x in masks)
        return replace(pair.map(lambda x: np.where(a | b, x.dtype.type(0), x)), lone_mask=a != b)

    def starts_apart(self) -> bool:
        """Whether a glance at the first few floats in memory shows that the two differ."""
        if len(self.formats) < 2 or not self._is_direct:
            return False
        x, y = (view.flat[:_GLANCE] for view in self._views if view is not None)
        return bool(x.dtype.kind == y.dtype.kind == "f" and (abs(x - y) > 0).any())

    @cached_property
    def _is_direct(self) -> bool:
        """Whether `_views` are all there is to the values, by the user's own positions."""
        is_whole = bool(self.scanned) and self.size > 0 and self.held is None and self.box is None
        return is_whole and all(x.is_plain and not x.info.masked for x in self.sides)

    def picked(self, positions: Sequence[Position]) -> list[np.ndarray] | None:
        """Return each side's stored values at some positions, where one look-up can get them."""
        if not (positions and self._is_direct):
            return None
        along = tuple(np.array(positions).T)
        return [view[along] for view in self._views if view is not None]

    def alone(self, side: Array, index: Index) -> BlockPair:
        """Return a block of any one array as the `a` of a pair, whatever the other side's shape."""
        piece = side.to_host(side.block(index)) if self.on_host else side.block(index)
        values = self._worked(piece)
        rest = _rest(side, piece, values) if self._has_rests else None
        return BlockPair(values, values, None if rest is None else (rest, rest))

    def paired(self, *pieces: Block) -> BlockPair:
        """Bring a stored piece of each side to the working dtype."""
        a, b = (self._worked(piece) for piece in pieces)
        if not self._has_rests:
            return BlockPair(a, b)
        rest_a, rest_b = map(_rest, self.sides, pieces, (a, b))
        return BlockPair(a, b, (rest_a, rest_b))

    def _worked(self, piece: Block) -> Block:
        if isinstance(piece, np.ndarray):
            return flattened(piece, self.working)
        xp = namespace(piece)
        return xp.reshape(xp.astype(piece, getattr(xp, self.working.name), copy=False), (-1,))

    def fetch(self, pair: BlockPair) -> BlockPair:
        return pair if self.on_host else pair.map(self.a.to_host)


def align(a: Array, b: Array) -> Aligned:
    """Pair two arrays of one shape. Of large ones, leave out what is repeated or not stored."""
    shape = a.info.shape
    if a.info.size <= thresholds.SMALL or a.info.masked or b.info.masked:
        return Aligned(a, b, shape, shape)
    if isinstance(a, SparseArray) and isinstance(b, SparseArray):
        return _stored_entries(a, b)
    if a.info.strides is None or b.info.strides is None:
        return Aligned(a, b, shape, shape)
    axes = zip(shape, a.info.strides, b.info.strides, strict=True)
    scanned = tuple(length if step or other else 1 for length, step, other in axes)
    return Aligned(a, b, shape, scanned, a.info.size // math.prod(scanned))


def _stored_entries(a: SparseArray, b: SparseArray) -> Aligned:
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
    return Aligned(sides[0], sides[1], a.info.shape, (coords.shape[1],), coords=coords)


def corner(array: Array) -> Index:
    return point((0,) * len(array.info.shape))


@cache
def _keep_freed_memory() -> None:
    """Free one large allocation, untouched. glibc then stops returning each block's temporaries to
    the system and faulting them in again, which takes three times as long as the work itself."""
    np.empty(TEMPORARY_BYTES, np.uint8)


def _magnitude_bits(side: Array) -> int:
    """Return the bits that an integer side needs; looked up only where its dtype has many."""
    if side.info.kind not in ("int", "uint") or side.info.itemsize <= 2 or not side.info.size:
        return 0
    if side.info.lazy:
        return finish(reduced(side, Reduction(lambda _, chunk: _magnitude_bits(chunk), max)))
    size = 16 * HOST_BLOCK if side.on_host else DEVICE_BLOCK
    blocks = map(side.numbers, block_indices(distinct_shape(side.info), size, side.info.strides))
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
