"""The listener that gives each result of each step its trail."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

from tensorlens.analysis.lineage.changes import Flow, trail_of
from tensorlens.analysis.lineage.libraries import Held, hold
from tensorlens.analysis.lineage.operands import operands_of
from tensorlens.analysis.lineage.store import STORE
from tensorlens.analysis.lineage.trails import Trail, followed
from tensorlens.backends.numpy.stores import mask_of
from tensorlens.core.trees import leaves
from tensorlens.operations.calls import Call, LayerCall, Role
from tensorlens.operations.kinds import plain_name

# Of a list such as `tolist` makes, this many numbers carry the history for all.
_MOST_SCALARS = 64
_PYTHON_NUMBERS = frozenset({int, float, bool, complex})


class Tracker:
    """The user's code must run on whatever happens here; its results then have no history."""

    def before(self, operation: Call) -> Flow | None:
        try:
            return self._prepare(operation)
        except Exception:
            return None

    def after(self, operation: Call, prepared: Flow | None, result: Any) -> None:
        try:
            self._record(operation, prepared, result)
        except Exception:
            with suppress(Exception):
                for held in filter(None, map(hold, operation.overwrites)):
                    STORE.forget(held)

    def _prepare(self, operation: Call) -> Flow | None:
        if operation.name == "resize" and (held := hold(operation.args[0])):
            STORE.forget(held)  # numpy refuses to resize what has a weak reference
        if not operation.overwrites or operation.role is Role.VIEW:
            return None
        step = _step(operation)
        targets = filter(None, map(hold, operation.overwrites))
        if any(step.is_narrowing(each.number) for each in targets):
            step.run_wide()
        return step

    def _record(self, operation: Call, prepared: Flow | None, result: Any) -> None:
        if type(result) in _PYTHON_NUMBERS and _is_plain_python(operation, result):
            return
        if operation.role is Role.VIEW:
            _link(operation, result)
            return
        written = {id(each): each for each in operation.overwrites}
        step, seen, scalars = prepared, set(), 0
        for position, value in enumerate([*leaves(result), *written.values()]):
            if id(value) in seen or (held := hold(value)) is None:
                continue
            seen.add(id(value))
            scalars += held.place is None
            if held.place is None and scalars > _MOST_SCALARS:
                continue
            step = step or _step(operation)
            if id(value) in written:
                _write(step, held, 0 if result is None else position)
            elif _is_new(step, held):
                # The items of a list are all the same kind of result.
                trail = trail_of(step, held, position if held.place else 0, False)
                if trail.has_changed or type(value) not in _PYTHON_NUMBERS:
                    STORE.put(held, trail)

    def gradient(self, leaf: Any, gradient: Any) -> None:
        """A gradient has its trail from the steps that made it."""

    def layer_starts(self, call: LayerCall, args: Any) -> None:
        """Each operation names its layer."""

    def layer_ends(self, call: LayerCall, output: Any) -> None:
        """Each operation names its layer."""


def _step(operation: Call) -> Flow:
    name = plain_name(operation.name)
    found = operands_of(operation, name)
    operands, fills = [x for x in found if not x.is_fill], [x for x in found if x.is_fill]
    return Flow(operation, name, operands, fills)


def _is_plain_python(operation: Call, result: Any) -> bool:
    return isinstance(result, int) or all(
        type(each) in _PYTHON_NUMBERS and STORE.of_scalar(each) is None for each in operation.args
    )


def _is_new(step: Flow, result: Held) -> bool:
    """False for a view of an operand, and for what steps inside this one have recorded."""
    if any(result.shares_buffer(each.held) for each in (*step.operands, *step.fills)):
        return False
    if any(result.source is each for each in step.operation.args):
        return False
    return STORE.find(result) is None


def _write(step: Flow, target: Held, position: int) -> None:
    if target.place is None or step.name == "random.shuffle" or 0 in target.shape:
        return
    trail = trail_of(step, target, position, True)
    is_whole = STORE.fills_buffer(target) and mask_of(step.operation, step.name) is None
    if not is_whole or step.name in ("setitem", "put", "putmask", "place", "fill_diagonal"):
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


def _link(operation: Call, result: Any) -> None:
    """A view finds its trail through its buffer, unless a subclass gives it a buffer of its own."""
    base = hold(operation.args[0]) if operation.args and operation.library != "numpy" else None
    if base is None or base.place is None or base.place.start or not (trail := STORE.find(base)):
        return
    for view in filter(None, map(hold, leaves(result))):
        if view.number == base.number and not view.shares_buffer(base):
            STORE.put(view, trail)


TRACKER = Tracker()
