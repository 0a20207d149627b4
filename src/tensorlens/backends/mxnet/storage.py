"""Where a dense array lies in its buffer, who owns that, and its values as a twin sees them."""

from __future__ import annotations

import gc
import math
import weakref
from functools import cache, partial
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from tensorlens.arrays.memory import HOST, Location, flat_memory
from tensorlens.arrays.spaces import Space
from tensorlens.arrays.values import Value, on_host
from tensorlens.backends.mxnet import private
from tensorlens.backends.mxnet.private import copy_to_host, dtype_of, is_on_host, record_of
from tensorlens.core.dtypes import host_dtype
from tensorlens.core.faults import Unsupported

_OLDEST_GENERATION = 2


class Owner:
    """The one Python object for a buffer, which lives as long as the buffer does.

    An `mx.nd` array takes no weak reference, and a buffer can outlive its arrays inside autograd.
    So an owner holds its buffer, which also keeps the address from being used again, and lets go as
    soon as it is seen to be the only holder.
    """

    def __init__(self, x: NDArray) -> None:
        self.array = private.detached(x.handle)
        self.record = record_of(self.array)
        self.handles: dict[int, weakref.ref[Any]] = {}

    @property
    def writes(self) -> int:
        """How many writes to the buffer the engine has finished."""
        return int(self.record.chunk.variable.contents.writes)

    @property
    def is_alone(self) -> bool:
        return bool(self.record.count.contents.holders == 1)


class _Owners:
    def __init__(self) -> None:
        self._by_chunk: dict[int, Owner] = {}
        # Buffers that only something unseen holds: a view, a graph, or work in the queue.
        self._orphans: set[int] = set()
        self._survivors = 0

    def of(self, x: NDArray) -> Owner:
        key = record_of(x).key
        owner = self._by_chunk.get(key) or self._by_chunk.setdefault(key, Owner(x))
        if id(x.handle) not in owner.handles:
            # The handle is a ctypes object, which dies just after its array has been freed.
            forget = partial(self._forget, key, id(x.handle))
            owner.handles[id(x.handle)] = weakref.ref(x.handle, forget)
            self._orphans.discard(key)
        return owner

    def alive(self) -> list[Owner]:
        self.sweep()
        return list(self._by_chunk.values())

    def _forget(self, key: int, handle: int, _reference: object) -> None:
        if (owner := self._by_chunk.get(key)) is None:
            return
        owner.handles.pop(handle, None)
        if not owner.handles:
            self._orphans.add(key)
            self._release_if_alone(key)
        if len(self._orphans) > 2 * self._survivors:
            self.sweep()

    def _release_if_alone(self, key: int) -> None:
        if (owner := self._by_chunk.get(key)) is not None and owner.is_alone:
            self._orphans.discard(key)
            self._by_chunk.pop(key, None)

    def sweep(self) -> None:
        for key in list(self._orphans):
            self._release_if_alone(key)
        self._survivors = len(self._orphans)

    def after_collection(self, phase: str, info: dict[str, int]) -> None:
        if phase == "stop" and info["generation"] == _OLDEST_GENERATION:
            self.sweep()


OWNERS = _Owners()
gc.callbacks.append(OWNERS.after_collection)


def device_of(x: NDArray) -> str:
    return HOST if x.ctx == mx.cpu() else str(x.ctx)


def laid_out(x: NDArray, owner: Owner | None = None) -> Location:
    """oneDNN moves buffers, so those that MXNet has allocated go by owner and not by address."""
    record, shape, dtype = record_of(x), tuple(x.shape), host_dtype(dtype_of(x))
    strides = tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    address = record.chunk.data.address
    start = address if record.chunk.is_borrowed and is_on_host(x) else 0
    layout = shape, strides, record.offset
    return Location(owner, dtype, device_of(x), *layout, private.buffer_size(x), address, start)


def locate(x: NDArray) -> Location | None:
    """It does not wait for the values."""
    is_dense = record_of(x).key and x.stype == "default" and x.shape is not None
    return laid_out(x, OWNERS.of(x)) if is_dense else None


@cache
def _space(context: mx.Context) -> Space:
    return Space()


def read(x: NDArray) -> Value | None:
    if (at := locate(x)) is None:
        return None
    values = copy_to_host(x)  # always a copy: an operator may rearrange its own operands in place
    if at.start:
        return on_host(x, at, values)
    return Value(x, at.dtype, _space(x.ctx), values, at, partial(_whole, at.owner, values))


def _whole(owner: Owner, values: np.ndarray, _start: int, nbytes: int) -> np.ndarray:
    if values.nbytes == nbytes:
        return values.reshape(-1)
    if owner.array.size * values.itemsize == nbytes:
        return copy_to_host(owner.array).reshape(-1)
    if not is_on_host(owner.array):
        raise Unsupported("only a part of its buffer on the GPU has been seen")
    return flat_memory(values.dtype, owner.record.chunk.data.address, nbytes).copy()
