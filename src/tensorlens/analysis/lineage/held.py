"""An array or a scalar as lineage sees it: described, and never read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tensorlens.arrays import Block, registry
from tensorlens.arrays.backend import Engine
from tensorlens.arrays.memory import HOST, Location
from tensorlens.core.dtypes import DType, host_dtype
from tensorlens.core.faults import attempt, tolerate
from tensorlens.core.quiet import Quiet
from tensorlens.core.trees import leaves, map_leaves
from tensorlens.operations.entry import Rule


@dataclass(slots=True, eq=False)
class Held:
    source: Block
    dtype: DType
    device: str = HOST
    location: Location | None = None  # None for a scalar

    @property
    def shape(self) -> tuple[int, ...]:
        return self.location.shape if self.location else ()

    def shares_buffer(self, other: Held) -> bool:
        a, b = self.location, other.location
        return a is not None and b is not None and a.shares_buffer(b)


def hold(value: Block) -> Held | None:
    """Describe an array, a numpy scalar or a Python float. What holds no numbers gives None."""
    if at := registry.locate(value):
        return Held(value, at.dtype, at.device, at) if at.dtype.kind else None
    is_python = type(value) in (float, complex)
    if is_python or issubclass(type(value), np.generic):
        dtype = host_dtype(np.dtype(type(value)) if is_python else value.dtype)
        return Held(value, dtype) if dtype.kind else None
    return None


def converter_of(value: object) -> Engine | None:
    """Return the engine that converts an array or a numpy scalar."""
    is_scalar = issubclass(type(value), np.generic)
    return registry.engine(registry.HOST_LIBRARY) if is_scalar else registry.engine_of(value)


def run_on_copies(
    func: Rule, args: Sequence[object], kwargs: object, copy: Callable[[Engine, Held], Block]
) -> list[Block] | None:
    """Run a step that has no side effects on copies, and return its results. None if it fails."""

    def copied(value: object) -> object:
        engine, held = converter_of(value), hold(value)
        return value if engine is None or held is None else copy(engine, held)

    try:
        with Quiet():
            copies, options = map_leaves(copied, (list(args), kwargs))
            result = attempt(func, *copies, **options)
    except Exception as error:
        tolerate(error)
        return None
    return leaves(copies[:1] if result is None else result)
