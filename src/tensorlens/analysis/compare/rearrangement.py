"""Recognising the same values in other places, and naming the move where it is a common one."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tensorlens.analysis.compare import thresholds
from tensorlens.analysis.compare.equality import matches
from tensorlens.analysis.compare.operands import Aligned, BlockPair, align, corner
from tensorlens.analysis.compare.passes import BlockSummary, PairTest, everywhere, gather
from tensorlens.analysis.compare.rounding import at_least, bits, has_bits, parts, significant_bits
from tensorlens.analysis.compare.sample import finite, take_sample, typical_magnitude
from tensorlens.arrays import Array, Block, Index, adapt, namespace, whole
from tensorlens.arrays.blocks import DEVICE_BLOCK, HOST_BLOCK, Position, extent
from tensorlens.arrays.chunks import Reduction
from tensorlens.arrays.lazy import lazy_of, reduced
from tensorlens.arrays.sparse import SparseArray
from tensorlens.core.formats import Real
from tensorlens.core.work import finish, progress

Ints = tuple[int, ...]

# Beyond this rank there are too many orders of axes to try them all, so only swaps are tried.
FULL_RANK = 5
# An axis is split by factors up to this, and by their cofactors: heads, channels, pairs.
LARGEST_FACTOR = 32
# Elements of b that each move is tried on, and how many moves that pass are checked in full.
PROBES = 12
FULL_CHECKS = 8
# Odd multipliers that spread every bit of a value over all 64 (from SplitMix64), as int64.
_MIXERS = (0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64)


@dataclass(frozen=True)
class Move:
    """Reshape to `split`, flip, roll, transpose, and reshape to the other side's shape."""

    split: Ints
    order: Ints
    flips: Ints = ()
    rolls: tuple[tuple[int, int], ...] = ()  # axis and shift

    @property
    def result(self) -> Ints:
        return tuple(self.split[axis] for axis in self.order)

    @property
    def transposes(self) -> bool:
        return list(self.order) != sorted(self.order)

    def sources(self, places: np.ndarray) -> np.ndarray:
        """Return the row-major position in the source of each row-major position in the result."""
        found = np.zeros_like(places)
        shifts = dict(self.rolls)
        for axis in reversed(self.order):
            length = self.split[axis]
            places, along = np.divmod(places, length)
            if axis in shifts:
                along = (along - shifts[axis]) % length
            if axis in self.flips:
                along = length - 1 - along
            found += along * math.prod(self.split[axis + 1 :])
        return found

    def is_view(self, source: Ints, target: Ints) -> bool:
        """Whether numpy does it without a copy, whatever the strides."""
        return (self.split, self.result) == (source, target) and not self.rolls

    def applied(self, target: Ints, x: Block) -> Block:
        """Do it to a numpy array, or to a lazy array that numpy's functions work on."""
        x = np.flip(_reshaped(x, self.split), self.flips)
        for axis, shift in self.rolls:
            x = np.roll(x, shift, axis)
        return _reshaped(x.transpose(self.order), target)

    def undone(self, source: Ints, x: Block) -> Block:
        x = _reshaped(x, self.result).transpose(tuple(np.argsort(self.order).tolist()))
        for axis, shift in self.rolls:
            x = np.roll(x, -shift, axis)
        return _reshaped(np.flip(x, self.flips), source)

    def code(self, source: Ints, target: Ints) -> str:
        """Return the numpy expression that makes b from a."""
        text = "a" if self.split == source else f"a.reshape({_listed(self.split) or '()'})"
        if self.flips:
            text = f"np.flip({text}, {_one_or_tuple(self.flips)})"
        if self.rolls:
            axes, shifts = zip(*self.rolls, strict=True)
            text = f"np.roll({text}, {_one_or_tuple(shifts)}, {_one_or_tuple(axes)})"
        if self.transposes:
            text += ".T" if len(self.order) == 2 else f".transpose({_listed(self.order)})"
        return text if self.result == target else f"{text}.reshape({_listed(target) or '()'})"

    def name(self, source: Ints, target: Ints) -> str:
        done = self.flips, self.rolls, self.split != source, self.transposes
        words = list(itertools.compress(("flipped", "rolled", "reshaped", "transposed"), done))
        if self.result != target and "reshaped" not in words:
            words.append("reshaped")
        return " and ".join(words)


