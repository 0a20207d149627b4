"""What the panel finds in a variable: a container's items, gradients, state and columns.

It goes by metadata alone: no value is read, no queued work is waited for, and no code is run.
A path is a variable's name and then the steps into it, as in `["model", ".fc", ".weight"]`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from tensorlens.arrays import Description
from tensorlens.arrays.containers import plain_members
from tensorlens.arrays.registry import ask, has_engine
from tensorlens.core.trees import LITERAL_KEYS, Field, Items, Node
from tensorlens.hosts import session
from tensorlens.hosts.requests import Gone

GRADIENT = ".grad"


def outline(x: object) -> Description | None:
    return ask(lambda backend: backend.outline(x))


class Opener:
    """Opens objects while no variable changes."""

    @cached_property
    def _names(self) -> dict[int, str]:
        return {id(array.raw): name for name, array in reversed(session.arrays().items())}

    def shown(self, x: object) -> object:
        """An optimizer is shown as its state, by the names that the weights have."""
        state = None if has_engine(x) else ask(lambda backend: backend.optimizer_state(x))
        if state is None:
            return x
        named = ((self._names.get(id(key), f"#{n}"), item) for n, (key, item) in enumerate(state))
        return {Field(f"state[{name}]"): item for name, item in named}

    def members(self, x: object) -> Items | None:
        if type(x) in LITERAL_KEYS:
            return None
        if (columns := ask(lambda backend: backend.labelled_columns(x))) is not None:
            return ((key if type(key) in LITERAL_KEYS else str(key), x) for key, x in columns)
        return plain_members(self.shown(x))


def steps(nodes: Iterable[Node]) -> Iterator[tuple[str, Node]]:
    """Make siblings' steps distinct, as a Keras layer's are not, and fit to be sent."""
    seen: dict[tuple[int, str], int] = {}
    for node in nodes:
        step = node.step.encode(errors="backslashreplace").decode()
        seen[id(node.parent), step] = count = seen.get((id(node.parent), step), 0) + 1
        yield step if count == 1 else f"{step} ({count})", node


def gradient_of(x: object) -> object:
    return ask(lambda backend: backend.gradient(x)) if has_engine(x) else None


def look_up(path: Sequence[str]) -> object:
    """A gradient's step is that of its array, with ".grad" after it."""
    opener, parent = Opener(), None
    members: Items = session.variables().items()
    for depth, step in enumerate(path):
        nodes = (Node(x, key, parent, depth, False) for key, x in members)
        named = (each for each in steps(nodes) if step in (each[0], each[0] + GRADIENT))
        name, found = next(named, ("", None))
        if found and name != step and (gradient := gradient_of(found.value)) is not None:
            return gradient
        if found is None or name != step:
            raise Gone(f"There is no {''.join(path)} now.")
        parent = found
        members = opener.members(parent.value) or ()
    return parent and opener.shown(parent.value)
