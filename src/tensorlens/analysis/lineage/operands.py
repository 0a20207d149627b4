"""Which operands of a step hand their values on to its result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlens.analysis.lineage.libraries import Held, hold
from tensorlens.analysis.lineage.store import STORE
from tensorlens.analysis.lineage.trails import Origin, Trail, followed
from tensorlens.backends.numpy.stores import Key, fill_key, stored_part
from tensorlens.core.trees import leaves
from tensorlens.operations import kinds
from tensorlens.operations.calls import Call
from tensorlens.operations.kinds import Kind

# The argument that only says which elements are meant.
_INDEX_POSITIONS = {
    0: "where Embedding",
    1: "getitem setitem index index_put index_put_impl take take_along_axis embedding put putmask "
    "place put_along_axis masked_fill masked_select masked_scatter repeat repeat_interleave insert",
    2: "index_select gather scatter scatter_add scatter_reduce index_add index_copy index_fill",
}
_INDEX_POSITION = {name: at for at, names in _INDEX_POSITIONS.items() for name in names.split()}
_STORING = frozenset(["setitem", "put", "putmask", "place", "put_along_axis", "fill_diagonal"])
_JOINING = frozenset(["cat", "Concat", "concatenate", "stack", "vstack", "hstack", "append"])
_NO_VALUES = ("out", "where", "ind")
_STORED = ("src", "values", "vals", "v", "val")
_NUMBERS = (int, float, complex, np.generic)


@dataclass(slots=True, eq=False)
class Operand:
    held: Held
    trail: Trail
    is_weak: bool = False  # Python's own numbers, which take on the dtype of what they meet
    key: Key = 0  # the argument that it is, or is in
    is_fill: bool = False  # converted to the result's dtype, in which it has no say
    stored: Any = None  # the values that are stored, if those are not all


def only_copies(name: str) -> bool:
    """Whether each value of each operand ends up in the result."""
    return kinds.kind_of(name) is Kind.CAST or name in _STORING or name in _JOINING


def operands_of(operation: Call, name: str) -> list[Operand]:
    args: dict[Key, Any] = dict(enumerate(operation.args))
    args.pop(_INDEX_POSITION.get(name, -1), None)
    if operation.mutates and (name in kinds.REPLACING or name in _STORING):
        args.pop(0, None)
    if name == "copyto":
        args.pop(3, None)  # its mask
    is_cast, fill = kinds.kind_of(name) is Kind.CAST, fill_key(operation, name)
    # Elsewhere a number may be an axis, a size or a tolerance.
    data = [*args][:1] if is_cast else [*args][-1:] if name in _STORING else []
    args |= {key: x for key, x in operation.kwargs.items() if key not in _NO_VALUES}
    found = []
    for key, given in args.items():
        is_data = key in data or key == fill or (key in _STORED and only_copies(name))
        for operand in _of_argument(given, is_data, stored_part(operation, name, key)):
            operand.key, operand.is_fill = key, key == fill
            found.append(operand)
    return found


def _of_argument(given: Any, is_data: bool, part: Any) -> list[Operand]:
    """`part` has the flat positions of the values that count, unless all do."""
    if part is not None and not part.size:
        return []
    if isinstance(given, list | tuple):
        items = leaves(given)
        if part is not None and all(isinstance(each, _NUMBERS) for each in items):
            items = [items[at] for at in np.unique(part)]
        elif part is not None:
            return _of_argument(np.asarray(given), is_data, part)
        return _gathered(items, is_data, is_list=True)
    if type(given) in (float, complex, int):
        return _gathered([given], is_data, is_list=False)
    if (held := hold(given)) is None:
        return []
    stored = given.flat[part] if part is not None and isinstance(given, np.ndarray) else None
    return [Operand(held, STORE.trail_of(held), stored=stored)]


def _gathered(items: list[Any], is_data: bool, is_list: bool) -> list[Operand]:
    """Return each array as an operand, and all scalars of one type as another."""
    found = []
    scalars: dict[type, list[Any]] = {}
    for item in items:
        if isinstance(item, _NUMBERS):
            scalars.setdefault(type(item), []).append(item)
        elif held := hold(item):
            found.append(Operand(held, STORE.trail_of(held)))
    for kind, group in scalars.items():
        known = [trail for trail in map(STORE.of_scalar, group) if trail]
        is_python = not issubclass(kind, np.generic)
        if (known or is_data or not is_python) and (held := hold(np.array(group))):
            held.place = None  # a copy of our own
            trail = followed(known) if known else Trail(Origin(held.number.name, held.device))
            # A list of floats is float64 data, while a lone 0.5 is only a constant.
            is_table = is_data and is_list and kind is not int
            found.append(Operand(held, trail, is_python and not is_table))
    return found
