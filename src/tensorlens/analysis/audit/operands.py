"""What a step takes and what it makes, each with its twin and its history."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorlens.analysis.audit.history import History, Step, Turns
from tensorlens.analysis.audit.store import TwinStore, input_history
from tensorlens.arrays.registry import (
    HOST_LIBRARY,
    has_engine,
    value_of,
)
from tensorlens.arrays.values import Value
from tensorlens.core.trees import (
    leaves,
)
from tensorlens.operations.calls import Call, Role
from tensorlens.operations.entry import Kind, Trait, Use

UNREADABLE = "it works on a sparse, quantized or otherwise special tensor"
_HIDDEN = "it reads an array of records or text, into which the run has put its own floats"
_NO_NUMBERS = frozenset({int, bool, str, slice, type(None), type(...)})


@dataclass(slots=True)
class Operands:
    step: Step
    values: dict[int, Value] = field(default_factory=dict)  # by the id of the user's object
    carried: list[Value] = field(default_factory=list)  # those that the result depends on
    histories: list[History] = field(default_factory=list)  # theirs
    has_literal: bool = False  # a Python float that no step made
    has_foreign_float: bool = False  # one that a library's own Python code has worked out
    has_twin: bool = False
    is_narrowed: bool = False  # the library changes a scalar before it computes
    obstacle: str = ""  # why the step cannot be redone
    turns: Turns = field(init=False)  # of the instruction that made the call

    def __post_init__(self) -> None:
        self.turns = self.step.turns

    def may_round(self, first_output: Value) -> bool:
        """Whether the step can add an error of its own."""
        step, dtype = self.step, first_output.dtype
        if self.is_narrowed or step.operator.has(Trait.FUSED):
            return True
        if dtype.format is None:
            from_floats = step.kind is not Kind.CAST and any(x.is_float for x in self.carried)
            return dtype.kind == "i" and step.operator.operation.can_wrap and not from_floats
        if step.kind not in (Kind.CAST, Kind.MOVE) or self.has_literal:
            return True
        if step.kind is Kind.CAST and not self.carried:
            return True  # Python's integers, or a range of them
        return any(each.dtype.is_wider_than(dtype) for each in self.carried)


def gather(store: TwinStore, step: Step, call: Call) -> Operands:
    found = Operands(step, is_narrowed=call.narrowed is not None)
    given = leaves((call.args, call.kwargs) if call.kwargs else call.args)
    destinations = _destinations(call, given) if call.overwrites else ()
    for leaf in given:
        if type(leaf) in _NO_NUMBERS or id(leaf) in found.values:
            continue
        if type(leaf) in (float, complex) and not store.scalar(leaf):
            is_constant = store.constant(leaf) or call.role not in (Role.PURE, Role.CHOICE)
            if is_constant or not _is_from_the_user(call, leaf):
                found.has_literal = True
                found.has_foreign_float |= not is_constant
                continue
        value = value_of(leaf)
        if value is None:
            if isinstance(leaf, np.ndarray):
                found.obstacle = _HIDDEN if store.may_hide_floats(leaf) else found.obstacle
            elif has_engine(leaf):
                found.obstacle = UNREADABLE
            continue
        found.values[id(leaf)] = value
        # numpy has only two of these objects, so neither can have a twin of its own.
        history = input_history(value.dtype) if type(leaf) is np.bool_ else store.read(value, step)
        if id(leaf) not in destinations:
            found.carried.append(value)
            found.histories.append(history)
            found.has_twin |= bool(value.twin or value.perturbed)
    return found


def _is_from_the_user(call: Call, number: float) -> bool:
    if call.operator.library == HOST_LIBRARY:
        return True
    given = [*call.written.args, *call.written.keywords.values()] if call.written else ()
    return any(number is each for each in given)


def _destinations(call: Call, given: list[Any]) -> list[int]:
    """Return the ids of the operands that are only written to."""
    if call.writes_some:
        return []
    written = leaves(call.kwargs.get("out", ()))
    if call.operator.has(Use.TARGET):
        written += call.mutates[:1]
    return [id(each) for each in written if sum(x is each for x in given) == 1]


def keep_what_is_overwritten(store: TwinStore, call: Call, operands: Operands) -> None:
    """Copy the operands that share a buffer with what the real step is about to write."""
    targets = set()
    for each in call.overwrites:
        if (value := operands.values.get(id(each))) is None and (value := value_of(each)):
            store.read(value)  # or it would later pass for something that the run made
        if value is not None:
            targets.add(store.shadow(value))
    for value in operands.carried:
        if value.location and store.shadow(value) in targets:
            value.real = value.space.copy(value.real)


def outputs_of(store: TwinStore, call: Call, result: Any) -> list[Value | None]:
    """Return the result's leaves and then the changed operands; None for what the step left be."""
    overwritten = set(map(id, call.overwrites))
    outputs: list[Value | None] = []
    for leaf in [*leaves(result), *call.mutates]:
        value = None if leaf is None else value_of(leaf, integers=True)
        if value is not None and id(leaf) in overwritten:
            overwritten.remove(id(leaf))  # once is enough
        elif value is not None and value.location:
            value = None if store.knows(value) else value
        elif type(leaf) is float and any(leaf is each for each in call.args):
            value = None
        outputs.append(value)
    return outputs
