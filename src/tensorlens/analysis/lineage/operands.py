"""Which operands of a step hand their values on to its result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlens.analysis.lineage.libraries import Held, hold
from tensorlens.analysis.lineage.store import STORE
from tensorlens.analysis.lineage.trails import Origin, Trail, followed
from tensorlens.analysis.twin import kinds
from tensorlens.analysis.twin.kinds import Kind
from tensorlens.tracing.operation import Operation
from tensorlens.tracing.trees import leaves

# The argument that only says which elements are meant.
_INDEX_POSITIONS = {
    0: "where Embedding",
    1: "getitem setitem index index_put index_put_impl take take_along_axis embedding put putmask "
    "place put_along_axis masked_fill masked_select masked_scatter repeat repeat_interleave",
    2: "index_select gather scatter scatter_add scatter_reduce index_add index_copy index_fill",
}
_INDEX_POSITION = {name: at for at, names in _INDEX_POSITIONS.items() for name in names.split()}
_STORING = frozenset(["setitem", "put", "putmask", "place", "put_along_axis", "fill_diagonal"])
_JOINING = frozenset(["cat", "Concat", "concatenate", "stack", "vstack", "hstack", "append"])
_NUMBERS = (int, float, complex, np.generic)


@dataclass(slots=True, eq=False)
class Operand:
    held: Held
    trail: Trail
    is_weak: bool = False  # Python's own numbers, which take on the dtype of what they meet


def only_copies(name: str) -> bool:
    """Whether each value of each operand ends up in the result."""
    return kinds.kind_of(name) is Kind.CAST or name in _STORING or name in _JOINING


def operands_of(operation: Operation, name: str) -> list[Operand]:
    args, kwargs = list(operation.args), operation.kwargs
    if _INDEX_POSITION.get(name, len(args)) < len(args):
        del args[_INDEX_POSITION[name]]
    if operation.mutates and (name in kinds.REPLACING or name in _STORING):
        args = args[1:]
    is_cast = kinds.kind_of(name) is Kind.CAST
    # Elsewhere a number may be an axis, a size or a tolerance.
    data = args[:1] if is_cast else args[-1:] if name in _STORING else ()
    named = [value for key, value in kwargs.items() if key not in ("out", "where")]
    found = []
    for given in (*args, *named):
        is_data = any(given is each for each in data)
        if isinstance(given, list | tuple):
            found += _gathered(leaves(given), is_data, is_list=True)
        elif type(given) in (float, complex, int):
            found += _gathered([given], is_data, is_list=False)
        elif held := hold(given):
            found.append(Operand(held, STORE.trail_of(held)))
    return found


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
