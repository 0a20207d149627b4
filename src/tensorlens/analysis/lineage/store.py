"""The trail of each living buffer and scalar. It keeps no array alive."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorlens.analysis.lineage.held import Held
from tensorlens.analysis.lineage.trails import Change, Occasion, Origin, Trail
from tensorlens.analysis.twin.shadows import Buffers, Scalars, Shadow
from tensorlens.arrays.memory import Location
from tensorlens.core.dtypes import DType
from tensorlens.tracing.sites import NOWHERE


@dataclass(slots=True, eq=False)
class _Kept:
    trail: Trail
    dtype: DType
    owner: weakref.ref[Any] | None  # the first, if its buffer can move
    address_of: Callable[[Any], int] | None
    start: int

    def has_moved(self) -> bool:
        """Whether its buffer was resized, so that its old address is free for other arrays."""
        owner, address_of = self.owner and self.owner(), self.address_of
        return owner is not None and address_of is not None and address_of(owner) != self.start


class Store:
    def __init__(self) -> None:
        self._buffers: Buffers[_Kept] = Buffers()
        self._scalars: Scalars[Trail] = Scalars()
        self._lock = threading.RLock()
        self.is_used = False

    def _shadow(self, location: Location) -> Shadow[_Kept] | None:
        shadow = self._buffers.find(location)
        if shadow and len(shadow.owners) > 1 and shadow.note.has_moved():
            for owner_id in list(shadow.owners):
                self._buffers.release(owner_id)
            return None
        return shadow

    def of_scalar(self, scalar: object) -> Trail | None:
        found = self._scalars.find(scalar)
        return found[3] if found else None

    def find(self, held: Held) -> Trail | None:
        if held.location is None:
            return self.of_scalar(held.source)
        with self._lock:
            shadow = self._shadow(held.location)
        if shadow is None:
            return None
        entry, name, device = shadow.note, held.dtype.name, held.device
        if entry.dtype.name == name:
            return entry.trail
        if entry.dtype.part != held.dtype.part:
            return Trail(Origin(name, device, "view"))  # other values, from the same bits
        dtypes = entry.dtype.name, name  # complex numbers as their parts, or the reverse
        part = _part_taken(held.location, entry.dtype)
        op, loss = (part, None) if part else ("view", 0.0)
        change = Change(op, NOWHERE, *dtypes, device, device, Occasion.OPERATION, loss)
        return entry.trail.then(replace(change, of_result=True))

    def trail_of(self, held: Held) -> Trail:
        return self.find(held) or Trail(Origin(held.dtype.name, held.device))

    def fills_buffer(self, held: Held) -> bool:
        """Whether an array is all of its buffer, which another library may know to be larger."""
        if held.location is None:
            return True
        with self._lock:
            shadow = self._shadow(held.location)
        return shadow.is_filled_by(held.location) if shadow else held.location.fills_buffer()

    def put(self, held: Held, trail: Trail) -> None:
        location, self.is_used = held.location, True
        with self._lock:
            if location is None:
                if type(held.source) is not np.bool_:  # numpy has only two of these objects
                    self._scalars.add(held.source, None, 0.0, trail)
            elif shadow := self._shadow(location):
                shadow.note.trail, shadow.note.dtype = trail, held.dtype
            else:
                owner = weakref.ref(location.owner) if location.address_of else None
                where = owner, location.address_of, location.start
                kept = _Kept(trail, held.dtype, *where)
                self._buffers.add(location.owner, location.start, location.nbytes, kept)

    def forget(self, held: Held) -> None:
        with self._lock:
            if held.location and (shadow := self._shadow(held.location)):
                for owner_id in list(shadow.owners):
                    self._buffers.release(owner_id)


def _part_taken(view: Location, whole: DType) -> str:
    """Return "real" or "imag" for a view that has only that part of each complex number."""
    steps = [stride for stride, length in zip(view.strides, view.shape, strict=True) if length > 1]
    if whole.kind != "c" or any(stride % whole.itemsize for stride in steps):
        return ""
    return "imag" if view.offset % whole.itemsize else "real"


# One for the process, since a history outlives the call that recorded it.
STORE = Store()
