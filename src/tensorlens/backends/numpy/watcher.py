"""Turn numpy calls and operators, and arithmetic on Python floats, into operations."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from tensorlens.core.trees import leaves
from tensorlens.operations.calls import Call, Role, Site
from tensorlens.tracing import unknown_calls
from tensorlens.tracing.tracer import Plan, Tracer

_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.true_divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul,
    "lshift": np.left_shift, "rshift": np.right_shift, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "neg": np.negative, "pos": np.positive,
    "invert": np.invert, "abs": np.absolute, "eq": np.equal, "ne": np.not_equal, "lt": np.less,
    "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip
_PURE_MODULES = ("numpy.core", "numpy._core", "numpy.lib", "numpy.linalg", "numpy.fft")
# Of the public modules above, what reads or writes something other than its arguments.
_SOURCES = frozenset(
    "empty empty_like ndarray load loadtxt genfromtxt fromfile fromregex fromstring memmap "
    "open_memmap".split()
)
_NO_VALUES = frozenset(
    "save savez savez_compressed savetxt tofile dump set_printoptions printoptions seterr "
    "seterrcall setbufsize info show_config show_runtime setflags flush shape ndim size "
    "isscalar iterable shares_memory may_share_memory array2string array_repr array_str "
    "result_type format_float_positional format_float_scientific dtype finfo iinfo errstate".split()
)
# What depends on the bits or the precision of its operands, and so means something else in float64.
_BIT_LEVEL = frozenset(
    ["tobytes", "dumps", "byteswap", "nextafter", "spacing", "getfield", "setfield"]
)
_VIEWS = frozenset(["view", "as_strided", "frombuffer", "from_dlpack"])
_MUTATORS = frozenset(
    "copyto put place putmask put_along_axis fill_diagonal fill itemset setitem".split()
)
_MUTATING_METHODS = frozenset({"sort", "partition"})
_PLAIN = (
    int, float, complex, str, bytes, slice, range, type, type(None), type(...),
    np.generic, np.dtype,
)  # fmt: skip
_SCALARS = (int, float, complex, np.number, np.bool_)


def is_plain(value: Any) -> bool:
    """Whether numpy treats this as data, with none of the user's code or another library's."""
    if isinstance(value, np.ndarray):
        return type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject
    return isinstance(value, _PLAIN)


def plan_operator(
    run: Callable[[], Any], site: Site, name: str, operands: Sequence[Any]
) -> Plan | None:
    first, last = operands[0], operands[-1]
    if isinstance(first, np.flatiter) and name in ("getitem", "setitem"):
        return _plan_through_flat(run, site, name, first.base, *operands[1:])
    scalars = isinstance(first, _SCALARS) and isinstance(last, _SCALARS)
    if not scalars and not (
        any(isinstance(each, np.ndarray | np.generic) for each in operands)
        and all(map(is_plain, leaves(operands)))
    ):
        return None
    if name in ("getitem", "setitem"):
        if not isinstance(first, np.ndarray):
            return None
        if name == "setitem":
            return _plan_assignment(run, site, *operands)
        return Plan(run, Call(name, "numpy", operator.getitem, operands, {}, site))
    if not scalars and isinstance(first, list) and name in ("iadd", "imul"):
        return None
    return plan_ufunc(run, site, name, operands)


def _plan_through_flat(
    run: Callable[[], Any], site: Site, name: str, *operands: Any
) -> Plan | None:
    def through_flat(array: Any, *rest: Any) -> Any:
        return getattr(operator, name)(array.flat, *rest)

    if not all(map(is_plain, leaves(operands))):
        return None
    operation = Call(name, "numpy", through_flat, operands, {}, site)
    if name == "setitem":
        operation.mutates = operation.overwrites = operands[:1]
    return Plan(run, operation)


def plan_ufunc(run: Callable[[], Any], site: Site, name: str, operands: Sequence[Any]) -> Plan:
    ufunc = _UFUNCS.get(name) or _UFUNCS[name[1:]]
    operation = Call(ufunc.__name__, "numpy", ufunc, operands, {}, site)
    if name not in _UFUNCS and isinstance(operands[0], np.ndarray):
        operation.overwrites = operands[:1]
    return Plan(run, operation)


def _plan_assignment(
    run: Callable[[], Any], site: Site, array: Any, index: Any, value: Any
) -> Plan:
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
        operation = Call("assign", "numpy", np.asarray, (value,), {}, site)
    else:
        target = array
        operation = Call("setitem", "numpy", operator.setitem, (array, index, value), {}, site)
        operation.mutates = [array]
    operation.overwrites = [target]
    return Plan(run, operation, result=None if operation.mutates else lambda _: target)


def _keeping_a_view(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    """With an ellipsis, even a single element is a view and not a scalar."""
    return parts if any(each is ... for each in parts) else (*parts, ...)


def plan_call(tracer: Tracer, site: Site, func: Any, args: Any, kwargs: Any) -> Plan | None:
    described = _describe(func, args)
    if described is None:
        return None
    name, unbound, operands = described
    run = partial(func, *args, **kwargs)
    if name in _NO_VALUES:
        return Plan(run)
    operation = Call(name, "numpy", unbound, operands, dict(kwargs), site)
    if name.startswith("random."):
        operation.role = Role.RANDOM
        operation.overwrites = (
            args[:1] if name == "random.shuffle" else leaves(kwargs.get("out", ()))
        )
        return Plan(run, operation)
    if name == "resize" and unbound is not func:
        # numpy refuses while anything else refers to the array, so no plan may hold it.
        tracer.report(Call(name, "numpy", None, operands, {}, site, Role.VIEW), None)
        return Plan(run)
    if args and type(args[0]) in tracer.opaque_types and name in ("frombuffer", "fromstring"):
        return unknown_calls.plan(tracer, site, func, args, kwargs)
    if name in _SOURCES or name in _VIEWS:
        operation.role = Role.SOURCE if name in _SOURCES else Role.VIEW
        return Plan(run, operation)
    data = leaves((operands, kwargs))
    if name in _BIT_LEVEL or not all(is_plain(x) or tracer.watcher_of([x]) for x in data):
        return unknown_calls.plan(tracer, site, func, args, kwargs)
    _separate_destinations(operation, is_method=unbound is not func)

    def note_destination(result: Any) -> Any:
        """Outside ufuncs, an `out` given by position shows only by coming back."""
        if isinstance(result, np.ndarray) and any(result is each for each in operation.args[1:]):
            operation.mutates = operation.overwrites = [result]
        return result

    return Plan(run, operation, result=note_destination)


def _describe(func: Any, args: Any) -> tuple[str, Any, Sequence[Any]] | None:
    """Return the name of a numpy callable, with a form that takes every operand as an argument."""
    if isinstance(func, np.ufunc):
        # np.frompyfunc makes a ufunc that runs arbitrary code.
        return None if all("O" in each for each in func.types) else (func.__name__, func, args)
    owner = getattr(func, "__self__", None)
    name = getattr(func, "__name__", None)
    if not isinstance(name, str):
        return None
    if isinstance(owner, np.ufunc):
        return _describe(owner, args) and (f"{owner.__name__}.{name}", func, args)
    if isinstance(owner, np.ndarray | np.generic):
        return (name, _method(name), (owner, *args))
    if isinstance(func, type):
        if issubclass(func, np.generic):
            return ("astype", _method("astype"), (args[0], func)) if len(args) == 1 else None
        return (name, func, args) if name in _SOURCES | _NO_VALUES and _is_numpys(func) else None
    module = str(getattr(func if owner is None else type(owner), "__module__", ""))
    if module.startswith("numpy.random") or str(getattr(func, "__module__", "")).startswith(
        "numpy.random"
    ):
        return f"random.{name}", func, args
    # A method of any other numpy object has state that its arguments do not show.
    is_function = isinstance(owner, ModuleType | None) and not isinstance(func, np.vectorize)
    if not is_function or not _is_numpys(func):
        return None
    family = next((f"{part}." for part in ("linalg", "fft") if part in func.__module__), "")
    return family + name, func, args


def _is_numpys(func: Any) -> bool:
    module = str(getattr(func, "__module__", ""))
    return module in ("numpy", "numpy.polynomial.polynomial") or module.startswith(_PURE_MODULES)


def _method(name: str) -> Callable[..., Any]:
    def call(array: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(np.asarray(array), name)(*args, **kwargs)

    return call


def _separate_destinations(operation: Call, is_method: bool) -> None:
    """Record what the call writes to, and take `out` away where it is only a destination."""
    name, func, kwargs = operation.name, operation.func, operation.kwargs
    if isinstance(func, np.ufunc) and len(operation.args) > func.nin:
        kwargs["out"] = tuple(operation.args[func.nin :])
        operation.args = operation.args[: func.nin]
    destinations = [each for each in leaves(kwargs.get("out")) if each is not None]
    in_place = (
        name in _MUTATORS
        or name.endswith(".at")
        or (is_method and name in _MUTATING_METHODS)
        or (name == "nan_to_num" and kwargs.get("copy") is False)
        or kwargs.get("overwrite_input")
    )
    if in_place:
        operation.mutates = operation.overwrites = leaves((operation.args, kwargs))[:1]
    elif destinations and isinstance(func, np.ufunc) and "where" in kwargs:
        operation.mutates = operation.overwrites = destinations
    else:
        kwargs.pop("out", None)
        operation.overwrites = destinations
