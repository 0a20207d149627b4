"""Find the arrays that a callable can reach, and the names that its user knows them by."""

from __future__ import annotations

import inspect
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice, takewhile
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tensorlens.arrays.registry import (
    columns,
    engine_of,
    has_engine,
    model_members,
    value_of,
)
from tensorlens.core.trees import (
    Field,
    Items,
    Node,
    stored_members,
    walk,
)
from tensorlens.tracing.methods import enclosed
from tensorlens.tracing.purity import python_source
from tensorlens.tracing.sites import Author, author_of, names_in
from tensorlens.tracing.tracer import MOST_OBJECTS

Roots = list[tuple[str, Any]]

_DEEPEST = 24
COLLECTIONS: tuple[type, ...] = (deque, set, frozenset, type({}.values()), np.ndarray)
_NOT_DATA = (str, bytes, int, type, ModuleType, type(None))


def roots_of(fn: Any, args: Iterable[Any], kwargs: dict[str, Any]) -> Roots:
    try:
        parameters = inspect.signature(getattr(fn, "forward", fn)).parameters.values()
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):
        names = []
    named = [(names[i] if i < len(names) else f"args[{i}]", x) for i, x in enumerate(args)]
    return [*named, *kwargs.items(), ("", fn)]


class _Variable(str):
    """A key that starts a name anew; an empty one leaves the name as it is."""


class _Nth(int):
    """Stands for a dict's key that cannot be written."""

    key_id = 0

    @classmethod
    def of(cls, position: int, key: object) -> _Nth:
        nth = cls(position)
        nth.key_id = id(key)
        return nth

    def __repr__(self) -> str:
        return f"#{int(self)}"


def in_reach(roots: Roots, opens: Callable[[Any], bool] = lambda _: True) -> Iterator[Node]:
    """Yield each object that a call could get at, once and by its shortest path."""
    nodes = walk(
        _variables(roots), lambda x: _referents(x) if opens(x) else None, nearest_first=True
    )
    return takewhile(lambda node: node.depth <= _DEEPEST, islice(nodes, MOST_OBJECTS))


def reachable(roots: Roots, every_float: bool = False) -> Iterator[tuple[str, Any]]:
    """Yield each array, and each float inside a list, once and by its shortest path."""
    for node in in_reach(roots):
        if has_engine(node.value) or isinstance(node.value, np.number):
            yield name_of(node), node.value
        elif type(node.value) is float:
            name = name_of(node)
            if every_float or re.search(r"\d]$", name):
                yield name, node.value


def named_arrays(roots: Roots) -> list[tuple[str, Any]]:
    """Name each array by its variable, or its path in a model, though an optimizer's be shorter."""
    nodes = list(in_reach(roots))
    arrays = [x for x in nodes if has_engine(x.value) or isinstance(x.value, np.number)]
    names = {id(node.value): name_of(node) for node in arrays if type(node.key) is _Variable}
    for node in nodes:
        if id(node.value) not in names and _fields(node.value) is not None:
            for inner in walk([(_Variable(name_of(node)), node.value)], _fields):
                names.setdefault(id(inner.value), name_of(inner))
    return [(names.get(id(node.value)) or name_of(node, names), node.value) for node in arrays]


def _fields(model: object) -> Items | None:
    members = None if isinstance(model, dict | list | tuple) else model_members(model)
    return members and ((Field(key), item) for key, item in members)


def name_of(node: Node, keys: Mapping[int, str] = {}) -> str:
    """`keys` names objects by their ids, for a dict that has them as its keys."""
    name = ""
    for key in (each.key for each in node.line()):
        if type(key) is _Variable:
            name = key or name
        elif type(key) is Field:
            name = f"{name}.{key}" if name else key
        elif type(key) is _Nth and key.key_id in keys:
            name += f"[{keys[key.key_id]}]"
        else:
            name += f"[{key!r}]"
    return str(name)


def home_unit(arguments: list[Any], captured: list[Any]) -> float:
    """Return the unit roundoff that the code is meant to work in; 0 if nothing tells.

    That is the coarser of the arguments' dtype and the model's. Casts down to it are healthy.
    """

    def units(items: list[Any], trained: bool) -> list[float]:
        chosen = (x for x in items if (found := engine_of(x)) and found.is_trained(x) == trained)
        return [value.dtype.unit for value in map(value_of, chosen) if value and value.dtype.unit]

    model = units(arguments + captured, True) or units(captured, False)
    return max([min(model, default=0.0), *units(arguments, False)])


def _variables(named: Iterable[tuple[str, object]]) -> Items:
    return [(_Variable(name), item) for name, item in named]


def _referents(item: Any) -> Items | None:
    """Open all that a call could reach arrays through: containers, objects and functions."""
    if type(item) is np.ndarray and item.dtype == object:
        return enumerate(item.flat[:MOST_OBJECTS])
    if type(item) is float or isinstance(item, (*_NOT_DATA, np.number)) or has_engine(item):
        return None
    found: Items
    if isinstance(item, MethodType):
        found = _variables([("", item.__self__), ("", item.__func__)])
    elif isinstance(item, partial):
        found = _variables(roots_of(item.func, item.args, item.keywords))
    elif isinstance(function := python_source(item) or item, FunctionType):
        found = _variables(captured_by(function))
    elif table := columns(item):
        found = [(name or _Variable(), column) for name, column in table]
    elif isinstance(item, dict):
        pairs = enumerate(dict.items(item))
        found = [(k if isinstance(k, str | int) else _Nth.of(i, k), x) for i, (k, x) in pairs]
    elif type(item) in COLLECTIONS:
        found = enumerate(list(islice(item, MOST_OBJECTS)))
    elif not isinstance(item, list | tuple) and (attributes := _attributes(item)):
        found = [(Field(key), x) for key, x in [*(model_members(item) or ()), *attributes.items()]]
    else:
        found = islice(stored_members(item) or (), MOST_OBJECTS)
    return ((key, x) for key, x in found if not isinstance(x, _NOT_DATA))


def _attributes(item: object) -> Mapping[str, object] | None:
    found = getattr(item, "__dict__", None)
    return found if isinstance(found, Mapping) else None


def captured_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    if wrapped := function.__dict__.get("__wrapped__"):
        yield "", wrapped
    if author_of(code.co_filename) is not Author.USER:
        return
    yield from enclosed(function, code)
    defaults = function.__defaults__ or ()
    yield from zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1], strict=False)
    space = function.__globals__
    yield from ((name, space[name]) for name in sorted(names_in(code)) if name in space)
