"""The figures that say how far real values lie from their twin."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorlens.core.dtypes import DType

WORST_ELEMENTS = 3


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
    smallest: float = 0.0  # the twin's least finite magnitude
    peaks: Sequence[tuple[float, int]] = ()  # each block's largest error, with its start
    # What came from a device with the figures, to save later waits: the worst elements, and at
    # the very worst the real value, the twin's words, and those of the twin measured beside it.
    elements: tuple[Element, ...] | None = None
    words: Sequence[float] = ()
    ratios: Any = None  # of a host array that is one block, for finding those elements

    def include(self, block: Error) -> None:
        self.absolute = max(self.absolute, block.absolute)
        self.magnitude = max(self.magnitude, block.magnitude)
        self.smallest = min(self.smallest, block.smallest)
        self.nan |= block.nan
        self.inf |= block.inf
        self.twin_nan |= block.twin_nan
        self.twin_inf |= block.twin_inf
        self.flushed |= block.flushed
        self.agrees |= block.agrees

    def worst_blocks(self) -> list[tuple[float, int]]:
        return sorted(self.peaks, reverse=True)[:WORST_ELEMENTS]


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
            smallest=float(size),
        )
    error = Error(nan=real != real, inf=abs(real) == math.inf)
    error.twin_nan, error.twin_inf = hi != hi, size == math.inf
    if real != hi and not (error.nan and error.twin_nan):
        error.relative = error.absolute = math.inf
        error.rms = 1.0
    error.magnitude = error.typical = size if size < math.inf else 0.0
    error.smallest = size if size < math.inf else math.inf
    return error
