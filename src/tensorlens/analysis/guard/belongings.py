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
from tensorlens.analysis.guard.watch import Written, are_finite
from tensorlens.analysis.runs.fair_start import is_live
from tensorlens.analysis.state import Holder, holders, trainers
from tensorlens.arrays.backend import SavedState
from tensorlens.arrays.registry import engine_of, engines, has_engine, locate
from tensorlens.core.trees import leaves

_MOST_COPIED = 1 << 26  # bytes, in a call that learns
_PERIOD = 120  # a multiple of the usual counts of accumulated batches


class Belongings:
    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn, self._key, self._calls = fn, list[object](), 0
        self.weights: list[Any] = []  # the arrays that get gradients
        self._written: list[Holder] = []
        self._written_arguments: set[int] = set()  # positions among the arguments' leaves
        self._owners: set[int] = set()  # positions of those that hold weights, as a trainer does
        self._kinds: set[object] = set()  # of the calls so far
        self._is_learning = self._is_curious = False
        self.logs: set[int] = set()  # arrays that hold NaN from the start, which is no fault
        self._replaces = False  # it writes to something, and then puts another in its place
        self._newest: list[Any] = []  # those others
        self._roots: Roots = []
        self._positions: dict[int, int] = {}
        self._saved: list[tuple[Holder, SavedState]] = []

    def save(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[SavedState]:
        given = leaves((args, kwargs))
        key = self._key_of(given)
        if len(key) != len(self._key) or any(map(is_not, key, self._key)):
            self._key, self._calls, self._written = key, 0, []  # another model, say
            self._kinds = set()
        self._calls += 1
        self._is_learning = self._calls <= 2 or math.log2(self._calls / _PERIOD) in range(64)
        self._is_learning |= self._is_curious
        self._positions = {id(x): at for at, x in enumerate(given)}
        if self._is_learning:
            found = self._in_reach(args, kwargs)
            arrays = (each.node.value for each in found if has_engine(each.node.value))
            # An argument's id may pass to another array in the next call.
            kept = (x for x in arrays if id(x) not in self._positions)
            self.logs = {id(x) for x in kept if not are_finite([x])}
            self._key = self._key_of(given)
        else:
            own = [("", given[at]) for at in self._written_arguments if at < len(given)]
            own += [("", each) for each in self._newest]
            found = [*self._written, *holders(own)] if own else self._written
        self._saved = [(each, saved) for each in found if (saved := each.save())]
        return [saved for _, saved in self._saved]

    def _key_of(self, given: list[Any]) -> list[object]:
        named = (x for _, x in captured_by(self._fn)) if type(self._fn) is FunctionType else ()
        owners = [given[at] for at in self._owners if at < len(given)]
        return [*owners, *filter(is_live, (*given, *named))]

    def buffers(self) -> list[Any]:
        """Return the arrays that calls are known to write to, apart from weights."""
        items = () if self._is_learning else (each.node.value for each in self._written)
        found = ((x, engine_of(x)) for x in items if id(x) not in self.logs)
        return [x for x, engine in found if engine and not engine.is_trained(x)]

    def written(self) -> list[Written]:
        """Return the arrays that the call may have changed, or put in the place of others."""
        found: list[Written] = []
        for holder, saved in self._saved:
            if has_engine(item := holder.node.value):
                is_due = not self._is_learning or saved.has_changed()
                found += [(item, saved.old_values())] * (is_due and id(item) not in self.logs)
            elif new := saved.new_values():
                for values, old in zip(new, saved.old_values(), strict=True):
                    found += [(x, old) for x in leaves(values) if has_engine(x)]
        return found

    def _in_reach(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Holder]:
        self._roots = roots = roots_of(self._fn, args, kwargs)
        known = trainers()
        nodes = list(in_reach(roots))
        things = [node.value for node in nodes]
        self.weights = [x for x in things if any(each.has_gradient(x) for each in known)]
        optimizers = [(each, x) for x in things for each in known if each.is_optimizer(x)]
        trained = {id(x) for x in self.weights}
        # A batch may have a gradient too, but is not a model's.
        models = (x.parent for x in nodes if id(x.value) in trained and x.parent)
        boxes = [x for x in nodes if any(each.slot_of(x.value) for each in engines())]
        above = (
            x.value
            for each in [*boxes, *(x for x in models if is_live(x.value))]
            for x in each.line()
        )
        self._owners = {self._positions[id(x)] for x in above if id(x) in self._positions}
        stoppable = {id(x) for each, optimizer in optimizers for x in each.written_by(optimizer)}
        stoppable |= {id(optimizer) for _, optimizer in optimizers}
        written = {id(each.node.value) for each in self._written}
        found, room = [], _MOST_COPIED
        for each in sorted(holders(roots, lambda x: id(x) in stoppable), key=_size):
            if (key := id(each.node.value)) not in stoppable:
                room -= _size(each)
                found += [each] * (room >= 0 or key in written)
        return found

    def learn(self, kind: object) -> None:
        """Call it after a call that went well. After one of a new kind, the next call learns."""
        self._is_curious = kind not in self._kinds and not self._is_learning
        self._kinds.add(kind)
        if self._is_learning:
            known = {id(each.node.value) for each in self._written}
            changed = [
                x for x, old in self._saved if id(x.node.value) in known or old.has_changed()
            ]
            # A weight may rest at first: at a learning rate of 0, or behind a layer of zeros.
            trained, found = {id(x) for x in self.weights}, {id(x.node.value) for x in changed}
            if trained & found:
                changed += [x for x, _ in self._saved if id(x.node.value) in trained - found]
            passing = {k: at for k, at in self._positions.items() if at not in self._owners}
            places = [passing.get(id(each.node.value)) for each in changed]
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
