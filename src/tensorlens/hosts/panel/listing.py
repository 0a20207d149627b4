"""The panel's list of the user's arrays, and finding one again by its path.

It goes by metadata alone: no value is read, no queued work is waited for, and no code is run.
A path is a variable's name and then the steps into it, as in `["model", ".fc", ".weight"]`.
"""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from tensorlens.analysis.memory.buffers import buffers_of, connections
from tensorlens.arrays import Array, Description, find, type_name
from tensorlens.arrays.containers import plain_members
from tensorlens.core.faults import tolerate
from tensorlens.core.text import Json
from tensorlens.core.trees import Items, Node, walk
from tensorlens.hosts import session
from tensorlens.hosts.holding import Gone
from tensorlens.results.wording import shortened

# How many objects are looked at inside all containers together; `session.REACH` is for each one.
TOTAL_REACH = 3 * session.REACH
LEAST_REACH = 20  # for a container that comes after that is used up
# Seconds for testing arrays in one buffer pair by pair. Those left over are marked "may share".
SHARING_TIME = 0.015


@dataclass(slots=True)
class ListedItem:
    """An array, or a container with arrays somewhere in it, which follow it one level deeper."""

    step: str
    depth: int
    value: object
    array: Array | None = None
    partial: bool = False  # of a variable: there is more in it than was looked at


def entries() -> list[ListedItem]:
    found: list[ListedItem] = []
    left = TOTAL_REACH
    for name, value in session.variables().items():
        left -= _add_variable(found, name, value, min(max(left, LEAST_REACH), session.REACH))
    return found


def _add_variable(found: list[ListedItem], name: str, value: object, reach: int) -> int:
    """Add a variable's entries, and return how many objects in it were looked at."""
    first, broken = len(found), []
    arrays: dict[int, Array] = {}

    def members(x: object) -> Items | None:
        try:
            if (array := find(x)) and array.info:
                arrays[id(x)] = array
                return None
            inner = plain_members(x)
            return inner and list(islice(inner, reach + 1))
        except Exception as error:  # one half-built object must not hide the others
            tolerate(error)
            broken.append(x)
            return None

    nodes = list(islice(walk([(name, value)], members), reach + 2))
    waiting: list[ListedItem] = []  # containers in which no array has turned up yet
    for step, node in _steps(nodes[: reach + 1]):
        while waiting and waiting[-1].depth >= node.depth:
            waiting.pop()
        waiting.append(ListedItem(step, node.depth, node.value, arrays.get(id(node.value))))
        if waiting[-1].array:
            found += waiting
            waiting.clear()
    if len(found) > first:
        found[first].partial = bool(broken) or len(nodes) > reach + 1
    return len(nodes) - 1


def _steps(nodes: Iterable[Node]) -> Iterator[tuple[str, Node]]:
    """Make siblings' steps distinct, as a Keras layer's are not, and fit to be sent."""
    seen: dict[tuple[int, str], int] = {}
    for node in nodes:
        step = node.step.encode(errors="backslashreplace").decode()
        seen[id(node.parent), step] = count = seen.get((id(node.parent), step), 0) + 1
        yield step if count == 1 else f"{step} ({count})", node


def look_up(path: Sequence[str]) -> object:
    members: Items = session.variables().items()
    parent = None
    for depth, step in enumerate(path):
        nodes = (Node(x, key, parent, depth, False) for key, x in members)
        if (parent := next((node for name, node in _steps(nodes) if name == step), None)) is None:
            raise Gone(f"There is no {''.join(path)} now.")
        members = plain_members(parent.value) or ()
    return parent and parent.value


def listing() -> Json:
    # Its many short-lived objects would soon set off a full collection, which takes far longer.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return _listing()
    finally:
        if was_collecting:
            gc.enable()


def _listing() -> Json:
    found = entries()
    rows = [{"step": entry.step, "depth": entry.depth} | _facts(entry) for entry in found]
    arrays = {str(at): entry.array for at, entry in enumerate(found) if entry.array}
    regions = {at: array.info.regions for at, array in arrays.items()}
    buffers = buffers_of(regions)
    sharing = connections(regions, buffers, time.monotonic() + SHARING_TIME)
    for at in {*sharing.unsettled, *(at for pair in sharing.undecided for at in pair)}:
        rows[int(at)]["mayShare"] = True
    if "tensorlens.analysis.lineage.store" in sys.modules:  # or nothing has been recorded
        _add_lineage(rows, arrays)
    return {"rows": rows, "groups": [list(map(int, group)) for group in sharing.groups]}


def _facts(entry: ListedItem) -> Json:
    if entry.array is None:
        return {"type": shortened(type_name(entry.value), 80), "partial": entry.partial}
    return array_facts(entry.array.info)


def array_facts(info: Description) -> Json:
    return {
        "library": f"{info.library} {info.sparse}" if info.sparse else info.library,
        "dtype": info.dtype if info.dtype.isalnum() else shortened(info.dtype, 200),
        "shape": str(info.shape),
        "device": info.device,
        "bytes": float(size_of(info)),
        "address": info.data_ptr and hex(info.data_ptr),
        "strides": str(info.strides) if info.strides else None,
        "unreadable": info.unreadable,
    }


def size_of(info: Description) -> int:
    """Return the bytes of the elements; of a sparse array, those that it stores."""
    if not info.sparse:
        return info.size * info.itemsize
    return sum(r.size * r.itemsize for r in info.regions) or info.stored * info.itemsize


def _add_lineage(rows: list[Json], arrays: dict[str, Array]) -> None:
    from tensorlens.analysis.lineage.held import hold
    from tensorlens.analysis.lineage.store import STORE
    from tensorlens.results.lineage import words

    if not STORE.is_used:
        return
    for at, array in arrays.items():
        # Finding the history of a user's subclass would call its properties.
        is_known = str(type(array.raw).__module__).startswith(array.info.library)
        held = hold(array.raw) if is_known and not array.info.unreadable else None
        if (trail := held and STORE.find(held)) and trail.has_changed:
            rows[int(at)]["lineage"] = {"label": words.label(trail), "lossy": trail.loss > 0}
