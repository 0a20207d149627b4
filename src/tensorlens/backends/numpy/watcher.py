"""Turn numpy calls and operators, and arithmetic on Python floats, into calls."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import repeat
from types import ModuleType
from typing import Any

import numpy as np

from tensorlens.arrays.registry import has_engine, is_a, locate
from tensorlens.backends.numpy.operators import OPERATORS
from tensorlens.core.faults import attempt
from tensorlens.core.trees import leaves
from tensorlens.operations.calls import Call, Role, Site
from tensorlens.operations.entry import Kind, Trait, Use
from tensorlens.operations.operators import Operator
from tensorlens.operations.plans import Plan, Run, Watcher
from tensorlens.tracing import choices, unknown_calls
from tensorlens.tracing.reach import peek
from tensorlens.tracing.tracer import Tracer
from tensorlens.tracing.unknown_calls import is_plain

UFUNCS: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.true_divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul,
    "lshift": np.left_shift, "rshift": np.right_shift, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "neg": np.negative, "pos": np.positive,
    "invert": np.invert, "abs": np.absolute, "eq": np.equal, "ne": np.not_equal, "lt": np.less,
    "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip
_IEEE = frozenset({np.add, np.subtract, np.multiply, np.true_divide})
_PURE_MODULES = ("numpy.core", "numpy._core", "numpy.lib", "numpy.linalg", "numpy.fft")
# By a part of their module's name. They reuse names such as `polyval` for other things.
_FAMILIES = {
    "linalg": "linalg.", "fft": "fft.", "numpy.polynomial": "polynomial.polynomial.",
    "scimath": "emath.",
}  # fmt: skip
# Of the public modules above, what reads or writes something other than its arguments.
_UNINITIALISED = frozenset(["empty", "empty_like", "ndarray"])
_READING = frozenset(
    "load loadtxt genfromtxt fromfile fromregex fromstring memmap open_memmap".split()
)
_WRITING = frozenset(
    "save savez savez_compressed savetxt tofile dump array2string array_repr array_str "
    "format_float_positional format_float_scientific".split()
)
_NO_VALUES = _WRITING | frozenset(
    "set_printoptions printoptions seterr seterrcall setbufsize info show_config show_runtime "
    "setflags flush shape ndim size isscalar iterable shares_memory may_share_memory "
    "result_type dtype finfo iinfo errstate".split()
)
_CLASSES = _UNINITIALISED | _READING | _NO_VALUES
# What depends on the bits or the precision of its operands, and so means something else in float64.
_BIT_LEVEL = frozenset(
    ["tobytes", "dumps", "byteswap", "nextafter", "spacing", "getfield", "setfield"]
)
_VIEWS = frozenset(["view", "as_strided", "frombuffer", "from_dlpack"])
_MUTATING_METHODS = frozenset({"sort", "partition", "itemset"})
_NUMBERS = frozenset({int, float, np.float16, np.float32, np.float64})
_ARRAYS = (np.ndarray, np.generic)
_SCALARS = (int, float, complex, np.number, np.bool_)


class NumpyWatcher(Watcher):
    """numpy has no hook, so it is heard only where the user's code has been rewritten."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def plan_call(
        self, site: Site, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Plan | None:
        return _plan_call(self._tracer, site, func, args, kwargs)

    def plan_operator(
        self, run: Run, site: Site, name: str, operands: Sequence[Any]
    ) -> Plan | None:
        if "item" not in name and _is_numeric(operands[0]) and _is_numeric(operands[-1]):
            return _plan_ufunc(run, site, name, operands)
        if plan := _plan_operator(run, site, name, operands):
            return plan
        # With another library's array, numpy may still carry it out.
        has_array = is_a(operands[0], np.ndarray) or is_a(operands[-1], np.ndarray)
        other = has_array and self._tracer.watcher_of(operands)
        is_mixed = other and not other.outranks_host
        return _plan_ufunc(run, site, name, operands) if is_mixed and "item" not in name else None


def _is_numeric(x: Any) -> bool:
    return type(x) in _NUMBERS or (type(x) is np.ndarray and not x.dtype.hasobject)


def _plan_operator(run: Run, site: Site, name: str, operands: Sequence[Any]) -> Plan | None:
    first, last = operands[0], operands[-1]
    if type(first) is np.flatiter and name in ("getitem", "setitem"):
        return _plan_through_flat(run, site, name, first.base, *operands[1:])
    if name == "getitem" and (first is np.r_ or first is np.c_):
        return _plan_joining(run, site, first, last)
    scalars = is_a(first, _SCALARS) and is_a(last, _SCALARS)
    if not scalars and not (
        any(map(is_a, operands, repeat(_ARRAYS))) and all(map(is_plain, leaves(operands)))
    ):
        return None
    if name in ("getitem", "setitem"):
        if not isinstance(first, np.ndarray):
            return None
        if name == "setitem":
            return _plan_assignment(run, site, *operands)
        return Plan(run, Call(OPERATORS.get(name), operator.getitem, operands, {}, site))
    if not scalars and isinstance(first, list) and name in ("iadd", "imul"):
        return None
    return _plan_ufunc(run, site, name, operands)


