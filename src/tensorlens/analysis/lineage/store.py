"""The trail of each living buffer and scalar. It keeps no array alive."""

from __future__ import annotations

import threading
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlens.analysis.lineage.libraries import Held
from tensorlens.analysis.lineage.trails import Change, Occasion, Origin, Trail
from tensorlens.analysis.twin.shadows import Buffers, Scalars, Shadow
from tensorlens.arrays.memory import DType, Location
from tensorlens.tracing.sites import NOWHERE


@dataclass(slots=True, eq=False)
class _Entry:
    trail: Trail
    number: DType
    storage: weakref.ref[Any] | None  # the first owner, if it can move
    start: int

    def has_moved(self) -> bool:
        """Whether its storage was resized, so that its old address is free for other arrays."""
        storage = None if self.storage is None else self.storage()
        return storage is not None and bool(storage.data_ptr() != self.start)


class Store:
    def __init__(self) -> None:
        self._buffers: Buffers[_Entry] = Buffers()
        self._scalars: Scalars[Trail] = Scalars()
        self._lock = threading.RLock()
        self.is_used = False

    def _shadow(self, place: Location) -> Shadow[_Entry] | None:
        shadow = self._buffers.find(place)
        if shadow and len(shadow.owners) > 1 and shadow.note.has_moved():
            for owner_id in list(shadow.owners):
                self._buffers.release(owner_id)
            return None
        return shadow

    def of_scalar(self, scalar: Any) -> Trail | None:
        found = self._scalars.find(scalar)
        return found[3] if found else None

    def find(self, held: Held) -> Trail | None:
        if held.place is None:
            return self.of_scalar(held.source)
        with self._lock:
            shadow = self._shadow(held.place)
        if shadow is None:
            return None
        entry, name, device = shadow.note, held.number.name, held.device
        if entry.number.name == name:
            return entry.trail
        if entry.number.part != held.number.part:
            return Trail(Origin(name, device, "view"))  # other values, from the same bits
        dtypes = entry.number.name, name  # complex numbers as their parts, or the reverse
        part = _part_taken(held.place, entry.number)
        op, loss = (part, None) if part else ("view", 0.0)
        change = Change(
            op, NOWHERE, *dtypes, device, device, Occasion.OPERATION, loss, of_result=True
        )
        return entry.trail.then(change)

    def trail_of(self, held: Held) -> Trail:
        return self.find(held) or Trail(Origin(held.number.name, held.device))

    def fills_buffer(self, held: Held) -> bool:
        """Whether an array is all of its buffer, which another library may know to be larger."""
        if held.place is None:
            return True
        with self._lock:
            shadow = self._shadow(held.place)
        return shadow.is_filled_by(held.place) if shadow else held.place.fills_buffer()

    def put(self, held: Held, trail: Trail) -> None:
        place, self.is_used = held.place, True
        with self._lock:
            if place is None:
                if type(held.source) is not np.bool_:  # numpy has only two of these objects
                    self._scalars.add(held.source, None, 0.0, trail)
            elif shadow := self._shadow(place):
                shadow.note.trail, shadow.note.number = trail, held.number
            else:
                can_move = place.start and hasattr(place.owner, "data_ptr")
                storage = weakref.ref(place.owner) if can_move else None
                self._buffers.add(place, _Entry(trail, held.number, storage, place.start))

    def forget(self, held: Held) -> None:
        with self._lock:
            if held.place and (shadow := self._shadow(held.place)):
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
