"""Decide what each step of rewritten code is: the user's own, a known library's, or unknown."""

from __future__ import annotations

import gc
import operator
from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import count
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from tensorlens.arrays.registry import columns, has_engine, is_a, is_array_class
from tensorlens.operations.calls import Site
from tensorlens.operations.plans import Plan, Watcher
from tensorlens.tracing import choices, copies, methods, unknown_calls
from tensorlens.tracing.purity import python_source
from tensorlens.tracing.python_calls import PythonCall
from tensorlens.tracing.sites import (
    Author,
    author_of,
    author_of_class,
    is_array_library,
    package_of,
)
from tensorlens.tracing.tracer import Tracer, active
from tensorlens.tracing.unknown_calls import is_number

OPERATOR_FUNCTIONS = {
    name.strip("_"): getattr(operator, name) for name in dir(operator) if name.startswith("__")
}
_WHOLE = frozenset({int, bool})
_NUMPYS = frozenset({int, float, np.float16, np.float32, np.float64, np.ndarray})
_CONTAINERS = (list, tuple, dict, set, frozenset, deque, str, bytes, bytearray, range)
# Modules whose objects hold values, and compute none.
_ONLY_HOLD = frozenset({"builtins", "collections", "typing", "types", "enum", "pathlib"})
_COMPARISONS = frozenset("eq ne lt le gt ge".split())
_SCALAR_PARTS = frozenset({"real", "imag"})
_ARRAY_ITERATORS = (type(iter(np.empty(0))), reversed)
_BARS = ("tqdm.std", "tqdm.asyncio", "tqdm.auto", "tqdm.notebook")
_DEEPEST_WRAPPER = 5
_HELD_AS_DATA = (float, np.generic, np.ndarray, list, tuple, dict)


