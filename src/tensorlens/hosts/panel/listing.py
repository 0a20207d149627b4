"""The panel's list, from metadata alone: no value is read, and no queued work is waited for."""

from __future__ import annotations

import gc
import sys
import time

from tensorlens.analysis.memory.buffers import buffers_of, connections
from tensorlens.arrays import Array, Description, type_name
from tensorlens.core.text import Json
from tensorlens.hosts.panel.variables import ListedItem, entries
from tensorlens.results.wording import shortened

# Seconds for testing arrays in one buffer pair by pair. Those left over are marked "may share".
SHARING_TIME = 0.015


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
