"""The twins of buffers and of scalars. Each is freed when its real value is."""

from __future__ import annotations

import sys
import weakref
from bisect import bisect_left, insort_left
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import Any, Generic, TypeVar

from tensorlens.arrays.base import Block
from tensorlens.arrays.memory import Location
from tensorlens.arrays.spaces import HOST_SPACE, Space
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.dtypes import DType

Note = TypeVar("Note")

_FEWEST_SCALARS_TO_SWEEP = 4096


class Reinterpreted(Exception):
    """The buffer has a twin, but is now read as another dtype."""


_START = attrgetter("start")


@dataclass(slots=True, eq=False)
class Shadow(Generic[Note]):
    """The twin of one buffer, element for element. While `hi` is None the real values are exact."""

    start: int
    nbytes: int
    note: Note
    owners: set[int]
    hi: Any = None
    lo: Any = None
    dtype: DType | None = None
    layout: tuple[object, ...] | None = None  # the shape and strides that `hi` has as it is
    whole: Callable[[int, int], Block] | None = None  # reads the real buffer, on the host
    seal: int | None = None  # a checksum, while unseen code may write to the buffer
    perturbed: Shadow[None] | None = None  # a second twin, for as long as it is needed
    digest: Any = None  # what a reader has made of the whole, until the next write

    def forget(self) -> None:
        self.hi = self.lo = self.dtype = self.layout = self.perturbed = self.digest = None

    def fork(self, space: Space, is_empty: bool) -> Shadow[None]:
        if is_empty:
            return Shadow(self.start, self.nbytes, None, set())
        hi, lo = (None if word is None else space.copy(word) for word in (self.hi, self.lo))
        return Shadow(self.start, self.nbytes, None, set(), hi, lo, self.dtype, self.layout)

    def read(self, value: Value, at: Location) -> Twin | None:
        """Return an array's twin as views; None where it is exact."""
        if self.hi is None or 0 in at.shape:
            return None
        if self._lies_as(at):
            return Twin(self.hi, self.lo)
        return Twin(self.hi, self.lo).mapped(
            lambda x: _signed(self._view(x, value.space, at), value, at)
        )

    def _lies_as(self, at: Location) -> bool:
        is_plain = at.dtype is self.dtype and not (at.conjugated or at.negated)
        is_first = at.start + at.offset == self.start
        return is_plain and is_first and self.layout == (at.shape, at.strides)

    def _view(self, store: Block, space: Space, at: Location) -> Block:
        assert self.dtype is not None
        offset, stored = at.start + at.offset - self.start, space.dtype_name(store)
        if at.dtype == self.dtype:
            if not offset and self.layout == (at.shape, at.strides):
                return store
        elif at.dtype.part == self.dtype.part and stored == self.dtype.wide:
            stored = at.dtype.wide  # complex numbers as pairs of reals, or the reverse
        else:
            raise Reinterpreted
        if any(each % at.dtype.itemsize for each in (offset, *at.strides)):
            raise Reinterpreted
        return space.strided(store, stored, at, offset)

    def is_filled_by(self, at: Location) -> bool:
        return at.nbytes == self.nbytes and at.fills_buffer()

    def write(self, value: Value, at: Location, twin: Twin, may_keep: bool = False) -> None:
        """Store an array's twin, after the real write. With `may_keep` it need not be copied."""
        space, self.digest = value.space, None
        if at.conjugated or at.negated:
            twin = twin.mapped(lambda word: _signed(word, value, at))
        self.whole = value.whole if at.start else None  # on a device it would keep the buffer alive
        if self.is_filled_by(at):
            may_keep = may_keep and space.laid_out_like(twin.hi, at)
            if not (may_keep and (twin.lo is None or space.laid_out_like(twin.lo, at))):
                twin = twin.mapped(lambda word: _copied(word, space, at))
            (self.hi, self.lo), self.dtype, self.layout = twin, at.dtype, (at.shape, at.strides)
            return
        if self.hi is None:
            self.hi = space.cast(value.buffer(self.start, self.nbytes), at.dtype.wide, copy=True)
            self.dtype = at.dtype
        stored = space.dtype_name(twin.hi)
        if _RANK[stored] > _RANK[space.dtype_name(self._view(self.hi, space, at))]:
            self.hi = space.cast(self.hi, stored)  # a twin can outgrow integers, or turn complex
            self.lo = None if self.lo is None else space.cast(self.lo, stored)
        if twin.lo is not None and self.lo is None:
            self.lo = space.xp.zeros_like(self.hi)
        self._view(self.hi, space, at)[...] = twin.hi
        if self.lo is not None:
            self._view(self.lo, space, at)[...] = 0 if twin.lo is None else twin.lo


