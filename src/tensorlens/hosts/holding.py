"""How a displayed view reaches its arrays without keeping them alive.

A variable is held by its name: even a weak reference would break `ndarray.resize` and
`torch.utils.swap_tensors`. Anything else goes into a small cache.
"""

from __future__ import annotations

import ast
import inspect
import re
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tensorlens.arrays import Array, find
from tensorlens.arrays.containers import plain_members
from tensorlens.arrays.registry import model_members
from tensorlens.core.trees import PLAIN_MAPPINGS, Items, walk
from tensorlens.hosts import session
from tensorlens.hosts.kernel import KERNEL
from tensorlens.results.base import Result

# The cache's bounds. Bytes that a variable holds anyway are not counted, and the newest temporary
# may exceed the bound until the next cell ends, or a large one could not be looked at at all.
MAX_TEMPORARIES = 16
MAX_TEMPORARY_BYTES = 128 << 20

Source = Callable[[], Result]
_Written = tuple[object, ast.expr | None]
_VIEWS = ("T", "mT", "real", "imag", "grad")


class Gone(Exception):
    """What a view showed can no longer be reached. The message is a sentence for the user."""


def hold(result: Result) -> Source:
    """Return a way back to a displayed result: itself while the user has it, else a new one."""
    make, operands = result._made_by or (lambda same: same, (result,))
    again = remade(result, make, [(operand, None) for operand in operands])
    original = weakref.ref(result)
    return lambda: again() if (alive := original()) is None else alive


def remade(result: Result, make: Callable[..., Result], operands: Sequence[_Written]) -> Source:
    """Return a source that calls `make` on the operands, each given with its expression if any."""
    KERNEL.watch(session.shell())
    holders = [_by_name(value, node) or _Temporary.keep(value) for value, node in operands]
    measured = result._digest()

    def source() -> Result:
        fresh: Result | None = KERNEL.scratch.get(key)
        if fresh is None:
            fresh = make(*(holder() for holder in holders))
            if fresh._digest() != measured:
                raise Gone("The values have changed since this verdict was reached.")
            if session.shell():  # without one, no cell would come to empty it
                KERNEL.scratch[key] = fresh
        return fresh

    key = object()
    return source


def _by_name(value: object, node: ast.expr | None) -> Callable[[], object] | None:
    if node is None and (name := session.name_of(value)):
        node = ast.Name(name)
    if node is None:
        return None
    try:
        follow(node, session.namespace())
    except NoPath:
        return None
    bindings = _bindings(roots(node))

    def look_up() -> object:
        if reason := _unbound(bindings):
            raise Gone(reason)
        try:
            return follow(node, session.namespace())
        except NoPath:
            raise Gone(f"{ast.unparse(node)} no longer exists.") from None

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
class _Temporary:
    value: object
    nbytes: int
    lenders: dict[str, tuple[int, type]]  # the variables whose memory it keeps alive
    fresh: bool = True
    gone: str | None = None

    @classmethod
    def keep(cls, value: object) -> _Temporary:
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
            raise Gone(self.gone)
        return self.value

    def drop(self, reason: str) -> None:
        self.value, self.gone = None, reason
        _cache.remove(self)


_cache: list[_Temporary] = []


def _trim() -> None:
    room = MAX_TEMPORARY_BYTES
    for age, kept in enumerate(_cache[::-1]):
        if age < MAX_TEMPORARIES and kept.nbytes <= room:
            room -= kept.nbytes
        elif age or not kept.fresh:
            kept.drop("This temporary was let go; assign it to a variable to keep exploring it.")


def _after_cell() -> None:
    for kept in list(_cache):
        if reason := _unbound(kept.lenders):
            kept.drop(reason)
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


class NoPath(Exception):
    """The expression cannot be followed, or not without running code."""


def roots(node: ast.expr) -> set[str]:
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def follow(node: ast.expr, names: Mapping[str, object]) -> object:
    """Follow an expression such as `model.fc.weight[0].T`, without running the user's code."""
    try:
        return _follow(node, names)
    except (LookupError, AttributeError, ValueError, TypeError, RuntimeError) as error:
        raise NoPath from error


def _follow(node: ast.expr, names: Mapping[str, object]) -> object:
    match node:
        case ast.Name(name):
            return names[name]
        case ast.Attribute(inner, name):
            return _attribute(_follow(inner, names), name)
        case ast.Subscript(inner, index):
            return _item(_follow(inner, names), _constant(index))
        case ast.Tuple(items):
            return tuple(_follow(item, names) for item in items)
        case ast.List(items):
            return [_follow(item, names) for item in items]
        case ast.Dict(keys, items):
            pairs = zip(keys, items, strict=True)
            return {_constant(key): _follow(item, names) for key, item in pairs}
    raise NoPath


def _constant(node: ast.expr | None) -> object:
    match node:
        case ast.Slice(start, stop, step):
            return slice(*(part and _constant(part) for part in (start, stop, step)))
        case ast.Tuple(items):
            return tuple(map(_constant, items))
        case ast.Constant() | ast.UnaryOp():
            return ast.literal_eval(node)
    raise NoPath


def _attribute(x: object, name: str) -> object:
    if name in _VIEWS and _is_plain_array(x):
        return getattr(x, name)
    members = dict(model_members(x) or ())
    if name in members and not hasattr(type(x), name):
        return members[name]
    stored = inspect.getattr_static(x, name)
    if hasattr(type(stored), "__get__"):
        raise NoPath
    return stored


def _item(x: Any, index: object) -> object:
    if type(x) in PLAIN_MAPPINGS and index in x:
        return x[index]
    if type(x) in (list, tuple) or _is_plain_array(x):
        return x[index]
    # Of the models, only a library's own lists are sure to index their members in order.
    if type(index) is int and _library(type(x)) == _library(type(x).__mro__[-2]):
        return dict(model_members(x) or ())[str(index)]
    raise NoPath


def _library(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_plain_array(x: object) -> bool:
    """Whether x is an array whose indexing is its library's, not that of a user's subclass."""
    found = find(x)
    if found is None or found.info.sparse or found.info.lazy:  # indexing a store would read it
        return False
    return _library(type(x)) == found.info.library
