"""The distance between two blocks in steps of a format (ulps), as keys that sort exactly."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlens.adapters import Block, namespace
from tensorlens.analysis.compare.grids import Grid, at_least, bits, has_bits, own_grid

# The histogram's upper edges, each included in its bar. One more bar holds all beyond the last.
EDGES = (0.5, 1, 2, 4, 8, 16, 64, 256, 2**12, 2**16, 2**20)


@dataclass(frozen=True)
class Steps:
    keys: Block
    key_of: Callable[[float], Any]  # the key that a number of steps would have


def counted(gap: Block) -> Steps:
    return Steps(gap, float)


def steps_between(x: Block, y: Block, high: Block, low: Block, grid: Grid) -> Steps:
    """Count steps between finite real blocks, whose larger and smaller magnitudes are given.

    The bits of a magnitude count its steps from zero. A distance across zero needs one bit more
    than a signed integer has, so it wraps, and flipping the top bit restores its order.
    """
    if not has_bits(x):
        return counted(abs(signed_steps(x, y, grid)))
    width = 8 * x.dtype.itemsize
    across = bits(x) ^ bits(y)
    near = _ordinals(low, grid)
    if not (isinstance(across, np.ndarray) and across.min() >= 0):
        across >>= width - 1
        near = near ^ across
        near -= across
    keys = _ordinals(high, grid) - near
    top = 1 << width - 1
    keys ^= -top
    scale = 2 ** (own_grid(x).precision - grid.precision)
    return Steps(keys, lambda steps: min(int(steps * scale) - top, top - 1))


def _ordinals(size: Block, grid: Grid) -> Block:
    """Count the working dtype's steps from zero, as if its normal range ended where grid's does."""
    own = own_grid(size)
    if grid.lowest <= own.lowest:
        return bits(size)
    one = 1 << own.precision - 1
    offset = (grid.lowest - own.lowest) * one
    if isinstance(size, np.ndarray) and size.min() >= grid.smallest_normal:
        return bits(size) - offset
    # Adding the smallest normal number puts a subnormal one into a binade with the same spacing.
    lifted = bits(size + grid.smallest_normal) - one
    return namespace(size).where(size < grid.smallest_normal, lifted, bits(size)) - offset


def signed_steps(x: Block, y: Block, grid: Grid) -> Block:
    """Return the steps from y up to x in floating point: slower, and needs no view of the bits."""
    xp = namespace(x)
    whole, part = [], []
    for values in (x, y):
        binade = grid.binade(values)
        whole.append(xp.sign(values) * at_least(xp.round(xp.log2(binade)) - grid.lowest, 0))
        part.append(values / binade)
    return ((whole[0] - whole[1]) + (part[0] - part[1])) / (2 * grid.unit)
