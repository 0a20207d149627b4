"""Arguments and results as trees of lists, tuples and dicts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_BRANCHES = (list, tuple, dict)


def leaves(tree: Any) -> list[Any]:
    if not isinstance(tree, _BRANCHES):
        return [tree]
    found: list[Any] = []
    _collect(tree, found, set())
    return found


def _collect(branch: Any, found: list[Any], open_branches: set[int]) -> None:
    for item in dict.values(branch) if isinstance(branch, dict) else branch:
        if not isinstance(item, _BRANCHES):
            found.append(item)
        elif id(item) not in open_branches:
            open_branches.add(id(item))
            _collect(item, found, open_branches)
            open_branches.discard(id(item))


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """Return the tree with each leaf changed. Subclasses of the branches come back plain."""
    if not isinstance(tree, _BRANCHES):
        return change(tree)
    if isinstance(tree, dict):
        return {key: map_leaves(change, item) for key, item in tree.items()}
    items = [map_leaves(change, item) for item in tree]
    return items if isinstance(tree, list) else tuple(items)
