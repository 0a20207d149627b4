"""Plans for code that cannot be seen into. It runs once, and the listener is told what it took.

What it returns is data only if nothing that it took can hold a float of the run's making.
"""

from __future__ import annotations

import array
import io
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from tensorlens.arrays.registry import has_engine, is_a, whole_library
from tensorlens.core.faults import Unsupported, tolerate
from tensorlens.operations.calls import Call, Role, Site
from tensorlens.operations.plans import Plan
from tensorlens.tracing.reach import peek, within
from tensorlens.tracing.sites import (
    Author,
    author_of_class,
    family_of,
    is_array_library,
    package_of,
)
from tensorlens.tracing.tracer import Tracer, host_operator
from tensorlens.tracing.whole_calls import WholeCall, library_of, parts_of

FLOATS = (float, complex, np.generic)
_NO_FLOATS = (int, slice, range, type, type(None), type(...), np.dtype, ModuleType)
_ROUTINES = (FunctionType, BuiltinFunctionType, np.ufunc)
_PLAIN = (*FLOATS, str, bytes, *_NO_FLOATS[:-1])
# What holds numbers only as text, bytes or exact values: by type, and by module.
_TEXT = (str, bytes, bytearray, PurePath, io.IOBase)
_EXACT_MODULES = frozenset(
    "fractions decimal datetime argparse configparser tempfile mmap json csv _csv _struct".split()
)
# Ways to take data out of a table, a file or a distribution, without computing anything.
_READERS = frozenset(
    "to_numpy __array__ asarray array getitem tolist to_list values T iloc loc iat at item items "
    "iterate itertuples iterrows read load get get_tensor rvs frombuffer".split()
)
_THREADS = frozenset("threading _thread concurrent multiprocessing queue _queue joblib".split())
ELSEWHERE = "it works with another thread or process, where nothing is watched"
_MOST_IN_REACH = 256
# The clock that dates files can lag by a tick.
_CLOCK_SECONDS = 0.02


def is_plain(value: Any) -> bool:
    """Whether numpy treats this as data, with none of the user's code or another library's."""
    if is_a(value, np.ndarray):
        return type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject
    return is_a(value, _PLAIN)


def is_number(value: object) -> bool:
    return is_a(value, FLOATS) or has_engine(value)


def owner_of(func: Any) -> Any:
    """Return what a method is bound to, or else the callable itself."""
    owner = func.__self__ if is_a(func, (MethodType, BuiltinFunctionType)) else None
    return func if owner is None or is_a(owner, ModuleType) else owner


def plan(
    tracer: Tracer,
    site: Site,
    func: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    name: str = "",
    remark: str = "",
) -> Plan:
    is_named = is_a(func, (*_ROUTINES, MethodType, type)) or is_array_library(package_of(func))
    name = name or str(getattr(func if is_named else type(func), "__name__", type(func).__name__))
    owner = owner_of(func)
    owner = func.__self__ if type(func) is MethodWrapperType else owner
    taken = peek([owner, *args, *kwargs.values()])
    if inner := wrapped(owner):
        taken.append(inner)
        name = name if is_named else inner.__name__
    numbers = list(filter(is_number, taken))
    users = [x for x in taken if not is_number(x) and tracer.is_users(x)]
    texts = [x for x in taken if is_a(x, _TEXT) or _is_exact(x)]
    others = [
        x
        for x in taken
        if not (is_number(x) or is_a(x, (*_NO_FLOATS, *_TEXT, *_ROUTINES)) or _is_exact(x))
        and not (name in _READERS and _holds_data(tracer, x))
    ]
    call = Call(host_operator(name), None, numbers, {}, site, Role.OPAQUE)
    call.remark = f"{name} is not an operation that tensorlens can redo"
    if tables := [x for x in taken if is_table(tracer, x)]:
        call.remark = f"tensorlens cannot redo operations on a {type(tables[0]).__name__}"
    if package_of(owner) in _THREADS:
        users.append(owner)
        call.lends_memory = True
        call.remark = ELSEWHERE
    call.remark = remark or call.remark
    if users:
        found = within(users, tracer.is_users, _MOST_IN_REACH, sampled=True)
        call.role, call.args = Role.ESCAPE, [*numbers, *filter(is_number, found)]
    elif not numbers and not others:
        if not tracer.writers or not _may_be_written(tracer, texts):
            call.role = Role.SOURCE
            return Plan(partial(func, *args, **kwargs), call, result=partial(_data, tracer, call))
        call.remark = "it reads numbers back from text or bytes that the run may have written"
    run, families = partial(func, *args, **kwargs), set(map(family_of, taken))
    whole = _as_whole(tracer, run, call)
    # A literal that is only kept or spelled out, such as an option's default, comes back the same.
    is_kept = package_of(owner) in ("argparse", "json") and all(map(tracer.is_constant, numbers))
    if not whole and (users or tables or (numbers and not is_kept)):
        tracer.writers.add(site)
    marked = [tracer.tainted] if whole else [tracer.tainted, tracer.lost_sight_of]

    def taint(result: Any) -> Any:
        for each in marked:
            each.update(families, map(family_of, [result, *peek(result)]))
        return result

    taint(None)
    return Plan(run, whole or call, result=taint)


