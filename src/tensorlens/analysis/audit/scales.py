"""The scale on which an element's error is judged: the typical magnitude around it."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensorlens.analysis.audit.thresholds import FLOAT64_UNIT, NOISE_SLACK, twin_unit
from tensorlens.analysis.error import median, ordinary
from tensorlens.arrays import Block
from tensorlens.arrays.spaces import HOST_SPACE, Space
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.dtypes import DType
from tensorlens.core.formats import FloatFormat

_SAMPLE = 512
_AXIS_SAMPLE = 31
_SHORTEST_AXIS = 8  # the median of fewer values says little of their scale


class Scale(NamedTuple):
    """What decides which values count as typical."""

    whole_range: bool = False  # those below the normal range do too
    is_rough: bool = False  # the twin comes from an unchecked step, and is no better than float64
    resolution: float = 0.0  # a spectrum has no zeros sharper than this
    unit: float = 0.0  # of the coarsest format on the way

    def bounds(self, limits: FloatFormat) -> tuple[float, float]:
        """Zeros, flushed values and masks full of the largest float say nothing of the scale."""
        return math.ulp(0.0) if self.whole_range else limits.smallest_normal, limits.largest / 2

    def noise_floor(self, limits: FloatFormat, largest: float, gap: float) -> float:
        """Nor do values that ought to be zero, which the twin shows at its own roundoff."""
        unit = max(self.unit, limits.unit)
        finer, noise = FLOAT64_UNIT if self.is_rough else twin_unit(unit), gap / unit
        return NOISE_SLACK * finer * max(largest, NOISE_SLACK * noise if noise < math.inf else 0)


PLAIN = Scale()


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
def _sample_positions(shape: tuple[int, ...]) -> np.ndarray:
    """Scattered at random, since any even step falls in with some array's pattern."""
    chosen = np.random.default_rng(0).integers(0, math.prod(shape), _SAMPLE)
    return np.array(np.unravel_index(np.sort(chosen), shape))


def sample(array: Block, space: Space = HOST_SPACE) -> Block:
    """Return the same few elements of every array of one shape."""
    shape = array.shape
    if math.prod(shape) <= _SAMPLE:
        return array if len(shape) == 1 else array.reshape(-1)
    return space.pick(array, _sample_positions(tuple(shape)))


def guess_typical(output: Value, twin: Twin, scale: Scale) -> tuple[Block, Block]:
    """Return the median as if no value were noise, and a size below which none is taken for noise.

    The median is infinite if no value counts. A device is not waited for.
    """
    assert output.dtype.format is not None
    (lowest, highest), hi = scale.bounds(output.dtype.format), sample(twin.hi, output.space)
    size = abs(hi)
    if isinstance(size, np.ndarray):
        size.sort()
        if not (size.item(0) >= lowest and size.item(-1) < highest):
            size = size[slice(*size.searchsorted((lowest, highest)))]
        return (size.item((len(size) - 1) // 2), size.item(0)) if len(size) else (math.inf, 0.0)
    xp, meaningful = output.space.xp, (size >= lowest) & (size < highest)
    middle = ((meaningful.sum() - 1) // 2).clip(0, None).reshape(1)
    beyond = xp.full_like(size, math.inf)
    size = least = xp.where(meaningful, size, beyond)
    if not scale.is_rough:
        real = output.space.cast(sample(output.real, output.space), "float64")
        least = xp.where(abs(real - hi) > size / 2, size, beyond)
    return xp.sort(size)[middle], least.min()


def typical_magnitude(output: Value, twin: Twin, scale: Scale) -> float:
    space, limits = output.space, output.dtype.format
    if limits is None:
        return 1.0
    real, hi = sample(output.real, space), sample(twin.hi, space)
    gap, size = gaps_and_sizes(space, output.dtype, real, hi, None)
    lowest, highest = scale.bounds(limits)
    meaningful = (size >= lowest) & (size < highest)
    wrong = meaningful & (gap > size / 2)
    floor = 0.0
    if scale.resolution and (meaningful & (gap > size * ordinary(scale.resolution))).any():
        # The zeros of a spectrum, which the rounding of its signal has filled in, are not typical.
        floor = NOISE_SLACK * scale.resolution * _largest_below(output, twin, highest)
        meaningful &= size > floor
    elif wrong.any():
        largest = _largest_below(output, twin, highest)
        floor = scale.noise_floor(limits, largest, float(median(gap[wrong])))
        meaningful &= ~((wrong | scale.is_rough) & (size <= floor))
    size = size[meaningful]
    if not len(size) and (floor or math.prod(output.shape) > _SAMPLE):
        lowest = max(lowest, floor)
        counts = output.space.blockwise(lambda x: (abs(x) >= lowest) & (abs(x) < highest), twin.hi)
        size = abs(sample(twin.hi[counts], space))
    return float(median(size)) if len(size) else 0.0


def _largest_below(output: Value, twin: Twin, highest: float) -> float:
    magnitudes = abs(twin.hi)
    return float(output.space.xp.where(magnitudes < highest, magnitudes, 0.0).max())


def axis_scales(output: Value, twin: Twin) -> list[Block]:
    """Return the median along each long axis, broadcast to the array's shape."""
    xp, shape = output.space.xp, output.shape
    if sum(length > 1 for length in shape) < 2 or not output.is_float:
        return []
    scales = []
    for axis, length in enumerate(shape):
        if length < _SHORTEST_AXIS:
            continue
        before = (slice(None),) * axis
        few = abs(twin.hi[(*before, slice(None, None, max(length // _AXIS_SAMPLE, 1) | 1))])
        few = xp.sort(xp.where(few < math.inf, few, 0.0), axis=axis)
        middle = (few.shape[axis] - 1) // 2
        scales.append(xp.broadcast_to(few[(*before, slice(middle, middle + 1))], shape))
    return scales