class Planner:
    def __init__(self, make_probe: copies.ProbeMaker) -> None:
        self._make_probe = make_probe

    def call(
        self, tracer: Tracer, site: Site, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Plan:
        if type(func) is partial:
            merged = {**func.keywords, **kwargs}
            return self.call(tracer, site, func.func, (*func.args, *args), merged)
        if tracer.fuel is not None and (source := python_source(func)):
            func = source
        tracer.attach_imported()
        for each in (func, *args):
            self.meet(tracer, each if is_a(each, type) else type(each))
        # Asking any other callable object for an attribute could run its code.
        may_be_asked = type(class_member(func, "__call__")) is not FunctionType or any(
            is_array_library(str(each.__module__)) for each in type(func).__mro__
        )
        for watcher in tracer.watchers if may_be_asked else ():
            if plan := watcher.plan_call(site, func, args, kwargs):
                choices.counted(tracer, site, [x for x in args if is_a(x, np.integer)])
                return plan
        return (
            self._users_call(tracer, site, func, args, kwargs)
            or (may_be_asked and PythonCall(self, tracer, site, func, [*args], kwargs).plan())
            or (may_be_asked and tracer.host.plan_call(site, func, args, kwargs))
            or unknown_calls.plan(tracer, site, func, args, kwargs)
        )

    def _users_call(
        self, tracer: Tracer, site: Site, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Plan | None:
        """Plan a call of the user's own function, method, class or callable object."""
        if type(func) is MethodType:
            tracer.ran.note(func.__func__, func.__self__)
            return self._users_call(tracer, site, func.__func__, (func.__self__, *args), kwargs)
        run = partial(func, *args, **kwargs)
        if is_a(func, type):
            bases = [each for each in func.__mro__ if not tracer.is_users(each)]
            is_plain = all(package_of(x) in ("builtins", "typing", "abc", "enum") for x in bases)
            is_own = is_plain or tracer.is_users(func.__init__)
            return Plan(run) if is_own and tracer.is_users(func) else None
        if type(func) is not FunctionType:
            if tracer.is_users(class_member(func, "__call__")):
                return Plan(run)
            if package_of(func) == "functools" and self._swap(tracer, unknown_calls.wrapped(func)):
                return Plan(run)  # a cache
            return None
        if "__wrapped__" in vars(func):
            if author_of(func.__code__.co_filename) is Author.TENSORLENS:
                return Plan(run)  # a tracked function plans its own call
            if func.__globals__.get("__name__") == "contextlib":
                return Plan(run) if self._swap(tracer, vars(func)["__wrapped__"]) else None
        if not tracer.is_users(func):
            return None
        if code := self._rewritten(tracer, func):
            return Plan(partial(copies.with_code(func, code), *args, **kwargs))
        remark = (
            f"the source of {func.__name__} is not available or has changed since it was loaded, "
            "so only its torch operations can be watched"
        )
        plan = unknown_calls.plan(tracer, site, func, args, kwargs, remark=remark)
        plan.handed_back = tracer.recognise
        return plan

    def _rewritten(self, tracer: Tracer, function: FunctionType) -> CodeType | None:
        original = methods.own_code(function)
        code = copies.rewritten(original, original.co_filename, self._make_probe)
        tracer.admit_code(function, original, code)
        if code:
            tracer.ran.note(function)
        return code

    def meet(self, tracer: Tracer, cls: Any) -> None:
        """Watch what Python calls by itself of a class of the user's."""
        if id(cls) in tracer.classes:
            return
        tracer.classes[id(cls)] = cls
        # A metaclass that makes the instances may compile the methods, as numba's does.
        make = class_member(cls, "__call__")
        if type(make) is FunctionType and author_of_class(make.__module__) is Author.THIRD_PARTY:
            return
        if is_array_class(cls):  # its methods handle arrays that are not yet fit to be read
            return
        for base in filter(tracer.is_users, cls.__mro__):
            for member in methods.called_by_python(base):
                if not self._swap(tracer, member) and is_a(member, type):
                    self.meet(tracer, member)

    def watch_callbacks(self, tracer: Tracer, given: Sequence[Any], depth: int = 0) -> None:
        """Watch the user's functions that a library is about to call, through its wrappers."""
        for each in filter(callable, given if depth < _DEEPEST_WRAPPER else ()):
            if type(each) is FunctionType and tracer.is_users(each.__code__):
                self._swap(tracer, each)
            elif not is_a(each, type):
                self.meet(tracer, type(each))
                self.watch_callbacks(tracer, _wrapped_in(each), depth + 1)

    def _swap(self, tracer: Tracer, function: Any) -> bool:
        if type(function) is not FunctionType or not tracer.is_users(function):
            return False
        if (inner := vars(function).get("__wrapped__")) and not tracer.is_users(function.__code__):
            return self._swap(tracer, inner)
        if code := self._rewritten(tracer, function):
            methods.swap(function, code, tracer)
        return code is not None

    def operator(self, tracer: Tracer, site: Site, name: str, operands: Sequence[Any]) -> Plan:
        func = OPERATOR_FUNCTIONS[name]
        run = partial(func, *operands)
        first, last = operands[0], operands[-1]
        indexing = name in ("getitem", "setitem")
        kinds = type(first), type(last)
        if kinds[0] in _WHOLE and kinds[1] in _WHOLE:
            if "truediv" not in name and ("pow" not in name or last >= 0):
                return Plan(run)
        elif kinds[0] in _NUMPYS and kinds[1] in _NUMPYS and not indexing:
            pass  # loops repeat this by the million
        elif not indexing and (watcher := tracer.hooked.get(kinds)):
            if plan := watcher.plan_operator(run, site, name, operands):
                return plan
        elif self._is_pythons(tracer, site, name, operands):
            return Plan(run)
        elif indexing:
            parts = operands[1] if type(operands[1]) is tuple else operands[1:2]
            is_numpys = is_a(first, np.ndarray)
            counts = slice if is_numpys else (slice, np.integer)
            choices.counted(tracer, site, [x for x in parts if is_a(x, counts)])
        if plan := tracer.host.plan_operator(run, site, name, operands):
            return plan
        watcher = tracer.watcher_of(operands[:1] if indexing else operands)
        if watcher and (plan := watcher.plan_operator(run, site, name, operands)):
            if not indexing and _are_all_its(watcher, operands):
                tracer.hooked[kinds] = watcher
            return plan
        return unknown_calls.plan(tracer, site, func, operands, {})

    def _is_pythons(self, tracer: Tracer, site: Site, name: str, operands: Sequence[Any]) -> bool:
        """Whether a method of the user's or one of Python's containers carries out an operator."""
        first, last = operands[0], operands[-1]
        indexing = name in ("getitem", "setitem")
        if has_engine(first):
            return False
        for each in operands[:1] if indexing else operands:
            self.meet(tracer, type(each))
            if tracer.is_users(type(each)) and not has_engine(each):
                stem = name.removeprefix("i") if name[1:] in OPERATOR_FUNCTIONS else name
                found = [class_member(each, f"__{x}__") for x in (name, stem, f"r{stem}")]
                if any(self._swap(tracer, each) for each in found):
                    return True
        if indexing and is_a(first, _CONTAINERS):
            choices.compared(tracer, site, "index", operands[1])
        elif is_a(first, (str, bytes)) and "mod" in name:
            tracer.note_writing(site, [last])
        elif is_a(first, _CONTAINERS) and is_a(last, _CONTAINERS):
            if name in _COMPARISONS and not is_a(first, str):
                choices.compared(tracer, site, "comparison", operands)
        elif is_a(first, _CONTAINERS) and is_a(last, np.integer):
            choices.counted(tracer, site, [last])
            return False
        else:
            kinds = operands[:1] if indexing else operands
            return all(package_of(x) in _ONLY_HOLD or is_a(x, type) for x in kinds) and not any(
                is_number(x) for x in kinds
            )
        return True

    def attribute(self, tracer: Tracer, site: Site, owner: Any, name: str) -> Plan:
        run = partial(getattr, owner, name)
        if is_a(owner, (np.generic, complex)) and name in _SCALAR_PARTS:
            return tracer.host.plan_call(site, getattr(np, name), (owner,), {}) or Plan(run)
        if is_number(owner):
            return Plan(run)
        self.meet(tracer, type(owner))
        if is_a(owner, (ModuleType, type)):
            module = vars(owner).get("__name__") if is_a(owner, ModuleType) else owner.__module__
            is_constant = author_of_class(module) is not Author.USER
            return Plan(run, handed_back=tracer.admitted_number if is_constant else None)
        author = author_of_class(type(owner).__module__)
        if author is not Author.THIRD_PARTY and not is_array_library(package_of(owner)):
            return Plan(run)

        def report(value: Any) -> Any:
            member = class_member(owner, name)
            is_computed = (
                hasattr(type(member), "__get__") and type(member) is not MemberDescriptorType
            )
            if is_computed and unknown_calls.report_property(tracer, site, owner, name, value):
                return value
            if is_a(value, _HELD_AS_DATA):
                is_stored = not is_a(member, property)
                unknown_calls.report_read(tracer, site, owner, name, value, is_stored)
            return value

        return Plan(run, handed_back=report)

    def items(self, tracer: Tracer, site: Site, iterable: Any) -> Any:
        """Return what gives the same items, so that scalars taken out of an array are seen."""
        kind = type(iterable)
        array: Any
        if kind in (np.ndarray, np.memmap) and iterable.ndim == 1:
            return self.items(tracer, site, iter(iterable))
        if kind is np.flatiter or kind is np.ndenumerate:
            return map(partial(self._element, site, iterable), iterable)
        if kind in _ARRAY_ITERATORS:
            array = next(iter(iterable.__reduce__()[1]), None)
            is_array = type(array) in (np.ndarray, np.memmap) and array.ndim == 1
            return map(partial(self._element, site, iterable), iterable) if is_array else iterable
        self.meet(tracer, kind)
        array = vars(iterable).get("iterable") if kind.__module__ in _BARS else None
        if type(array) is np.ndarray and array.ndim == 1:
            return map(partial(self._nth, site, array), iterable, count())
        if (
            (held := columns(iterable))
            and len(iterable.shape) == 1
            and len(held[0][1]) == iterable.shape[0]
        ):
            return map(partial(self._nth, site, held[0][1]), iterable, count())
        if unknown_calls.is_table(tracer, iterable):
            return map(partial(_item_of_table, site, iterable), iterable)
        return iterable

    def _element(self, site: Site, iterator: Any, item: Any) -> Any:
        """Report the item that an array's own iterator has just given."""
        if active() is None:
            return item
        flat = getattr(iterator, "iter", iterator)
        if type(flat) is np.flatiter:
            array = flat.base
            index: Any = tuple(map(int, np.unravel_index(flat.index - 1, array.shape)))
        else:
            _, (array,), following = iterator.__reduce__()
            index = following + (1 if type(iterator) is reversed else -1)
        self._nth(site, array, item if flat is iterator else item[1], index)
        return item

    def _nth(self, site: Site, array: np.ndarray, item: Any, index: Any) -> Any:
        tracer = active()
        if tracer and (call := self.operator(tracer, site, "getitem", (array, index)).call):
            tracer.report(call, item)
        return item


def _are_all_its(watcher: Watcher, operands: Sequence[object]) -> bool:
    return all(type(x) in (int, float) or watcher.hears(x) for x in operands)


def _wrapped_in(func: Any) -> list[Any]:
    if is_a(func, partial):
        return [func.func, *func.args, *func.keywords.values()]
    if type(func) is MethodType:
        return [func.__func__]
    cells = (func.__closure__ or ()) if type(func) is FunctionType else ()
    held = object.__getattribute__(func, "__dict__") if type(func).__dictoffset__ else {}
    return [*held.values(), *gc.get_referents(*cells)]


def _item_of_table(site: Site, table: object, item: object) -> object:
    if tracer := active():
        unknown_calls.report_read(tracer, site, table, "iterate", item, True)
    return item


def class_member(instance: Any, name: str) -> Any:
    """Look a name up on the class without running its descriptor, which may expect an instance."""
    return next((vars(cls)[name] for cls in type(instance).__mro__ if name in vars(cls)), None)
