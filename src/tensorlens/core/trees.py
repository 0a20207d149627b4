"""The one walker of nested objects. What counts as a branch is up to a `Members` function."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections import OrderedDict, UserDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MemberDescriptorType
from typing import Any, NamedTuple

# What a branch holds, each under a dict's key, a list's index or a `Field`.
Items = Iterable[tuple[object, Any]]
Members = Callable[[Any], Items | None]  # gives None for a leaf

PLAIN_MAPPINGS = (dict, OrderedDict, defaultdict)
_ARGUMENT_BRANCHES = (list, tuple, dict)


class Field(str):
    """The key of a member that is reached as an attribute."""


class _NamedIndex(int):
    """A position in a named tuple: its name in a path, and its number in an expression."""

    name = ""

    def __str__(self) -> str:
        return self.name


# Writing one of these runs none of the user's code.
LITERAL_KEYS = (str, int, float, bool, bytes, type(None), Field, _NamedIndex)


def encodable(name: str) -> str:
    """Escape any lone surrogate, as a file's name can have. UTF-8 has none, so nor has a kernel."""
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


class Node(NamedTuple):
    value: Any
    key: object
    parent: Node | None
    depth: int
    is_leaf: bool

    def line(self) -> list[Node]:
        """Return the nodes from the root down to this one."""
        nodes = [self]
        while parent := nodes[-1].parent:
            nodes.append(parent)
        return nodes[::-1]

    @property
    def path(self) -> str:
        """The keys below the root, as in `layers.0.weight`."""
        return encodable(".".join([str(node.key) for node in self.line()[1:]]))

    @property
    def step(self) -> str:
        """The Python that leads here from the parent, as in `[0]` or `.weight`."""
        key = self.key
        if self.parent is None:
            return encodable(str(key))
        if type(key) is Field:
            return f"[{key}]" if key.isdigit() else encodable(f".{key}")
        return f"[{key!r}]"

    @property
    def expression(self) -> str:
        return "".join([node.step for node in self.line()])


def walk(roots: Items, members: Members, *, nearest_first: bool = False) -> Iterator[Node]:
    """Yield every branch and leaf, lazily and to any depth. Nothing is entered from within itself.

    They come in their own order; with `nearest_first`, each only once and by its shortest path.
    """
    waiting: deque[tuple[Node | None, Iterator[tuple[object, Any]]]] = deque([(None, iter(roots))])
    entered: dict[int, object] = {}  # which keeps them, so that no id is used again
    while waiting:
        parent, items = waiting[0 if nearest_first else -1]
        for key, item in items:
            if id(item) in entered:
                continue
            inner = members(item)
            node = Node(item, key, parent, parent.depth + 1 if parent else 0, inner is None)
            yield node
            if nearest_first or inner is not None:
                entered[id(item)] = item
            if inner is not None:
                waiting.append((node, iter(inner)))
                if not nearest_first:
                    break
        else:
            del waiting[0 if nearest_first else -1]
            if parent is not None and not nearest_first:
                del entered[id(parent.value)]


def members_of(x: Any) -> Items | None:
    """Open a mapping, a list, a tuple or a dataclass. A model's output is one of those."""
    return x.items() if issubclass(type(x), Mapping) else stored_members(x)


def stored_members(x: Any) -> Items | None:
    """The same, past any code of x's own: a lazy mapping is not made to load."""
    kind = type(x)
    if kind in PLAIN_MAPPINGS:
        items: Items = x.items()
        return items
    if issubclass(kind, list):
        return enumerate(list.__iter__(x))
    if issubclass(kind, tuple):
        names = inspect.getattr_static(kind, "_fields", None) if kind is not tuple else None
        return zip(_named(names), x, strict=False) if names else enumerate(tuple.__iter__(x))
    if type.__subclasscheck__(UserDict, kind):  # issubclass would ask its subclasses' hooks
        x = inspect.getattr_static(x, "data", None)
    return dict.items(x) if issubclass(type(x), dict) else _fields(x)


def _named(names: Iterable[str]) -> Iterator[_NamedIndex]:
    for position, name in enumerate(names):
        index = _NamedIndex(position)
        index.name = name
        yield index


def _fields(x: Any) -> Items | None:
    if not any("__dataclass_fields__" in vars(kind) for kind in type(x).__mro__):
        return None
    found = []
    for field in dataclasses.fields(type(x)):
        try:
            value = inspect.getattr_static(x, field.name)
            is_slot = type(value) is MemberDescriptorType
            found.append((Field(field.name), value.__get__(x) if is_slot else value))
        except AttributeError:  # not assigned yet
            continue
    return found


def rebuilt(x: Any, change: Callable[[Any], object], ancestors: tuple[int, ...] = ()) -> object:
    """Return the same structure, of the same types where they allow it, with each leaf changed."""
    inner = members_of(x)
    if inner is None or id(x) in ancestors:
        return change(x)
    items = {key: rebuilt(item, change, (*ancestors, id(x))) for key, item in inner}
    is_sequence = isinstance(x, list | tuple)
    try:
        if is_sequence:
            return getattr(type(x), "_make", type(x))(list(items.values()))
        if isinstance(x, Mapping) and not isinstance(x, dict):
            return items
        twin = copy.copy(x)
        for key, item in items.items():
            if isinstance(twin, dict):
                twin[key] = item
            # A model's output has its items as attributes too.
            if not isinstance(twin, dict) or key in getattr(twin, "__dict__", ()):
                object.__setattr__(twin, str(key), item)
        return twin
    except Exception:  # a type of the user's own may refuse in any way
        return tuple(items.values()) if is_sequence else items


def leaves(arguments: object) -> list[Any]:
    """Return what the lists, tuples and dicts of an operator's arguments hold.

    This runs several times for each step, and so does without `walk` and its paths.
    """
    if not issubclass(type(arguments), _ARGUMENT_BRANCHES):
        return [arguments]
    return _collect(arguments, [], ())


def _collect(branch: Any, found: list[Any], outer: tuple[int, ...]) -> list[Any]:
    for item in dict.values(branch) if issubclass(type(branch), dict) else branch:
        if not issubclass(type(item), _ARGUMENT_BRANCHES):
            found.append(item)
        elif item is not branch and id(item) not in outer:
            _collect(item, found, (*outer, id(branch)))
    return found


def map_leaves(change: Callable[[Any], object], arguments: Any) -> Any:
    """Return an operator's arguments with each leaf changed, in plain lists, tuples and dicts."""
    kind = type(arguments)
    if not issubclass(kind, _ARGUMENT_BRANCHES):
        return change(arguments)
    if issubclass(kind, dict):
        return dict(zip(arguments, map_leaves(change, [*arguments.values()]), strict=True))
    items = []
    for item in arguments:
        is_branch = issubclass(type(item), _ARGUMENT_BRANCHES)
        items.append(map_leaves(change, item) if is_branch else change(item))
    return items if issubclass(kind, list) else tuple(items)


def map_arguments(
    change: Callable[[Any], object], args: Sequence[object], kwargs: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    return map_leaves(change, args), map_leaves(change, kwargs) if kwargs else {}
