"""What the values show of their own history, and reasons to doubt that a large error is real."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from tensorlens.analysis.compare import rounding, thresholds
from tensorlens.analysis.compare.difference import Difference
from tensorlens.analysis.compare.operands import Aligned, BlockPair
from tensorlens.analysis.compare.passes import everywhere
from tensorlens.analysis.compare.rounding import FLOAT32, parts, representable
from tensorlens.analysis.compare.sample import finite, sentinels
from tensorlens.analysis.error import median
from tensorlens.arrays import Block, Index
from tensorlens.arrays.blocks import Position, point
from tensorlens.arrays.lazy import prefetch
from tensorlens.core.formats import BFLOAT16, TF32, FloatFormat, Real


def carried_format(operands: Aligned, sample: BlockPair, side: str) -> FloatFormat | None:
    """Return a format, coarser than both dtypes, that one side's values were evidently kept in."""
    if operands.narrow is None or sample.rests or len(operands.formats) < 2:
        return None
    values = np.concatenate(parts(getattr(finite(sample), side)))
    values = values[values != 0]
    if not len(values) or np.array_equal(values, np.round(values)):
        return None
    used = rounding.significant_bits(values)
    for fmt in rounding.INTERMEDIATES:
        if not used.max() <= fmt.precision < operands.narrow.precision:
            continue
        if _fills(fmt, values, used) and everywhere(operands, partial(_holds, fmt, side)):
            return fmt
    return None


def _holds(fmt: FloatFormat, side: str, pair: BlockPair) -> Block:
    return rounding.in_all_parts(partial(representable, fmt), getattr(pair, side))


def _fills(fmt: FloatFormat, values: np.ndarray, used: np.ndarray) -> bool:
    """Whether values use a format's last bit at several sizes, which fixed-point data does not."""
    if not representable(fmt, values).all():
        return False
    if fmt == FLOAT32:
        return bool(median(used) > (TF32.precision + FLOAT32.precision) / 2)
    full = np.abs(values[used == fmt.precision])
    enough = len(np.unique(full)) >= thresholds.PATTERN and full.max() > 2 * full.min()
    return bool(enough) and len(full) >= thresholds.FULL_SHARE * len(values)


def errors_of(sample: BlockPair, floor: Real) -> np.ndarray:
    size = np.maximum(_sizes(sample), floor)
    return np.where(np.isfinite(size), np.abs(sample.a / size - sample.b / size), 1)


def is_residual(sample: BlockPair, largest_gap: Real, fmt: FloatFormat) -> bool:
    """Whether the values are what cancellation leaves: a few bits each, on a fine spacing.

    That spacing is the last place of the terms that cancelled, and their rounding is a few of it.
    """
    sides = [np.concatenate(parts(side)) for side in (sample.a, sample.b)]
    sides = [np.abs(side[side != 0]) for side in sides]
    values = max(sides, key=median)
    if not len(values):
        return False
    used = rounding.significant_bits(values)
    grain = median(np.ldexp(np.ones_like(values), np.frexp(values)[1] - used))
    return bool(
        median(used) <= fmt.precision / 2
        and grain <= thresholds.residual_grain(fmt.unit)
        and largest_gap <= thresholds.residual_grains(fmt.unit) * grain
    )


def _sizes(sample: BlockPair) -> np.ndarray:
    return np.asarray(np.maximum(np.abs(sample.a), np.abs(sample.b)))


def _is_whole(sample: BlockPair) -> bool:
    return all((side == side.round()).all() for side in (sample.a, sample.b))


def _is_noisy(sample: BlockPair, u: float) -> bool:
    """Whether values disagree at large, as noise does, rather than here and there."""
    count, total = np.count_nonzero(errors_of(sample, 0) > thresholds.ordinary(u)), len(sample.a)
    many = max(thresholds.PATTERN, thresholds.NOISY_SHARE * total)
    return bool(2 * count > total or count >= many)


