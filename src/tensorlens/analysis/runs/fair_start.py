"""Give both sides the same start: their own copy of the arguments, and one random state."""

from __future__ import annotations

import copy
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorlens.analysis.audit.inputs import in_reach
from tensorlens.analysis.state import trainers
from tensorlens.arrays.memory import Location, host_view, reach
from tensorlens.arrays.registry import (
    engine_of,
    engines,
)

# Vectorised kernels take another path, and round differently, at another alignment.
_ALIGNMENT = 64


def own_copy(
    args: tuple[Any, ...], kwargs: dict[str, Any], shares_callables: bool = False
) -> tuple[Any, Any]:
    """Copy arguments deeply. Arrays keep their strides, and share memory as the originals do."""
    memo: dict[int, Any] = {}
    buffers: dict[Any, Any] = {}
    spans = []
    for node in in_reach(
        [("", args), ("", kwargs)], lambda x: not (shares_callables and is_live(x))
    ):
        if shares_callables and is_live(item := node.value):
            memo[id(item)] = item
        item = node.value
        engine = engine_of(item)
        value = engine.read(item) if engine else None
        location = value.location if value else None
        if engine and location and location.start and 0 not in location.shape:
            low, high = reach(location.shape, location.strides, location.dtype.itemsize)
            address = location.start + location.offset
            spans.append((address + low, address + high, item, location))
        elif engine:
            memo[id(item)] = engine.copied(item, None, 0, buffers)
    for start, stop, group in _overlapping(spans):
        padded = np.empty(stop - start + 2 * _ALIGNMENT, np.uint8)
        memory = padded[-padded.ctypes.data % _ALIGNMENT :]
        shift = start % _ALIGNMENT
        memory[shift : shift + stop - start] = host_view(start, memory.dtype, (stop - start,))
        for item, location in group:
            engine = engine_of(item)
            assert engine is not None
            offset = location.start + location.offset - start + shift
            memo[id(item)] = engine.copied(item, memory, offset, buffers)
    try:
        return copy.deepcopy((args, kwargs), {k: v for k, v in memo.items() if v is not None})
    except Exception as error:
        raise TypeError(
            f"each side needs its own copy of the arguments, and one cannot be copied ({error}). "
            "Bind it to each side with a lambda instead of passing it."
        ) from error


def is_live(x: object) -> bool:
    """Whether this is a model, a function or an optimizer."""
    return callable(x) or any(each.is_optimizer(x) for each in trainers())


def _overlapping(spans: list[tuple[int, int, Any, Location]]) -> list[list[Any]]:
    groups: list[list[Any]] = []
    for start, stop, item, location in sorted(spans, key=lambda span: span[0]):
        if not groups or start > groups[-1][1]:
            groups.append([start, stop, []])
        groups[-1][1] = max(groups[-1][1], stop)
        groups[-1][2].append((item, location))
    return groups


def random_state() -> Callable[[], None]:
    """Return a function that puts the global generators back as they are now."""
    calls: list[Callable[[], object]] = [partial(random.setstate, random.getstate())]
    for each in engines():
        calls += each.random_state()

    def restore() -> None:
        for call in calls:
            call()

    return restore
