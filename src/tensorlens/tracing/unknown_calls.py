"""Plans for code that cannot be seen into. It runs once, and the listener is told what it took."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tensorlens.arrays import registry
from tensorlens.core.trees import leaves
from tensorlens.operations.calls import Call, Role, Site
from tensorlens.operations.plans import Plan
from tensorlens.tracing.sites import Author, author_of, names_in
from tensorlens.tracing.tracer import Tracer, host_operator

_INERT = (int, float, complex, str, type, type(None), ModuleType, np.ndarray, np.generic, np.dtype)
# Ways to take data out of a table or the like, without computing anything.
_READERS = frozenset(["to_numpy", "__array__", "asarray", "array", "getitem", "tolist", "to_list"])
_PAST_THE_HOOKS = frozenset({"np", "tolist", "math"})
_PLAIN = (
    int, float, complex, str, bytes, slice, range, type, type(None), type(...),
    np.generic, np.dtype,
)  # fmt: skip


def is_plain(value: object) -> bool:
    """Whether numpy treats this as data, with none of the user's code or another library's."""
    if isinstance(value, np.ndarray):
        return type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject
    return isinstance(value, _PLAIN)


def plan(
    tracer: Tracer, site: Site, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Plan:
    name = args[1] if func is getattr else str(getattr(func, "__name__", type(func).__name__))
    owner = func.__self__ if hasattr(func, "__self__") else func
    operands = [owner, *args]
    taken = [*leaves((operands, kwargs)), getattr(func, "__wrapped__", None)]
    computes = any(_may_hold_floats(tracer, each, name in _READERS) for each in taken)
    remark = f"{name} is not an operation that tensorlens can redo"
    if strange := [type(x) for x in taken if _is_array_like(x) and _is_foreign_array(tracer, x)]:
        remark = f"tensorlens cannot redo operations on a {strange[0].__name__}"
    role = Role.OPAQUE if computes else Role.SOURCE
    call = Call(host_operator(name), None, operands, kwargs, site, role, remark=remark)

    def note_types(result: Any) -> Any:
        # A library with its own hook was watched inside the call, whatever wraps its results.
        if computes and not tracer.watcher_of(taken):
            for each in [result, *leaves(result)]:
                if _is_foreign(tracer, each):
                    tracer.opaque_types.add(type(each))
        return result

    return Plan(partial(func, *args, **kwargs), call, result=note_types)


def items(tracer: Tracer, site: Site, iterable: Any) -> Iterator[Any]:
    """Iterate over an object that unseen code made."""
    remark = f"the items of a {type(iterable).__name__} are made where tensorlens cannot see"
    for item in iterable:
        call = Call(host_operator("iterate"), None, (), {}, site, Role.OPAQUE, remark=remark)
        tracer.report(call, item)
        yield item


def plan_without_source(
    tracer: Tracer, site: Site, func: FunctionType, args: Sequence[Any], kwargs: dict[str, Any]
) -> Plan:
    """Plan a call of a user's function that cannot be rewritten."""
    found = plan(tracer, site, func, args, kwargs)
    assert found.call is not None
    found.call.role = Role.ESCAPE if _may_compute_unseen(tracer, func) else Role.OPAQUE
    found.call.remark = (
        f"the source of {func.__name__} is not available or has changed since it was loaded, "
        "so only its torch operations can be watched"
    )
    found.result, found.handed_back = None, tracer.recognise
    return found


def _may_compute_unseen(tracer: Tracer, func: FunctionType) -> bool:
    names = names_in(func.__code__)
    used = [func.__globals__.get(name) for name in names]
    libraries = {name for name, each in registry.imported().items() if each.computes_in_numpy}
    return not names.isdisjoint(_PAST_THE_HOOKS | libraries) or any(
        each is np or any(watcher.is_compiled(each) for watcher in tracer.watchers) for each in used
    )


def _is_foreign(tracer: Tracer, value: object) -> bool:
    if isinstance(value, _INERT) or type(value) in (list, tuple, dict):
        return False
    return not tracer.watcher_of([value])


def _may_hold_floats(tracer: Tracer, value: object, only_read: bool) -> bool:
    if isinstance(value, float | complex | np.ndarray | np.generic):
        return True
    if type(value) in tracer.opaque_types or tracer.watcher_of([value]):
        return True
    if isinstance(value, FunctionType | MethodType):
        code = getattr(value, "__code__", None)
        return code is not None and author_of(code.co_filename) is Author.USER
    return _is_array_like(value) and not only_read


def _is_array_like(value: object) -> bool:
    return any(hasattr(type(value), name) for name in ("__array__", "toarray"))


def _is_foreign_array(tracer: Tracer, value: object) -> bool:
    is_numpys = type(value) in (np.ndarray, np.memmap) or isinstance(value, np.generic)
    return not is_numpys and not tracer.watcher_of([value])
