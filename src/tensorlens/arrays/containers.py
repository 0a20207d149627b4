"""Walking dicts, lists and models down to their arrays."""

from __future__ import annotations

import inspect
import itertools
from collections import OrderedDict, UserDict, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tensorlens.arrays.base import Array
from tensorlens.arrays.conversion import NUMBERS, is_array_like, is_numbers, list_shape
from tensorlens.arrays.registry import find, is_a, model_members, stored_members

PLAIN_MAPPINGS = (dict, OrderedDict, defaultdict)


def is_container(x: object) -> bool:
    """Whether x is a dict, a model, or a list or tuple that holds arrays or such containers."""
    if isinstance(x, list | tuple):
        return not is_numbers(x) and _holds_more_than_numbers(x)
    return _members(x) is not None


def _holds_more_than_numbers(items: Iterable[object]) -> bool:
    stack, seen = list(items), set()
    while stack:
        item = stack.pop()
        if not isinstance(item, list | tuple):
            if not is_a(item, NUMBERS) and (is_array_like(item) or _members(item) is not None):
                return True
        elif id(item) not in seen:
            seen.add(id(item))
            stack.extend(item)
    return False


def leaves(container: object) -> dict[str, Any]:
    """Return path -> object in the container's own order, as in `{"layers.0.weight": ...}`.

    These are the user's own objects, arrays or not. A list of numbers counts as one.
    """
    found: dict[str, Any] = {}
    for path, leaf in _leaves(container):
        # The keys 1 and "1", or "a.b" beside a nested "a" and "b", spell the same path.
        unique, copy = path, 1
        while unique in found:
            copy += 1
            unique = f"{path} ({copy})"
        found[unique] = leaf
    return found


def arrays_within(name: str, x: object, limit: int) -> tuple[dict[str, Array], bool]:
    """Return expression -> array among the first `limit` things in x, and whether that was all.

    Unlike `leaves` this converts nothing and opens only models and Python's own containers, so it
    is safe on any variable: a lazy mapping is not made to load.
    """
    arrays, stack, seen = {}, [(name, x)], set()
    while stack and limit > 0:
        limit -= 1
        name, x = stack.pop()
        if found := find(x):
            arrays[name] = found
        elif id(x) not in seen:
            seen.add(id(x))
            inner = list(itertools.islice(plain_members(x), limit + 1))
            stack.extend((name + step, item) for step, item in reversed(inner))
    return arrays, not stack


def plain_members(x: Any) -> Iterator[tuple[str, object]]:
    """Yield each member of a model, dict, list or tuple, after the Python that leads to it."""
    if (stored := _stored_items(x)) is not None:
        pairs = ((key, item) for key, item in stored if _is_literal(key))
    elif is_a(x, (list, tuple)):
        if type(x) is not list:  # past a subclass's code
            x = list.copy(x) if is_a(x, list) else tuple.__getitem__(x, slice(None))
        # A long list of numbers or words is common, and not worth going through.
        dull = len(x) > 64 and {type(item) for item in x[:: len(x) // 32]} <= {int, float, str}
        pairs = (pair for pair in enumerate(() if dull else x))
    else:
        members = model_members(x) or ()
        return ((f"[{key}]" if key.isdigit() else f".{key}", item) for key, item in members)
    return ((f"[{key!r}]", item) for key, item in pairs)


def _stored_items(x: Any) -> Iterable[tuple[Any, object]] | None:
    """Return what a dict or a `UserDict` stores, past a subclass's code."""
    if type(x) in PLAIN_MAPPINGS:
        items: Iterable[tuple[Any, object]] = x.items()
        return items
    if type.__subclasscheck__(UserDict, type(x)):  # issubclass would ask its subclasses' hooks
        x = inspect.getattr_static(x, "data", None)
    return dict.items(x) if is_a(x, dict) else None


def _is_literal(key: Any) -> bool:
    """Whether writing a key runs none of the user's code."""
    if type(key) is tuple:
        return all(map(_is_literal, key))
    return type(key) in (str, int, float, bool, bytes, type(None))


def _members(x: object) -> Iterable[tuple[object, object]] | None:
    if find(x) is not None:
        return None
    if isinstance(x, list | tuple):
        return zip(getattr(type(x), "_fields", range(len(x))), x, strict=True)
    for ask in (model_members, stored_members):
        if (members := ask(x)) is not None:
            return members
    return x.items() if isinstance(x, Mapping) else None


def _leaves(container: object) -> Iterator[tuple[str, Any]]:
    # A stack rather than recursion, so that the depth is not limited.
    stack = [("", container, iter(_members(container) or ()))]
    while stack:
        prefix, _, members = stack[-1]
        for key, item in members:
            inner = None if _is_one_array(item) else _members(item)
            if inner is None:
                yield f"{prefix}{key}", item
            elif not any(item is ancestor for _, ancestor, _ in stack):
                stack.append((f"{prefix}{key}.", item, iter(inner)))
                break
        else:
            stack.pop()


def _is_one_array(x: object) -> bool:
    """Whether x is a list of numbers that makes an array; a ragged one is walked row by row."""
    return isinstance(x, list | tuple) and bool(x) and is_numbers(x) and list_shape(x) is not None
