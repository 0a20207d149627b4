"""A small, evenly spread sample of both sides, and the typical magnitude that it shows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from tensorlens.analysis.compare import thresholds
from tensorlens.analysis.compare.operands import Aligned, BlockPair
from tensorlens.analysis.compare.passes import BlockSummary, by_chunks, sweep
from tensorlens.analysis.compare.rounding import finite_parts
from tensorlens.analysis.error import median
from tensorlens.arrays import Block, Index, namespace
from tensorlens.core.formats import Real

# Two to the 64 over the golden ratio, as int64: its multiples spread evenly, and all differ.
_SCATTER = 0x9E3779B97F4A7C15 - 2**64
_NO_PRIORITY = 2**63 - 1

# Magnitudes, with the priority that each one's position drew.
_Reservoir = tuple[NDArray[np.int64], np.ndarray]


@lru_cache
def lattice(shape: tuple[int, ...]) -> Index:
    """Return steps that leave at most SAMPLE elements, and do not fall in with a period."""
    steps = [1] * len(shape)
    counts = list(shape)
    while math.prod(counts) > thresholds.SAMPLE:
        axis = counts.index(max(counts))
        step = max(steps[axis] + 1, steps[axis] * 5 // 4)
        while math.gcd(step, 6 * shape[axis]) > 1 and step < shape[axis]:
            step += 1
        steps[axis], counts[axis] = step, -(-shape[axis] // step)
    return tuple(slice(0, length, step) for length, step in zip(shape, steps, strict=True))


def take_sample(operands: Aligned) -> BlockPair:
    return operands.fetch(operands.read(lattice(operands.scanned)))


def joined(pairs: Sequence[BlockPair]) -> BlockPair:
    columns = zip(*((pair.a, pair.b, *(pair.rests or ())) for pair in pairs), strict=True)
    a, b, *rests = map(np.concatenate, columns)
    return BlockPair(a, b, (rests[0], rests[1]) if rests else None)


def finite(sample: BlockPair) -> BlockPair:
    keep = np.isfinite(sample.a) & np.isfinite(sample.b)
    if keep.all():
        return sample
    if np.iscomplexobj(sample.a):
        a, b, _ = finite_parts(sample.a, sample.b)
        sample, keep = replace(sample, a=a, b=b), keep | (a != 0) | (b != 0)
    return sample.map(lambda x: x[keep])


def sentinels(sample: BlockPair) -> np.ndarray:
    """Return the magnitudes of large values that fill much of both sides."""
    sizes = np.abs(sample.a)
    large: np.ndarray = sizes[(sizes >= thresholds.SENTINEL) & (sample.a == sample.b)]
    if not len(large):
        return large
    values, counts = np.unique(large, return_counts=True)
    return values[counts > max(1, len(sample.a) // (2 * thresholds.PATTERN))]


def typical_magnitude(operands: Aligned, sample: BlockPair) -> Real:
    """Return the median magnitude, leaving out zeros, subnormal values and sentinels."""
    floor = max((fmt.smallest_normal for fmt in operands.formats), default=0.0)
    sample = finite(sample)
    fills = sentinels(sample)
    size = np.maximum(np.abs(sample.a), np.abs(sample.b))
    counted = (size > 0) & (size >= floor) & np.isfinite(size)
    if len(fills):
        counted &= ~np.isin(size, fills)
    # Opposite an exact zero there may be mere noise, if the other values show noise too.
    both = counted & (sample.a != 0) & (sample.b != 0)
    if np.count_nonzero(both & (sample.a != sample.b)) > 1:
        counted = both
    size = size[counted]
    if len(size) >= thresholds.PATTERN or math.prod(operands.scanned) <= thresholds.SAMPLE:
        return median(size)
    # Nearly all left out, so the sample has missed the values: draw one from those that count.
    return median(by_chunks(operands, partial(_draw, floor, fills), _lowest_priorities)[1])


def _draw(floor: float, fills: np.ndarray, operands: Aligned) -> _Reservoir:
    """Priorities go by position, so the same values are drawn however the arrays are cut."""
    total: _Reservoir = np.empty(0, np.int64), np.empty(0, np.finfo(operands.working).dtype)

    def absorb(summary: BlockSummary) -> bool:
        nonlocal total
        total = _lowest_priorities(total, (summary["priorities"], summary["sizes"]))
        return True

    sweep(operands, operands.indices(), partial(_candidates, operands, floor, fills), absorb)
    return total


def _lowest_priorities(a: _Reservoir, b: _Reservoir) -> _Reservoir:
    priorities, sizes = map(np.concatenate, zip(a, b, strict=True))
    count = min(thresholds.SAMPLE, np.count_nonzero(priorities != _NO_PRIORITY))
    kept = np.argsort(priorities)[:count]
    return priorities[kept], sizes[kept]


def _candidates(operands: Aligned, floor: float, fills: np.ndarray, index: Index) -> BlockSummary:
    pair = operands.read(index)
    xp = namespace(pair.a)
    size = xp.maximum(xp.abs(pair.a), xp.abs(pair.b))
    counted = (size > 0) & (size >= floor) & xp.isfinite(size)
    for fill in fills:
        counted = counted & (size != float(fill))
    if operands.on_host:
        within = np.flatnonzero(counted)
        return {"priorities": _priorities(within, index, operands.scanned), "sizes": size[within]}
    priorities = _priorities(xp.arange(len(size), device=size.device), index, operands.scanned)
    priorities = xp.where(counted, priorities, xp.full_like(priorities, _NO_PRIORITY))
    kept = xp.argsort(priorities)[: thresholds.SAMPLE]
    return {"priorities": priorities[kept], "sizes": size[kept]}


def _priorities(within: Block, index: Index, shape: tuple[int, ...]) -> Block:
    """Return the priority of each row-major position within a block."""
    place, stride = within * 0, 1
    for cut, length in zip(reversed(index), reversed(shape), strict=True):
        side = cut.stop - cut.start
        place, within = place + (cut.start + within % side) * stride, within // side
        stride *= length
    return place * _SCATTER