def is_noise_beside_peak(sample: BlockPair, largest_gap: Real, peak: Real, u: float) -> bool:
    """Whether small values differ by no more than the largest ones' rounding, and look like noise:
    they disagree at large, or are tiny by any measure."""
    size, fills = _sizes(sample), sentinels(sample)
    if peak in fills:
        peak = size[~np.isin(size, fills)].max(initial=0)
    level = thresholds.ordinary(u) * peak
    small = sample.map(lambda x: x[(size > 0) & (size * thresholds.ruined(u) <= level)])
    if largest_gap > level or (_is_whole(small) and largest_gap < u * peak):
        return False
    is_tiny = u <= FLOAT32.unit and 0 < median(_sizes(small)) <= thresholds.ordinary(u) <= peak
    return bool(is_tiny) or _is_noisy(small, u)


def is_noise_of_ones(sample: BlockPair, typical: Real, peak: Real, u: float) -> bool:
    """Whether all values are as small as the rounding of numbers near 1, and disagree at large.

    Real 16-bit data is often that small, so this says nothing of it.
    """
    is_tiny = thresholds.AVERAGED * u <= typical and peak <= thresholds.ordinary(u)
    nonzero = sample.map(lambda x: x[_sizes(sample) > 0])
    return u <= FLOAT32.unit and bool(is_tiny) and _is_noisy(nonzero, u)


def only_small_values_differ(known: BlockPair, typical: Real, u: float) -> bool:
    """Whether many values far below the typical one are wholly wrong, and no other one differs."""
    differs = known.a != known.b
    if (differs & (_sizes(known) > thresholds.ordinary(u) * typical)).any():
        return False
    differing = known.map(lambda x: x[differs])
    return bool(
        len(np.unique(differing.a)) >= thresholds.PATTERN
        and median(errors_of(differing, 0)) > thresholds.ruined(u)
    )


def are_whole_numbers(known: BlockPair, peak: Real, u: float) -> bool:
    """Whether the values are whole numbers, on which this format's arithmetic is exact."""
    return _is_whole(known) and bool(2 * u * peak * thresholds.WHOLE_ULPS <= 1)


def is_tail(sample: BlockPair, difference: Difference, floor: Real, limit: float) -> bool:
    """Whether the worst error is only the far end of errors that are, on the whole, in bounds."""
    spread = math.sqrt(np.mean(errors_of(sample, floor) ** 2)) if len(sample.a) else 0.0
    return spread <= limit and difference.error <= thresholds.TAIL * spread


def is_lower_precision(
    sample: BlockPair, difference: Difference, floor: Real, fmt: FloatFormat
) -> bool:
    """Whether errors fill the array as they would after an operation in the next coarser format."""
    coarser = [other for other in (FLOAT32, BFLOAT16) if 2 * other.precision <= fmt.precision]
    if not coarser or len(sample.a) < thresholds.PATTERN:
        return False
    is_dense = median(errors_of(sample, floor)) > thresholds.ordinary(fmt.unit) / thresholds.TAIL
    limit = thresholds.systematic(coarser[0].unit)
    return bool(is_dense) and is_tail(sample, difference, floor, limit)


def is_exponential(sample: BlockPair, difference: Difference, u: float) -> bool:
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
    operands: Aligned, sample: BlockPair, suspects: Sequence[Position], floor: Real, u: float
) -> bool:
    """Whether each suspect lies in a row or column so large that its error may be their noise."""
    fills = sentinels(sample)
    prefetch(operands.sides, [line for at in suspects for line in _lines_through(operands, at)])
    for at in suspects:
        sizes = (_local_size(operands, line, fills) for line in _lines_through(operands, at))
        element = operands.fetch(operands.read(point(at)))
        if (errors_of(finite(element), max([floor, *sizes])) > thresholds.ruined(u)).any():
            return False
    return True


def _lines_through(operands: Aligned, position: Position) -> Iterator[Index]:
    for axis, length in enumerate(operands.scanned):
        if length >= thresholds.PATTERN and operands.coords is None:
            index = list(point(position))
            start = max(position[axis] - thresholds.NEIGHBOURS, 0)
            index[axis] = slice(start, min(start + 2 * thresholds.NEIGHBOURS, length))
            yield tuple(index)


def _local_size(operands: Aligned, index: Index, fills: np.ndarray) -> Real:
    line = finite(operands.fetch(operands.read(index)))
    sizes = np.minimum(np.abs(line.a), np.abs(line.b))
    return median(sizes[~np.isin(sizes, fills)])
