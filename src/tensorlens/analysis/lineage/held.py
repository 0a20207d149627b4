"""An array or a scalar as lineage sees it: described, and never read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlens.arrays import registry
from tensorlens.arrays.backend import Engine
from tensorlens.arrays.memory import HOST, Location
from tensorlens.core.dtypes import DType, host_dtype


@dataclass(slots=True, eq=False)
class Held:
    source: Any
    dtype: DType
    device: str = HOST
    location: Location | None = None  # None for a scalar

    @property
    def shape(self) -> tuple[int, ...]:
        return self.location.shape if self.location else ()

    def shares_buffer(self, other: Held) -> bool:
        a, b = self.location, other.location
        return a is not None and b is not None and a.shares_buffer(b)


def hold(value: Any) -> Held | None:
    """Describe an array, a numpy scalar or a Python float. What holds no numbers gives None."""
    if at := registry.locate(value):
        return Held(value, at.dtype, at.device, at) if at.dtype.kind else None
    if type(value) in (float, complex) or issubclass(type(value), np.generic):
        dtype = host_dtype(
            np.dtype(type(value)) if type(value) in (float, complex) else value.dtype
        )
        return Held(value, dtype) if dtype.kind else None
    return None


def converter_of(value: object) -> Engine | None:
    """Return the engine that converts an array or a numpy scalar."""
    is_scalar = issubclass(type(value), np.generic)
    return registry.engine(registry.HOST_LIBRARY) if is_scalar else registry.engine_of(value)
