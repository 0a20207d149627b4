"""What rewritten code calls at each of its steps."""

from __future__ import annotations

import operator
import sys
from functools import partial
from types import FunctionType
from typing import Any

from tensorlens.operations.calls import Site
from tensorlens.operations.plans import Plan, Run
from tensorlens.tracing.copies import rewritten_copy
from tensorlens.tracing.planner import Planner
from tensorlens.tracing.tracer import Tracer, current


class Probe:
    """One place in rewritten code. With no tracer on this thread it only passes things on."""

    __slots__ = ("_detail", "_operator", "_site")

    def __init__(self, site: Site, detail: str) -> None:
        self._site = site
        self._detail = detail
        self._operator: Any = getattr(operator, f"__{detail}__", None)

    def call(self, func: Any, /, *args: Any, **kwargs: Any) -> Run:
        if not callable(func):
            raise TypeError(f"{type(func).__name__!r} object is not callable")
        if (tracer := _tracer()) is None:
            return partial(func, *args, **kwargs)
        return _start(tracer, PLANNER.call(tracer, self._site, func, args, kwargs))

    def operate(self, *operands: Any) -> Run:
        if (tracer := _tracer()) is None:
            return partial(self._operator, *operands)
        return _start(tracer, PLANNER.operator(tracer, self._site, self._detail, operands))

    def store(self, value: Any, container: Any, index: Any) -> Run:
        if (tracer := _tracer()) is None:
            return partial(operator.setitem, container, index, value)
        operands = (container, index, value)
        return _start(tracer, PLANNER.operator(tracer, self._site, "setitem", operands))

    def attribute(self, owner: Any) -> Run:
        if (tracer := _tracer()) is None:
            return partial(getattr, owner, self._detail)
        return _start(tracer, PLANNER.attribute(tracer, self._site, owner, self._detail))

    def finish(self, result: Any) -> Any:
        if (tracer := _tracer()) is None:
            return result
        plan = tracer.under_way.pop(id(sys._getframe(1)), None)
        return result if plan is None else tracer.end(plan, result)

    def iterate(self, iterable: Any) -> Any:
        tracer = _tracer()
        return iterable if tracer is None else PLANNER.items(tracer, self._site, iterable)

    def iterate_rows(self, iterable: Any) -> Any:
        """Iterate for a loop that unpacks each item."""
        return iterable if _tracer() is None else map(self.iterate, self.iterate(iterable))


def _tracer() -> Tracer | None:
    tracer = current.tracer
    return None if tracer is None or tracer.paused else tracer


def _start(tracer: Tracer, plan: Plan) -> Run:
    tracer.begin(plan)
    tracer.under_way[id(sys._getframe(2))] = plan
    return plan.run


def _watched_copy(function: FunctionType) -> FunctionType | None:
    return rewritten_copy(function, Probe)


PLANNER = Planner(_watched_copy)
