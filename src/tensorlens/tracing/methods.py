"""Watch the functions that Python calls by itself: special methods, properties and the like.

No call of theirs stands in the user's source, so they run rewritten code while any run watches
them. That holds for the whole process; on a thread that is not watched the probes only pass on.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, FunctionType
from typing import Any

from tensorlens.arrays.registry import is_a

_swapped: dict[FunctionType, tuple[CodeType, set[object]]] = {}
_lock = threading.RLock()


def own_code(function: FunctionType) -> CodeType:
    found = _swapped.get(function)
    return found[0] if found else function.__code__


def enclosed(function: FunctionType, code: CodeType) -> Iterator[tuple[str, Any]]:
    """Yield the variables that it takes from the functions around it."""
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            yield name, cell.cell_contents


def swap(function: FunctionType, code: CodeType, run: object) -> None:
    with _lock:
        _swapped.setdefault(function, (function.__code__, set()))[1].add(run)
        function.__code__ = code


def replace_code(function: FunctionType, code: CodeType) -> None:
    """Give a function other code of its own, whether or not a run has swapped it."""
    with _lock:
        function.__code__ = code
        _swapped.pop(function, None)


def swap_back(run: object) -> None:
    with _lock:
        for function, (code, runs) in list(_swapped.items()):
            runs.discard(run)
            if not runs:
                function.__code__ = code
                del _swapped[function]


def called_by_python(cls: type) -> Iterator[Any]:
    """Yield the class's own such functions, and the classes of its descriptors."""
    for name, member in list(vars(cls).items()):
        if type(member) in (staticmethod, classmethod):
            member = member.__func__
        if is_a(member, property):
            yield from (member.fget, member.fset, member.fdel)
        elif type(member) in (cached_property, partial):
            yield member.func
        elif name == "__dataclass_fields__":
            yield from (field.default_factory for field in member.values())
        elif type(member) is not FunctionType:
            yield type(member)
        elif name.startswith("__") and name.endswith("__") and name != "__del__":
            yield member
