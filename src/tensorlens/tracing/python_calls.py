"""Plans for Python's own functions.

Python's function does the work. Where it is known to iterate over an argument or to call one, it
gets one that hands on the very same items and results, and reports them.
"""

from __future__ import annotations

import collections
import copy
import functools
import heapq
import io
import itertools as it
import math
import operator
import random
import statistics
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodWrapperType
from typing import Any, Protocol

import numpy as np

from tensorlens.arrays.registry import has_engine, is_a, locate
from tensorlens.core.trees import leaves
from tensorlens.operations.calls import Call, Role, Site
from tensorlens.operations.plans import Plan
from tensorlens.tracing import choices, unknown_calls
from tensorlens.tracing.reach import peek
from tensorlens.tracing.sites import package_of
from tensorlens.tracing.tracer import Tracer, active, host_operator
from tensorlens.tracing.unknown_calls import is_number, is_plain, owner_of


def whole_part(x: Any) -> Any:
    return np.asarray(x).reshape(()).astype(np.int64)


_SCALARS = (int, float, complex, np.number, np.bool_)
_CONVERSIONS: dict[Any, Callable[..., Any]] = {
    float: lambda x: np.asarray(x).reshape(()),
    int: whole_part,
    complex: complex,
    round: round,
    divmod: divmod,
}
# The positions of the arguments that are iterated over, and of the one that is called.
_FIRST, _SECOND = slice(0, 1), slice(1, 2)
_FILTERS = (filter, it.filterfalse, it.takewhile, it.dropwhile)
_TAKES: dict[Any, tuple[slice, int | None]] = {
    **dict.fromkeys((list, tuple, enumerate, collections.deque, it.islice), (_FIRST, None)),
    **dict.fromkeys((it.cycle, it.tee, it.pairwise, it.combinations), (_FIRST, None)),
    **dict.fromkeys((it.permutations, it.combinations_with_replacement), (_FIRST, None)),
    **dict.fromkeys((zip, it.chain, it.product, it.zip_longest, it.compress), (slice(None), None)),
    **dict.fromkeys(_FILTERS, (_SECOND, 0)),
    **dict.fromkeys((functools.reduce, it.starmap), (_SECOND, 0)),
    map: (slice(1, None), 0),
    it.accumulate: (_FIRST, 1),
}
# Functions of all the numbers that an iterable gives: their names, and numpy's equivalents.
_TOTALS: dict[Any, tuple[str, Callable[..., Any]]] = {
    math.fsum: ("math.fsum", math.fsum),
    math.prod: ("math.prod", math.prod),
    statistics.fmean: ("mean", np.mean),
    statistics.mean: ("mean", np.mean),
    min: ("min", np.min),
    max: ("max", np.max),
}
_HASHING = (set, frozenset, collections.Counter, it.groupby, hash)
_WRITING = (str, repr, ascii, format, print, bytes, bytearray, memoryview)
_COUNTING = (range, slice, chr, operator.index, it.islice, it.repeat, it.count)
_LOOKUPS = frozenset("add get pop insert setdefault discard remove index count fromkeys".split())
# These compute no floats, so any that come out of them unannounced are unchecked.
_HARMLESS_MODULES = frozenset(
    "builtins logging warnings inspect sys typing collections _collections itertools io _io "
    "functools re _warnings contextlib dataclasses weakref _weakref gc IPython types".split()
)
_SLOTS = (MethodWrapperType, type(float.__lt__), type(float.hex))
_BAR_TEXTS = ("write", "set_description", "set_postfix")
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


