"""What rewritten code calls at each of its steps."""

from __future__ import annotations

import operator
import sys
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from tensorlens.arrays.registry import is_a
from tensorlens.operations.calls import Site
from tensorlens.operations.plans import Plan, Run
from tensorlens.tracing import choices
from tensorlens.tracing.planner import Planner
from tensorlens.tracing.tracer import Tracer, active


class _Callee(partial[Run]):
    """Goes by the name of the user's function, for Python's errors about `*` and `**`."""

    def __str__(self) -> str:
        func = self.args[0]
        if (name := getattr(func, "__qualname__", None)) is None:
            return str(func)
        module = getattr(func, "__module__", None)
        return f"{name}()" if module in (None, "builtins") else f"{module}.{name}()"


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
        if (tracer := active()) is None:
            return partial(func, *args, **kwargs)
        return _start(tracer, PLANNER.call(tracer, self._site, func, args, kwargs))

    def callee(self, func: Any) -> Any:
        return _Callee(self.call, func)

    def shown(self, printer: Any, func: Any, value: Any) -> Run:
        """The `int(value)` in `print(int(value))`, which is formatting and no choice."""
        tracer = active()
        if tracer is None:
            return partial(func, value)
        if printer is print and (func is int or func is round) and is_a(value, (float, np.number)):
            tracer.note_writing(self._site, [value])
            return _start(tracer, Plan(partial(func, value)))
        return _start(tracer, PLANNER.call(tracer, self._site, func, (value,), {}))

    def operate(self, *operands: Any) -> Run:
        if (tracer := active()) is None:
            return partial(self._operator, *operands)
        return _start(tracer, PLANNER.operator(tracer, self._site, self._detail, operands))

    def contains(self, item: Any, container: Any) -> Run:
        if tracer := active():
            choices.looked_up(tracer, self._site, item, container)
            return _start(tracer, Plan(partial(operator.contains, container, item)))
        return partial(operator.contains, container, item)

    def store(self, value: Any, container: Any, index: Any) -> Run:
        if (tracer := active()) is None:
            return partial(operator.setitem, container, index, value)
        operands = (container, index, value)
        return _start(tracer, PLANNER.operator(tracer, self._site, "setitem", operands))

    def store_part(self, value: Any, owner: Any) -> Run:
        run = partial(setattr, owner, self._detail, value)
        if (tracer := active()) is None:
            return run
        plan = Plan(run)
        if is_a(owner, np.ndarray):
            operands = (getattr(owner, self._detail), ..., value)
            plan = PLANNER.operator(tracer, self._site, "setitem", operands)
            plan.run = run
        return _start(tracer, plan)

    def attribute(self, owner: Any) -> Run:
        if (tracer := active()) is None:
            return partial(getattr, owner, self._detail)
        return _start(tracer, PLANNER.attribute(tracer, self._site, owner, self._detail))

    def finish(self, result: Any) -> Any:
        if (tracer := active()) is None:
            return result
        plan = tracer.under_way.pop(id(sys._getframe(1)), None)
        return result if plan is None else tracer.end(plan, result)

    def iterate(self, iterable: Any) -> Any:
        tracer = active()
        return iterable if tracer is None else PLANNER.items(tracer, self._site, iterable)

    def unpack(self, item: Any, shape: tuple[Any, ...]) -> Any:
        """Get an item ready for a target such as `i, (a, b)`, whose shape is `((), ((), ()))`."""
        if type(item) is tuple and any(shape) and len(item) == len(shape):
            return tuple(self.unpack(x, s) if s else x for x, s in zip(item, shape, strict=True))
        return self.iterate(item)

    def iterate_rows(self, iterable: Any, shape: tuple[Any, ...]) -> Any:
        """Iterate for a loop that unpacks each item."""
        if active() is None:
            return iterable
        return map(self.unpack, self.iterate(iterable), repeat(shape))

    def tested(self, value: Any) -> Any:
        if type(value) is not bool and (tracer := active()):
            choices.tested(tracer, self._site, value)
        return value

    def compared(self, value: Any) -> Any:
        if tracer := active():
            choices.compared(tracer, self._site, "comparison", value)
        return value

    def formatted(self, value: Any) -> Any:
        if tracer := active():
            tracer.note_writing(self._site, [value])
        return value

    def imported(self, value: Any) -> None:
        if tracer := active():
            tracer.admitted_number(value)


def _start(tracer: Tracer, plan: Plan) -> Run:
    key = id(sys._getframe(2))
    if key in tracer.under_way:
        choices.raised(tracer, tracer.under_way.pop(key))
    tracer.begin(plan)
    tracer.under_way[key] = plan
    return plan.run


PLANNER = Planner(Probe)
