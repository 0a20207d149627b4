"""Plans for Python's own functions: builtins, math, operator, itertools, copy and random."""

from __future__ import annotations

import builtins
import copy
import functools
import itertools
import math
import operator
import random
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from tensorlens.core.trees import leaves
from tensorlens.operations.calls import Call, Role, Site
from tensorlens.operations.plans import Plan, Run
from tensorlens.tracing.tracer import Tracer, host_operator
from tensorlens.tracing.unknown_calls import is_plain

_NUMBERS = (int, float, complex, np.number, np.bool_)
_CONVERSIONS: dict[Any, Callable[..., Any]] = {
    float: lambda x: np.asarray(x).reshape(()),
    int: lambda x: np.asarray(x).reshape(()).astype(np.int64),
    complex: complex,
    round: round,
    divmod: divmod,
}
_ITERATING = frozenset(
    {list, tuple, set, zip, enumerate, iter, sorted, map, filter, functools.reduce}
    | {each for each in vars(itertools).values() if isinstance(each, type)}
)
_CALLS_ITS_FIRST = frozenset({map, filter, functools.reduce, itertools.starmap})
# These compute no floats, and many of them look at their caller's frame.
_HARMLESS_MODULES = frozenset(
    "builtins logging warnings inspect sys typing collections _collections time os posix io "
    "_io pathlib re _warnings contextlib dataclasses weakref _weakref gc IPython".split()
)
_MAGICS = ("run_line_magic", "run_cell_magic")
_OPERATORS = "add sub mul truediv floordiv mod pow matmul neg abs getitem iadd isub imul lt gt"
_AS_OPERATOR = {getattr(operator, name): name for name in _OPERATORS.split()} | {
    abs: "abs",
    pow: "pow",
}


class Planning(Protocol):
    """The planner, to which the steps inside `sum`, `map` and the like go back."""

    def call(self, tracer: Tracer, site: Site, func: Any, args: Any, kwargs: Any) -> Plan: ...

    def operator(self, tracer: Tracer, site: Site, name: str, operands: Any) -> Plan: ...

    def items(self, tracer: Tracer, site: Site, iterable: Any) -> Any: ...


