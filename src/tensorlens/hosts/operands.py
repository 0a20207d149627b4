"""How a displayed view reaches its arrays without keeping them alive.

A variable is held by its name: even a weak reference would break `ndarray.resize` and
`torch.utils.swap_tensors`. Anything else goes into a small cache.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from tensorlens.arrays import Array, find
from tensorlens.arrays.containers import plain_members
from tensorlens.core.trees import Items, walk
from tensorlens.hosts import session
from tensorlens.hosts.kernel import KERNEL
from tensorlens.hosts.paths import NoPath, follow, roots
from tensorlens.hosts.requests import Gone

# The cache's bounds. Bytes that a variable holds anyway are not counted, and the newest temporary
# may exceed the bound until the next cell ends, or a large one could not be looked at at all.
MAX_TEMPORARIES = 16
MAX_TEMPORARY_BYTES = 128 << 20
_LET_GO = "This temporary was let go; assign it to a variable to keep exploring it."


class Unbound(Gone):
    """A variable no longer leads to it."""


class HeldOperand(NamedTuple):
    name: str | None
    get: Callable[[], object]  # raises `Gone`


def held(value: object, node: ast.expr | None) -> HeldOperand:
    """Hold a value by its expression, or by the one path that leads to it; or else in the cache."""
    with suppress(NoPath, SyntaxError):
        if node is None and (path := session.name_of(value) or _only_path(value)):
            node = ast.parse(path, mode="eval").body
            node = node if follow(node, session.namespace()) is value else None
        if node is not None:
            follow(node, session.namespace())
            return HeldOperand(ast.unparse(node), _by_path(node))
    return HeldOperand(None, Temporary.keep(value))


def _only_path(value: object) -> str | None:
    paths = [path for path, array in session.arrays().items() if array.raw is value]
    return paths[0] if len(paths) == 1 else None


def _by_path(node: ast.expr) -> Callable[[], object]:
    bindings = _bindings(roots(node))

    def look_up() -> object:
        if reason := _unbound(bindings):
            raise Unbound(reason)
        try:
            return follow(node, session.namespace())
        except NoPath:
            raise Unbound(f"{ast.unparse(node)} no longer exists.") from None

    return look_up


def _bindings(names: set[str]) -> dict[str, tuple[int, type]]:
    values = session.namespace()
    return {name: (id(values[name]), type(values[name])) for name in sorted(names)}


def _unbound(bindings: dict[str, tuple[int, type]]) -> str | None:
    values = session.namespace()
    for name, binding in bindings.items():
        if name not in values:
            return f"{name} was deleted."
        if (id(values[name]), type(values[name])) != binding:
            return f"{name} now names another object."
    return None


@dataclass(eq=False)
class Temporary:
    value: object
    nbytes: int
    lenders: dict[str, tuple[int, type]]  # the variables whose memory it keeps alive
    fresh: bool = True
    gone: tuple[type[Gone], str] | None = None

    @classmethod
    def keep(cls, value: object) -> Temporary:
        own = {buffer for array in _arrays_held(value) for buffer in _buffers(array)}
        lenders, lent = set(), set()
        for expression, array in session.arrays().items() if own else ():
            if common := own & _buffers(array):
                lenders.add(re.split(r"[.[]", expression)[0])
                lent |= common
        kept = cls(value, sum(size for _, _, size in own - lent), _bindings(lenders))
        _cache.append(kept)
        _trim()
        return kept

    def __call__(self) -> object:
        if self.gone:
            raise self.gone[0](self.gone[1])
        return self.value

    def drop(self, kind: type[Gone], reason: str) -> None:
        self.value, self.gone = None, (kind, reason)
        _cache.remove(self)


_cache: list[Temporary] = []


def _trim() -> None:
    room = MAX_TEMPORARY_BYTES
    for age, kept in enumerate(_cache[::-1]):
        if age < MAX_TEMPORARIES and kept.nbytes <= room:
            room -= kept.nbytes
        elif age or not kept.fresh:
            kept.drop(Gone, _LET_GO)


def _after_cell() -> None:
    for kept in list(_cache):
        if reason := _unbound(kept.lenders):
            kept.drop(Unbound, reason)
    _trim()
    for kept in _cache:
        kept.fresh = False


KERNEL.after_cell.append(_after_cell)


def _buffers(array: Array) -> set[tuple[str, int, int]]:
    return {(r.space, r.buffer_address, r.buffer_size) for r in array.info.regions}


def _arrays_held(value: object) -> Iterator[Array]:
    """Yield the arrays in a value, looking inside tensorlens's own objects too."""

    def members(x: object) -> Items | None:
        is_ours = str(type(x).__module__).startswith("tensorlens.") and not isinstance(x, Array)
        return vars(x).items() if is_ours and hasattr(x, "__dict__") else plain_members(x)

    nodes = islice(walk([("", value)], members, nearest_first=True), session.REACH)
    return (found for node in nodes if node.is_leaf and (found := find(node.value)))
