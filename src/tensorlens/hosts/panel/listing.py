"""The panel's list of the user's arrays."""

from __future__ import annotations

import gc
import sys
import time
from dataclasses import dataclass
from itertools import islice

from tensorlens.analysis.memory.buffers import buffers_of, connections
from tensorlens.arrays import Description, find, type_name
from tensorlens.core.faults import tolerate
from tensorlens.core.text import Json
from tensorlens.core.trees import Items, walk
from tensorlens.hosts import session
from tensorlens.hosts.panel.members import GRADIENT, Opener, gradient_of, outline, steps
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
    info: Description | None = None  # None for a container
    is_gradient: bool = False
    partial: bool = False  # of a variable: there is more in it than was looked at


def entries() -> list[ListedItem]:
    found: list[ListedItem] = []
    left, opener = TOTAL_REACH, Opener()
    for name, value in session.variables().items():
        reach = min(max(left, LEAST_REACH), session.REACH)
        left -= _add_variable(found, opener, name, value, reach)
    return found


def _add_variable(
    found: list[ListedItem], opener: Opener, name: str, value: object, reach: int
) -> int:
    """Add a variable's entries, and return how many objects in it were looked at."""
    first, broken = len(found), []
    described: dict[int, Description] = {}

    def members(x: object) -> Items | None:
        try:
            array = find(x)
            inner = None if array else opener.members(x)
            if inner is None and (info := array.info if array else outline(x)):
                described[id(x)] = info
            return inner and list(islice(inner, reach + 1))
        except Exception as error:  # one half-built object must not hide the others
            tolerate(error)
            broken.append(x)
            return None

    nodes = list(islice(walk([(name, value)], members), reach + 2))
    waiting: list[ListedItem] = []  # containers in which no array has turned up yet
    for step, node in steps(nodes[: reach + 1]):
        while waiting and waiting[-1].depth >= node.depth:
            waiting.pop()
        waiting.append(ListedItem(step, node.depth, node.value, described.get(id(node.value))))
        if waiting[-1].info:
            found += waiting
            waiting.clear()
            if (stored := gradient_of(node.value)) is not None and (gradient := find(stored)):
                found.append(
                    ListedItem(step + GRADIENT, node.depth, gradient.raw, gradient.info, True)
                )
    if len(found) > first:
        found[first].partial = bool(broken) or len(nodes) > reach + 1
    return len(nodes) - 1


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
    regions = {str(at): entry.info.regions for at, entry in enumerate(found) if entry.info}
    buffers = buffers_of(regions)
    sharing = connections(regions, buffers, time.monotonic() + SHARING_TIME)
    for at in {*sharing.unsettled, *(at for pair in sharing.undecided for at in pair)}:
        rows[int(at)]["mayShare"] = True
    if "tensorlens.analysis.lineage.store" in sys.modules:  # or nothing has been recorded
        _add_lineage(rows, found)
    return {"rows": rows, "groups": [list(map(int, group)) for group in sharing.groups]}


def _facts(entry: ListedItem) -> Json:
    if entry.info is None:
        return {"type": shortened(type_name(entry.value), 80), "partial": entry.partial}
    return array_facts(entry.info) | ({"isGradient": True} if entry.is_gradient else {})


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


def _add_lineage(rows: list[Json], found: list[ListedItem]) -> None:
    from tensorlens.analysis.lineage.held import hold
    from tensorlens.analysis.lineage.store import STORE
    from tensorlens.results.lineage import words

    if not STORE.is_used:
        return
    for row, entry in zip(rows, found, strict=True):
        # Finding the history of a user's subclass would call its properties.
        info, module = entry.info, str(type(entry.value).__module__)
        is_known = info and module.startswith(info.library) and not info.unreadable
        held = hold(entry.value) if is_known else None
        if (trail := held and STORE.find(held)) and trail.has_changed:
            row["lineage"] = {"label": words.label(trail), "lossy": trail.loss > 0}
