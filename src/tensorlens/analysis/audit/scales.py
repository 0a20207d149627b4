"""The scale on which an element's error is judged: the typical magnitude around it."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from tensorlens.analysis.audit.thresholds import FLOAT64_UNIT, NOISE_SLACK, twin_unit
from tensorlens.analysis.error import median, ordinary
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.dtypes import DType

_SAMPLE = 512
_AXIS_SAMPLE = 31
_SHORTEST_AXIS = 8  # the median of fewer values says little of their scale


def gaps_and_sizes(space: Any, dtype: DType, real: Any, hi: Any, lo: Any) -> tuple[Any, Any]:
    """Return |real - twin| and |twin| as new float64 arrays."""
    if dtype.format is None:
        floats = space.cast(hi, "float64")
        gap = abs(space.cast(real, "float64") - floats)
        if space.dtype_name(hi) == dtype.wide == "int64" or space.dtype_name(hi) == "uint64":
            # float64 cannot tell neighbours beyond 2^53 apart, but a small difference is exact.
            close = space.cast(space.cast(real, "int64") - space.cast(hi, "int64"), "float64")
            gap = space.xp.where(gap < 2.0**52, abs(close), gap)
        return gap, abs(floats)
    if isinstance(real, np.ndarray) and hi.dtype == dtype.wide:
        gap = real.astype(hi.dtype)
        gap -= hi
    else:
        gap = space.cast(real, dtype.wide) - hi
    if lo is not None:
        gap -= lo
    if isinstance(gap, np.ndarray) and gap.dtype.kind == "f":
        return np.abs(gap, out=gap), abs(hi)
    return abs(gap), abs(hi)


@lru_cache(maxsize=512)
def _sample_positions(shape: tuple[int, ...]) -> tuple[Any, ...]:
    """Scattered at random, since any even step falls in with some array's pattern."""
    chosen = np.random.default_rng(0).integers(0, math.prod(shape), _SAMPLE)
    return tuple(np.unravel_index(np.sort(chosen), shape))


def sample(array: Any) -> Any:
    """Return the same few elements of every array of one shape."""
    shape = tuple(array.shape)
    if math.prod(shape) <= _SAMPLE:
        return array.reshape(-1)
    positions = _sample_positions(shape)
    return array[
        positions if isinstance(array, np.ndarray) else tuple(x.tolist() for x in positions)
    ]


def typical_magnitude(
    output: Value, twin: Twin, whole_range: bool, is_rough: bool, resolution: float, unit: float
) -> float:
    space, limits = output.space, output.dtype.format
    if limits is None:
        return 1.0
    gap, size = gaps_and_sizes(space, output.dtype, sample(output.real), sample(twin.hi), None)
    # Zeros, flushed values and masks filled with the largest float say nothing of the scale.
    lowest = math.ulp(0.0) if whole_range else limits.smallest_normal
    highest = limits.largest / 2
    meaningful = (size >= lowest) & (size < highest)
    wrong = meaningful & (gap > size / 2)
    floor = 0.0
    if resolution and (meaningful & (gap > size * ordinary(resolution))).any():
        # Nor do the zeros of a spectrum, which the rounding of its signal has filled in.
        magnitudes = abs(twin.hi)
        largest = float(space.xp.where(magnitudes < highest, magnitudes, 0.0).max())
        floor = NOISE_SLACK * resolution * largest
        meaningful &= size > floor
    elif wrong.any():
        # Nor do values that ought to be zero, which the twin shows at its own roundoff.
        unit = max(unit, limits.unit)
        finer = FLOAT64_UNIT if is_rough else twin_unit(unit)
        magnitudes = abs(twin.hi)
        largest = float(space.xp.where(magnitudes < highest, magnitudes, 0.0).max())
        noise = float(median(gap[wrong])) / unit
        floor = NOISE_SLACK * finer * max(largest, NOISE_SLACK * noise if noise < math.inf else 0)
        meaningful &= ~((wrong | is_rough) & (size <= floor))
    size = size[meaningful]
    if not len(size) and (floor or math.prod(output.shape) > _SAMPLE):
        size = abs(twin.hi).reshape(-1)
        size = sample(size[(size >= max(lowest, floor)) & (size < highest)])
    return float(median(size)) if len(size) else 0.0


def axis_scales(output: Value, twin: Twin) -> Any:
    xp, shape = output.space.xp, output.shape
    if sum(length > 1 for length in shape) < 2 or not output.is_float:
        return None
    scales = None
    for axis, length in enumerate(shape):
        if length < _SHORTEST_AXIS:
            continue
        before = (slice(None),) * axis
        few = abs(twin.hi[(*before, slice(None, None, max(length // _AXIS_SAMPLE, 1) | 1))])
        few = xp.sort(xp.where(few < math.inf, few, 0.0), axis=axis)
        middle = (few.shape[axis] - 1) // 2
        medians = few[(*before, slice(middle, middle + 1))]
        scales = medians if scales is None else xp.maximum(scales, medians)
    return None if scales is None else xp.broadcast_to(scales, shape)
