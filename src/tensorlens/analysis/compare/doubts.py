"""What the values show of their own history, and reasons to doubt that a large error is real."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorlens.analysis.compare import thresholds
from tensorlens.analysis.compare.difference import Difference
from tensorlens.analysis.compare.elements import point
from tensorlens.analysis.compare.grids import DETOURS, FLOAT32, TF32, Grid, parts, significant_bits
from tensorlens.analysis.compare.operands import Operands, Pair, Position
from tensorlens.analysis.compare.sample import finite, median


def carried_format(operands: Operands, sample: Pair, side: str) -> Grid | None:
    """Return a format, coarser than both dtypes, that one side's values were evidently kept in."""
    if operands.narrow is None or sample.rests or len(operands.grids) < 2:
        return None
    values = np.concatenate(parts(getattr(finite(sample), side)))
    values = values[values != 0]
    if not len(values) or np.array_equal(values, np.round(values)):
        return None
    used = significant_bits(values)
    for grid in DETOURS:
        if not used.max() <= grid.precision < operands.narrow.precision:
            continue
        if _fills(grid, values, used) and operands.everywhere(partial(_holds, grid, side)):
            return grid
    return None


def _holds(grid: Grid, side: str, pair: Pair) -> Any:
    first, *others = map(grid.holds, parts(getattr(pair, side)))
    return first & others[0] if others else first


def _fills(grid: Grid, values: Any, used: Any) -> bool:
    """Whether values use a format's last bit at several sizes, which fixed-point data does not."""
    if not grid.holds(values).all():
        return False
    if grid == FLOAT32:
        return bool(median(used) > (TF32.precision + FLOAT32.precision) / 2)
    full = np.abs(values[used == grid.precision])
    enough = len(np.unique(full)) >= thresholds.PATTERN
    return (
        enough and len(full) >= thresholds.FULL_SHARE * len(values) and full.max() > 2 * full.min()
    )


def errors_of(sample: Pair, floor: Any) -> Any:
    size = np.maximum(np.maximum(np.abs(sample.a), np.abs(sample.b)), floor)
    return np.abs(sample.a / size - sample.b / size)


def is_residual(sample: Pair, largest_gap: Any, grid: Grid) -> bool:
    """Whether the values are what cancellation leaves: a few bits each, on a fine spacing.

    That spacing is the last place of the terms that cancelled, and their rounding is a few of it.
    """
    sides = [np.concatenate(parts(side)) for side in (sample.a, sample.b)]
    sides = [np.abs(side[side != 0]) for side in sides]
    values = max(sides, key=median)
    if not len(values):
        return False
    used = significant_bits(values)
    grain = median(np.ldexp(np.ones_like(values), np.frexp(values)[1] - used))
    return bool(
        median(used) <= grid.precision / 2
        and grain <= thresholds.residual_grain(grid.unit)
        and largest_gap <= thresholds.residual_grains(grid.unit) * grain
    )


def is_noise_beside_peak(sample: Pair, largest_gap: Any, peak: Any, u: float) -> bool:
    """Whether the small values disagree at large, by no more than the largest ones' rounding."""
    level = thresholds.ordinary(u) * peak
    size = np.maximum(np.abs(sample.a), np.abs(sample.b))
    small = sample.map(lambda x: x[(size > 0) & (size * thresholds.ruined(u) <= level)])
    if largest_gap > level or not len(small.a):
        return False
    disagree = errors_of(small, 0) > thresholds.ordinary(u)
    return bool(disagree.sum() > max(1, thresholds.NOISY_SHARE * len(disagree)))


def is_tail(sample: Pair, difference: Difference, floor: Any, u: float) -> bool:
    """Whether the worst error is merely the far end of errors that are ordinary on the whole."""
    spread = math.sqrt(np.mean(errors_of(sample, floor) ** 2)) if len(sample.a) else 0.0
    return spread <= thresholds.ordinary(u) and difference.error <= thresholds.TAIL * spread


def is_exponential(sample: Pair, difference: Difference, u: float) -> bool:
    """Whether the values could be exponentials, which turn u · |x| in x into a relative error."""
    values = np.concatenate([sample.a, sample.b])
    if np.iscomplexobj(values) or (values < 0).any():
        return False
    values = np.sort(values[values > 0])
    if len(values) < 2 * thresholds.PATTERN:
        return False
    span = np.log(difference.peak) - np.log(values[len(values) // 16])
    excuse = -np.expm1(-thresholds.EXPONENT_ROUNDINGS * u * span)
    return bool(difference.error <= min(excuse, thresholds.LARGEST_EXCUSE))


def is_small_among_neighbours(
    operands: Operands, suspects: Sequence[Position], floor: Any, u: float
) -> bool:
    """Whether each suspect lies in a row or column so large that its error may be their noise."""
    return all(
        errors_of(operands.fetch(operands.read(point(at))), _local_size(operands, at, floor))[0]
        <= thresholds.ruined(u)
        for at in suspects
    )


def _local_size(operands: Operands, position: Position, floor: Any) -> Any:
    sizes = [floor]
    for axis, length in enumerate(operands.scanned):
        if length >= thresholds.PATTERN and operands.coords is None:
            index = list(point(position))
            start = max(position[axis] - thresholds.NEIGHBOURS, 0)
            index[axis] = slice(start, min(start + 2 * thresholds.NEIGHBOURS, length))
            line = finite(operands.fetch(operands.read(tuple(index))))
            sizes.append(median(np.minimum(np.abs(line.a), np.abs(line.b))))
    return max(sizes)