def _plan_joining(run: Run, site: Site, joiner: Any, parts: object) -> Plan | None:
    """Only of arrays and numbers: a slice or a string there computes, or changes the meaning."""
    if not all(is_a(x, (np.ndarray, *_SCALARS)) and is_plain(x) for x in leaves(parts)):
        return None
    joins = OPERATORS.get("concatenate", "r_" if joiner is np.r_ else "c_")
    return Plan(run, Call(joins, joiner.__getitem__, (parts,), {}, site))


def _plan_through_flat(run: Run, site: Site, name: str, *operands: Any) -> Plan | None:
    def through_flat(array: Any, *rest: Any) -> Any:
        return getattr(operator, name)(array.flat, *rest)

    if not all(map(is_plain, leaves(operands))):
        return None
    call = Call(OPERATORS.get(name), through_flat, operands, {}, site)
    if name == "setitem":
        call.mutates = call.overwrites = operands[:1]
    return Plan(run, call)


def _plan_ufunc(run: Run, site: Site, name: str, operands: Sequence[Any]) -> Plan:
    known, ufunc, is_ieee, is_in_place = _ufunc_for(name)
    call = Call(known, ufunc, operands, {}, site)
    call.is_ieee = is_ieee
    if is_in_place and isinstance(operands[0], np.ndarray):
        call.overwrites = operands[:1]
    return Plan(run, call)


@cache
def _ufunc_for(name: str) -> tuple[Operator, np.ufunc, bool, bool]:
    ufunc = UFUNCS.get(name) or UFUNCS[name[1:]]
    return OPERATORS.get(ufunc.__name__), ufunc, ufunc in _IEEE, name not in UFUNCS


def _plan_assignment(run: Run, site: Site, array: Any, index: Any, value: Any) -> Plan:
    parts = index if isinstance(index, tuple) else (index,)
    if all(
        each is None
        or each is ...
        or type(each) in (int, slice, str)
        or isinstance(each, np.integer)
        for each in parts
    ):
        # Only the elements written take part, so filling an array one by one stays linear.
        try:
            target = array[index if isinstance(index, str) else _keeping_a_view(parts)]
        except (IndexError, TypeError, ValueError):
            return Plan(run)  # the real assignment raises
        call = Call(OPERATORS.get("asarray", "assign"), np.asarray, (value,), {}, site)
    else:
        target = array
        call = Call(OPERATORS.get("setitem"), operator.setitem, (array, index, value), {}, site)
        call.mutates = [array]
    call.overwrites = [target]
    return Plan(run, call, result=None if call.mutates else lambda _: target)


