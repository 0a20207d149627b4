"""The relative errors of an array's elements, a block at a time, without waiting for a device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from tensorlens.analysis.audit.errors import Error
from tensorlens.analysis.audit.scales import gaps_and_sizes
from tensorlens.analysis.error import relative_errors
from tensorlens.arrays import Block
from tensorlens.arrays.blocks import DEVICE_BLOCK
from tensorlens.arrays.values import Twin, Value

_HOST_BLOCK = 1 << 16  # smaller ones lose more to numpy's start than they gain from the cache
_FEW = 2048  # elements, below which `clip` takes longer to start than it saves


class Flat:
    """An array and its twin as vectors, in the order of memory. `scales` are floors for errors."""

    __slots__ = (
        "_arrays",
        "_order",
        "_output",
        "_row",
        "_scales",
        "smallest_normal",
        "space",
        "starts",
    )

    def __init__(self, output: Value, twin: Twin, scales: Sequence[Block] = ()) -> None:
        real, limits = output.real, output.dtype.format
        self._output, self.space, self._scales = output, output.space, scales
        self.smallest_normal = limits.smallest_normal if limits else 0.0
        self._order: Sequence[int] = range(real.ndim)
        arrays: list[Block] = [real, *twin, None]
        is_on_host = output.space.xp is np
        if real.ndim > 1 and is_on_host and not real.flags.c_contiguous:
            self._order = sorted(self._order, key=lambda axis: -abs(real.strides[axis]))
            arrays = [None if x is None else x.transpose(self._order) for x in arrays]
            self._scales = [x.transpose(self._order) for x in scales]
        size, step = math.prod(output.shape), _HOST_BLOCK if is_on_host else DEVICE_BLOCK
        if len(scales) > 1 and is_on_host and size > step:  # their maximum is never made whole
            shape = arrays[0].shape
            rows = (math.prod(shape[at:]) for at in range(1, len(shape)))
            self._row = next((row for row in rows if row <= step), shape[-1])
            step = max(step // self._row, 1) * self._row
        elif scales:
            arrays[3], self._scales = reduce(self.space.xp.maximum, self._scales), ()
        self.starts = range(0, size, step)
        if real.ndim != 1:
            arrays = [None if x is None else x.reshape(-1) for x in arrays]
        self._arrays = arrays

    def position(self, index: int) -> tuple[int, ...]:
        if len(self._order) == 1:
            return (index,)
        position = [0] * len(self._order)
        for axis in reversed(self._order):
            index, position[axis] = divmod(index, self._output.shape[axis])
        return tuple(position)

    def block(self, start: int) -> list[Block]:
        """Return the real values, the twin's two words and the largest of the scales."""
        if len(self.starts) == 1 and not self._scales:
            return self._arrays
        stop = min(start + self.starts.step, self.starts.stop)
        block = [None if x is None else x[start:stop] for x in self._arrays]
        if self._scales:
            shape = self._scales[0].shape
            lead = next(at for at in range(1, len(shape)) if math.prod(shape[at:]) == self._row)
            first, last = start // self._row, stop // self._row
            rows: Any = slice(first, last)
            if lead > 1:
                rows = np.unravel_index(np.arange(first, last), shape[:lead])
            block[3] = reduce(np.maximum, [x[rows] for x in self._scales]).reshape(-1)
        return block

    def gaps_and_sizes(self, block: list[Block]) -> tuple[Block, Block]:
        return gaps_and_sizes(self.space, self._output.dtype, block[0], block[1], block[2])

    def mended(self, block: list[Block], gap: Block, size: Block) -> list[Block]:
        """Return the same for a block that is not all finite, then its least finite size, and
        whether it has a NaN, an infinity, a NaN in the twin and an infinity there.
        """
        space, xp, hi = self.space, self.space.xp, block[1]
        real = space.cast(block[0], self._output.dtype.wide)
        real_nan, twin_nan, is_finite = xp.isnan(real), xp.isnan(hi), xp.isfinite(size)
        flags = [x.any() for x in (real_nan, xp.isinf(real), twin_nan, xp.isinf(hi))]
        agreed = ((real == hi) & ~xp.isfinite(hi)) | (real_nan & twin_nan)
        gap = xp.where(agreed, 0.0, xp.where(xp.isnan(gap), math.inf, gap))
        least = xp.where(is_finite, size, math.inf).min()
        return [gap, xp.where(is_finite, size, 0.0), least, *flags]

    def has_flushed(self, gap: Block, size: Block) -> Block:
        limits = self._output.dtype.format
        assert limits is not None
        if not self.space.may_have_any((size < 2 * limits.smallest_normal) & (gap > 0)):
            return False
        return ((size + gap < 2 * limits.smallest_normal) & (gap > 4 * limits.unit * size)).any()

    def ratios(self, block: list[Block], gap: Block, size: Block, typical: Block) -> Block:
        """It may write over `size`. `typical` is a float, or a device's array of one above 0."""
        xp = self.space.xp
        if block[3] is not None:
            size = np.maximum(size, block[3], out=size) if xp is np else xp.maximum(size, block[3])
        if not isinstance(typical, float):
            return gap / xp.maximum(size, typical)
        if not typical:
            size = xp.where(size > 0, size, xp.where((gap > 0) & (gap < math.inf), gap, 1.0))
        if xp is np and len(size) < _FEW:
            return gap / np.maximum(size, typical)
        return relative_errors(gap, size, typical)

    def merged(self, blocks: list[tuple[Error, int]]) -> Error:
        """Each block has the index of its worst element, and a sum of squares for its `rms`."""
        error, worst = blocks[0]
        peaks, squares = [(error.relative, 0)], error.rms
        if len(blocks) > 1:
            error, worst = max(blocks, key=lambda block: block[0].relative)
            peaks = [(x.relative, start) for (x, _), start in zip(blocks, self.starts, strict=True)]
            squares = sum(block.rms for block, _ in blocks)
            for block, _ in blocks:
                error.include(block)
        error.rms = math.sqrt(squares / self.starts.stop)
        error.worst, error.peaks = self.position(worst), peaks
        return error

    def peaks(self, ratio: Block, count: int) -> list[tuple[Block, Block]]:
        """Return the index and the value of the largest, the first among equals. It spoils them."""
        found = []
        for _ in range(min(count, len(ratio))):
            # With an index that has no axis, torch would wait for its value.
            at = ratio.argmax() if self.space.xp is np else ratio.argmax().reshape(1)
            found.append((at, peak := ratio[at]))
            if count > 1:
                ratio[at] = -1.0 if self.space.xp is np else -self.space.xp.ones_like(peak)
        return found
