"""The one registry: it finds the backend for an object, by the object's type.

Each folder in `backends/` is named after a top-level module and defines `BACKEND`. It is loaded
only once the user has imported that module.
"""

from __future__ import annotations

import importlib
import os
import pkgutil
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np

from tensorlens.arrays.backend import Backend, Engine
from tensorlens.arrays.base import Array
from tensorlens.arrays.memory import Location
from tensorlens.arrays.spaces import HOST_SPACE
from tensorlens.arrays.values import Value
from tensorlens.core.dtypes import host_dtype
from tensorlens.core.faults import PACKAGE
from tensorlens.core.trees import Items, encodable

Answer = TypeVar("Answer")

# Our own means of computing on the host, which also takes Python's arithmetic.
HOST_LIBRARY = "numpy"
# Sorted, so that Keras is asked before torch: its layers are torch modules too.
LIBRARIES = sorted(module.name for module in pkgutil.iter_modules([str(PACKAGE / "backends")]))

_loaded: dict[str, Backend] = {}


def backend(library: str) -> Backend:
    if library not in _loaded:
        _loaded[library] = importlib.import_module(f"tensorlens.backends.{library}").BACKEND
    return _loaded[library]


def imported() -> dict[str, Backend]:
    return {name: backend(name) for name in LIBRARIES if sys.modules.get(name) is not None}


def ask(question: Callable[[Backend], Answer | None]) -> Answer | None:
    """Return the first answer that the backend of an imported library gives."""
    for name in LIBRARIES:
        if sys.modules.get(name) is not None and (answer := question(backend(name))) is not None:
            return answer
    return None


def find(x: object) -> Array | None:
    """Return x's adapter if a library knows x as an array. Runs none of x's own code."""
    return cast(Array, x) if is_a(x, Array) else ask(lambda each: each.adapt(x))


def whole_library(package: str) -> Backend | None:
    """Return the backend of a library whose calls are checked as wholes."""
    found = backend(package) if package in LIBRARIES and sys.modules.get(package) else None
    return found if found and found.is_checked_whole else None


def columns(x: object) -> list[tuple[str, np.ndarray]] | None:
    found = whole_library(str(type(x).__module__).partition(".")[0])
    named = found.columns(x) if found else None
    return named and [(encodable(name), column) for name, column in named]


def model_members(x: object) -> Items | None:
    return ask(lambda each: each.members(x))


def printouts(values: np.ndarray) -> dict[str, str]:
    """Return how each imported library would print a flat numpy array."""
    return {name: text for name, each in imported().items() if (text := each.printout(values))}


def settings() -> dict[str, str]:
    """Return the version and the settings of each imported library, by their labels."""
    found: dict[str, str] = {}
    for name, each in imported().items():
        found[name] = str(getattr(sys.modules[name], "__version__", "of unknown version"))
        found |= each.settings() | {x: os.environ[x] for x in each.variables if x in os.environ}
    return found


@cache
def _library_of(kind: type) -> str | None:
    types = ((name, each.array_type) for name, each in imported().items())
    return next((name for name, base in types if base and issubclass(kind, base)), None)


def has_engine(x: object) -> bool:
    """Whether x is an array of a library that can be watched."""
    kind: type = type(x)
    return _library_of(kind) is not None


def is_array_class(kind: type) -> bool:
    return _library_of(kind) is not None


def locate(x: object) -> Location | None:
    """Return where a strided array of any library lies. It reads no value."""
    kind: type = type(x)
    library = _library_of(kind)
    return backend(library).locate(x) if library else None


@cache
def engine(library: str) -> Engine:
    found = backend(library).engine()
    assert found is not None, library
    return found


def engines() -> list[Engine]:
    """Return the engines of the imported libraries that can be watched."""
    return [engine(name) for name, each in imported().items() if each.array_type]


def engine_of(x: object) -> Engine | None:
    kind: type = type(x)
    return _engine_for(kind)


@cache
def _engine_for(kind: type) -> Engine | None:
    library = _library_of(kind)
    return engine(library) if library else None


_NUMBERS: tuple[Any, ...] = (float, int, bool, complex)


def value_of(x: object, integers: bool = False) -> Value | None:
    """Return None for what holds no plain numbers, and for Python's integers unless asked."""
    kind: type = type(x)
    if (found := _engine_for(kind)) is not None:
        return found.read(x)
    if not isinstance(x, (float, complex, np.generic)) and not (integers and isinstance(x, int)):
        return None
    real = np.asarray(x if kind in _NUMBERS or issubclass(kind, np.generic) else _as_its_base(x))
    dtype = host_dtype(real.dtype)
    return Value(x, dtype, HOST_SPACE, real) if dtype.kind else None


def _as_its_base(number: Any) -> Any:
    """numpy would call the `__float__` of a subclass."""
    return next((base.__pos__(number) for base in _NUMBERS if is_a(number, base)), number)


def is_a(x: object, types: type | tuple[type, ...]) -> bool:
    """Like `isinstance`, which would run a proxy's or a mock's `__class__` property."""
    return issubclass(type(x), types)


def type_name(x: object) -> str:
    kind = type(x)
    library = str(kind.__module__).partition(".")[0]
    is_bare = library in ("builtins", "__main__")
    return kind.__qualname__ if is_bare else f"{library}.{kind.__name__}"
