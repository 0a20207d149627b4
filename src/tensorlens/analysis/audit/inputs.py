"""Find the arrays that a callable can reach, and the names that its user knows them by."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tensorlens.analysis.twin.libraries import library_of
from tensorlens.arrays.registry import model_members
from tensorlens.tracing.sites import Author, author_of, names_in

Roots = list[tuple[str, Any]]

MOST_OBJECTS = 200_000
_DEEPEST = 24
# torch keeps a module's members in these, and shows them as its attributes.
_MEMBER_TABLES = ("_parameters", "_buffers", "_modules")
_NOT_DATA = (str, bytes, int, type, ModuleType, type(None))


def roots_of(fn: Any, args: Iterable[Any], kwargs: dict[str, Any]) -> Roots:
    try:
        parameters = inspect.signature(getattr(fn, "forward", fn)).parameters.values()
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):
        names = []
    named = [(names[i] if i < len(names) else f"args[{i}]", x) for i, x in enumerate(args)]
    return [*named, *kwargs.items(), ("", fn)]


def reachable(roots: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Yield each array, and each float inside a list, once and by its shortest path."""
    queue = deque((name, item, 0) for name, item in roots)
    seen: dict[int, Any] = {}
    while queue and len(seen) < MOST_OBJECTS:
        name, item, depth = queue.popleft()
        if isinstance(item, _NOT_DATA) or id(item) in seen:
            continue
        seen[id(item)] = item
        if library_of(item) is not None or isinstance(item, np.number):
            yield name, item
        elif type(item) is float:
            if name.endswith("]") and name[-2].isdigit():
                yield name, item
        elif depth < _DEEPEST:
            queue.extend((path, member, depth + 1) for path, member in _members(name, item))


def home_unit(arguments: list[Any], captured: list[Any]) -> float:
    """Return the unit roundoff that the code is meant to work in; 0 if nothing tells.

    That is the coarser of the arguments' dtype and the model's. Casts down to it are healthy.
    """

    def units(items: list[Any], trained: bool) -> list[float]:
        libraries = ((library_of(item), item) for item in items)
        places = (x.locate(item) for x, item in libraries if x and x.is_trained(item) == trained)
        return [place.number.unit for place in places if place and place.number.unit]

    model = units(arguments + captured, True) or units(captured, False)
    return max([min(model, default=0.0), *units(arguments, False)])


def _members(name: str, item: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(item, list | tuple):
        yield from ((f"{name}[{i}]", x) for i, x in zip(range(MOST_OBJECTS), item, strict=False))
    elif isinstance(item, dict):
        for i, (key, member) in enumerate(list(dict.items(item))):
            yield f"{name}[{key!r}]" if isinstance(key, str | int) else f"{name}[#{i}]", member
    elif isinstance(item, MethodType):
        yield from ((name, item.__self__), (name, item.__func__))
    elif isinstance(item, partial):
        yield from roots_of(item.func, item.args, item.keywords)
    elif isinstance(item, FunctionType):
        yield from _captured(item)
    else:
        attributes = dict(getattr(item, "__dict__", None) or {})
        prefix = f"{name}." if name else ""
        if attributes and attributes.keys().isdisjoint(_MEMBER_TABLES):
            yield from ((f"{prefix}{key}", member) for key, member in model_members(item) or ())
        for table in _MEMBER_TABLES:
            members = attributes.pop(table, None)
            attributes = (members if isinstance(members, dict) else {}) | attributes
        yield from ((f"{prefix}{key}", member) for key, member in attributes.items())


def _captured(function: FunctionType) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    if wrapped := function.__dict__.get("__wrapped__"):
        yield "", wrapped
    if author_of(code.co_filename) is not Author.USER:
        return
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    defaults = function.__defaults__ or ()
    yield from zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1], strict=False)
    space = function.__globals__
    yield from ((name, space[name]) for name in sorted(names_in(code)) if name in space)
