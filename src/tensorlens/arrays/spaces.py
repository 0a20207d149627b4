"""The kind of array that a twin is made of, on each device.

In host memory every twin is an ndarray, whichever library owns the real values. That is how a
value keeps its twin when it crosses between libraries.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from array_api_compat import to_device

from tensorlens.arrays.base import Block
from tensorlens.arrays.memory import HOST, Location
from tensorlens.core.dtypes import host_dtype
from tensorlens.core.threads import WORKERS, WORTH_SHARING, shared_map


class Space:
    """The arrays that twins are made of: ndarrays here, and a device's own in a subclass."""

    xp: Any = np

    def __init__(self, moved: bool = False) -> None:
        # The real values lie on a device without float64, and their twins on the host.
        self.moved = moved

    def dtype_name(self, array: Block) -> str:
        return host_dtype(array.dtype).name

    def cast(self, array: Block, dtype: str, copy: bool = False) -> Block:
        if array.size < WORTH_SHARING or (array.dtype == dtype and not copy):
            return array.astype(dtype, copy=copy)
        result = np.empty_like(array, dtype)
        axis = int(np.argmax(np.where(np.array(array.shape) > 1, result.strides, 0)))
        targets, sources = (np.array_split(each, WORKERS, axis) for each in (result, array))
        shared_map(lambda at: np.copyto(targets[at], sources[at], "unsafe"), range(WORKERS))
        return result

    def copy(self, array: Block) -> Block:
        return array.copy(order="K")

    def empty(self, count: int, like: Block) -> Block:
        return np.empty(count, like.dtype)

    def take(self, array: Block) -> Block:
        """Return any twin array as one of this space."""
        return np.asarray(to_device(array, HOST) if hasattr(array, "device") else array)

    def strided(self, store: Block, dtype: str, location: Location, offset: int) -> Block:
        """View the twin of a whole buffer as `location` views the buffer, `offset` bytes in."""
        size, real_size = np.dtype(dtype).itemsize, location.dtype.itemsize
        strides = [stride * size // real_size for stride in location.strides]
        start = offset * size // real_size
        return np.ndarray(location.shape, dtype, store.ravel("K"), start, strides)

    def laid_out_like(self, array: Block, location: Location) -> bool:
        return array.flags.writeable and same_layout(array.strides, array.itemsize, location)

    def may_overlap(self, array: Block, others: Sequence[Block]) -> bool:
        return any(isinstance(x, np.ndarray) and np.may_share_memory(array, x) for x in others)


def same_layout(strides: Sequence[int], itemsize: int, location: Location) -> bool:
    return all(
        length == 1 or ours * location.dtype.itemsize == theirs * itemsize
        for length, ours, theirs in zip(location.shape, strides, location.strides, strict=True)
    )


HOST_SPACE = Space()
MOVED_TO_HOST = Space(moved=True)