def plan_call(
    planner: Planning,
    tracer: Tracer,
    site: Site,
    func: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Plan | None:
    owner = getattr(func, "__self__", None)
    is_method = owner is not None and not isinstance(owner, ModuleType | type)
    module = str(getattr(type(owner) if is_method else func, "__module__", "")).partition(".")[0]
    run = partial(func, *args, **kwargs)
    if func is eval or func is exec or (is_method and getattr(func, "__name__", "") in _MAGICS):
        remark = "it runs code from a string, of which only torch's operations can be watched"
        return Plan(
            run, Call(host_operator(func.__name__), None, (), {}, site, Role.ESCAPE, remark=remark)
        )
    if isinstance(owner, random.Random):
        name = f"random.{func.__name__}"
        return Plan(run, Call(host_operator(name), func, args, kwargs, site, Role.RANDOM))
    if is_method and module == "builtins" and func.__name__ == "extend":
        return Plan(partial(func, *(planner.items(tracer, site, each) for each in args)))
    if is_method or module not in (
        "builtins",
        "math",
        "_operator",
        "itertools",
        "_functools",
        "copy",
    ):
        return Plan(run) if module in _HARMLESS_MODULES else None
    if func is setattr and isinstance(args[0], np.ndarray) and args[1] in ("real", "imag", "flat"):
        plan = planner.operator(tracer, site, "setitem", (getattr(args[0], args[1]), ..., args[2]))
        plan.run = run
        return plan
    if func in _AS_OPERATOR and not kwargs and 0 < len(args) < 3:
        return planner.operator(tracer, site, _AS_OPERATOR[func], args)
    if func in _ITERATING:
        args = [planner.items(tracer, site, each) for each in args]
        if func in _CALLS_ITS_FIRST and args and callable(args[0]):
            args[0] = partial(_call_back, planner, tracer, site, args[0])
        return Plan(partial(func, *args, **kwargs))
    if func is reversed and len(args) == 1 and isinstance(args[0], np.ndarray) and args[0].ndim:
        return Plan(partial(iter, planner.items(tracer, site, args[0][::-1])))
    if func is sum and args:
        return Plan(partial(_sum, planner, tracer, site, *args, **kwargs))
    if func in (min, max):
        return _plan_extreme(planner, tracer, site, func, args, kwargs)
    if func is next and args and type(args[0]) in tracer.opaque_types:
        return None
    if func in (copy.copy, copy.deepcopy):
        return _plan_copy(tracer, run, site, func, args)
    if module == "math" or func in _CONVERSIONS:
        return _plan_arithmetic(tracer, run, site, func, args, kwargs)
    return Plan(run) if module == "builtins" else None


def _call_back(planner: Planning, tracer: Tracer, site: Site, func: Any, *args: Any) -> Any:
    return tracer.execute(planner.call(tracer, site, func, args, {}))


def _sum(planner: Planning, tracer: Tracer, site: Site, iterable: Any, /, start: Any = 0) -> Any:
    """Do what `sum` does, one addition at a time."""
    items = iter(planner.items(tracer, site, iterable))
    # A run of plain numbers goes to `sum` itself, which compensates from Python 3.12 on.
    numbers: list[Any] = []
    rest: list[Any] = []
    for item in items:
        if type(item) not in (int, float, bool) or type(start) not in (int, float):
            rest.append(item)
            break
        numbers.append(item)
    total = builtins.sum(numbers, start)
    if numbers and isinstance(total, float):
        total = _own_float(total)
        tracer.report(Call(host_operator("sum"), np.sum, ([start, *numbers],), {}, site), total)
    for item in itertools.chain(rest, items):
        total = tracer.execute(planner.operator(tracer, site, "add", (total, item)))
    return total


def _own_float(result: Any) -> Any:
    """Return an equal float that is no other variable's object, since twins go by identity."""
    if type(result) is float:
        return result * 1.0
    return result.copy() if isinstance(result, np.floating) else result


def _plan_extreme(
    planner: Planning,
    tracer: Tracer,
    site: Site,
    func: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Plan:
    items = list(planner.items(tracer, site, args[0])) if len(args) == 1 else list(args)
    run = partial(func, items, **kwargs) if len(args) == 1 else partial(func, *args, **kwargs)
    numbers = all(isinstance(each, _NUMBERS) for each in items)
    if kwargs or not numbers or all(isinstance(each, int) for each in items):
        return Plan(run)
    call = Call(host_operator(func.__name__), getattr(np, func.__name__), (items,), {}, site)
    return Plan(run, call, handed_back=_own_float)


def _plan_copy(tracer: Tracer, run: Run, site: Site, func: Any, args: Any) -> Plan | None:
    original = args[0] if args else None
    if (isinstance(original, np.ndarray) and is_plain(original)) or (
        func is copy.deepcopy and tracer.watcher_of([original])
    ):
        # Unwatched, since a library may copy the bytes without their dtype.
        call = Call(host_operator("copy"), np.asarray, (original,), {}, site)
        return Plan(partial(tracer.tell, run), call)
    if func is copy.copy:
        return Plan(run)
    if all(is_plain(each) or tracer.watcher_of([each]) for each in leaves(original)):
        call = Call(host_operator("copy"), copy.copy, (original,), {}, site)
        return Plan(partial(tracer.tell, run), call)
    return None


def _plan_arithmetic(
    tracer: Tracer, run: Run, site: Site, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Plan | None:
    operands = leaves(args)
    if not all(is_plain(each) or tracer.watcher_of([each]) for each in operands):
        return None
    if func in _CONVERSIONS:
        if watcher := tracer.watcher_of(args):
            return watcher.plan_hooked(run, args)
        if len(args) != 1 and func in (int, float):
            return Plan(run)
        if not any(isinstance(each, float | np.ndarray | np.number) for each in args):
            return Plan(run)
        return Plan(run, Call(host_operator(func.__name__), _CONVERSIONS[func], args, kwargs, site))
    name = f"math.{func.__name__}"
    if func is math.log and len(args) == 2:
        name = "log with a base"
    return Plan(run, Call(host_operator(name), func, args, kwargs, site))
