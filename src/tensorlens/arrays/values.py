"""A real array or scalar of the watched run, beside its twin."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from tensorlens.arrays.base import Block
from tensorlens.arrays.memory import Location, flat_memory
from tensorlens.arrays.spaces import HOST_SPACE, Space
from tensorlens.core.dtypes import DType


class Twin(NamedTuple):
    """A high-precision array. `lo` is None unless it needs more than float64."""

    hi: Block
    lo: Block | None = None

    def mapped(self, move: Callable[[Block], Block]) -> Twin:
        return Twin(move(self.hi), None if self.lo is None else move(self.lo))


@dataclass(slots=True, eq=False)
class Value:
    source: Any  # the object that the user's code holds
    dtype: DType
    space: Space
    real: Block  # in the space's kind of array; 0-d for a scalar
    location: Location | None = None  # None for a scalar
    # Given a start and a length in bytes, returns that much of its buffer, flat.
    whole: Callable[[int, int], Block] | None = None
    twin: Twin | None = None  # None while the real values are exact
    perturbed: Twin | None = None  # the twin as it might be, where it may hide an error
    _wide: Block | None = None

    shape: tuple[int, ...] = field(init=False)
    is_float: bool = field(init=False)

    def __post_init__(self) -> None:
        self.shape, self.is_float = tuple(self.real.shape), self.dtype.format is not None

    @property
    def is_array(self) -> bool:
        """False for Python's own numbers."""
        return self.location is not None or isinstance(self.source, np.generic)

    def widened(self) -> Block:
        if self._wide is None:
            self._wide = self.space.cast(self.real, self.dtype.wide)
        return self._wide

    def truth(self) -> Twin:
        """Return the twin, or the real values themselves while they are exact."""
        return self.twin or Twin(self.widened())

    def buffer(self, start: int, nbytes: int) -> Block:
        assert self.whole is not None
        return self.whole(start, nbytes)

    def mapped(self, move: Callable[[Block], Block]) -> Value:
        """Apply to the values and to their twin a function that only moves data."""
        twin = self.twin and self.twin.mapped(move)
        return Value(self.source, self.dtype, self.space, move(self.real), twin=twin)

    def copied(self) -> Value:
        """Return a copy that keeps nothing of the run alive."""
        copy = self.mapped(self.space.copy)
        copy.source = None
        return copy


def on_host(source: object, location: Location, values: np.ndarray) -> Value:
    """`values` lies in the very memory that `location` gives."""
    return Value(source, location.dtype, HOST_SPACE, values, location, _reader(values.dtype))


@lru_cache(maxsize=64)
def _reader(dtype: np.dtype) -> Callable[[int, int], Block]:
    return partial(flat_memory, dtype)
