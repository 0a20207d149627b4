"""Give both sides the same start: their own copy of the arguments, and one random state."""

from __future__ import annotations

import copy
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorlens.analysis import by_library
from tensorlens.analysis.audit.inputs import reachable
from tensorlens.analysis.twin.libraries import library_named, library_of
from tensorlens.arrays.base import reach
from tensorlens.arrays.memory import HOST, Location, host_view

# Vectorised kernels take another path, and round differently, at another alignment.
_ALIGNMENT = 64


def own_copy(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """Copy arguments deeply. Arrays keep their strides, and share memory as the originals do."""
    memo: dict[int, Any] = {}
    buffers: dict[Any, Any] = {}
    spans = []
    for _, item in reachable([("", args), ("", kwargs)]):
        library = library_of(item)
        place = library and library.locate(item)
        if library and place and place.space is HOST and 0 not in place.shape:
            low, high = reach(place.shape, place.strides, place.number.itemsize)
            address = place.start + place.offset
            spans.append((address + low, address + high, item, place))
        elif library:
            memo[id(item)] = library.copied(item, None, 0, buffers)
    for start, stop, group in _overlapping(spans):
        padded = np.empty(stop - start + 2 * _ALIGNMENT, np.uint8)
        memory = padded[-padded.ctypes.data % _ALIGNMENT :]
        shift = start % _ALIGNMENT
        memory[shift : shift + stop - start] = host_view(start, memory.dtype, (stop - start,))
        for item, place in group:
            library = library_of(item)
            assert library is not None
            offset = place.start + place.offset - start + shift
            memo[id(item)] = library.copied(item, memory, offset, buffers)
    try:
        return copy.deepcopy((args, kwargs), {k: v for k, v in memo.items() if v is not None})
    except Exception as error:
        raise TypeError(
            f"each side needs its own copy of the arguments, and one cannot be copied ({error}). "
            "Bind it to each side with a lambda instead of passing it."
        ) from error


def _overlapping(spans: list[tuple[int, int, Any, Location]]) -> list[list[Any]]:
    groups: list[list[Any]] = []
    for start, stop, item, place in sorted(spans, key=lambda span: span[0]):
        if not groups or start > groups[-1][1]:
            groups.append([start, stop, []])
        groups[-1][1] = max(groups[-1][1], stop)
        groups[-1][2].append((item, place))
    return groups


def random_state() -> Callable[[], None]:
    """Return a function that puts the global generators back as they are now."""
    calls: list[Callable[[], None]] = [partial(random.setstate, random.getstate())]
    for name in by_library.imported():
        calls += library_named(name).random_state()

    def restore() -> None:
        for call in calls:
            call()

    return restore
