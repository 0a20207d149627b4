"""Which operands of a step hand their values on to its result."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorlens.analysis.lineage.held import Held, hold
from tensorlens.analysis.lineage.store import STORE
from tensorlens.analysis.lineage.trails import Origin, Trail, followed
from tensorlens.arrays.registry import engine
from tensorlens.core.trees import leaves
from tensorlens.operations.calls import Call, Role
from tensorlens.operations.entry import Kind, Trait, Use
from tensorlens.operations.operators import ArgumentKey, Operator

_NO_VALUES = ("out", "where")
_NUMBERS = (int, float, complex, np.generic)


@dataclass(slots=True, eq=False)
class Operand:
    held: Held
    trail: Trail
    is_weak: bool = False  # Python's own numbers, which take on the dtype of what they meet
    key: ArgumentKey = 0  # the argument that it is, or is in
    is_fill: bool = False  # converted to the result's dtype, in which it has no say
    stored: np.ndarray | None = None  # the values that are stored, if those are not all


def only_copies(operator: Operator) -> bool:
    """Whether each value of each operand ends up in the result."""
    return operator.kind is Kind.CAST or operator.has(Use.STORED) or operator.has(Trait.JOINS)


def operands_of(call: Call) -> list[Operand]:
    operator, fill = call.operator, _fill_key(call)
    given: list[tuple[ArgumentKey, object]] = [*enumerate(call.args), *call.kwargs.items()]
    found = []
    for key, argument in given:
        use = operator.uses.get(key)
        if key in _NO_VALUES or use is Use.INDEX or (use is Use.TARGET and call.mutates):
            continue
        # Elsewhere a number may be an axis, a size or a tolerance.
        is_cast = use is Use.DATA and operator.kind is Kind.CAST
        is_data = key == fill or use is Use.STORED or is_cast
        part = engine(operator.library).stored_part(call, key) if is_data else None
        for operand in _of_argument(argument, is_data, part):
            operand.key, operand.is_fill = key, key == fill
            found.append(operand)
    return found


def _fill_key(call: Call) -> ArgumentKey | None:
    if call.narrowed and not call.narrowed.dtype.startswith("float"):
        return len(call.args) - 1  # a scalar that is made an integer first
    if call.role is not Role.PURE or call.backward or not call.operator.has(Use.FILL):
        return None
    return call.operator.key_of(Use.FILL, call.args, call.kwargs)


def _of_argument(given: object, is_data: bool, part: np.ndarray | None) -> list[Operand]:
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


def _gathered(items: list[object], is_data: bool, is_list: bool) -> list[Operand]:
    """Return each array as an operand, and all scalars of one type as another."""
    found = []
    scalars: dict[type, list[object]] = {}
    for item in items:
        if isinstance(item, _NUMBERS):
            scalars.setdefault(type(item), []).append(item)
        elif held := hold(item):
            found.append(Operand(held, STORE.trail_of(held)))
    for kind, group in scalars.items():
        known = [trail for trail in map(STORE.of_scalar, group) if trail]
        is_python = not issubclass(kind, np.generic)
        if (known or is_data or not is_python) and (held := hold(np.array(group))):
            held.location = None  # a copy of our own
            trail = followed(known) if known else Trail(Origin(held.dtype.name, held.device))
            # A list of floats is float64 data, while a lone 0.5 is only a constant.
            is_table = is_data and is_list and kind is not int
            found.append(Operand(held, trail, is_python and not is_table))
    return found