@dataclass(slots=True)
class PythonCall:
    planner: Planning
    tracer: Tracer
    site: Site
    func: Any
    args: list[Any]
    kwargs: dict[str, Any]

    def plan(self) -> Plan | None:
        func, owner = self.func, owner_of(self.func)
        if type(func) in (type, BuiltinFunctionType, FunctionType) and func in _PLANS:
            return _PLANS[func](self)
        if is_a(owner, random.Random):
            return self._draw()
        if type(func) in _SLOTS:
            own = [func.__self__] if type(func) is MethodWrapperType else self.args[:1]
            if any(map(is_number, own)):
                return unknown_calls.plan(self.tracer, self.site, func, self.args, self.kwargs)
        module = package_of(owner)
        if module == "tqdm" or self._is_console(owner):
            return self._display()
        if module == "math":
            return self._arithmetic()
        if module in ("_heapq", "_bisect"):
            choices.compared(self.tracer, self.site, func.__name__, self.args)
            return self._as_it_is()
        if module not in _HARMLESS_MODULES or is_number(owner):
            return None
        name = getattr(func, "__name__", "")
        if name in _MAGICS:
            return self._from_text()
        if is_a(owner, (str, bytes)) or module in ("logging", "_io"):
            return self._writing()
        if name == "sort" and is_a(owner, list):
            return self._ordering(list.copy(owner))
        if name in ("update", "subtract") and type(owner) is collections.Counter:
            return self._tally(owner, "add" if name == "update" else "sub")
        if name == "most_common" and is_a(owner, dict):
            choices.ordered(self.tracer, self.site, sorted, list(dict.values(owner)), True)
        elif name in ("extend", "from_iterable") and self.args and not is_a(owner, bytearray):
            rows = self._items(self.args[0])
            self.args[0] = map(self._items, rows) if owner is it.chain else rows
        elif name in _LOOKUPS:
            is_search = name in ("index", "count", "remove")
            choices.compared(self.tracer, self.site, name, (self.args[:1], is_search and owner))
        return self._as_it_is()

    def _as_it_is(self, call: Call | None = None, **rest: Any) -> Plan:
        return Plan(partial(self.func, *self.args, **self.kwargs), call, **rest)

    def _call(self, name: str, func: Any, args: Any, role: Role = Role.PURE) -> Call:
        return Call(host_operator(name), func, args, {}, self.site, role)

    def _items(self, iterable: Any) -> Any:
        tracer = active()
        return self.planner.items(tracer, self.site, iterable) if tracer else iterable

    def _watched(self, func: Any) -> Any:
        return partial(_call_back, self.planner, self.site, func) if callable(func) else func

    def _tap(self, hear: Callable[[Any], object], at: int = 0) -> None:
        """Hear each item of an argument as Python takes it. It must have no other use for it."""
        if self.args[at:] and any("__iter__" in vars(x) for x in type(self.args[at]).__mro__):
            self.args[at] = map(partial(_passed_on, hear), self._items(self.args[at]))

    def _iterating(self) -> Plan:
        (iterated, called), args = _TAKES[self.func], self.args
        choices.counted(self.tracer, self.site, args[1:] if self.func is it.islice else ())
        if self.func is it.accumulate and len(args) == 1:
            self.kwargs = {
                **self.kwargs,
                "func": self._watched(self.kwargs.get("func") or operator.add),
            }
        args[iterated] = map(self._items, args[iterated])
        if called is not None and called < len(args):
            args[called] = self._watched(args[called])
        if (
            self.func in _FILTERS
            and args
            and (callable(args[0]) or (args[0] is None and self.func in _FILTERS[:2]))
        ):
            args[0] = partial(_holds, self._watched(bool), args[0])
        elif self.func is it.compress:
            args[1:2] = [map(self._watched(bool), each) for each in args[1:2]]
        return self._as_it_is()

    def _next(self) -> Plan:
        if self.args and (watched := self._items(self.args[0])) is not self.args[0]:
            self.args[0] = watched if hasattr(self.args[0], "__next__") else self.args[0]
        return self._as_it_is()

    def _sum(self) -> Plan:
        start = [*self.args[1:], *map(self.kwargs.get, self.kwargs.keys() & {"start"})]
        if len(self.args) + len(self.kwargs) != 1 + len(start) or len(start) > 1:
            return self._as_it_is()
        if not all(is_a(each, int) or is_number(each) for each in start):
            return self._as_it_is()
        return Plan(partial(self._add_up, self.args[0], *start))

    def _add_up(self, iterable: Any, start: Any = 0) -> Any:
        """Add one item at a time. Plain numbers go to `sum`, which compensates from 3.12 on."""
        items, numbers, rest = iter(self._items(iterable)), [], []
        for item in items:
            if type(item) not in (int, float, bool) or type(start) not in (int, float):
                rest.append(item)
                break
            numbers.append(item)
        total = sum(numbers, start)
        if numbers and type(total) is float:
            self.tracer.report(self._call("sum", np.sum, ([start, *numbers],)), total)
        for item in it.chain(rest, items):
            total = _call_back(self.planner, self.site, operator.add, total, item)
        return total

    def _total(self) -> Plan | None:
        func, tracer = self.func, self.tracer
        if func in (min, max) and self.kwargs.get("key") is not None:
            return self._ordering([])
        if func not in (min, max) and len(self.args) != 1 + bool(self.kwargs.keys() - {"start"}):
            return None
        seen = [*self.args] if len(self.args) > 1 else []
        seen += [self.kwargs["start"]] if "start" in self.kwargs else []
        if len(self.args) == 1:
            self._tap(lambda item: seen.append(None if has_engine(item) else item))

        def finish(result: Any) -> Any:
            if not all(is_a(each, _SCALARS) for each in seen):
                choices.ordered(tracer, self.site, func, seen * (func in (min, max)), False)
            elif is_a(result, _SCALARS) and any(map(is_number, [result, *seen])) and seen:
                # Twins go by identity, and the twin may pick another item.
                own = _equal_copy(result) if any(result is each for each in seen) else result
                tracer.report(self._call(*_TOTALS[func], (seen,)), own)
                ledger = tracer.ledger
                if ledger and (ledger.differ(own, result) or any(map(ledger.is_doubtful, seen))):
                    return own
            return result

        return self._as_it_is(handed_back=finish)

    def _collecting(self) -> Plan | None:
        """`np.fromiter` of an iterator."""
        if not self.args or not hasattr(type(self.args[0]), "__next__"):
            return None
        seen: list[Any] = []
        self._tap(seen.append)

        def finish(result: Any) -> Any:
            if all(map(is_plain, leaves(seen))):
                self.tracer.report(self._call("array", np.array, (seen, result.dtype)), result)
            return result

        return self._as_it_is(handed_back=finish)

    def _ordering(self, keys: list[Any] | None = None) -> Plan:
        func, seen = self.func, keys or []
        at = int(func in (heapq.nlargest, heapq.nsmallest))
        choices.counted(self.tracer, self.site, self.args[:at])
        if len(self.args) == at + 1:
            given = self.args[at]
            self.args[at] = self._items(given)
            if at and package_of(given) in ("builtins", "numpy") and hasattr(given, "__len__"):
                seen = self.args[at] = list(self.args[at])  # heapq picks its way by the length
        if callable(key := self.kwargs.get("key")):
            seen, watched = [], self._watched(key)
            self.kwargs = {**self.kwargs, "key": lambda x: _passed_on(seen.append, watched(x))}
        elif (at or func is sorted) and not seen:
            seen = []
            self._tap(seen.append, at)
        reverse = func is heapq.nlargest or self.kwargs.get("reverse") is True

        def finish(_: object) -> None:
            choices.ordered(self.tracer, self.site, func, seen, reverse)

        return self._as_it_is(handed_back=partial(_passed_on, finish))

    def _hashing(self) -> Plan:
        if self.func is hash:
            choices.compared(self.tracer, self.site, "hash", self.args)
        elif not self.args or is_a(self.args[0], (set, frozenset, Mapping)):
            pass  # its keys have been hashed before, and Python copies it as a whole
        elif any(map(is_number, peek(self.args[0]))) or _is_lazy(self.args[0]):
            self._tap(partial(_choosing, choices.compared, self.site, self.func.__name__))
        return self._as_it_is()

    def _tally(self, counter: Any, name: str) -> Plan:
        """A counter adds up by itself, so its steps are reported afterwards."""
        given, tracer = self.args[0] if self.args else self.kwargs, self.tracer
        if not is_a(given, Mapping):
            return self._hashing()
        pairs = dict.items(given) if is_a(given, dict) else ()
        terms = [(key, (counter[key], x)) for key, x in pairs if type(key) in (str, int)]

        def report(_: object) -> None:
            for key, pair in terms:
                is_new = all(is_a(x, _SCALARS) for x in pair) and counter[key] is not pair[1]
                if is_new and (call := self.planner.operator(tracer, self.site, name, pair).call):
                    tracer.report(call, counter[key])

        return self._as_it_is(handed_back=partial(_passed_on, report))

    def _testing(self) -> Plan:
        if self.func is bool:
            for each in self.args:
                choices.tested(self.tracer, self.site, each)
        else:
            self._tap(partial(_choosing, choices.tested, self.site))
        return self._as_it_is()

    def _counting(self) -> Plan:
        choices.counted(self.tracer, self.site, self.args[self.func is it.repeat :])
        return self._as_it_is()

    def _writing(self) -> Plan:
        owner = owner_of(self.func)
        prints = self.func is print or package_of(owner) == "tqdm"
        stream = self.kwargs.get("file", sys.stdout) if prints else owner
        if self._is_console(stream) or package_of(owner) == "logging":
            self.tracer.writers.discard(self.site)  # what this line has formatted is only shown
        else:
            self.tracer.note_writing(self.site, [*self.args, *self.kwargs.values()])
        return self._as_it_is()

    def _is_console(self, stream: object) -> bool:
        return any(stream is x for x in self.tracer.consoles) and not is_a(stream, io.StringIO)

    def _display(self) -> Plan | None:
        """A call of the console or of a progress bar, which computes nothing."""
        if is_a(self.func, type):
            self.tracer.tainted.add("tqdm")
            return self._as_it_is()
        return (
            self._writing() if getattr(self.func, "__name__", "").startswith(_BAR_TEXTS) else None
        )

    def _from_text(self) -> Plan:
        call = self._call(self.func.__name__, None, (), Role.ESCAPE)
        call.remark = "it runs code from a string, of which only torch's operations can be watched"
        self.tracer.writers.add(self.site)
        return self._as_it_is(call)

    def _draw(self) -> Plan:
        name = self.func.__name__
        if name in ("choice", "choices", "sample", "shuffle") and self.args:
            population = self.args[0]
            if is_a(population, (list, tuple, collections.deque)):  # whose items keep their twins
                weights = self.args[1:], self.kwargs
                choices.compared(self.tracer, self.site, f"random.{name}", weights)
                call = self._call(f"random.{name}", None, (), Role.RANDOM)
                return self._as_it_is(call, result=lambda _: None)
        return self._as_it_is(self._call(f"random.{name}", None, peek(self.args), Role.RANDOM))

    def _operator(self) -> Plan | None:
        if self.kwargs or len(self.args) != (1 if _AS_OPERATOR[self.func] in ("neg", "abs") else 2):
            return None
        return self.planner.operator(self.tracer, self.site, _AS_OPERATOR[self.func], self.args)

    def _copy(self) -> Plan | None:
        """It runs unwatched, since a library may copy the bytes without their dtype."""
        if len(self.args) != 1 or self.kwargs:
            return None
        original, tracer = self.args[0], self.tracer
        if self.func is copy.copy:
            is_copied = is_a(original, (np.ndarray, np.generic)) and is_plain(original)
            return self._as_it_is(self._call("copy", np.asarray, self.args) if is_copied else None)
        memo: dict[int, Any] = {}

        def report(_: object) -> None:
            buffers = set()
            for each in filter(is_number, memo.get(id(memo), ())):
                call, made = self._call("copy", np.asarray, (each,)), memo[id(each)]
                if at := locate(made):  # the copies of views may share a buffer again
                    call.overwrites = [made] * (id(at.owner) in buffers)
                    buffers.add(id(at.owner))
                tracer.report(call, made)

        run = partial(tracer.tell, copy.deepcopy, original, memo)
        return Plan(run, handed_back=partial(_passed_on, report))

    def _arithmetic(self) -> Plan | None:
        func, args, tracer = self.func, self.args, self.tracer
        if func in _CONVERSIONS and (watcher := tracer.watcher_of(args)):
            return watcher.plan_hooked(self._as_it_is().run, args)
        if func in (int, round, divmod) and not any(map(is_number, args)):
            is_text = any(is_a(each, (str, bytes)) for each in args)
            if is_text and tracer.writers and id(args[0]) not in tracer.texts:
                choices.compared(tracer, self.site, "int of text", tracer.written)
            return self._as_it_is() if is_text or not args or is_a(args[0], int) else None
        operands = leaves(args)
        if func in _CONVERSIONS and operands and all(map(tracer.is_users, operands)):
            return self._as_it_is()
        if any(
            is_a(x, (str, bytes)) or not (is_plain(x) or tracer.watcher_of([x])) for x in operands
        ):
            return None
        if func in _CONVERSIONS:
            name, func = func.__name__, _CONVERSIONS[func]
        else:
            is_based = func is math.log and len(args) == 2
            name = "log with a base" if is_based else f"math.{func.__name__}"
        if not args:
            return None
        return self._as_it_is(Call(host_operator(name), func, args, self.kwargs, self.site))


