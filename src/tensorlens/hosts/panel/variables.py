"""Finding the user's arrays, and finding one again by its path, with none of their code run.

A path is a variable's name and then the steps into it, as in `["model", ".fc", ".weight"]`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from tensorlens.arrays import Array, find
from tensorlens.arrays.containers import plain_members
from tensorlens.core.faults import tolerate
from tensorlens.core.trees import Items, Node, walk
from tensorlens.hosts import session
from tensorlens.hosts.holding import Gone

# How many objects are looked at inside all containers together; `session.REACH` is for each one.
TOTAL_REACH = 3 * session.REACH
LEAST_REACH = 20  # for a container that comes after that is used up


@dataclass(slots=True)
class ListedItem:
    """An array, or a container with arrays somewhere in it, which follow it one level deeper."""

    step: str
    depth: int
    value: object
    array: Array | None = None
    partial: bool = False  # of a variable: there is more in it than was looked at


def entries() -> list[ListedItem]:
    found: list[ListedItem] = []
    left = TOTAL_REACH
    for name, value in session.variables().items():
        left -= _add_variable(found, name, value, min(max(left, LEAST_REACH), session.REACH))
    return found


def _add_variable(found: list[ListedItem], name: str, value: object, reach: int) -> int:
    """Add a variable's entries, and return how many objects in it were looked at."""
    first, broken = len(found), []
    arrays: dict[int, Array] = {}

    def members(x: object) -> Items | None:
        try:
            if (array := find(x)) and array.info:
                arrays[id(x)] = array
                return None
            inner = plain_members(x)
            return inner and list(islice(inner, reach + 1))
        except Exception as error:  # one half-built object must not hide the others
            tolerate(error)
            broken.append(x)
            return None

    nodes = list(islice(walk([(name, value)], members), reach + 2))
    waiting: list[ListedItem] = []  # containers in which no array has turned up yet
    for step, node in _steps(nodes[: reach + 1]):
        while waiting and waiting[-1].depth >= node.depth:
            waiting.pop()
        waiting.append(ListedItem(step, node.depth, node.value, arrays.get(id(node.value))))
        if waiting[-1].array:
            found += waiting
            waiting.clear()
    if len(found) > first:
        found[first].partial = bool(broken) or len(nodes) > reach + 1
    return len(nodes) - 1


def _steps(nodes: Iterable[Node]) -> Iterator[tuple[str, Node]]:
    """Make siblings' steps distinct, as a Keras layer's are not, and fit to be sent."""
    seen: dict[tuple[int, str], int] = {}
    for node in nodes:
        step = node.step.encode(errors="backslashreplace").decode()
        seen[id(node.parent), step] = count = seen.get((id(node.parent), step), 0) + 1
        yield step if count == 1 else f"{step} ({count})", node


def look_up(path: Sequence[str]) -> object:
    members: Items = session.variables().items()
    parent = None
    for depth, step in enumerate(path):
        nodes = (Node(x, key, parent, depth, False) for key, x in members)
        if (parent := next((node for name, node in _steps(nodes) if name == step), None)) is None:
            raise Gone(f"There is no {''.join(path)} now.")
        members = plain_members(parent.value) or ()
    return parent and parent.value
