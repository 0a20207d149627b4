"""What a guarded function can change, and a cheap way to save that before each call.

Saving all that is in reach would cost more than a step. So a few calls do that to learn what is
written to, and the others save only that. An optimizer's arrays need no copy: it can be stopped.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import is_not
from types import FunctionType
from typing import Any

from tensorlens.analysis.audit.inputs import Roots, captured_by, in_reach, roots_of
from tensorlens.analysis.guard.watch import are_finite
from tensorlens.analysis.runs.fair_start import is_live
from tensorlens.analysis.state import Holder, holders, trainers
from tensorlens.arrays.backend import SavedState
from tensorlens.arrays.registry import has_engine, locate
from tensorlens.core.trees import leaves

_MOST_COPIED = 1 << 26  # bytes, in a call that learns
_PERIOD = 120  # a multiple of the usual counts of accumulated batches


class Belongings:
    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn, self._key, self._calls = fn, list[object](), 0
        self.weights: list[Any] = []  # the arrays that get gradients
        self._written: list[Holder] = []
        self._written_arguments: set[int] = set()  # positions among the arguments' leaves
        self._is_learning = False
        self.logs: set[int] = set()  # arrays that hold NaN from the start, which is no fault
        self._replaces = False  # it writes to something, and then puts another in its place
        self._newest: list[Any] = []  # those others
        self._roots: Roots = []
        self._positions: dict[int, int] = {}
        self._saved: list[tuple[Holder, SavedState]] = []

    def save(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[SavedState]:
        given = leaves((args, kwargs))
        named = (x for _, x in captured_by(self._fn)) if type(self._fn) is FunctionType else ()
        key = [x for x in (*given, *named) if is_live(x)]
        if len(key) != len(self._key) or any(map(is_not, key, self._key)):
            self._key, self._calls, self._written = key, 0, []  # another model, say
        self._calls += 1
        self._is_learning = self._calls <= 2 or math.log2(self._calls / _PERIOD) in range(64)
        self._positions = {id(x): at for at, x in enumerate(given)}
        if self._is_learning:
            found = self._in_reach(args, kwargs)
            arrays = (each.node.value for each in found if has_engine(each.node.value))
            self.logs = {id(x) for x in arrays if not are_finite([x])}
        else:
            own = [("", given[at]) for at in self._written_arguments if at < len(given)]
            own += [("", each) for each in self._newest]
            found = [*self._written, *holders(own)] if own else self._written
        self._saved = [(each, saved) for each in found if (saved := each.save())]
        return [saved for _, saved in self._saved]

    def written(self) -> list[Any]:
        """Return the arrays that the call may have changed, or put in the place of others."""
        found = []
        for holder, saved in self._saved:
            if has_engine(item := holder.node.value):
                is_due = not self._is_learning or saved.has_changed()
                found += [item] * (is_due and id(item) not in self.logs)
            else:
                found += [x for x in leaves(saved.new_values()) if has_engine(x)]
        return found

    def _in_reach(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Holder]:
        self._roots = roots = roots_of(self._fn, args, kwargs)
        known = trainers()
        things = [node.value for node in in_reach(roots)]
        self.weights = [x for x in things if any(each.has_gradient(x) for each in known)]
        optimizers = [(each, x) for x in things for each in known if each.is_optimizer(x)]
        stoppable = {id(x) for each, optimizer in optimizers for x in each.written_by(optimizer)}
        stoppable |= {id(optimizer) for _, optimizer in optimizers}
        written = {id(each.node.value) for each in self._written}
        found, room = [], _MOST_COPIED
        for each in sorted(holders(roots, lambda x: id(x) in stoppable), key=_size):
            if (key := id(each.node.value)) not in stoppable:
                room -= _size(each)
                found += [each] * (room >= 0 or key in written)
        return found

    def learn(self) -> None:
        """Call it after a call that went well."""
        if self._is_learning:
            known = {id(each.node.value) for each in self._written}
            changed = [
                x for x, old in self._saved if id(x.node.value) in known or old.has_changed()
            ]
            places = [self._positions.get(id(each.node.value)) for each in changed]
            self._written = [x for x, at in zip(changed, places, strict=True) if at is None]
            self._written_arguments |= {at for at in places if at is not None}
            left = {id(each.node.value) for each in holders(self._roots)}
            self._replaces |= any(id(each.node.value) not in left for each in self._written)
            self._written = [each for each in self._written if id(each.node.value) in left]
        if self._replaces:
            kept = {id(each) for each in self._written}
            self._newest = [
                x for each, old in self._saved if id(each) in kept for x in old.new_values()
            ]
        self._saved, self._roots = [], []


def _size(holder: Holder) -> int:
    at = locate(holder.node.value)
    return math.prod(at.shape) * at.dtype.itemsize if at else 0
