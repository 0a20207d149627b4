"""One Python object for each of MXNet's buffers, which lives as long as the buffer does.

An `mx.nd` array takes no weak reference, and a buffer can outlive all its arrays inside autograd.
So an owner holds its buffer, which also keeps the address from being used again, and lets go as
soon as it is seen to be the only holder.
"""

from __future__ import annotations

import gc
import weakref
from functools import partial
from typing import Any

import mxnet as mx

from tensorlens.backends.mxnet.private import detached, record_of

_OLDEST_GENERATION = 2


class Owner:
    def __init__(self, x: mx.nd.NDArray) -> None:
        self.array = detached(x.handle)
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

    def of(self, x: mx.nd.NDArray) -> Owner:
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
