"""Recognising the same values in other places, and naming the move where it is a common one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tensorlens.adapters import Array, Block, adapt, namespace, whole
from tensorlens.adapters.blocks import DEVICE_BLOCK, HOST_BLOCK
from tensorlens.adapters.sparse import SparseArray
from tensorlens.analysis.compare import thresholds
from tensorlens.analysis.compare.equality import matches
from tensorlens.analysis.compare.grids import at_least, bits, has_bits, parts, significant_bits
from tensorlens.analysis.compare.moves import Move, moves
from tensorlens.analysis.compare.operands import Operands, Pair, Position, align, corner, is_plain
from tensorlens.analysis.compare.sample import finite, take_sample, typical_magnitude

# Elements of b that each move is tried on, and how many moves that pass are checked in full.
PROBES = 12
FULL_CHECKS = 8

# Odd multipliers that spread every bit of a value over all 64 (from SplitMix64), as int64.
_MIXERS = (0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64)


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
    own = align(a, a)
    sample = finite(take_sample(own))
    floor = typical_magnitude(own, sample)
    if a.info.size > 1 and own.everywhere(partial(_equals, own.read(corner(a)))):
        return None
    # The shapes differ, so this pairing serves only to bring pieces to one dtype and device.
    operands = Operands(a, b, a.info.shape, a.info.shape)
    varied = _is_varied(sample.a, operands)
    if found := _named(operands, (), floor, approximate=varied):
        return found
    return Rearrangement() if _are_telling(sample.a) and _same_values(operands) else None


def within_shape(
    operands: Operands, sample: Pair, suspects: Sequence[Position], mismatched: int, floor: Any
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


def _equals(first: Pair, pair: Pair) -> Block:
    rests = pair.rests and first.rests and (pair.rests[0], first.rests[0])
    return matches(Pair(pair.a, first.a, rests))


def _are_telling(moved: Any) -> bool:
    """Whether these values could hardly turn up on both sides by chance."""
    values = np.unique(moved[np.isfinite(moved)])
    digits = sum(significant_bits(part).sum() for part in parts(values))
    return len(values) >= thresholds.MOVED_VALUES or digits >= thresholds.CHANCE_BITS


def _is_varied(values: Any, operands: Operands) -> bool:
    """Whether values lie so far apart that a match within rounding means something."""
    if operands.narrow is None or len(np.unique(values)) < thresholds.PATTERN:
        return False
    spread = np.abs(values - values[0]).max() / np.abs(values).max()
    return bool(spread > 2 * thresholds.ruined(operands.narrow.unit))


def _can_index(array: Array) -> bool:
    """Whether the array can be had whole without a large copy, and read in a bounded time."""
    info = array.info
    if info.size <= thresholds.SMALL:
        return True
    is_view = is_plain(array) or (not array.on_host and info.strides is not None)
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
    operands: Operands, suspects: Sequence[Any], floor: Any, approximate: bool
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
    blocks = [side.block(whole(side.info.shape)) for side in operands.sides]
    tried = _take(operands, blocks, sources, np.tile(probes, len(candidates)))
    tests = [(True, matches)]
    if approximate and operands.narrow:
        tests.append((False, partial(_is_close, floor, thresholds.ordinary(operands.narrow.unit))))
    for exact, test in tests:
        passes = test(tried).reshape(len(candidates), -1).all(1)
        passed = np.flatnonzero(passes if operands.on_host else operands.a.to_host(passes))
        for move in (candidates[i] for i in passed[:FULL_CHECKS]):
            summaries = ({"holds": test(pair).all()} for pair in _moved(operands, blocks, move))
            if all(summary["holds"] for summary in operands.gather(summaries)):
                return Rearrangement(move.name(*shapes), move.code(*shapes), exact)
    return None


def _moved(operands: Operands, blocks: list[Block], move: Move) -> Iterator[Pair]:
    step = HOST_BLOCK if operands.on_host else DEVICE_BLOCK // 4
    for start in range(0, operands.size, step):
        places = np.arange(start, min(start + step, operands.size))
        yield _take(operands, blocks, move.sources(places), places)


def _take(operands: Operands, blocks: list[Block], *places: Any) -> Pair:
    pieces = []
    for side, block, at in zip(operands.sides, blocks, places, strict=True):
        block = block if block.ndim else block.reshape(1)
        piece = block[np.unravel_index(at, tuple(block.shape))]
        pieces.append(side.to_host(piece) if operands.on_host else piece)
    return operands.paired(*pieces)


def _is_close(floor: Any, limit: float, pair: Pair) -> Block:
    xp = namespace(pair.a)
    size = at_least(xp.maximum(xp.abs(pair.a), xp.abs(pair.b)), float(floor))
    return (xp.isfinite(size) & (xp.abs(pair.a - pair.b) <= limit * size)) | matches(pair)


def _same_values(operands: Operands) -> bool:
    """Compare sums of 64-bit hashes, which no order changes and which need no sorted copy."""
    totals = []
    for side in operands.sides:
        pairs = operands.alone(side)
        summaries = ({"hash": _hashes(pair).sum()} for pair in pairs)
        totals.append(sum(int(summary["hash"]) for summary in operands.gather(summaries)) % 2**64)
    return totals[0] == totals[1]


def _hashes(pair: Pair) -> Block:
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
