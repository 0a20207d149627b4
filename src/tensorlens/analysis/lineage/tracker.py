"""The listener that gives each result of each step its trail."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from tensorlens.analysis.lineage import columns
from tensorlens.analysis.lineage.changes import Flow, trail_of
from tensorlens.analysis.lineage.held import Held, hold
from tensorlens.analysis.lineage.operands import operands_of
from tensorlens.analysis.lineage.store import STORE
from tensorlens.analysis.lineage.trails import Trail, followed
from tensorlens.arrays.registry import HOST_LIBRARY, backend
from tensorlens.core.faults import tolerate
from tensorlens.core.trees import leaves
from tensorlens.operations.calls import Call, Listener, Role
from tensorlens.operations.entry import Trait
from tensorlens.tracing.whole_calls import library_of

# Of a list such as `tolist` makes, this many numbers carry the history for all.
_MOST_SCALARS = 64
_PYTHON_NUMBERS = frozenset({int, float, bool, complex})
_FOREIGN = (Role.OPAQUE, Role.WHOLE, Role.ESCAPE, Role.SOURCE)

Prepared = Flow | list[columns.NamedColumn] | None


class Tracker(Listener):
    """The user's code must run on whatever happens here; its results then have no history."""

    def before(self, call: Call) -> Prepared:
        try:
            return self._prepare(call)
        except Exception as error:
            tolerate(error)
            return None

    def after(self, call: Call, prepared: Prepared, result: object) -> None:
        try:
            if isinstance(prepared, list):
                columns.record(call, prepared, result)
            self._record(call, prepared if isinstance(prepared, Flow) else None, result)
        except Exception as error:
            tolerate(error)
            with suppress(Exception):
                for held in filter(None, map(hold, call.overwrites)):
                    STORE.forget(held)

    def _prepare(self, call: Call) -> Prepared:
        if call.role in _FOREIGN and call.written and _works_on_tables(call.written):
            return columns.given_to(call.written)
        if call.role is Role.RESIZE and (held := hold(call.args[0])):
            STORE.forget(held)  # numpy refuses to resize what has a weak reference
        if not call.overwrites or call.role is Role.VIEW:
            return None
        flow = _flow(call)
        targets = filter(None, map(hold, call.overwrites))
        if any(flow.is_narrowing(each.dtype) for each in targets):
            flow.run_wide()
        return flow

    def _record(self, call: Call, prepared: Flow | None, result: object) -> None:
        if type(result) in _PYTHON_NUMBERS and _is_plain_python(call, result):
            return
        if call.role is Role.RECOMPUTED:  # its source's trail stands for it
            source, made = hold(call.args[0]), hold(result)
            if source and made and source.dtype == made.dtype:
                STORE.put(made, STORE.trail_of(source))
            return
        if call.role is Role.VIEW:
            _link(call, result)
            return
        written = {id(each): each for each in call.overwrites}
        flow, seen, scalars = prepared, set(), 0
        for position, value in enumerate([*leaves(result), *written.values()]):
            if id(value) in seen or (held := hold(value)) is None:
                continue
            seen.add(id(value))
            scalars += held.location is None
            if held.location is None and scalars > _MOST_SCALARS:
                continue
            flow = flow or _flow(call)
            if id(value) in written:
                _write(flow, held, 0 if result is None else position)
            elif _is_new(flow, held):
                # The items of a list are all the same kind of result.
                trail = trail_of(flow, held, position if held.location else 0, False)
                if trail.has_changed or type(value) not in _PYTHON_NUMBERS:
                    STORE.put(held, trail)


def _works_on_tables(run: partial[Any]) -> bool:
    library = library_of(run)
    return library is not None and backend(library).marks_missing_values


def _flow(call: Call) -> Flow:
    found = operands_of(call)
    operands, fills = [x for x in found if not x.is_fill], [x for x in found if x.is_fill]
    return Flow(call, operands, fills)


def _is_plain_python(call: Call, result: object) -> bool:
    return isinstance(result, int) or all(
        type(each) in _PYTHON_NUMBERS and STORE.of_scalar(each) is None for each in call.args
    )


def _is_new(flow: Flow, result: Held) -> bool:
    """False for a view of an operand, and for what steps inside this one have recorded."""
    if any(result.shares_buffer(each.held) for each in (*flow.operands, *flow.fills)):
        return False
    if any(result.source is each for each in flow.call.args):
        return False
    return STORE.find(result) is None


def _write(flow: Flow, target: Held, position: int) -> None:
    if target.location is None or flow.call.operator.has(Trait.SHUFFLES) or 0 in target.shape:
        return
    trail = trail_of(flow, target, position, True)
    if flow.call.writes_some or not STORE.fills_buffer(target):
        old = STORE.trail_of(target)
        trail = _mixed(old, trail)
        if trail is old:
            return
    STORE.put(target, trail)


def _mixed(old: Trail, new: Trail) -> Trail:
    chosen = followed([old, new])
    if chosen.has_changed and old is not new and not chosen.is_partial:
        return replace(chosen, is_partial=True)
    return chosen


def _link(call: Call, result: object) -> None:
    """A view finds its trail through its buffer, unless a subclass gives it a buffer of its own."""
    base = hold(call.args[0]) if call.args and call.operator.library != HOST_LIBRARY else None
    if not (base and base.location and not base.location.start and (trail := STORE.find(base))):
        return
    for view in filter(None, map(hold, leaves(result))):
        if view.dtype == base.dtype and not view.shares_buffer(base):
            STORE.put(view, trail)


TRACKER = Tracker()
