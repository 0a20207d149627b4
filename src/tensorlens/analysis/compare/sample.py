"""A small, evenly spread sample of both sides, and the typical magnitude that it shows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorlens.adapters import Index, namespace
from tensorlens.analysis.compare import thresholds
from tensorlens.analysis.compare.operands import Operands, Pair, Summary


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


def take_sample(operands: Operands) -> Pair:
    return operands.fetch(operands.read(lattice(operands.scanned)))


def joined(pairs: Sequence[Pair]) -> Pair:
    def join(blocks: Sequence[Any]) -> Any:
        return np.concatenate(blocks)

    rests = [pair.rests for pair in pairs if pair.rests]
    return Pair(
        join([pair.a for pair in pairs]),
        join([pair.b for pair in pairs]),
        (join([r[0] for r in rests]), join([r[1] for r in rests])) if rests else None,
    )


def finite(sample: Pair) -> Pair:
    keep = np.isfinite(sample.a) & np.isfinite(sample.b)
    return sample.map(lambda x: x[keep])


def median(values: NDArray[Any]) -> Any:
    """Return the lower median, which one huge value beside one small one does not raise."""
    middle = (len(values) - 1) // 2
    return np.partition(values, middle)[middle] if len(values) else values.dtype.type(0)


def sentinels(sample: Pair) -> NDArray[Any]:
    """Return the magnitudes of large values that fill much of both sides."""
    sizes = np.abs(sample.a[sample.a == sample.b])
    values, counts = np.unique(sizes[sizes >= thresholds.SENTINEL], return_counts=True)
    return values[counts > max(1, len(sample.a) // (2 * thresholds.PATTERN))]


def typical_magnitude(operands: Operands, sample: Pair) -> Any:
    """Return the median magnitude, leaving out zeros, subnormal values and sentinels."""
    floor = max((grid.smallest_normal for grid in operands.grids), default=0.0)
    sample = finite(sample)
    fills = sentinels(sample)
    size = np.maximum(np.abs(sample.a), np.abs(sample.b))
    counted = (size > 0) & (size >= floor) & np.isfinite(size) & ~np.isin(size, fills)
    # Opposite an exact zero there may be mere noise, if the other values show noise too.
    both = counted & (sample.a != 0) & (sample.b != 0)
    if np.count_nonzero(sample.a[both] != sample.b[both]) > 1:
        counted = both
    if counted.sum() >= thresholds.PATTERN or math.prod(operands.scanned) <= thresholds.SAMPLE:
        return median(size[counted])
    # Nearly all left out, so the sample has missed the values: take the median of every block's.
    blocks = (_block_median(operands.read(index), floor, fills) for index in operands.indices())
    found = sorted((s["median"][0], int(s["count"])) for s in operands.gather(blocks))
    counts = np.cumsum([count for _, count in found])
    return found[np.searchsorted(counts, counts[-1] / 2)][0] if counts[-1] else size.dtype.type(0)


def _block_median(pair: Pair, floor: float, fills: NDArray[Any]) -> Summary:
    xp = namespace(pair.a)
    size = xp.maximum(xp.abs(pair.a), xp.abs(pair.b))
    counted = (size > 0) & (size >= floor) & xp.isfinite(size)
    for fill in fills:
        counted = counted & (size != float(fill))
    count = counted.sum()
    ordered = xp.sort(xp.where(counted, size, xp.zeros_like(size)), stable=False)
    return {"median": ordered[xp.reshape(len(ordered) - 1 - count // 2, (1,))], "count": count}