def _reshaped(x: Block, shape: Ints) -> Block:
    # By way of one axis, since dask can only merge and split them.
    return x if x.shape == shape else x.reshape(-1).reshape(shape)


def _listed(numbers: Ints) -> str:
    return ", ".join(map(str, numbers))


def _one_or_tuple(numbers: Ints) -> str:
    return str(numbers[0] if len(numbers) == 1 else numbers)


def moves(source: Ints, target: Ints) -> list[Move]:
    """List how code commonly moves elements from one shape to another, the simplest way first."""
    return list(dict.fromkeys(_moves(source, target)))


def _moves(source: Ints, target: Ints) -> Iterator[Move]:
    axes = tuple(range(len(source)))
    long_axes = [axis for axis in axes if source[axis] > 1]
    if source != target:
        yield Move(source, axes)
    transpositions = [Move(source, order) for order in orders(len(source))]
    yield from (move for move in transpositions if move.result == target)
    if source == target:
        for count in range(1, min(len(long_axes), FULL_RANK - 2) + 1):
            for chosen in itertools.combinations(long_axes[-FULL_RANK:], count):
                yield Move(source, axes, flips=chosen)
        yield Move(source, axes, flips=tuple(long_axes))
        for axis in long_axes:
            for shift in (1, -1, source[axis] // 2, -(source[axis] // 2)):
                yield Move(source, axes, rolls=((axis, shift),))
        yield Move(source, axes, rolls=tuple((axis, source[axis] // 2) for axis in long_axes))
    if len(source) == 2 and source[::-1] == target:
        yield from (Move(source, (1, 0), flips) for flips in ((0,), (1,), (0, 1)))
    yield from transpositions
    for order in orders(len(target)):
        yield Move(tuple(target[order.index(axis)] for axis in range(len(target))), order)
    for axis in long_axes:
        for factor in _factors(source[axis]):
            split = (*source[:axis], factor, source[axis] // factor, *source[axis + 1 :])
            for first in range(max(axis - 1, 0), axis + 1):
                yield Move(split, _swap(len(split), first, first + 1))


def orders(rank: int) -> list[Ints]:
    if rank <= FULL_RANK:
        return list(itertools.permutations(range(rank)))[1:]
    swaps = [_swap(rank, *pair) for pair in itertools.combinations(range(rank), 2)]
    return [*swaps, tuple(range(rank))[::-1]]


def _swap(rank: int, first: int, second: int) -> Ints:
    return tuple({first: second, second: first}.get(axis, axis) for axis in range(rank))


def _factors(length: int) -> list[int]:
    small = [n for n in range(2, min(length, LARGEST_FACTOR + 1)) if length % n == 0]
    return sorted({*small, *(length // n for n in small)})


@dataclass(frozen=True)
class Rearrangement:
    name: str | None = None  # "transposed"
    code: str | None = None  # "a.T"
    exact: bool = True  # or else up to rounding


def between_shapes(a: Array, b: Array) -> Rearrangement | None:
    """For arrays of one size and two shapes. Equal values alone say nothing if all are alike."""
    if not a.info.size or a.info.masked or b.info.masked:
        return None
    if not (_can_index(a) and _can_index(b)):
        return _between_sparse(a, b)
    own = align(a, a).settled()
    sample = finite(take_sample(own))
    floor = typical_magnitude(own, sample)
    if a.info.size > 1 and everywhere(own, partial(_equals, own.read(corner(a)))):
        return None
    # The shapes differ, so this pairing serves only to bring pieces to one dtype and device.
    operands = Aligned(a, b, a.info.shape, a.info.shape)
    varied = _is_varied(sample.a, operands)
    if found := _named(operands, (), floor, approximate=varied):
        return found
    return Rearrangement() if _are_telling(sample.a) and _same_values(operands) else None


def within_shape(
    operands: Aligned, sample: BlockPair, suspects: Sequence[Position], mismatched: int, floor: Real
) -> Rearrangement | None:
    """For arrays of one shape that differ by more than rounding at `suspects`."""
    a, b = operands.sides
    if a.info.masked or b.info.masked or operands.repeats > 1 or operands.size < 2:
        return None
    telling = _are_telling(sample.a[~matches(sample)])
    can_name = operands.coords is None and _can_index(a) and _can_index(b)
    if can_name and (_are_telling(sample.a) or mismatched >= thresholds.MOVED_ELEMENTS):
        places = [np.ravel_multi_index(position, operands.shape) for position in suspects]
        if found := _named(operands, places, floor, _is_varied(finite(sample).a, operands)):
            return found
    return Rearrangement() if telling and _same_values(operands) else None


def _equals(first: BlockPair, pair: BlockPair) -> Block:
    rests = pair.rests and first.rests and (pair.rests[0], first.rests[0])
    return matches(BlockPair(pair.a, first.a, rests))


def _are_telling(moved: np.ndarray) -> bool:
    """Whether these values could hardly turn up on both sides by chance."""
    values = np.unique(moved[np.isfinite(moved)])
    digits = sum(significant_bits(part).sum() for part in parts(values))
    return len(values) >= thresholds.MOVED_VALUES or digits >= thresholds.CHANCE_BITS


def _is_varied(values: np.ndarray, operands: Aligned) -> bool:
    """Whether values lie so far apart that a match within rounding means something."""
    if operands.narrow is None or len(np.unique(values)) < thresholds.PATTERN:
        return False
    spread = np.abs(values - values[0]).max() / np.abs(values).max()
    return bool(spread > 2 * thresholds.ruined(operands.narrow.unit))


def _can_index(array: Array) -> bool:
    """Whether the array can be read in any order without a large copy, and in a bounded time."""
    info = array.info
    if info.size <= thresholds.SMALL or info.lazy:
        return True
    is_view = array.is_plain or (not array.on_host and info.strides is not None)
    axes = zip(info.shape, info.strides or (), strict=False)
    return is_view and all(stride or length == 1 for length, stride in axes)


def _between_sparse(a: Array, b: Array) -> Rearrangement | None:
    if not (isinstance(a, SparseArray) and isinstance(b, SparseArray)):
        return None
    x, y = (side.summed.values[side.summed.values != 0] for side in (a, b))
    if len(x) != len(y) or not len(x):
        return None
    operands = align(adapt(x), adapt(y))
    telling = _are_telling(take_sample(operands).a)
    return Rearrangement() if telling and _same_values(operands) else None


def _named(
    operands: Aligned, suspects: Sequence[np.integer], floor: Real, approximate: bool
) -> Rearrangement | None:
    shapes = [side.info.shape for side in operands.sides]
    candidates = moves(*shapes)
    if not candidates:
        return None
    size = operands.size
    # Multiples of the golden ratio spread evenly, and fall in with no period.
    spread = (np.arange(1, PROBES + 1) * (math.sqrt(5) - 1) / 2 % 1 * size).astype(np.int64)
    probes = np.concatenate([spread, np.array(suspects, np.int64)])
    sources = np.concatenate([move.sources(probes) for move in candidates])
    tried = _take(operands, sources, np.tile(probes, len(candidates)))
    tests: list[tuple[bool, PairTest]] = [(True, matches)]
    if approximate and operands.narrow:
        tests.append((False, partial(_is_close, floor, thresholds.ordinary(operands.narrow.unit))))
    for exact, test in tests:
        passes = test(tried).reshape(len(candidates), -1).all(1)
        passed = np.flatnonzero(passes if operands.on_host else operands.a.to_host(passes))
        for move in (candidates[i] for i in passed[:FULL_CHECKS]):
            if _explains(operands, move, test):
                return Rearrangement(move.name(*shapes), move.code(*shapes), exact)
    return None


def _explains(operands: Aligned, move: Move, test: PairTest) -> bool:
    """Whether every element of b passes the test against the one that the move takes there."""
    a, b = operands.sides
    source, target = a.info.shape, b.info.shape
    ours, theirs = lazy_of(a), lazy_of(b)
    if ours or theirs:
        # Only a lazy side is moved, so that no copy of the other is made.
        moved = ours.transformed(partial(move.applied, target)) if ours else a
        back = theirs.transformed(partial(move.undone, source)) if theirs and not ours else b
        return bool(moved and back and everywhere(_with_sides(operands, moved, back), test))
    if a.is_plain and move.is_view(source, target):
        moved = adapt(move.applied(target, a.block(whole(source))))
        return everywhere(_with_sides(operands, moved, b), test)
    step = HOST_BLOCK if operands.on_host else DEVICE_BLOCK // 4
    blocks = [side.block(whole(side.info.shape)) for side in operands.sides]

    def summarise(start: int) -> BlockSummary:
        places = np.arange(start, min(start + step, operands.size))
        wanted = move.sources(places), places
        pieces = map(partial(_pick, operands), operands.sides, blocks, wanted)
        return {"holds": test(operands.paired(*pieces)).all()}

    return gather(operands, range(0, operands.size, step), summarise) is not None


def _with_sides(operands: Aligned, a: Array, b: Array) -> Aligned:
    return replace(operands.settled(), a=a, b=b, shape=a.info.shape, scanned=a.info.shape)


def _take(operands: Aligned, *places: np.ndarray) -> BlockPair:
    """Pair the elements at some row-major positions of each side."""
    pieces = []
    for side, at in zip(operands.sides, places, strict=True):
        if side.info.lazy:
            coords = np.unravel_index(at, side.info.shape or (1,))
            found = finish(reduced(side, Reduction(partial(_points_in, coords), operator.add)))
            order, values = map(np.concatenate, zip(*found, strict=True))
            pieces.append(values[np.argsort(order)])
        else:
            pieces.append(_pick(operands, side, side.block(whole(side.info.shape)), at))
    return operands.paired(*pieces)


def _pick(operands: Aligned, side: Array, block: Block, at: np.ndarray) -> Block:
    block = block if block.ndim else block.reshape(1)
    piece = block[np.unravel_index(at, tuple(block.shape))]
    return side.to_host(piece) if operands.on_host else piece


def _points_in(coords: Sequence[np.ndarray], box: Index, chunk: Array) -> list[Sequence[Block]]:
    """Return which of some points lie in a chunk, and their values."""
    axes = list(zip(coords, box or (slice(0, 1),), strict=True))
    inside = np.all([(cut.start <= at) & (at < cut.stop) for at, cut in axes], axis=0)
    block = np.atleast_1d(chunk.block(whole(chunk.info.shape)))
    return [(np.flatnonzero(inside), block[tuple(at[inside] - cut.start for at, cut in axes)])]


def _is_close(floor: Real, limit: float, pair: BlockPair) -> Block:
    xp = namespace(pair.a)
    size = at_least(xp.maximum(xp.abs(pair.a), xp.abs(pair.b)), float(floor))
    return (xp.isfinite(size) & (xp.abs(pair.a - pair.b) <= limit * size)) | matches(pair)


def _same_values(operands: Aligned) -> bool:
    """Compare sums of 64-bit hashes, which no order changes. That needs no sorted copy."""
    a, b = (_total(operands, side) % 2**64 for side in operands.sides)
    return a == b


def _total(operands: Aligned, side: Array) -> int:
    if side.info.lazy:
        of_chunk = partial(_of_chunk, operands.working, operands.integer_bits)
        return int(finish(reduced(side, Reduction(of_chunk, operator.add))))

    def summarise(index: Index) -> BlockSummary:
        progress().advance(math.prod(extent(index)))
        return {"hash": _hashes(operands.alone(side, index)).sum()}

    summaries = gather(operands, side.indices(operands.block_size), summarise)
    return sum(int(summary["hash"]) for summary in summaries or ())


def _of_chunk(working: np.dtype, integer_bits: int, box: Index, chunk: Array) -> int:
    # The other side's only part here is to decide the working dtype.
    shape, other = chunk.info.shape, adapt(np.zeros((), working))
    return _total(Aligned(chunk, other, shape, shape, known_bits=integer_bits, held=box), chunk)


def _hashes(pair: BlockPair) -> Block:
    xp = namespace(pair.a)
    total: Block = 0
    for part in (*parts(pair.a), *(pair.rests or ())[:1]):
        for word in _words(part):
            # Adding zero makes the two zeros one, and all NaNs are made one.
            word = xp.where(xp.isnan(word), xp.full_like(word, math.nan), word + 0.0)
            total = total + xp.astype(bits(word), xp.int64)
            for mixer in _MIXERS:
                total = (total ^ ((total >> 31) & 2**33 - 1)) * mixer
            total = total ^ ((total >> 31) & 2**33 - 1)
    return total


def _words(x: Block) -> list[Block]:
    """Split a longdouble into float64 numbers that determine it."""
    if has_bits(x):
        return [x]
    fraction, exponent = np.frexp(x)
    high = fraction.astype(np.float64)
    return [high, (fraction - high).astype(np.float64), exponent.astype(np.float64)]
