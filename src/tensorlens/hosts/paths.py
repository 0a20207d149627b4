"""Following an expression such as `model.fc.weight[0].T`, without running the user's code."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping
from typing import Any

from tensorlens.arrays import find
from tensorlens.arrays.registry import model_members
from tensorlens.core.trees import PLAIN_MAPPINGS

_VIEWS = ("T", "mT", "real", "imag", "grad")


class NoPath(Exception):
    """The expression cannot be followed, or not without running code."""


def roots(node: ast.expr) -> set[str]:
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def follow(node: ast.expr, names: Mapping[str, object]) -> object:
    try:
        return _follow(node, names)
    except (LookupError, AttributeError, ValueError, TypeError, RuntimeError) as error:
        raise NoPath from error


def _follow(node: ast.expr, names: Mapping[str, object]) -> object:
    match node:
        case ast.Name(name):
            return names[name]
        case ast.Attribute(inner, name):
            return _attribute(_follow(inner, names), name)
        case ast.Subscript(inner, index):
            return _item(_follow(inner, names), _constant(index))
        case ast.Tuple(items):
            return tuple(_follow(item, names) for item in items)
        case ast.List(items):
            return [_follow(item, names) for item in items]
        case ast.Dict(keys, items):
            pairs = zip(keys, items, strict=True)
            return {_constant(key): _follow(item, names) for key, item in pairs}
    raise NoPath


def _constant(node: ast.expr | None) -> object:
    match node:
        case ast.Slice(start, stop, step):
            return slice(*(part and _constant(part) for part in (start, stop, step)))
        case ast.Tuple(items):
            return tuple(map(_constant, items))
        case ast.Constant() | ast.UnaryOp():
            return ast.literal_eval(node)
    raise NoPath


def _attribute(x: object, name: str) -> object:
    if name in _VIEWS and _is_plain_array(x):
        return getattr(x, name)
    members = dict(model_members(x) or ())
    if name in members and not hasattr(type(x), name):
        return members[name]
    stored = inspect.getattr_static(x, name)
    if hasattr(type(stored), "__get__"):
        raise NoPath
    return stored


def _item(x: Any, index: object) -> object:
    if type(x) in PLAIN_MAPPINGS and index in x:
        return x[index]
    if type(x) in (list, tuple) or _is_plain_array(x):
        return x[index]
    # Of the models, only a library's own lists are sure to index their members in order.
    if type(index) is int and _library(type(x)) == _library(type(x).__mro__[-2]):
        return dict(model_members(x) or ())[str(index)]
    raise NoPath


def _library(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_plain_array(x: object) -> bool:
    """Whether x is an array whose indexing is its library's, not that of a user's subclass."""
    found = find(x)
    if found is None or found.info.sparse or found.info.lazy:  # indexing a store would read it
        return False
    return _library(type(x)) == found.info.library
