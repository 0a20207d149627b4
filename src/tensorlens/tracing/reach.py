"""Find what code could get at from some objects, without running any code of theirs."""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tensorlens.arrays.registry import is_a
from tensorlens.tracing.purity import python_source
from tensorlens.tracing.sites import Author, author_of_class, names_in

# A step looks at this many items of a container, so that it costs the same as the container grows.
SAMPLE = 32
_CONTAINERS = (list, tuple, dict, set, frozenset, deque)
_LEAVES = frozenset({int, float, complex, bool, str, bytes, type(None)})


def sample(branch: Any) -> list[Any] | None:
    """Return the items at both ends of one of Python's containers; None for anything else."""
    base: Any = next((each for each in _CONTAINERS if is_a(branch, each)), None)
    if base is None:
        return None
    if base is dict:
        branch = dict.values(branch)
        base = type(branch)
    if base.__len__(branch) <= SAMPLE or base in (set, frozenset):
        return list(islice(base.__iter__(branch), SAMPLE))
    last = tuple.__getitem__(branch, slice(-1, -SAMPLE, -1)) if base is tuple else None
    ends = base.__iter__(branch), last or base.__reversed__(branch)
    return [item for end in ends for item in islice(end, SAMPLE // 2)]


def peek(value: object, depth: int = 4) -> list[Any]:
    """Return a sample of the leaves of nested containers."""
    if type(value) in _LEAVES or (items := sample(value)) is None:
        return [value]
    found: list[Any] = []
    for item in items if depth else ():
        if len(found) < 4 * SAMPLE:
            found += peek(item, depth - 1)
    return found


def within(
    roots: Iterable[object], is_users: Callable[[object], bool], most: int, sampled: bool = False
) -> Iterator[Any]:
    """Yield the objects in reach, nearest first, opening `most` of them at most.

    Of a module's variables, only those are in reach whose names the user's code mentions.
    """
    waiting, seen = deque(roots), dict[int, object]()
    while waiting:
        item = waiting.popleft()
        if type(item) in _LEAVES or is_a(item, np.generic):
            yield item
        elif id(item) not in seen:
            seen[id(item)] = item
            yield item
            if len(seen) < most:
                waiting += (sample(item) if sampled else None) or _referents(item, is_users)


def _referents(item: Any, is_users: Callable[[object], bool]) -> Iterable[object]:
    if source := python_source(item):
        return [source]
    if type(item) is FunctionType:
        held = item.__closure__, item.__defaults__, item.__kwdefaults__, vars(item)
        return [*held, item.__code__, *_named_by(item)] if is_users(item) else held
    if type(item) is CodeType:
        return item.co_consts
    if is_a(item, (ModuleType, FrameType)):
        name = vars(item).get("__name__") if is_a(item, ModuleType) else "__main__"
        is_settings = name != "__main__" and author_of_class(name) is Author.USER
        return [x for x in vars(item).values() if not callable(x)] if is_settings else ()
    if is_a(item, type):
        return [*vars(item).values(), *item.__bases__] if is_users(item) else ()
    if type(item) is np.ndarray and item.dtype == object:
        return list(item.flat[: 4 * SAMPLE])
    return gc.get_referents(item)


def _named_by(function: FunctionType) -> list[object]:
    names = names_in(function.__code__)
    found: list[object] = [sys.modules.get(name) for name in names]
    spaces = [function.__globals__, *(vars(each) for each in found if is_a(each, ModuleType))]
    for space in spaces:  # which grows, as for `package.module.constant`
        for value in [space[name] for name in names if name in space]:
            found.append(value)
            if is_a(value, ModuleType) and all(vars(value) is not each for each in spaces):
                spaces.append(vars(value))
    return found
