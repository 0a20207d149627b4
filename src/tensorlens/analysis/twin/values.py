"""A real array or scalar of the watched run, beside its twin."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorlens.analysis.twin.libraries import locate
from tensorlens.arrays.memory import HOST, DType, Location, Space, number_of_dtype

SCALARS = (float, complex, np.number, np.bool_)


class Twin(NamedTuple):
    """A high-precision array. `lo` is None unless it needs more than float64."""

    hi: Any
    lo: Any = None

    def mapped(self, move: Callable[[Any], Any]) -> Twin:
        return Twin(move(self.hi), None if self.lo is None else move(self.lo))


@dataclass(slots=True, eq=False)
class Value:
    source: Any  # the object that the user's code holds
    number: DType
    space: Space
    real: Any  # in the space's kind of array; 0-d for a scalar
    place: Location | None = None  # None for a scalar
    twin: Twin | None = None  # None while the real values are exact
    _wide: Any = None

    @property
    def is_float(self) -> bool:
        return self.number.format is not None

    @property
    def is_array(self) -> bool:
        """False for Python's own numbers."""
        return self.place is not None or isinstance(self.source, np.generic)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.real.shape)

    def widened(self) -> Any:
        if self._wide is None:
            self._wide = self.space.cast(self.real, self.number.wide)
        return self._wide

    def mapped(self, move: Callable[[Any], Any]) -> Value:
        """Apply to the values and to their twin a function that only moves data."""
        twin = self.twin and self.twin.mapped(move)
        return Value(self.source, self.number, self.space, move(self.real), twin=twin)

    def copied(self) -> Value:
        """Return a copy that keeps nothing of the run alive."""
        copy = self.mapped(self.space.copy)
        copy.source = None
        return copy


def value_of(source: Any, integers: bool = False) -> Value | None:
    """Return None for what holds no plain numbers, and for Python's integers unless asked."""
    if isinstance(source, SCALARS) or (integers and isinstance(source, int)):
        real = np.asarray(source)
        number = number_of_dtype(real.dtype)
        return number and Value(source, number, HOST, real)
    if isinstance(source, np.generic) and (number := number_of_dtype(source.dtype)):
        return Value(source, number, HOST, np.asarray(source))  # bfloat16 and the like
    place = locate(source)
    return Value(source, place.number, place.space, place.values, place) if place else None