def _copied(word: Block, space: Space, at: Location) -> Block:
    store = space.empty(at.nbytes // at.dtype.itemsize, word)
    view = space.strided(store, space.dtype_name(word), at, 0)
    view[...] = word
    return view


_RANK = {"bool": 0, "uint64": 1, "int64": 1, "float64": 2, "complex128": 3}


def _signed(word: Block, value: Value, at: Location) -> Block:
    word = value.space.xp.conj(word) if at.conjugated else word
    return -word if at.negated else word


class _Reference(weakref.ref[Any]):
    __slots__ = ("key",)  # `KeyedRef` takes five times as long to make
    key: int


class Buffers(Generic[Note]):
    """Finds a buffer's shadow by its owner, and on the host by its address too."""

    def __init__(self) -> None:
        self._by_owner: dict[int, tuple[weakref.ref[Any], Shadow[Note], int, int]] = {}
        self._by_address: list[Shadow[Note]] = []
        self._unlisted: set[Shadow[Note]] = set()  # most are gone before an address is looked up
        # A callback written in Python would swallow an interrupt, so deaths are only noted.
        self._dead: deque[_Reference] = deque()

    def find(self, location: Location) -> Shadow[Note] | None:
        if self._dead:
            self._release_dead()
        entry = self._by_owner.get(id(location.owner))
        if entry is not None:
            if entry[2] == location.start and entry[3] == location.nbytes:
                return entry[1]
            self.release(id(location.owner))  # it was resized
        if not location.start or not location.nbytes:
            return None
        while self._unlisted:
            insort_left(self._by_address, self._unlisted.pop(), key=_START)
        met: list[Shadow[Note]] = []
        end = location.start + location.nbytes
        for at in reversed(range(bisect_left(self._by_address, end, key=_START))):
            each = self._by_address[at]
            if each.owners and each.start + each.nbytes > location.start:
                met.insert(0, each)
            if each.start <= location.start:
                break
        if not met:
            return None
        shadow = met[0]
        if (
            shadow.start > location.start
            or shadow.start + shadow.nbytes < location.start + location.nbytes
        ):
            shadow = self._merge(met, location)
        self._own(shadow, location.owner, location.start, location.nbytes)
        return shadow

    def owned_by(self, owner: object) -> Shadow[Note] | None:
        if self._dead:
            self._release_dead()
        entry = self._by_owner.get(id(owner))
        return entry and entry[1]

    def digest_of(self, owner: object) -> Any:
        entry = self._by_owner.get(id(owner))
        if entry is None or entry[0]() is not owner or entry[1].seal is not None:
            return None
        return entry[1].digest

    def add(self, owner: object, start: int, nbytes: int, note: Note) -> Shadow[Note]:
        """Start the shadow of a buffer that `find` did not know."""
        shadow = Shadow(start, nbytes, note, set())
        self._own(shadow, owner, start, nbytes)
        if start and nbytes:
            self._unlisted.add(shadow)
        return shadow

    def release(self, owner_id: int) -> None:
        if entry := self._by_owner.get(owner_id):
            shadow = entry[1]
            shadow.owners.discard(owner_id)
            if not shadow.owners:
                shadow.forget()
                self._unlist(shadow)
            del self._by_owner[owner_id]

    def clear(self) -> None:
        for owner_id in list(self._by_owner):
            self.release(owner_id)

    def _own(self, shadow: Shadow[Note], owner: object, start: int, nbytes: int) -> None:
        reference = _Reference(owner, self._dead.append)
        reference.key = key = id(owner)
        self._by_owner[key] = (reference, shadow, start, nbytes)
        shadow.owners.add(key)

    def _unlist(self, shadow: Shadow[Note]) -> None:
        if shadow in self._unlisted:
            self._unlisted.remove(shadow)
            return
        listed, start = self._by_address, shadow.start
        at = bisect_left(listed, start, key=_START)
        while at < len(listed) and listed[at].start == start:
            if listed[at] is shadow:
                del listed[at]
                return
            at += 1

    def _release_dead(self) -> None:
        dead = self._dead
        while dead:  # unlisted last, so that an interrupt loses none
            self.release(dead[0].key)
            dead.popleft()

    def _merge(self, parts: list[Shadow[Note]], location: Location) -> Shadow[Note]:
        """Join shadows whose buffers turn out to be pieces of a larger one."""
        start = min(location.start, parts[0].start)
        stop = max(location.start + location.nbytes, parts[-1].start + parts[-1].nbytes)
        twinned = [each for each in parts if each.hi is not None and each.dtype == location.dtype]
        merged = Shadow(start, stop - start, (twinned or parts)[0].note, set())
        if twinned and (whole := twinned[0].whole):
            merged.whole = whole
            widest = max(
                (HOST_SPACE.dtype_name(each.hi) for each in twinned), key=_RANK.__getitem__
            )
            merged.hi, merged.dtype = whole(start, stop - start).astype(widest), location.dtype
            merged.lo = (
                HOST_SPACE.xp.zeros_like(merged.hi)
                if any(x.lo is not None for x in twinned)
                else None
            )
        for part in twinned:
            at = (part.start - start) // location.dtype.itemsize
            for ours, theirs in ((merged.hi, part.hi), (merged.lo, part.lo)):
                if theirs is not None:
                    ours[at : at + theirs.size] = theirs.ravel("K")
        for part in parts:
            self._unlist(part)
            merged.owners |= part.owners
            for key in list(part.owners):
                reference, _, *extent = self._by_owner[key]
                self._by_owner[key] = (reference, merged, extent[0], extent[1])
        insort_left(self._by_address, merged, key=_START)
        return merged


class Scalars(Generic[Note]):
    """Scalars take no weak reference, so they are held, and let go once no one else holds them."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[Any, Any, float, Note]] = {}
        self._sweep_at = _FEWEST_SCALARS_TO_SWEEP

    def find(self, scalar: object) -> tuple[Any, Any, float, Note] | None:
        """Return the scalar, its twin's high and low words, and its note."""
        return self._entries.get(id(scalar))

    def add(self, scalar: object, hi: Any, lo: float, note: Note) -> None:
        self._entries[id(scalar)] = (scalar, hi, lo, note)
        if len(self._entries) > self._sweep_at:
            unheld = _references((object(),))
            self._entries = {k: e for k, e in self._entries.items() if _references(e) > unheld}
            self._sweep_at = 2 * len(self._entries) + _FEWEST_SCALARS_TO_SWEEP

    def newest(self, count: int) -> list[tuple[Any, Any, float, Note]]:
        return list(islice(reversed(self._entries.values()), count))

    def clear(self) -> None:
        self._entries = {}


def _references(entry: tuple[Any, ...]) -> int:
    return sys.getrefcount(entry[0])
