"""Finding the adapter for an object, by its type.

Each file in `libraries/` is named after a top-level module, and is loaded only once the user has
imported that module. It may define any of:

    adapt(x) -> Array | None                               x, if it is one of its arrays
    convert(x) -> Array | None                             x as an array, if that may need a copy
    members(x) -> Iterable[tuple[str, object]] | None      what x holds, if it is one of its models
    contents(x) -> Iterable[tuple[str, object]] | None     the same, where listing may be slow
    printout(values) -> str | None                         how it would print these numpy values
    settings() -> dict[str, str]                           its version, and what changes its digits
"""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from types import ModuleType
from typing import Any

from tensorlens import backends as libraries
from tensorlens.arrays.base import Array


@cache
def _names() -> list[str]:
    # Sorted, so that Keras is asked before torch: its layers are torch modules too.
    return sorted(module.name for module in pkgutil.iter_modules(libraries.__path__))


@cache
def _load(name: str) -> ModuleType:
    return importlib.import_module(f"{libraries.__name__}.{name}")


def _imported() -> list[str]:
    return [name for name in _names() if sys.modules.get(name) is not None]


def _answers(question: str, x: object) -> Iterator[tuple[str, Any]]:
    for name in _names():
        if sys.modules.get(name) is not None and (hook := getattr(_load(name), question, None)):
            answer = hook(x)
            if answer is not None:
                yield name, answer


def _ask(question: str, x: object) -> Any:
    for name in _names():
        if sys.modules.get(name) is not None and (hook := vars(_load(name)).get(question)):
            answer = hook(x)
            if answer is not None:
                return answer
    return None


def find(x: Any) -> Array | None:
    """Return x's adapter if a library knows x as an array. Runs none of x's own code."""
    found: Array | None = x if is_a(x, Array) else _ask("adapt", x)
    return found


def model_members(x: object) -> Iterable[tuple[str, object]] | None:
    """Return what x holds, by name, if a library knows x as a model."""
    members: Iterable[tuple[str, object]] | None = _ask("members", x)
    return members


def stored_members(x: object) -> Iterable[tuple[str, object]] | None:
    """Return what a group in a store holds. Only on request, since that reads from the store."""
    members: Iterable[tuple[str, object]] | None = _ask("contents", x)
    return members


def convert_by_library(x: object) -> Array | None:
    """Return x as an array, if its library needs more care than `np.asarray` takes."""
    found: Array | None = _ask("convert", x)
    return found


def printouts(values: object) -> dict[str, str]:
    """Return how each imported library would print a flat numpy array."""
    return dict(_answers("printout", values))


def settings() -> dict[str, str]:
    """Return the version and the settings of each imported library, by their labels."""
    found: dict[str, str] = {}
    for name in _imported():
        found[name] = str(getattr(sys.modules[name], "__version__", "of unknown version"))
        found |= getattr(_load(name), "settings", dict)()
    return found


def is_a(x: object, types: type | tuple[type, ...]) -> bool:
    """Like `isinstance`, which would run a proxy's or a mock's `__class__` property."""
    return issubclass(type(x), types)


def type_name(x: object) -> str:
    kind = type(x)
    library = str(kind.__module__).partition(".")[0]
    return (
        kind.__qualname__ if library in ("builtins", "__main__") else f"{library}.{kind.__name__}"
    )
