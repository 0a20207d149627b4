"""What watched code has handed to JAX, before JAX rounded or narrowed it."""

from __future__ import annotations

import sys
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import cached_property
from types import FrameType
from typing import Any

import numpy as np

from tensorlens.arrays.registry import is_a
from tensorlens.operations.calls import Role, Site
from tensorlens.operations.plans import Plan
from tensorlens.tracing.reach import peek, within
from tensorlens.tracing.sites import user_frame
from tensorlens.tracing.tracer import Tracer

NUMBERS = (int, float, complex, np.number)
_MOST_IN_REACH, _MOST_KEPT, _KEPT_A_LINE = 1 << 14, 256, 4


class Given:
    """For one run. What goes into a trace is used only once that has ended, so it is kept."""

    def __init__(self) -> None:
        self.numbers: dict[Site, deque[Any]] = defaultdict(lambda: deque(maxlen=_KEPT_A_LINE))
        self.arrays: deque[tuple[Site, Any]] = deque(maxlen=_MOST_KEPT)
        self.constants: dict[tuple[str, Any], Any] = {}  # literals that have no original
        self.has_leaked = False  # code that is not watched has taken a float out of an array
        self._narrowed: dict[int, tuple[Any, Any]] = {}

    def note(self, site: Site, operands: Sequence[object]) -> None:
        for each in operands:
            if is_a(each, NUMBERS):
                self.numbers[site].append(each)
            elif is_a(each, np.ndarray) or is_nested_list(each):
                self.arrays.append((site, each))

    def note_narrowing(self, original: object, narrow: object) -> None:
        self._narrowed[id(narrow)] = narrow, original
        if len(self._narrowed) > _MOST_KEPT:
            del self._narrowed[next(iter(self._narrowed))]

    def before_narrowing(self, value: object) -> Any:
        return self._narrowed.get(id(value), (None, value))[1]


class Caller:
    """The code that has started one computation."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.plan = tracer, _plan_under_way(tracer)
        self.operands = _operands(self.plan) if self.plan else []
        plans = reversed(tracer.under_way.values())
        self._roots = [x for plan in plans for x in (*_operands(plan), plan.run.func)]

    @cached_property
    def in_reach(self) -> list[Any]:
        return list(within(self._roots, self.tracer.is_users, _MOST_IN_REACH))

    @property
    def is_blind(self) -> bool:
        """Whether unseen code has turned text, bytes or host data into what it gives to JAX."""
        call = self.plan.call if self.plan else None
        is_unseen = call is not None and call.role in (Role.OPAQUE, Role.ESCAPE)
        return is_unseen and not self.tracer.watcher_of(call.args if call else ())

    def is_constant(self, number: object) -> bool:
        return type(number) in (float, complex) and self.tracer.is_constant(number)


def is_nested_list(x: object) -> bool:
    """Of numbers, or of numpy's arrays."""
    found = peek(x) if type(x) in (list, tuple) else []
    return bool(found) and all(is_a(each, (*NUMBERS, np.ndarray)) for each in found)


def _operands(plan: Plan) -> list[Any]:
    return [*plan.run.args, *plan.run.keywords.values()]


def _plan_under_way(tracer: Tracer) -> Plan | None:
    """Return the step of watched code that has called JAX. None if other code has."""
    frame: FrameType | None = sys._getframe()
    users = user_frame(frame)
    while frame is not None and frame is not users:
        if frame.f_code is Tracer.execute.__code__:
            return next((x for at, x in reversed(tracer.under_way.items()) if at == id(x)), None)
        frame = frame.f_back
    return tracer.under_way.get(id(users))
