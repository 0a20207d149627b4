"""The trails of a table's columns, through a call that cannot be watched."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorlens.analysis.lineage import calls
from tensorlens.analysis.lineage.held import Held, hold
from tensorlens.analysis.lineage.losses import can_lose, largest_change
from tensorlens.analysis.lineage.store import STORE
from tensorlens.analysis.lineage.trails import Change, Occasion, Origin, Trail, followed
from tensorlens.arrays import registry
from tensorlens.arrays.registry import is_a
from tensorlens.core.quiet import Quiet
from tensorlens.core.text import text
from tensorlens.operations.calls import Call
from tensorlens.tracing.reach import peek
from tensorlens.tracing.sites import package_of

_MOST_CANDIDATES = 64
_EXAMPLES = 3


class NamedColumn(NamedTuple):
    name: str
    held: Held
    trail: Trail


def given_to(run: partial[Any]) -> list[NamedColumn]:
    """Return the columns and the arrays that a call takes."""
    owner = getattr(run.func, "__self__", None)
    indexed = [_table_behind(x) for x in (owner, *run.args[:1])]
    arguments = [owner, *indexed, *run.args, *run.keywords.values()]
    named = [
        *run.keywords.items(),
        *(x for each in run.args if type(each) is dict for x in each.items()),
    ]
    names = {id(value): str(name) for name, value in named}
    return [
        column for each in peek(arguments) for column in _columns(each, names.get(id(each), ""))
    ]


def _table_behind(item: object) -> object:
    """Return the table of an indexer, a grouping or a window."""
    is_helper = registry.whole_library(package_of(item)) and registry.columns(item) is None
    return getattr(item, "obj", None) if is_helper else None


def _columns(item: object, name: str = "") -> Iterator[NamedColumn]:
    arrays = [(name, item)] if is_a(item, np.ndarray) else registry.columns(item) or ()
    for own, array in arrays:
        if held := hold(array):
            yield NamedColumn(name or own, held, STORE.trail_of(held))


def record(call: Call, sources: list[NamedColumn], result: object) -> None:
    """A call that returns nothing has changed its first argument."""
    assert call.written is not None
    run = call.written
    changed = getattr(run.func, "__self__", None), *run.args[:1]
    made = peek(result if result is not None else [getattr(x, "obj", x) for x in changed])
    for column in (x for each in made for x in _columns(each)):
        held = column.held
        if any(held.shares_buffer(each.held) for each in sources):
            continue
        with Quiet():
            trails = [x for each in _candidates(column, sources) if (x := _trail(call, each, held))]
        origin = Origin(held.dtype.name, held.device, calls.step_name(call), call.site)
        trail, earlier = followed(trails or [Trail(origin)]), STORE.find(held)
        if earlier and earlier.changes != trail.changes:  # columns of one dtype share a buffer
            trail = replace(followed([earlier, trail]), is_partial=True)
        STORE.put(held, trail)


def _candidates(column: NamedColumn, sources: list[NamedColumn]) -> list[NamedColumn]:
    """A join adds a suffix to the names that both sides have."""
    for name in (column.name, column.name.rpartition("_")[0]):
        if found := [each for each in sources if name and each.name == name]:
            return found
    return sources[:_MOST_CANDIDATES]


def _trail(call: Call, source: NamedColumn, result: Held) -> Trail | None:
    before, after = source.held.dtype, result.dtype
    if before.name == after.name:
        return source.trail
    if "b" in (before.kind, after.kind) or not np.size(result.source):
        return None
    name, ends = calls.step_name(call), (before.name, after.name, result.device, result.device)
    cause = Occasion.REQUESTED if calls.was_requested(call) else Occasion.OPERATION
    change = Change(name, call.site, *ends, cause)
    values = np.ravel(source.held.source)
    images = values.astype(result.source.dtype)
    is_kept = np.isin(images, result.source)
    if not is_kept.any():  # it has computed something
        is_lossy = can_lose(before, after) and (before.format or largest_change(values, images))
        return (
            source.trail.then(replace(change, loss=None if is_lossy else 0.0))
            if after.format
            else None
        )
    values, images = values[is_kept], images[is_kept]
    if loss := can_lose(before, after) and largest_change(values, images):
        change = replace(change, loss=loss, changed=_changed(values, images))
    is_filled = before.kind == "i" and after.format and np.isnan(result.source).any()
    return source.trail.then(replace(change, cause=Occasion.MISSING) if is_filled else change)


def _changed(values: np.ndarray, images: np.ndarray) -> str:
    """Name the whole numbers that have become other ones."""
    if values.dtype.kind not in "iu" or images.dtype.kind != "f":
        return ""
    large = np.unique(values[abs(images) >= 2.0 ** (np.finfo(images.dtype).nmant + 1)])
    pairs = zip(large.tolist(), large.astype(images.dtype).tolist(), strict=True)
    moved = [(a, b) for a, b in pairs if a != b]
    shown = [f"{a} became {int(b) if np.isfinite(b) else text(b)}" for a, b in moved[:_EXAMPLES]]
    more = len(moved) - _EXAMPLES
    return ", ".join(shown) + f", and {more:,} more changed" * (more > 0)