def _keeping_a_view(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    """With an ellipsis, even a single element is a view and not a scalar."""
    return parts if any(each is ... for each in parts) else (*parts, ...)


def _plan_call(
    tracer: Tracer, site: Site, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Plan | None:
    described = describe(func, args)
    if described is None:
        return None
    name, unbound, operands = described
    run = partial(func, *args, **kwargs)
    if name in _NO_VALUES:
        if name in _WRITING:
            tracer.writers.add(site)
        return Plan(run)
    call = Call(OPERATORS.get(name), unbound, operands, dict(kwargs), site)
    if name.startswith("random."):
        call.role = Role.RANDOM
        call.overwrites = args[:1] if name == "random.shuffle" else leaves(kwargs.get("out", ()))
        return Plan(run, call)
    if name == "resize" and unbound is not func:
        # numpy refuses while anything else refers to the array, so no plan may hold it.
        tracer.report(Call(OPERATORS.get(name), None, operands, {}, site, Role.RESIZE), None)
        return Plan(run)
    is_of_array = bool(operands) and has_engine(operands[0])
    if name in _UNINITIALISED or (name in _VIEWS and is_of_array):
        call.role = Role.VIEW if name in _VIEWS else Role.SOURCE
        return Plan(run, call)
    if name in _READING or name in _VIEWS:
        return unknown_calls.plan(tracer, site, func, args, kwargs)
    call.args = operands = [list(x) if type(x) is deque else x for x in operands]
    data = leaves((operands, kwargs))
    if name in _BIT_LEVEL or not all(is_plain(x) or tracer.watcher_of([x]) for x in data):
        return unknown_calls.plan(tracer, site, func, args, kwargs)
    if (
        call.operator.kind is Kind.CAST
        and tracer.writers
        and any(map(_is_text, peek(operands[:1])))
    ):
        return unknown_calls.plan(tracer, site, func, args, kwargs)
    _separate_destinations(call, is_method=unbound is not func)
    call.is_ieee = type(func) is np.ufunc and func in _IEEE and not call.kwargs

    def note_destination(result: Any) -> Any:
        """Outside ufuncs, an `out` given by position shows only by coming back."""
        if isinstance(result, np.ndarray) and any(result is each for each in call.args[1:]):
            call.mutates = call.overwrites = [result]
        if _is_text(result) and not all(map(_is_text, data[:1])):
            tracer.writers.add(site)
        if is_of_array and not call.overwrites and any(is_a(x, _ARRAYS) for x in data[1:]):
            parts = (x for x in peek(result) if is_a(x, np.ndarray) and is_a(data[0], np.ndarray))
            if any(np.may_share_memory(x, data[0]) for x in parts):
                choices.counted(tracer, site, data[1:])  # a view has no twin of its own to differ
        if call.operator.has(Trait.SHAPED_BY_VALUES) and _is_view_of(result, data):
            return result.copy()  # a view is no step, but the size of this one is a choice
        return result

    return Plan(run, call, result=note_destination)


def _is_view_of(result: Any, operands: Sequence[Any]) -> bool:
    """By the buffer's owner, since a view that `trim_zeros` has left empty shares no bytes."""
    at = locate(result) if is_a(result, np.ndarray) else None
    given = (locate(x) for x in operands if is_a(x, np.ndarray))
    return at is not None and any(x and x.owner is at.owner for x in given)


def _is_text(value: Any) -> bool:
    return is_a(value, (str, bytes)) or (is_a(value, np.ndarray) and value.dtype.kind in "SUT")


def describe(func: Any, args: Any) -> tuple[str, Any, Sequence[Any]] | None:
    """Return the name of a numpy callable, with a form that takes every operand as an argument."""
    if isinstance(func, np.ufunc):
        # np.frompyfunc makes a ufunc that runs arbitrary code.
        return None if all("O" in each for each in func.types) else (func.__name__, func, args)
    owner = getattr(func, "__self__", None)
    name = getattr(func, "__name__", None)
    if not isinstance(name, str):
        return None
    if isinstance(owner, np.ufunc):
        return describe(owner, args) and (f"{owner.__name__}.{name}", func, args)
    if isinstance(owner, np.ndarray | np.generic):
        return (name, _method(name), (owner, *args))
    if isinstance(func, type):
        if issubclass(func, np.generic):
            return ("astype", _method("astype"), (args[0], func)) if len(args) == 1 else None
        return (name, func, args) if name in _CLASSES and _is_numpys(func) else None
    module = str(getattr(func if owner is None else type(owner), "__module__", ""))
    if module.startswith("numpy.random") or str(getattr(func, "__module__", "")).startswith(
        "numpy.random"
    ):
        return f"random.{name}", func, args
    # A method of any other numpy object has state that its arguments do not show.
    is_function = isinstance(owner, ModuleType | None) and not isinstance(func, np.vectorize)
    if not is_function or not _is_numpys(func):
        return None
    family = next((prefix for part, prefix in _FAMILIES.items() if part in func.__module__), "")
    return family + name, func, args


def _is_numpys(func: Any) -> bool:
    module = str(getattr(func, "__module__", ""))
    return module in ("numpy", "numpy.polynomial.polynomial") or module.startswith(_PURE_MODULES)


def _method(name: str) -> Callable[..., Any]:
    def call(array: Any, *args: Any, **kwargs: Any) -> Any:
        return attempt(getattr(np.asarray(array), name), *args, **kwargs)

    return call


def _separate_destinations(call: Call, is_method: bool) -> None:
    """Record what the call writes to, and take `out` away where it is only a destination."""
    name, func, kwargs = call.operator.name, call.func, call.kwargs
    if isinstance(func, np.ufunc) and len(call.args) > func.nin:
        kwargs["out"] = tuple(call.args[func.nin :])
        call.args = call.args[: func.nin]
    destinations = [each for each in leaves(kwargs.get("out")) if each is not None]
    in_place = (
        call.operator.has(Use.TARGET)
        or name.endswith(".at")
        or (is_method and name in _MUTATING_METHODS)
        or (name == "nan_to_num" and kwargs.get("copy") is False)
        or kwargs.get("overwrite_input")
    )
    if in_place:
        call.mutates = call.overwrites = leaves((call.args, kwargs))[:1]
    elif destinations and isinstance(func, np.ufunc) and "where" in kwargs:
        call.mutates = call.overwrites = destinations
    else:
        kwargs.pop("out", None)
        call.overwrites = destinations