def _as_whole(tracer: Tracer, run: partial[Any], unseen: Call) -> Call | None:
    """Return a call that an audit can repeat, or else tell `unseen` why there is none."""
    library = tracer.ledger and library_of(run)
    if not library:
        return None
    try:
        whole: WholeCall = tracer.tell(WholeCall, tracer, library, run)
    except Exception as error:
        tolerate(error)
        unseen.remark = f"it was not run a second time, since {error}"
        return None
    return whole.as_call(unseen.operator.name, unseen.site)


def _data(tracer: Tracer, call: Call, result: Any) -> Any:
    """Admit what a call has returned, unless the sample of its arguments has missed a float."""
    if call.written and any(map(is_number, peek(result))):
        given = within([call.written.args, call.written.keywords], lambda _: False, _MOST_IN_REACH)
        if all(map(is_plain, peek([call.written.args, call.written.keywords]))) and any(
            map(is_number, given)
        ):
            call.role = Role.OPAQUE
            return result
    return tracer.admitted(result)


def report_read(
    tracer: Tracer, site: Site, owner: object, name: str, value: object, is_stored: bool
) -> None:
    """Report an attribute or an item of a library's object. A property may compute."""
    if not any(map(is_number, peek(value))):
        return
    if (is_stored or name in _READERS) and _holds_data(tracer, owner):
        for each in peek(value):
            tracer.admitted_number(each)
        return
    call = Call(host_operator(name), None, (), {}, site, Role.OPAQUE)
    call.remark = f"it comes out of a {type(owner).__name__}, whose work tensorlens cannot see"
    tracer.report(call, peek(value))


def report_property(tracer: Tracer, site: Site, owner: object, name: str, value: object) -> bool:
    """Report what a property of a library's object has computed. False if it is no such thing."""
    backend, run = whole_library(package_of(owner)), partial(getattr, owner, name)
    if backend is None or callable(value) or not backend.is_pure(type(owner).__module__, name):
        return False
    with suppress(Unsupported):
        parts = tracer.tell(parts_of, value).values()
        if tracer.ledger and not any(tracer.ledger.is_new(each.value) for each in parts):
            return False
        found = plan(tracer, site, getattr, (owner, name), {}, name)
        found.run = run
        tracer.begin(found)
        tracer.end(found, value)
        return True
    return False


def is_table(tracer: Tracer, value: object) -> bool:
    """Whether this is an array of a library that cannot be watched."""
    return type(value) is array.array or (_is_array_like(value) and not _is_watched(tracer, value))


def _holds_data(tracer: Tracer, value: object) -> bool:
    """Whether this is a library's object, of a family that has been given nothing to compute."""
    author = author_of_class(type(value).__module__)
    is_foreign = author is Author.THIRD_PARTY or is_array_library(package_of(value))
    return (is_foreign or type(value) is array.array) and family_of(value) not in tracer.tainted


def wrapped(func: object) -> FunctionType | None:
    with suppress(AttributeError):
        found = object.__getattribute__(func, "__dict__").get("__wrapped__")
        return found if type(found) is FunctionType else None
    return None


def _is_exact(value: object) -> bool:
    return package_of(value) in _EXACT_MODULES and not is_a(value, (*_ROUTINES, type))


def _may_be_written(tracer: Tracer, texts: list[Any]) -> bool:
    """Whether the run can have put numbers into this text, or into the file that it names."""
    dates = []
    for text in texts:
        with suppress(OSError, ValueError, TypeError):
            file = text.fileno() if type(text).__module__ == "_io" else text
            dates.append(os.stat(file).st_mtime)
    if dates:
        return max(dates) > tracer.started - _CLOCK_SECONDS
    return any(id(text) not in tracer.texts for text in texts)


def _is_array_like(value: object) -> bool:
    return any("__array__" in vars(x) or "toarray" in vars(x) for x in type(value).__mro__)


def _is_watched(tracer: Tracer, value: object) -> bool:
    is_numpys = type(value) in (np.ndarray, np.memmap) or is_a(value, np.generic)
    return is_numpys or bool(tracer.watcher_of([value]))
