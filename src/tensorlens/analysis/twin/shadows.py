"""The twins of buffers and of scalars. Each is freed when its real value is."""

from __future__ import annotations

import sys
import weakref
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from tensorlens.arrays.memory import HOST, DType, Location, Space

Note = TypeVar("Note")

_FEWEST_SCALARS_TO_SWEEP = 4096


class Reinterpreted(Exception):
    """The buffer has a twin, but is now read as another dtype."""


@dataclass(slots=True, eq=False)
class Shadow(Generic[Note]):
    """The twin of one buffer, element for element. While `hi` is None the real values are exact."""

    start: int
    nbytes: int
    space: Space
    note: Note
    hi: Any = None
    lo: Any = None
    number: DType | None = None
    layout: tuple[Any, ...] | None = None  # the shape and strides that `hi` has as it is
    owners: set[int] = field(default_factory=set)
    seal: int | None = None  # a checksum, while unseen code may write to the buffer

    def forget(self) -> None:
        self.hi = self.lo = self.number = self.layout = None

    def read(self, place: Location) -> tuple[Any, Any]:
        """Return the high and low words of an array's twin, as views; None for exact."""
        if self.hi is None or 0 in place.shape:
            return None, None
        hi = self._view(self.hi, place)
        lo = None if self.lo is None or place.number.kind == "c" else self._view(self.lo, place)
        return _signed(hi, place), None if lo is None else _signed(lo, place)

    def _view(self, store: Any, place: Location) -> Any:
        assert self.number is not None
        offset = place.start + place.offset - self.start
        number, dtype = place.number, self.space.dtype_name(store)
        if number == self.number:
            if not offset and self.layout == (place.shape, place.strides):
                return store
        elif number.part == self.number.part and dtype == self.number.wide:
            dtype = number.wide  # complex numbers as pairs of reals, or the reverse
        else:
            raise Reinterpreted
        if any(each % number.itemsize for each in (offset, *place.strides)):
            raise Reinterpreted
        return self.space.strided(store, dtype, place, offset)

    def is_filled_by(self, place: Location) -> bool:
        return place.nbytes == self.nbytes and place.fills_buffer()

    def write(self, place: Location, hi: Any, lo: Any, may_keep: bool = False) -> None:
        """Store an array's twin, after the real write. With `may_keep` it need not be copied."""
        space, dtype = self.space, self.space.dtype_name(hi)
        hi, lo = _signed(hi, place), None if lo is None else _signed(lo, place)
        if self.is_filled_by(place):
            words = [word for word in (hi, lo) if word is not None]
            if not (may_keep and all(space.laid_out_like(word, place) for word in words)):
                words = [self._copied(word, place) for word in words]
            self.hi, self.lo = words[0], words[1] if lo is not None else None
            self.number, self.layout = place.number, (place.shape, place.strides)
            return
        if self.hi is None:
            self.hi = space.cast(place.whole(self.start, self.nbytes), place.number.wide, copy=True)
            self.number = place.number
        if _RANK[dtype] > _RANK[space.dtype_name(self._view(self.hi, place))]:
            self.hi = space.cast(self.hi, dtype)  # a twin can outgrow integers, or turn complex
        if lo is not None and self.lo is None:
            self.lo = space.xp.zeros_like(self.hi)
        self._view(self.hi, place)[...] = hi
        if self.lo is not None:
            self._view(self.lo, place)[...] = 0 if lo is None else lo

    def _copied(self, word: Any, place: Location) -> Any:
        space, dtype = self.space, self.space.dtype_name(word)
        store = space.empty(place.nbytes // place.number.itemsize, word)
        view = space.strided(store, dtype, place, 0)
        view[...] = word
        return view


_RANK = {"bool": 0, "uint64": 1, "int64": 1, "float64": 2, "complex128": 3}


def _signed(word: Any, place: Location) -> Any:
    if place.conjugated:
        word = place.space.xp.conj(word)
    return -word if place.negated else word


class Buffers(Generic[Note]):
    """Finds a buffer's shadow by its owner, and on the host by its address too."""

    def __init__(self) -> None:
        self._by_owner: dict[int, tuple[weakref.ref[Any], Shadow[Note], int, int]] = {}
        self._starts: list[int] = []
        self._by_address: list[Shadow[Note]] = []
        # An owner can die in the middle of a search, so its shadow is unlisted later.
        self._dead: list[Shadow[Note]] = []

    def find(self, place: Location) -> Shadow[Note] | None:
        entry = self._by_owner.get(id(place.owner))
        if entry is not None:
            if entry[2] == place.start and entry[3] == place.nbytes:
                return entry[1]
            self.release(id(place.owner))  # it was resized
        if place.space is not HOST or not place.nbytes:
            return None
        self._unlist_dead()
        first = max(bisect_right(self._starts, place.start) - 1, 0)
        last = bisect_left(self._starts, place.start + place.nbytes)
        met = [
            each
            for each in self._by_address[first:last]
            if each.owners and each.start + each.nbytes > place.start
        ]
        if not met:
            return None
        shadow = met[0]
        if shadow.start > place.start or shadow.start + shadow.nbytes < place.start + place.nbytes:
            shadow = self._merge(met, place)
        self._own(shadow, place)
        return shadow

    def add(self, place: Location, note: Note) -> Shadow[Note]:
        """Start the shadow of a buffer that `find` did not know."""
        shadow = Shadow(place.start, place.nbytes, place.space, note)
        self._own(shadow, place)
        if place.space is HOST and place.nbytes:
            self._list(shadow)
        return shadow

    def release(self, owner_id: int, _reference: object = None) -> None:
        if entry := self._by_owner.pop(owner_id, None):
            shadow = entry[1]
            shadow.owners.discard(owner_id)
            if not shadow.owners:
                shadow.forget()
                if shadow.space is HOST:
                    self._dead.append(shadow)

    def clear(self) -> None:
        for owner_id in list(self._by_owner):
            self.release(owner_id)
        self._unlist_dead()

    def _own(self, shadow: Shadow[Note], place: Location) -> None:
        key = id(place.owner)
        reference = weakref.ref(place.owner, partial(self.release, key))
        self._by_owner[key] = (reference, shadow, place.start, place.nbytes)
        shadow.owners.add(key)

    def _list(self, shadow: Shadow[Note]) -> None:
        index = bisect_left(self._starts, shadow.start)
        self._starts.insert(index, shadow.start)
        self._by_address.insert(index, shadow)

    def _unlist(self, shadow: Shadow[Note]) -> None:
        first, last = (
            bisect_left(self._starts, shadow.start),
            bisect_right(self._starts, shadow.start),
        )
        for index in range(first, last):
            if self._by_address[index] is shadow:
                del self._starts[index], self._by_address[index]
                return

    def _unlist_dead(self) -> None:
        while self._dead:
            self._unlist(self._dead.pop())

    def _merge(self, parts: list[Shadow[Note]], place: Location) -> Shadow[Note]:
        """Join shadows whose buffers turn out to be pieces of a larger one."""
        start = min(place.start, parts[0].start)
        stop = max(place.start + place.nbytes, parts[-1].start + parts[-1].nbytes)
        twinned = [each for each in parts if each.hi is not None and each.number == place.number]
        merged = Shadow(start, stop - start, HOST, (twinned or parts)[0].note)
        if twinned:
            widest = max((HOST.dtype_name(each.hi) for each in twinned), key=_RANK.__getitem__)
            merged.hi, merged.number = place.whole(start, stop - start).astype(widest), place.number
            merged.lo = (
                HOST.xp.zeros_like(merged.hi) if any(x.lo is not None for x in twinned) else None
            )
        for part in twinned:
            at = (part.start - start) // place.number.itemsize
            for ours, theirs in ((merged.hi, part.hi), (merged.lo, part.lo)):
                if theirs is not None:
                    ours[at : at + theirs.size] = theirs.ravel("K")
        for part in parts:
            self._unlist(part)
            merged.owners |= part.owners
            for key in list(part.owners):
                reference, _, *extent = self._by_owner[key]
                self._by_owner[key] = (reference, merged, extent[0], extent[1])
        self._list(merged)
        return merged


class Scalars(Generic[Note]):
    """Scalars take no weak reference, so they are held, and let go once no one else holds them."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[Any, Any, float, Note]] = {}
        self._sweep_at = _FEWEST_SCALARS_TO_SWEEP

    def find(self, scalar: Any) -> tuple[Any, Any, float, Note] | None:
        """Return the scalar, its twin's high and low words, and its note."""
        return self._entries.get(id(scalar))

    def add(self, scalar: Any, hi: Any, lo: float, note: Note) -> None:
        self._entries[id(scalar)] = (scalar, hi, lo, note)
        if len(self._entries) > self._sweep_at:
            unheld = _references((object(),))
            self._entries = {k: e for k, e in self._entries.items() if _references(e) > unheld}
            self._sweep_at = 2 * len(self._entries) + _FEWEST_SCALARS_TO_SWEEP

    def clear(self) -> None:
        self._entries = {}


def _references(entry: tuple[Any, ...]) -> int:
    return sys.getrefcount(entry[0])
