"""The shape of one array in memory: its order, and the bytes that it touches."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tensorlens.analysis.memory.overlap import MAX_LISTED, is_nested, offsets, simplified
from tensorlens.arrays import Description, Region

Order = Literal["both", "C", "F", "channels_last", "permuted", "none"]


def order_of(info: Description) -> Order:
    """Name the order of the axes in which the elements follow each other with no gap."""
    rank = len(info.shape)
    row_major = _is_packed(info, range(rank))
    if _is_packed(info, range(rank)[::-1]):
        return "both" if row_major else "F"
    if row_major:
        return "C"
    if rank in (4, 5) and _is_packed(info, [0, *range(2, rank), 1]):
        return "channels_last"
    strides = info.strides or ()
    slowest_first = sorted(range(rank), key=lambda axis: -strides[axis])
    return "permuted" if _is_packed(info, slowest_first) else "none"


def _is_packed(info: Description, slowest_first: range | list[int]) -> bool:
    expected = info.itemsize
    for axis in reversed(slowest_first):
        if info.shape[axis] > 1 and info.strides and info.strides[axis] != expected:
            return info.size == 0
        expected *= info.shape[axis]
    return True


def fastest_axis(info: Description) -> int | None:
    """Return the axis whose neighbours lie nearest in memory, of those that move at all."""
    axes = enumerate(info.strides or ())
    moving = [(abs(stride), -axis) for axis, stride in axes if stride and info.shape[axis] > 1]
    return -min(moving)[1] if moving else None


@dataclass(frozen=True)
class Runs:
    """Stretches of one length, at the given addresses."""

    starts: list[int]
    length: int
    solid: bool  # every byte of a stretch is touched; otherwise it has gaps too fine to list


def runs_of(region: Region, most: int) -> Runs:
    if not region.size or not region.itemsize:
        return Runs([], 0, True)
    region = _joined(region)
    solid = region.size <= most
    while region.size > most:
        region = _absorb_fastest(region)
    starts = [region.address + offset for offset in np.unique(offsets(region)).tolist()]
    return Runs(starts, region.itemsize, solid)


def touched_bytes(region: Region) -> int | None:
    """Count the distinct bytes of a region; None if it overlaps itself too intricately."""
    if not region.size:
        return 0
    period, length = stretches(region)
    if not period:
        return length
    region = _joined(region)
    if is_nested(region):
        return region.size * region.itemsize
    if region.size > MAX_LISTED:
        return None
    return int(np.minimum(np.diff(offsets(region)), region.itemsize).sum()) + region.itemsize


def stretches(region: Region) -> tuple[int, int]:
    """Return a period and a length: the bytes lie in stretches that long, whole periods apart.

    The period is 0 for one solid stretch.
    """
    length, period = region.itemsize, 0
    for stride, count in sorted(zip(map(abs, region.strides), region.shape, strict=True)):
        if count < 2:
            continue
        if stride <= length and not period:
            length += (count - 1) * stride
        else:
            period = math.gcd(period, stride)
    return period, length


def _joined(region: Region) -> Region:
    """Treat elements that touch or overlap as one longer element."""
    region = simplified(region)
    while region.shape and region.strides[-1] <= region.itemsize:
        region = _absorb_fastest(region)
    return region


def _absorb_fastest(region: Region) -> Region:
    itemsize = region.itemsize + (region.shape[-1] - 1) * region.strides[-1]
    return replace(region, shape=region.shape[:-1], strides=region.strides[:-1], itemsize=itemsize)
