"""How far real values lie from their twin. Only scalars leave the device."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tensorlens.analysis.audit.scales import axis_scales, gaps_and_sizes, typical_magnitude
from tensorlens.analysis.error import relative_errors
from tensorlens.arrays.blocks import DEVICE_BLOCK
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.dtypes import DType
from tensorlens.core.threads import WORTH_SHARING, shared_map

WORST_ELEMENTS = 3
_HOST_BLOCK = 1 << 15  # its float64 temporaries stay in the cache
_UNTHREADED_DOT = 8192  # for a longer one, BLAS would wake its threads at every block


@dataclass(slots=True)
class Error:
    relative: float = 0.0  # infinite where only one side is finite
    absolute: float = 0.0
    rms: float = 0.0  # of the relative errors, each counted as 1 at most
    magnitude: float = 0.0  # the twin's largest finite one
    typical: float = 0.0
    worst: tuple[int, ...] = ()
    nan: bool = False  # among the real values
    inf: bool = False
    twin_nan: bool = False
    twin_inf: bool = False
    agrees: bool = False  # some value has no error at all
    flushed: bool = False  # some value lost digits below the normal range
    peaks: list[tuple[float, int]] = field(default_factory=list)  # each block's, with its start

    def include(self, block: Error) -> None:
        self.absolute = max(self.absolute, block.absolute)
        self.magnitude = max(self.magnitude, block.magnitude)
        self.nan |= block.nan
        self.inf |= block.inf
        self.twin_nan |= block.twin_nan
        self.twin_inf |= block.twin_inf
        self.flushed |= block.flushed
        self.agrees |= block.agrees


class Element(NamedTuple):
    """One real value beside its reference."""

    position: tuple[int, ...]
    real: Any
    reference: Any
    error: float


def measure_number(real: Any, hi: Any, lo: float, dtype: DType) -> Error:
    """Measure one value, in plain Python."""
    gap, size = abs(real - hi - lo) if lo else abs(real - hi), abs(hi)
    if gap < math.inf:
        relative = gap / size if size else 1.0 if gap else 0.0
        limits = dtype.format
        flushed = bool(
            gap
            and limits
            and size + gap < 2 * limits.smallest_normal
            and relative > 4 * limits.unit
        )
        return Error(
            relative,
            float(gap),
            min(relative, 1.0),
            float(size),
            float(size),
            agrees=not gap,
            flushed=flushed,
        )
    error = Error(nan=real != real, inf=abs(real) == math.inf)
    error.twin_nan, error.twin_inf = hi != hi, size == math.inf
    if real != hi and not (error.nan and error.twin_nan):
        error.relative = error.absolute = math.inf
        error.rms = 1.0
    error.magnitude = error.typical = size if size < math.inf else 0.0
    return error


def measure(
    output: Value,
    twin: Twin,
    *,
    typical: float | None = None,
    careful: bool = False,
    whole_range: bool = False,
    is_rough: bool = False,
    resolution: float = 0.0,
    unit: float = 0.0,
    find_flushed: bool = False,
    with_rms: bool = True,
) -> Error:
    """Measure an array. With `whole_range`, values below the normal range count as typical too.
    A rough twin comes from an unchecked step, and is no better than float64. That of a spectrum has
    no zeros sharper than its `resolution`. `unit` is that of the coarsest format on the way.

    A careful measure also takes the median of each element's row and column as a floor, since
    rows of very different scales are common, in gradients above all.
    """
    size = math.prod(output.shape)
    if size == 0:
        return Error()
    if size == 1:
        lo = 0.0 if twin.lo is None else twin.lo.item()
        error = measure_number(output.real.item(), twin.hi.item(), lo, output.dtype)
        error.worst = (0,) * len(output.shape)
        return error
    if typical is None:
        typical = typical_magnitude(output, twin, whole_range, is_rough, resolution, unit)
    flat = _Flat(output, twin, axis_scales(output, twin) if careful else None)

    def measure_block(start: int) -> tuple[Error, int]:
        block = Error(typical=typical)
        ratio = flat.ratios(start, block, find_flushed)
        at = int(ratio.argmax())
        block.relative = float(ratio[at])
        if block.relative and with_rms:
            block.rms = _sum_of_squares(ratio.clip(0, 1) if block.relative > 1 else ratio)
        return block, start + at

    starts = range(0, size, flat.step)
    is_shared = size >= WORTH_SHARING and isinstance(output.real, np.ndarray)
    blocks = shared_map(measure_block, starts) if is_shared else list(map(measure_block, starts))
    error, worst = max(blocks, key=lambda block: block[0].relative)
    peaks = [(block.relative, start) for (block, _), start in zip(blocks, starts, strict=True)]
    squares = sum(block.rms for block, _ in blocks)
    for block, _ in blocks:
        error.include(block)
    error.rms, error.worst, error.peaks = math.sqrt(squares / size), flat.position(worst), peaks
    return error


def _sum_of_squares(block: Any) -> float:
    step = _UNTHREADED_DOT if isinstance(block, np.ndarray) else len(block)
    pieces = (block[start : start + step] for start in range(0, len(block), step))
    return float(sum(piece.dot(piece) for piece in pieces))


def worst_elements(output: Value, twin: Twin, error: Error) -> tuple[Element, ...]:
    found = [(error.relative, error.worst)] if not error.peaks else []
    flat = _Flat(output, twin, None) if error.peaks else None
    for _, start in sorted(error.peaks, reverse=True)[:WORST_ELEMENTS]:
        assert flat is not None
        ratio = flat.ratios(start, Error(typical=error.typical), False)
        for _ in range(min(WORST_ELEMENTS, len(ratio))):
            at = int(ratio.argmax())
            found.append((float(ratio[at]), flat.position(start + at)))
            ratio[at] = -1
    found.sort(key=lambda each: -each[0])
    return tuple(
        Element(position, output.real[position].item(), twin.hi[position].item(), relative)
        for relative, position in found[:WORST_ELEMENTS]
        if relative > 0
    )


class _Flat:
    """An array and its twin as vectors, in the order of memory."""

    def __init__(self, output: Value, twin: Twin, scales: Any) -> None:
        self._space, self._number, self._shape = output.space, output.dtype, output.shape
        self._order = list(range(len(output.shape)))
        arrays = [output.real, twin.hi, twin.lo, scales]
        self.step = DEVICE_BLOCK
        if isinstance(output.real, np.ndarray):
            self.step = _HOST_BLOCK
            if not output.real.flags.c_contiguous:
                self._order.sort(key=lambda axis: -abs(output.real.strides[axis]))
                arrays = [None if x is None else x.transpose(self._order) for x in arrays]
        self._arrays = [None if x is None else x.reshape(-1) for x in arrays]

    def position(self, flat_index: int) -> tuple[int, ...]:
        position = [0] * len(self._shape)
        for axis in reversed(self._order):
            flat_index, position[axis] = divmod(flat_index, self._shape[axis])
        return tuple(position)

    def ratios(self, start: int, error: Error, find_flushed: bool) -> Any:
        """Return one block's relative errors, and add what else it shows to `error`."""
        xp, piece = self._space.xp, slice(start, start + self.step)
        real, hi, lo, scales = (None if x is None else x[piece] for x in self._arrays)
        gap, size = gaps_and_sizes(self._space, self._number, real, hi, lo)
        largest_gap = float(gap.max())
        if not largest_gap < math.inf:
            gap, size = self._with_non_finite(real, hi, gap, size, error)
            largest_gap = float(gap.max())
        error.absolute, error.agrees = max(error.absolute, largest_gap), not gap.min()
        error.magnitude = max(error.magnitude, float(size.max()))
        if not largest_gap:
            return gap
        limits = self._number.format
        if find_flushed and limits and size.min() < limits.smallest_normal:
            lost = (size + gap < 2 * limits.smallest_normal) & (gap > 4 * limits.unit * size)
            error.flushed = bool(lost.any())
        if scales is not None:
            size = xp.maximum(size, scales)
        if not error.typical:
            size = xp.where(size > 0, size, xp.where((gap > 0) & (gap < math.inf), gap, 1.0))
        return relative_errors(gap, size, error.typical)

    def _with_non_finite(self, real: Any, hi: Any, gap: Any, size: Any, error: Error) -> Any:
        xp = self._space.xp
        real = self._space.cast(real, self._number.wide)
        real_nan, twin_nan = xp.isnan(real), xp.isnan(hi)
        error.nan |= bool(real_nan.any())
        error.inf |= bool(xp.isinf(real).any())
        error.twin_nan |= bool(twin_nan.any())
        error.twin_inf |= bool(xp.isinf(hi).any())
        agreed = ((real == hi) & ~xp.isfinite(hi)) | (real_nan & twin_nan)
        gap = xp.where(agreed, 0.0, xp.where(xp.isnan(gap), math.inf, gap))
        return gap, xp.where(xp.isfinite(size), size, 0.0)
