"""An array of a few floats and its twin as Python lists, in C order."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np

from tensorlens.analysis.audit.history import History
from tensorlens.analysis.audit.thresholds import FLOAT64_UNIT, ordinary
from tensorlens.analysis.twin.program import Placement
from tensorlens.arrays import Block
from tensorlens.arrays.spaces import HOST_SPACE
from tensorlens.arrays.values import Value
from tensorlens.core.dtypes import DType
from tensorlens.precision.words import TINY

MOST_VALUES = 64  # about where numpy catches up with Python
ZEROS: Any = repeat(0.0)

Floats = Sequence[float]


@dataclass(slots=True)
class Listed:
    reals: Floats
    his: Floats
    los: Floats
    least: float  # no real value and no high word is nearer to zero, unless it is zero
    shape: tuple[int, ...]
    dtype: DType
    unit: float  # of its dtype; 1 for a Python float, which takes an array's precision by design
    history: History
    # What shows that the array is still the same: its `tolist()`, and its library's dtype.
    nested: object = None
    kind: object = None
    kept: object = None  # what stands for it in the program
    window: int = -1  # of the program, for which that holds


def _has_few(value: Value) -> bool:
    is_real = value.dtype.kind == "f" and value.dtype.unit >= FLOAT64_UNIT
    return is_real and value.space is HOST_SPACE and 0 < value.real.size <= MOST_VALUES


def listed(value: Value, history: History) -> Listed | None:
    """Return None unless it has a few real floats, and nothing about them needs a closer look."""
    if not _has_few(value) or value.perturbed or (value.twin and value.twin.hi.dtype.kind != "f"):
        return None
    if history.noise or history.resolution or history.is_rough:
        return None
    his = reals = value.real.ravel().tolist()
    los = ZEROS
    if twin := value.twin:
        his, los = twin.hi.ravel().tolist(), los if twin.lo is None else twin.lo.ravel().tolist()
    least = min(map(abs, filter(None, reals + his)), default=math.inf)
    unit = 1.0 if type(value.source) is float else value.dtype.unit
    return Listed(reals, his, los, least, value.shape, value.dtype, unit, history)


def flattened(nested: Any, axes: int) -> Floats:
    found = [nested]
    for _ in range(axes):
        found = [*chain.from_iterable(found)]
    return found


@dataclass(slots=True)
class DenseForm:
    """What the results of one dtype and shape have in common, if they are dense."""

    dtype: DType
    shape: tuple[int, ...]
    layout: tuple[tuple[int, ...], tuple[int, ...]]  # with the strides in bytes
    strides: tuple[int, ...]  # in elements
    whole: Callable[[int, int], Block] | None
    count: int
    nbytes: int
    root: float  # of the count
    ordinary: float
    lowest: float  # the magnitudes that are well inside the range
    highest: float

    def placed_at(self, start: int) -> Placement:
        return Placement(self.dtype, self.shape, self.strides, 0, (start, self.count))

    def spread(self, term: Any) -> Listed:
        """Broadcast a literal, or a smaller array."""
        if type(term) is not Listed:
            reals, least = [float(term)] * self.count, abs(term) or math.inf
            return Listed(reals, reals, ZEROS, least, self.shape, self.dtype, 1.0, _LITERAL)
        if len(term.reals) == 1:
            places = [0] * self.count
        else:
            numbered = np.arange(len(term.reals)).reshape(term.shape)
            places = (numbered + np.zeros(self.shape, int)).ravel().tolist()
        words = term.reals, term.his, term.los
        reals, his, los = (x if x is ZEROS else [x[at] for at in places] for x in words)
        return Listed(reals, his, los, term.least, self.shape, term.dtype, term.unit, term.history)


_LITERAL = History()


def form_of(value: Value | None) -> DenseForm | None:
    if value is None or value.location is None or not _has_few(value):
        return None
    dtype, count, limits = value.dtype, value.real.size, value.dtype.format
    assert limits is not None
    return DenseForm(
        dtype,
        value.shape,
        (value.shape, value.location.strides),
        tuple(each // dtype.itemsize for each in value.location.strides),
        value.whole,
        count,
        count * dtype.itemsize,
        math.sqrt(count),
        ordinary(dtype.unit),
        max(4 * limits.smallest_normal, 2 * TINY),
        limits.largest / 4,
    )
