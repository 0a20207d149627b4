"""Finding the user's arrays, and finding one again by its path, with none of their code run.

A path is a variable's name and then the steps into it, as in `["model", ".fc", ".weight"]`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tensorlens.arrays import Array, find
from tensorlens.arrays.containers import plain_members
from tensorlens.hosts import session
from tensorlens.hosts.holding import Gone

# How many objects are looked at inside all containers together; `session.REACH` is for each one.
TOTAL_REACH = 3 * session.REACH
LEAST_REACH = 20  # for a container that comes after that is used up

_DULL = frozenset({int, float, complex, bool, str, bytes, type(None), type, type(itertools)})


@dataclass(slots=True)
class Entry:
    """An array, or a container with arrays somewhere in it, which follow it one level deeper."""

    step: str
    depth: int
    value: object
    array: Array | None = None
    partial: bool = False  # of a variable: there is more in it than was looked at


def entries() -> list[Entry]:
    found: list[Entry] = []
    left = TOTAL_REACH
    for name, value in _named(session.variables().items()):
        left -= _add_variable(found, name, value, min(max(left, LEAST_REACH), session.REACH))
    return found


def _add_variable(found: list[Entry], name: str, value: object, reach: int) -> int:
    """Add a variable's entries, and return how many objects in it were looked at."""
    first, looked, partial = len(found), 0, False
    stack = [(name, 0, value)]
    ancestors: list[Entry] = []
    listed = 0  # of the ancestors; the others wait until an array turns up in them
    while stack:
        step, depth, x = stack.pop()
        if type(x) in _DULL:
            continue
        del ancestors[depth:]
        listed = min(listed, depth)
        try:
            if (array := find(x)) and array.info:
                found += ancestors[listed:]
                found.append(Entry(step, depth, x, array))
                listed = depth
            elif not any(x is ancestor.value for ancestor in ancestors):
                members = list(itertools.islice(_named(plain_members(x)), reach - looked + 1))
                if len(members) > reach - looked:
                    partial, members = True, members[:-1]
                looked += len(members)
                ancestors.append(Entry(step, depth, x))
                stack += [(inner, depth + 1, item) for inner, item in reversed(members)]
        except Exception:  # one half-built object must not hide the others
            partial = True
    if partial and len(found) > first:
        found[first].partial = True
    return looked


def _named(pairs: Iterable[tuple[str, object]]) -> Iterator[tuple[str, object]]:
    """Make the steps distinct, as a Keras layer's are not, and fit to be sent."""
    seen: dict[str, int] = {}
    for step, item in pairs:
        if not step.isascii():
            step = step.encode(errors="backslashreplace").decode()
        seen[step] = count = seen.get(step, 0) + 1
        yield step if count == 1 else f"{step} ({count})", item


def look_up(path: Sequence[str]) -> object:
    members: Iterable[tuple[str, object]] = session.variables().items()
    for step in path:
        for name, x in _named(members):
            if name == step:
                members = plain_members(x)
                break
        else:
            raise Gone(f"There is no {''.join(path)} now.")
    return x
