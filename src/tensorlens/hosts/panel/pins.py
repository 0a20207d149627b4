"""Copies to compare a variable with later. They lie in host memory, in no variable."""

from __future__ import annotations

import copy
import itertools
import uuid
from dataclasses import dataclass, replace

import numpy as np

from tensorlens.arrays import HOST, Array, Badge, Description, Entries, adapt, find, is_array_like
from tensorlens.arrays.containers import named_leaves
from tensorlens.arrays.host import NumpyArray
from tensorlens.arrays.sparse import SparseArray
from tensorlens.core.text import Json
from tensorlens.core.work import Work, part
from tensorlens.hosts import session
from tensorlens.hosts.kernel import KERNEL
from tensorlens.hosts.panel.listing import array_facts
from tensorlens.hosts.panel.members import look_up, outline
from tensorlens.hosts.requests import Gone
from tensorlens.results.wording import plural, size_text

# For all pins together: one click on a mapped or broadcast array must not exhaust the memory.
MAX_BYTES = 2 * 10**9
_PLAIN = (str, bytes, type(None))
_COPY = Badge("copy", "The panel keeps this copy on the host. Its place in memory is its own.")


@dataclass(frozen=True)
class Pin:
    value: object  # an array, or a dict of them by their paths
    row: Json


_pins: dict[str, Pin] = {}
_numbers = itertools.count(1)


def rows() -> list[Json]:
    return sorted((pinned.row for pinned in _pins.values()), key=lambda row: row["number"])


def pinned(key: str) -> object:
    if key not in _pins:
        raise Gone("This pin was dropped, or the kernel was restarted.")
    return _pins[key].value


def _dropped() -> dict[str, Pin]:
    """Their memory is given back before the next cell, or the next pin, could want it."""
    dropped: dict[str, Pin] = KERNEL.scratch.setdefault(__name__, {})
    return dropped


def unpin(key: str) -> Json:
    if key in _pins:
        _dropped()[key] = _pins.pop(key)
    return {}


def dropped_rows() -> list[Json]:
    return [pinned.row for pinned in _dropped().values()]


def restore() -> Json:
    _pins.update(_dropped())
    _dropped().clear()
    return {}


def pin(path: list[str]) -> Work[Json]:
    _dropped().clear()
    name, x = "".join(path), look_up(path)
    is_array = find(x) is not None or outline(x) is not None
    members = {"": x} if is_array else named_leaves(x)
    # A table is copied as one, since it is compared by its labels.
    tables = {key: info for key, item in members.items() if (info := outline(item))}
    arrays = {k: adapt(x) for k, x in members.items() if k not in tables and is_array_like(x)}
    infos = tables | {key: array.info for key, array in arrays.items()}
    for key, info in infos.items():
        _check(f"{name}.{key}" if key else name, info)
    needed = sum(map(_cost, infos.values()))
    room = MAX_BYTES - sum(row["bytes"] for row in rows())
    if needed > room:
        raise ValueError(
            f"cannot pin {name}: a copy takes {size_text(needed)}, and pins have "
            f"{size_text(room)} left. Drop a pin, or copy it into a variable."
        )
    # Of the rest, a comparison looks at plain values, and at whether both sides have the path.
    copies: dict[str, object] = {k: x if type(x) in _PLAIN else ... for k, x in members.items()}
    copies |= {key: copy.deepcopy(members[key]) for key in tables}
    for at, (key, array) in enumerate(arrays.items()):
        copies[key] = yield from part(_copy_of(array), at / len(arrays), (at + 1) / len(arrays))
    facts = array_facts(infos[""]) if is_array else {"type": plural(len(infos), "array")}
    cell = getattr(session.shell(), "execution_count", 1) - 1
    key = uuid.uuid4().hex  # not a count, which would name another pin after a restart
    row = facts | {
        "key": key,
        "path": path,
        "cell": cell,
        "number": next(_numbers),
        "bytes": needed,
    }
    _pins[key] = Pin(copies[""] if is_array else copies, row)
    return row


def _check(name: str, info: Description) -> None:
    if info.unreadable:
        raise ValueError(f"cannot pin {name}. {info.unreadable}")
    if "object" in info.dtype.split(", ") or "'O'" in info.dtype:
        raise ValueError(f"cannot pin {name}: it holds Python objects, which a copy would share.")


def _cost(info: Description) -> int:
    if info.sparse:
        return info.stored * (info.itemsize + 8 * len(info.shape))
    is_decoded = info.dtype != info.value_dtype
    itemsize = np.dtype(info.value_dtype).itemsize if is_decoded else info.itemsize
    return info.size * (itemsize + info.masked)


def _copy_of(array: Array) -> Work[Array]:
    """Copy the exact bits piece by piece, so that no second copy is ever made on a device."""
    info = array.info
    if info.sparse:
        entries = array.entries()
        kept = replace(entries, coords=entries.coords.copy(), values=entries.values.copy())
        return _SparseCopy((info, kept))
    nothing = tuple(slice(0, 0) for _ in info.shape)
    values = np.empty(info.shape, array.read(nothing).dtype)
    mask = np.zeros(info.shape if info.masked else (), bool)
    done = 0
    for index in array.indices() if info.size else ():
        values[index] = piece = array.to_host(array.block(index))
        if info.masked:
            mask[index] = array.mask(index)
        done += piece.size
        yield done / info.size
    return _DenseCopy(np.ma.MaskedArray(values, mask) if info.masked else values, info.library)


class _DenseCopy(NumpyArray):
    def __init__(self, raw: np.ndarray, library: str) -> None:
        super().__init__(raw)
        self._library = library

    def again(self) -> Array:
        return self  # nothing writes to it

    def describe(self) -> Description:
        info = super().describe()
        return replace(info, library=self._library, badges=(_COPY, *info.badges))


class _SparseCopy(SparseArray):
    raw: tuple[Description, Entries]

    def describe(self) -> Description:
        return replace(self.raw[0], device=HOST, regions=(), badges=(_COPY,))

    def entries(self) -> Entries:
        return self.raw[1]
