"""Containers: dicts, lists, dataclasses and models, and the arrays in them."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorlens.arrays.base import Array
from tensorlens.arrays.conversion import exports_array, is_array_like, is_numbers, list_shape
from tensorlens.arrays.registry import ask, find, has_engine, is_a, model_members
from tensorlens.core.dtypes import NUMBERS
from tensorlens.core.trees import LITERAL_KEYS, Field, Items, members_of, stored_members, walk


def is_container(x: object) -> bool:
    """Whether x is a dict, a dataclass, a model, or a list or tuple that holds arrays or those."""
    if not isinstance(x, list | tuple):
        return _members(x) is not None
    rows = walk([("", x)], lambda item: members_of(item) if is_a(item, (list, tuple)) else None)
    others = (node.value for node in rows if node.is_leaf and not is_a(node.value, NUMBERS))
    return not is_numbers(x) and any(is_array_like(y) or _members(y) is not None for y in others)


def named_leaves(container: object) -> dict[str, Any]:
    """Return path -> object in the container's own order, as in `{"layers.0.weight": ...}`.

    These are the user's own objects, arrays or not. A list of numbers counts as one.
    """

    def members(x: object) -> Items | None:
        return None if x is not container and _is_one_array(x) else _members(x)

    found: dict[str, Any] = {}
    for node in walk([("", container)], members):
        if node.is_leaf and node.parent:
            # The keys 1 and "1", or "a.b" beside a nested "a" and "b", spell the same path.
            unique, copy = node.path, 1
            while unique in found:
                copy += 1
                unique = f"{node.path} ({copy})"
            found[unique] = node.value
    return found


def _members(x: object) -> Items | None:
    if type(x) is np.ndarray or find(x) is not None:
        return None
    for members in (model_members(x), ask(lambda backend: backend.contents(x))):
        if members is not None:
            return members
    return None if exports_array(x) and not is_a(x, (Mapping, list, tuple)) else members_of(x)


def _is_one_array(x: object) -> bool:
    """Whether x is a list of numbers that makes an array; a ragged one is walked row by row."""
    return isinstance(x, list | tuple) and bool(x) and is_numbers(x) and list_shape(x) is not None


def arrays_within(name: str, x: object, limit: int) -> tuple[dict[str, Array], bool]:
    """Return expression -> array among the first `limit` things in x, and whether that was all."""
    nodes = walk([(name, x)], plain_members)
    seen = [node for node in itertools.islice(nodes, limit) if node.is_leaf]
    arrays = {node.expression: found for node in seen if (found := find(node.value))}
    return arrays, next(nodes, None) is None


def plain_members(x: Any) -> Items | None:
    """Open a container without running or converting anything, which is safe on any variable."""
    if type(x) in LITERAL_KEYS or has_engine(x):
        return None
    if type(x) not in (list, tuple, dict) and (members := model_members(x)) is not None:
        return ((Field(key), item) for key, item in members)
    # A long list of numbers or words is common, and not worth going through.
    is_long = type(x) in (list, tuple) and len(x) > 64
    if is_long and {type(item) for item in x[:: len(x) // 32]} <= {int, float, str}:
        return ()
    stored = stored_members(x)
    return None if stored is None else (pair for pair in stored if _is_literal(pair[0]))


def _is_literal(key: object) -> bool:
    """Whether writing a key runs none of the user's code."""
    if type(key) is tuple:
        return all(map(_is_literal, key))
    return type(key) in LITERAL_KEYS
