"""Whether strided regions have a byte in common."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from tensorlens.arrays import Region
from tensorlens.arrays.memory import host_view

# The exact problem is NP-hard. numpy's solver gets this many candidates, about 10 ms of work;
# after that, regions of up to MAX_LISTED elements are settled by listing their addresses.
MAX_WORK = 100_000
MAX_LISTED = 1 << 20

_TOO_HARD = getattr(np, "exceptions", np).TooHardError


class Sharing(IntEnum):
    NO = 0
    MAYBE = 1
    YES = 2


def strongest(answers: Iterable[Sharing]) -> Sharing:
    found = Sharing.NO
    for answer in answers:
        if answer > found:
            found = answer
            if found is Sharing.YES:
                break
    return found


def sharing(a: Iterable[Region], b: tuple[Region, ...]) -> Sharing:
    return strongest(overlap(mine, theirs) for mine in a for theirs in b)


def overlap(a: Region, b: Region) -> Sharing:
    (a_low, a_high), (b_low, b_high) = a.span, b.span
    if a.space != b.space or max(a_low, b_low) >= min(a_high, b_high):
        return Sharing.NO
    if a.address == b.address or _lies_in_gapless(a, b) or _lies_in_gapless(b, a):
        return Sharing.YES
    # Interleaved slices, such as the columns of a matrix, need no solver.
    period = math.gcd(a.period, b.period)
    if period and a.itemsize <= (b.address - a.address) % period <= period - b.itemsize:
        return Sharing.NO
    a, b = simplified(a), simplified(b)
    origin = min(a_low, b_low) - 4096  # addresses in a space of their own may start at zero
    try:
        shared = np.shares_memory(_stand_in(a, origin), _stand_in(b, origin), max_work=MAX_WORK)  # type: ignore[arg-type]
    except (_TOO_HARD, OverflowError, ValueError):
        if max(a.size, b.size) > MAX_LISTED:
            return Sharing.MAYBE
        mine, theirs = offsets(a) + (a.address - origin), offsets(b) + (b.address - origin)
        after = np.searchsorted(theirs, mine - b.itemsize, side="right")
        shared = bool((after < np.searchsorted(theirs, mine + a.itemsize)).any())
    return Sharing.YES if shared else Sharing.NO


def _lies_in_gapless(a: Region, b: Region) -> bool:
    """Whether a's first element starts within b, and b has no gap: as a view does in its base."""
    low, high = b.span
    return low <= a.address < high and high - low == b.size * b.itemsize and is_nested(b)


def self_overlap(region: Region) -> Sharing:
    """Whether two different indices lead to a common byte."""
    if is_nested(region) or not region.size or not region.itemsize:
        return Sharing.NO
    if any(n > 1 and not stride for n, stride in zip(region.shape, region.strides, strict=True)):
        return Sharing.YES
    region = simplified(region)
    # Two indices first differ on some axis. Shifting both along it, one of them is at 0 there.
    answers = []
    for axis, (length, stride) in enumerate(zip(region.shape, region.strides, strict=True)):
        rest = replace(region, strides=region.strides[axis:])
        inner = region.shape[axis + 1 :]
        later = replace(rest, address=region.address + stride, shape=(length - 1, *inner))
        answers.append(overlap(replace(rest, shape=(1, *inner)), later))
    return strongest(answers)


def simplified(region: Region) -> Region:
    """Return the same bytes with positive strides, largest first, and no axis that repeats."""
    pairs = zip(region.shape, region.strides, strict=True)
    axes = sorted(((abs(stride), n) for n, stride in pairs if n > 1 and stride), reverse=True)
    shape, strides = tuple(n for _, n in axes), tuple(stride for stride, _ in axes)
    return replace(region, address=region.span[0], shape=shape, strides=strides)


def is_nested(region: Region) -> bool:
    """Whether each step of a region clears all that its faster axes cover."""
    covered = region.itemsize
    for stride, length in sorted(zip(map(abs, region.strides), region.shape, strict=True)):
        if stride < covered and length > 1:
            return False
        covered += (length - 1) * stride
    return True


def offsets(region: Region) -> NDArray[np.int64]:
    """List each element's distance from the region's address, in ascending order."""
    found = np.zeros(1, np.int64)
    for length, stride in zip(region.shape, region.strides, strict=True):
        found = np.add.outer(found, np.arange(length) * stride).ravel()
    return np.sort(found)


def _stand_in(region: Region, origin: int) -> np.ndarray:
    """Make an array that only has the region's geometry. It must never be read."""
    dtype = np.dtype(f"V{region.itemsize}")
    return host_view(region.address - origin, dtype, region.shape, region.strides)
