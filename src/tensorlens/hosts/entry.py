"""The public functions that look at arrays, and at the session's variables around them."""

from __future__ import annotations

import warnings

from tensorlens.analysis.memory.overlap import Sharing, sharing
from tensorlens.arrays import adapt, is_container, type_name
from tensorlens.hosts import session
from tensorlens.results.inspection.array import Inspection
from tensorlens.results.inspection.container import ContainerInspection, open_container
from tensorlens.results.memory.map import MemoryMap
from tensorlens.results.wording import listing, shortened

MAP_REACH = 50_000  # objects looked at within one variable, when the map is what was asked for


def inspect(x: object, /, *, name: str | None = None) -> Inspection | ContainerInspection:
    """Show what an array stores, where, and how it is laid out. Looking never changes it.

    A dict, a list of arrays or a model opens as a table of its arrays. `name` is the view's title;
    by default it is that of a variable which holds x.
    """
    if name is not None and not isinstance(name, str):
        raise TypeError(f"name must be a string, not {type_name(name)}")
    kind = ContainerInspection if is_container(x) else Inspection
    return kind(x, name or session.name_of(x), session.arrays)


def memory(arrays: object = None, /) -> MemoryMap:
    """Map who shares which bytes with whom, for a name -> array mapping or any other container.

    With no argument it maps the session's variables.
    """
    if arrays is None:
        found, partial = session.survey(MAP_REACH)
        notes = [f"Only a part of {listing(partial)} could be looked through."] if partial else []
        return MemoryMap(found, notes, (memory, ()))
    if not is_container(arrays):
        raise TypeError(
            f"memory takes a mapping of names to arrays, not {type_name(arrays)}. "
            'For example: memory({"a": a, "b": b}).'
        )
    found, others = open_container(arrays)
    if others and not found:
        raise TypeError(f"memory takes arrays, and was given only {listing(others)}.")
    notes = [f"Left out, since they are not arrays: {listing(others)}."] if others else []
    if converted := [shortened(name, 60) for name, array in found.items() if array.converted]:
        notes.append(f"Converted to numpy, which may have copied: {listing(converted)}.")
    return MemoryMap(found, notes, (memory, (arrays,)))


def shares_memory(a: object, b: object, /) -> bool:
    """Return whether two arrays have a byte in common, exactly, whatever their libraries.

    If strides make that too hard to settle in bounded time, it warns and returns True.
    """
    first, second = adapt(a), adapt(b)  # both stay alive, or a conversion's address could be reused
    answer = sharing(first.info.regions, second.info.regions)
    if answer is Sharing.MAYBE:
        message = "these arrays may share memory: their strides make it too hard to settle"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    if not first.info.regions and first.raw is second.raw:
        # Opaque storage, such as mkldnn's: all that is known is that an array is itself.
        return first.info.size > 0 and bool(first.info.shape) and not first.info.unreadable
    return answer is not Sharing.NO