_PLANS: dict[Any, Callable[[PythonCall], Plan | None]] = {
    **dict.fromkeys(_COUNTING, PythonCall._counting),
    **dict.fromkeys(_TAKES, PythonCall._iterating),
    **dict.fromkeys(_TOTALS, PythonCall._total),
    **dict.fromkeys(_HASHING, PythonCall._hashing),
    **dict.fromkeys(_WRITING, PythonCall._writing),
    **dict.fromkeys(_AS_OPERATOR, PythonCall._operator),
    **dict.fromkeys(_CONVERSIONS, PythonCall._arithmetic),
    **dict.fromkeys((sorted, heapq.nlargest, heapq.nsmallest), PythonCall._ordering),
    **dict.fromkeys((bool, any, all), PythonCall._testing),
    **dict.fromkeys((eval, exec), PythonCall._from_text),
    **dict.fromkeys((copy.copy, copy.deepcopy), PythonCall._copy),
    next: PythonCall._next,
    sum: PythonCall._sum,
    np.fromiter: PythonCall._collecting,
}


def _call_back(planner: Planning, site: Site, func: Any, *args: Any) -> Any:
    """A lazy iterator may outlive the run, or move to another thread."""
    tracer = active()
    return tracer.execute(planner.call(tracer, site, func, args, {})) if tracer else func(*args)


def _holds(test: Callable[[Any], bool], predicate: Any, item: Any) -> bool:
    return test(item if predicate is None else predicate(item))


def _choosing(report: Callable[..., None], *args: Any) -> None:
    if tracer := active():
        report(tracer, *args)


def _passed_on(hear: Callable[[Any], object], item: Any) -> Any:
    hear(item)
    return item


def _is_lazy(iterable: object) -> bool:
    return hasattr(type(iterable), "__next__")


def _equal_copy(number: Any) -> Any:
    if type(number) is float and number == number:  # a NaN is found in a list by its identity
        return number * 1.0
    return number.copy() if is_a(number, np.number) and number == number else number
