"""Whether code can be run a second time, unnoticed. The user's own is read, and never run."""

from __future__ import annotations

import builtins
import dis
import re
from collections import OrderedDict
from collections.abc import Iterator
from enum import Enum
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tensorlens.arrays import registry
from tensorlens.arrays.registry import is_a
from tensorlens.core.faults import Unsupported
from tensorlens.tracing.methods import enclosed
from tensorlens.tracing.sites import (
    Author,
    author_of,
    author_of_class,
    is_array_library,
    is_routine,
    package_of,
)

_CONTAINERS = (dict, OrderedDict, set, list, tuple)
_ONLY_COMPUTE = frozenset(
    "builtins math cmath operator _operator functools itertools typing collections dataclasses "
    "copy enum abc einops".split()
)
_HOLD_DATA = frozenset(
    "numpy builtins math cmath copyreg _operator functools collections datetime zoneinfo dateutil "
    "pytz pyarrow".split()
)
_PURE_BUILTINS = frozenset(
    "getattr abs round pow min max sum len divmod sorted any all isinstance".split()
)
# Names, wherever they turn up. The last of them depend on the dtype, so a wider run differs.
_EFFECTS = re.compile(
    r"print|open|input|exec|eval|breakpoint|globals|__import__|objmode|.*seed|backward|"
    r"(save|load|dump|set_print|seterr|setbuf|genfrom|open_|show_).*|(to|from)(file|regex)|memmap|"
    r"tobytes|nextafter|spacing"
)
_CONSTANTS = (int, float, complex, str, bytes, type(None), np.generic, np.dtype, Enum, range)


def holds_data(package: str) -> bool:
    return package in _HOLD_DATA


def is_users_function(item: object) -> bool:
    return type(item) is FunctionType and author_of(item.__code__.co_filename) is Author.USER


def require_pure(routine: Any) -> None:
    """Refuse a library's function, method or class that is not known to leave the world be."""
    home = getattr(routine, "__func__", routine)
    owner = getattr(routine, "__self__", None)
    kind = getattr(routine, "__objclass__", type(routine if owner is None else owner))
    module = str(getattr(home, "__module__", None) or kind.__module__)
    name, package = str(getattr(routine, "__name__", "")), module.partition(".")[0]
    if backend := registry.whole_library(package):
        is_pure = backend.is_pure(module, name)
    elif package == "builtins":
        is_pure = is_a(routine, type) or name in _PURE_BUILTINS
    else:
        is_pure = holds_data(package) and not _EFFECTS.fullmatch(name)
    if not is_pure:
        raise Unsupported(f"{name} is not known to be free of side effects")


def captured_by(function: FunctionType) -> Iterator[tuple[str, object]]:
    """Yield the variables that it reads from outside itself."""
    code = function.__code__
    yield from enclosed(function, code)
    names = {x.argval for x in _instructions(code) if x.opname == "LOAD_GLOBAL"}
    space = vars(builtins) | function.__globals__
    yield from ((name, space[name]) for name in sorted(names) if name in space)


def is_state(value: object) -> bool:
    """Whether code can change it."""
    if is_a(value, (tuple, frozenset)):
        return any(map(is_state, value))  # type: ignore[call-overload]
    is_code = is_a(value, (ModuleType, type, FunctionType, BuiltinFunctionType, np.ufunc))
    is_librarys_function = hasattr(value, "__name__") and callable(value)
    return not (is_code or is_librarys_function or is_a(value, _CONSTANTS))


def require_no_effects(
    roots: list[object], copied: object = None, arrays_are_frozen: bool = False
) -> None:
    """Follow functions and classes. Only the function `copied` may capture what can change."""
    waiting: list[Any] = list(roots)
    seen = set()
    while waiting:
        found = waiting.pop()
        item: Any = python_source(found) or getattr(found, "__func__", found)
        if id(item) in seen:
            continue
        seen.add(id(item))
        if is_users_function(item):
            require_plain(item)
            for name, value in captured_by(item):
                is_frozen = arrays_are_frozen and is_a(value, np.ndarray)
                if is_state(value) and item is not copied and not is_frozen:
                    raise Unsupported(f"{item.__name__} could change `{name}`")
                waiting.append(value)
        elif is_a(item, type) and author_of_class(item.__module__) is Author.USER:
            waiting += [x for name, x in vars(item).items() if name != "__init__"]
            waiting += item.__bases__
        elif is_a(item, property):
            waiting += [item.fget, item.fset]
        elif is_a(item, (ModuleType, FunctionType, BuiltinFunctionType)):
            require_known(vars(item)["__name__"] if is_a(item, ModuleType) else package_of(item))
            waiting += [getattr(item, "__dict__", {}).get("__wrapped__")]


def python_source(item: object) -> FunctionType | None:
    if type(item) in _CONTAINERS:  # of which a model has thousands
        return None
    backend = registry.whole_library(package_of(item))
    return backend.python_source(item) if backend else None


def require_known(module: str) -> None:
    package = module.partition(".")[0]
    if not (
        package in _ONLY_COMPUTE or is_array_library(package) or registry.whole_library(package)
    ):
        raise Unsupported(f"it uses {package}, which is not known to be free of side effects")


def require_plain(function: FunctionType, is_callback: bool = False) -> None:
    """A callback can be handed any library's objects, and other code only uses those it names."""
    homes = [_home(value) for _, value in captured_by(function)]
    if any("random" in home for home in homes):
        raise Unsupported(f"{function.__name__} draws random numbers")
    libraries = registry.LIBRARIES if is_callback else [home.partition(".")[0] for home in homes]
    for each in _instructions(function.__code__):
        is_outer = each.opname == "STORE_DEREF" and each.argval in function.__code__.co_freevars
        if is_outer or each.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            raise Unsupported(f"{function.__name__} assigns to `{each.argval}`")
        if each.opname == "IMPORT_NAME":
            require_known(each.argval)
        is_read = each.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
        if is_read and _has_effects(each.argval, libraries):
            raise Unsupported(
                f"{function.__name__} uses `{each.argval}`, which may have side effects"
            )


def _home(value: Any) -> str:
    if is_a(value, ModuleType):
        return str(value.__name__)
    return str(value.__module__) if is_routine(value) else ""


def _has_effects(name: str, libraries: list[str]) -> bool:
    backends = ((x, each) for x in libraries if (each := registry.whole_library(x)))
    is_refused = any(each.is_pure(x, "") and not each.is_pure(x, name) for x, each in backends)
    return name == "random" or bool(_EFFECTS.fullmatch(name)) or is_refused


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if type(inner) is CodeType:
            yield from _instructions(inner)
