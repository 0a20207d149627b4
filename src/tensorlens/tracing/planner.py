"""Decide what each step of rewritten code is: the user's own, a known library's, or unknown."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from tensorlens.operations.calls import Site
from tensorlens.operations.plans import Plan
from tensorlens.tracing import python_calls, unknown_calls
from tensorlens.tracing.sites import Author, author_of, installed_package
from tensorlens.tracing.tracer import Tracer

_OPERATOR_FUNCTIONS = {
    name: getattr(operator, name) for name in dir(operator) if hasattr(operator, name.strip("_"))
} | {"__and__": operator.and_, "__or__": operator.or_}
_NO_FLOATS = frozenset({int, bool, str, bytes, list, tuple, dict, set, range, slice, type(None)})
_CONTAINERS = (list, tuple, dict, str)
_HOST_TYPES = (np.ndarray, np.generic)
_SCALAR_PARTS = frozenset({"real", "imag"})


class Planner:
    def __init__(self, watched_copy: Callable[[FunctionType], FunctionType | None]) -> None:
        self._watched_copy = watched_copy

    def call(
        self, tracer: Tracer, site: Site, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Plan:
        if type(func) is partial:
            merged = {**func.keywords, **kwargs}
            return self.call(tracer, site, func.func, (*func.args, *args), merged)
        tracer.attach_imported()
        for watcher in tracer.watchers:
            if plan := watcher.plan_call(site, func, args, kwargs):
                return plan
        if plan := self.users_call(tracer, site, func, args, kwargs):
            return plan
        if plan := tracer.host.plan_call(site, func, args, kwargs):
            return plan
        if plan := python_calls.plan_call(self, tracer, site, func, args, kwargs):
            return plan
        return unknown_calls.plan(tracer, site, func, args, kwargs)

    def users_call(
        self, tracer: Tracer, site: Site, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Plan | None:
        """Plan a call of the user's own function, method, class or callable object."""
        if type(func) is MethodType:
            return self.users_call(tracer, site, func.__func__, (func.__self__, *args), kwargs)
        if isinstance(func, type):
            return self._construction(tracer, site, func, args, kwargs)
        if type(func) is not FunctionType:
            method = type(func).__call__
            if type(method) is FunctionType:
                return self.users_call(tracer, site, method, (func, *args), kwargs)
            return None
        if (
            "__wrapped__" in vars(func)
            and author_of(func.__code__.co_filename) is Author.TENSORLENS
        ):
            return Plan(partial(func, *args, **kwargs))  # a tracked function plans its own call
        if not is_users(tracer, func):
            return None
        if watched := self._watched_copy(func):
            return Plan(partial(watched, *args, **kwargs))
        return unknown_calls.plan_without_source(tracer, site, func, args, kwargs)

    def _construction(
        self, tracer: Tracer, site: Site, cls: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Plan | None:
        plain = type(cls).__call__ is type.__call__ and cls.__new__ is object.__new__
        if not plain or not is_users(tracer, cls.__init__) or inspect.isabstract(cls):
            return None
        instance = object.__new__(cls)
        plan = self.users_call(tracer, site, cls.__init__, (instance, *args), kwargs)
        if plan is not None:
            plan.handed_back = lambda _: instance
        return plan

    def operator(self, tracer: Tracer, site: Site, name: str, operands: Sequence[Any]) -> Plan:
        func = _OPERATOR_FUNCTIONS[f"__{name}__"]
        run = partial(func, *operands)
        first = operands[0]
        indexing = name in ("getitem", "setitem")
        if type(first) in _NO_FLOATS and (
            indexing or (type(operands[-1]) in _NO_FLOATS and name not in ("truediv", "itruediv"))
        ):
            return Plan(run)
        if plan := tracer.host.plan_operator(run, site, name, operands):
            return plan
        watcher = tracer.watcher_of(operands[:1] if indexing else operands)
        if watcher and (plan := watcher.plan_operator(run, site, name, operands)):
            return plan
        if plan := self._users_operator(tracer, site, name, operands):
            return plan
        if isinstance(first, _CONTAINERS) and type(first) not in tracer.opaque_types:
            return Plan(run)
        return unknown_calls.plan(tracer, site, func, operands, {})

    def _users_operator(
        self, tracer: Tracer, site: Site, name: str, operands: Sequence[Any]
    ) -> Plan | None:
        """Plan an overloaded operator where Python's choice of method is plain."""
        first, last = operands[0], operands[-1]
        method = getattr(type(first), f"__{name}__", None)
        if type(first) in (int, float) and len(operands) == 2:
            method, operands = getattr(type(last), f"__r{name}__", None), (last, first)
        elif type(last) is not type(first) and isinstance(last, type(first)):
            return None
        if type(method) is not FunctionType or not is_users(tracer, method):
            return None
        plan = self.users_call(tracer, site, method, operands, {})
        if plan is not None and name not in ("getitem", "setitem"):
            natively = partial(_OPERATOR_FUNCTIONS[f"__{name}__"], first, last)
            plan.handed_back = lambda result: natively() if result is NotImplemented else result
        return plan

    def attribute(self, tracer: Tracer, site: Site, owner: Any, name: str) -> Plan:
        run = partial(getattr, owner, name)
        if isinstance(owner, _HOST_TYPES) or type(owner) is complex:
            if name in _SCALAR_PARTS and not isinstance(owner, np.ndarray):
                return tracer.host.plan_call(site, getattr(np, name), (owner,), {}) or Plan(run)
            return Plan(run)
        member = class_member(owner, name)
        if type(member) is property and is_users(tracer, member.fget):
            return self.call(tracer, site, member.fget, (owner,), {})
        if type(member) is cached_property and name not in getattr(owner, "__dict__", [name]):
            plan = self.call(tracer, site, member.func, (owner,), {})
            plan.handed_back = lambda value: vars(owner).setdefault(name, value)
            return plan
        if type(owner) in tracer.opaque_types:
            return unknown_calls.plan(tracer, site, getattr, (owner, name), {})
        return Plan(run)

    def items(self, tracer: Tracer, site: Site, iterable: Any) -> Any:
        """Return what to iterate over, so that scalars taken out of an array are seen."""
        if isinstance(iterable, np.flatiter) and iterable.index == 0:
            return self._elements(tracer, site, iterable.base, np.ndindex(iterable.base.shape))
        if isinstance(iterable, np.ndarray) and iterable.ndim == 1:
            return self._elements(tracer, site, iterable, range(len(iterable)))
        if type(iterable) in tracer.opaque_types:
            return unknown_calls.items(tracer, site, iterable)
        method = getattr(type(iterable), "__iter__", None)
        if is_users(tracer, method) and inspect.isgeneratorfunction(method):
            return tracer.execute(self.call(tracer, site, method, (iterable,), {}))
        return iterable

    def _elements(self, tracer: Tracer, site: Site, array: Any, indices: Any) -> Iterator[Any]:
        for index in indices:
            yield tracer.execute(self.operator(tracer, site, "getitem", (array, index)))


def class_member(instance: Any, name: str) -> Any:
    """Look a name up on the class without running its descriptor, which may expect an instance."""
    return next((vars(cls)[name] for cls in type(instance).__mro__ if name in vars(cls)), None)


def is_users(tracer: Tracer, func: Any) -> bool:
    """Whether this is a Python function of the user's, or a decorator's wrapper around one."""
    for _ in range(8):
        func = func.__func__ if type(func) is MethodType else func
        if type(func) is not FunctionType:
            return False
        file = func.__code__.co_filename
        if author_of(file) is Author.USER or installed_package(file) in tracer.own_packages:
            return True
        func = func.__dict__.get("__wrapped__")
    return False
