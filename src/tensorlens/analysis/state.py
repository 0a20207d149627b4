"""Save what a call can change, so that it can be made again and leave no trace."""

from __future__ import annotations

import dis
import math
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from operator import is_not
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

from tensorlens.analysis.audit.inputs import Roots, captured_by, in_reach
from tensorlens.arrays.backend import SavedState, Trainer
from tensorlens.arrays.registry import engine_of, engines, is_a, model_members
from tensorlens.core.trees import Node
from tensorlens.tracing.sites import Author, author_of, author_of_class, is_array_library

_ABSENT = object()
_OPEN = (dict, list, tuple, set, deque, FunctionType, MethodType, partial, SimpleNamespace)
_LONGEST_COPIED = 256  # of a longer list, such as a log, a guard saves only the length


class Holder(NamedTuple):
    """An array, a container, an object's attributes, a function's variables, or a generator."""

    node: Node
    save: Callable[[], SavedState | None]


def trainers() -> list[Trainer]:
    return _trainers(len(sys.modules))


@lru_cache(maxsize=1)
def _trainers(modules: int) -> list[Trainer]:
    """A guard asks several times in each call, and only an import changes the answer."""
    return [found for each in engines() if (found := each.trainer())]


def _is_the_users(item: object) -> bool:
    """Loggers, files and their like are in reach too, and other threads use them."""
    if is_a(item, _OPEN) or model_members(item) is not None:
        return True
    modules = [str(each.__module__) for each in type(item).__mro__]
    return author_of_class(modules[0]) is Author.USER or any(map(is_array_library, modules))


def holders(
    roots: Roots, skips: Callable[[Any], bool] = lambda _: False, longest: float = _LONGEST_COPIED
) -> Iterator[Holder]:
    known = engines()
    for node in in_reach(roots, lambda x: _is_the_users(x) and not skips(x)):
        item = node.value
        if engine := engine_of(item):
            yield Holder(node, partial(engine.saved, item))
        elif owner := next((each for each in known if each.is_generator(item)), None):
            yield Holder(node, partial(owner.saved, item))
        elif type(item) is random.Random:
            yield Holder(node, partial(_saved_generator, item))
        elif slot := next(filter(None, (each.slot_of(item) for each in known)), ""):
            yield Holder(node, partial(_saved_slot, item, slot))
        elif not node.is_leaf:
            yield from (Holder(node, save) for save in _savers(item, longest))


def _savers(item: Any, longest: float) -> Iterator[Callable[[], SavedState]]:
    if type(item) is FunctionType:
        if author_of(item.__code__.co_filename) is Author.USER:
            yield from (partial(_saved_cell, cell) for cell in item.__closure__ or ())
            yield partial(saved_items, item.__globals__, _assigned_globals(item.__code__))
            for _, each in captured_by(item):
                yield from _class_savers(each) if is_a(each, type) else ()
        return
    yield from _class_savers(type(item))
    if is_a(item, dict):
        yield partial(saved_items, item)
    elif is_a(item, (list, deque)):
        yield partial(_saved_sequence, item, longest)
    elif is_a(item, set) and len(item) <= longest:
        yield partial(_saved_set, item)
    if type(item).__dictoffset__ and type(attributes := getattr(item, "__dict__", None)) is dict:
        yield partial(saved_items, attributes)


def _class_savers(cls: type) -> Iterator[Callable[[], SavedState]]:
    """For numbers that a class of the user's keeps, such as a count of calls."""
    for name, value in (
        vars(cls).items() if author_of_class(str(cls.__module__)) is Author.USER else ()
    ):
        if type(value) in (int, float) and not name.startswith("__"):
            read, write = partial(vars(cls).get, name), partial(type.__setattr__, cls, name)
            yield partial(_saved_variable, read, write)


@lru_cache(maxsize=1024)
def _assigned_globals(code: CodeType) -> tuple[str, ...]:
    inner = (
        x for each in code.co_consts if type(each) is CodeType for x in _assigned_globals(each)
    )
    return *(x.argval for x in dis.get_instructions(code) if x.opname == "STORE_GLOBAL"), *inner


def saved_items(items: dict[Any, Any], keys: Sequence[Any] | None = None) -> SavedState:
    old = dict(dict.items(items)) if keys is None else {k: items.get(k, _ABSENT) for k in keys}

    def changed() -> list[Any]:
        added = [key for key in dict.keys(items) if key not in old] if keys is None else []
        return added + [key for key, x in old.items() if dict.get(items, key, _ABSENT) is not x]

    def restore() -> None:
        for key in changed():
            if old.get(key, _ABSENT) is _ABSENT:
                del items[key]
            else:
                items[key] = old[key]

    return SavedState(
        lambda: bool(changed()),
        restore,
        lambda: [*map(items.get, changed())],
        lambda: [*map(old.get, changed())],
    )


def _saved_slot(box: object, name: str) -> SavedState:
    read = partial(object.__getattribute__, box, name)
    return _saved_variable(read, partial(object.__setattr__, box, name))


def _saved_variable(read: Callable[[], object], write: Callable[[object], None]) -> SavedState:
    old = read()
    return SavedState(
        lambda: old is not _ABSENT and read() is not old,
        partial(write, old),
        lambda: [] if read() is old else [read()],
        lambda: [] if read() is old else [old],
    )


def _saved_set(items: set[Any]) -> SavedState:
    old = set(items)

    def restore() -> None:
        items.intersection_update(old)
        items.update(old)

    return SavedState(lambda: items != old, restore)


def _saved_sequence(items: Any, longest: float) -> SavedState:
    length = len(items)
    old = list(items) if length <= longest else []

    def restore() -> None:
        while len(items) > (0 if old else length):
            items.pop()
        items.extend(old)

    return SavedState(lambda: len(items) != length or any(map(is_not, items, old)), restore)


def _saved_cell(cell: CellType) -> SavedState:
    def contents() -> object:
        try:
            return cell.cell_contents
        except ValueError:  # not assigned yet
            return _ABSENT

    return _saved_variable(contents, partial(setattr, cell, "cell_contents"))


def _saved_generator(generator: random.Random) -> SavedState:
    return SavedState(lambda: True, partial(generator.setstate, generator.getstate()))


def _saved_gradient(leaf: Any) -> Iterator[SavedState | None]:
    old, engine = leaf.grad, engine_of(leaf)
    yield engine.saved(old) if engine and old is not None else None
    yield SavedState(lambda: leaf.grad is not old, partial(setattr, leaf, "grad", old))


def restore_all(saved: Iterable[SavedState | None]) -> None:
    for each in saved:
        if each and each.has_changed():
            each.restore()


def snapshot(roots: Roots) -> Callable[[], None]:
    """Copy all that is in reach. Return a function that puts it back, as often as it is called."""
    found, known = list(holders(roots, longest=math.inf)), trainers()
    saved = [each.save() for each in found]
    for holder in found:
        if any(each.has_gradient(holder.node.value) for each in known):
            saved += _saved_gradient(holder.node.value)
    return partial(restore_all, saved)
