"""Listen to a run, and keep its last sum or product with a copy of the operands."""

from __future__ import annotations

from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from tensorlens.analysis.audit.history import Step
from tensorlens.arrays import adapt
from tensorlens.arrays.memory import Location
from tensorlens.arrays.registry import locate, value_of
from tensorlens.core.faults import attempt, tolerate
from tensorlens.core.trees import leaves
from tensorlens.operations.calls import Call, Listener, Role
from tensorlens.operations.entry import Kind, Trait

MOST_ELEMENTS = 1 << 24  # of each operand, and of the result
_UNSEEN = (Role.OPAQUE, Role.WHOLE, Role.ESCAPE, Role.RECOMPUTED)


@dataclass(frozen=True)
class Copied:
    """An array as the kernel met it. It has no values if they are too many, or out of reach."""

    at: Location
    values: np.ndarray | None


@dataclass
class Caught:
    call: Call
    operands: dict[int, Copied]  # by the id of each array among the arguments
    result: Copied | None = None
    seen_as: Location | None = None  # the view of the result that the user's own call returns
    program: Caught | None = None  # compiled code in which it is the only sum
    is_compiled: bool = False
    is_changed_by_compiling: bool = False

    @property
    def is_of_integers(self) -> bool:
        return self.result is not None and self.result.at.dtype.format is None


class Catcher(Listener):
    def __init__(self) -> None:
        self.last: Caught | None = None
        self.later: Call | None = None
        self._pending: list[Call] = []  # since the last program ended: its steps, if one is running
        self._is_fused = False

    def before(self, call: Call) -> Caught | None:
        is_sum = call.role is Role.PURE and call.operator.has(Trait.ADDS_TERMS)
        return _caught(call) if is_sum else None

    def after(self, call: Call, prepared: Caught | None, result: object) -> None:
        last = self.last
        is_same_call = last is not None and astuple(call.site) == astuple(last.call.site)
        if prepared is not None:
            prepared.result = _copied(next(iter(leaves(result)), None))
            # In `total / mask.sum()`, the count is not the sum that is meant.
            if last is None or last.is_of_integers or not prepared.is_of_integers:
                self.last, self.later, self._is_fused = prepared, None, False
                self._pending = [*self._pending[-1:], call]
        elif call.role in _UNSEEN:
            self.later = self.later if is_same_call else call
            self._is_fused |= call.func is None  # a program whose steps could not be followed
        elif call.operator.kind in (Kind.SUM, Kind.CONTRACTION):
            self.later = call
        elif call.operator.has(Trait.FUSED):
            self._is_fused = True
        elif call.role is Role.VIEW and last and is_same_call:
            # A library may fold a batch into a matrix, and unfold the product afterwards.
            at, made = locate(result), last.result and last.result.at
            if at and made and at.owner is made.owner and at.dtype == made.dtype:
                last.seen_as = at if at.fills_buffer() and made.fills_buffer() else last.seen_as

    def program_ran(self, program: Call, results: list[Any], steps: int) -> None:
        sums = [x for x in self._pending if x.operator.library == program.operator.library]
        if (last := self.last) and sums and sums[-1] is last.call:
            last.is_compiled, last.is_changed_by_compiling = steps > 1, self._is_fused
            if len(sums) == len(results) == 1 and program.role is Role.PURE:
                last.program = replace(_caught(program), result=_copied(results[0]))
        self._pending, self._is_fused = [], False


def step_of(call: Call) -> Step:
    return Step(call.operator, call.site, call.layer, call.backward, remark=str(call.remark))


def _caught(call: Call) -> Caught:
    arrays = (x for x in leaves((call.args, call.kwargs)) if locate(x))
    return Caught(call, {id(x): copied for x in arrays if (copied := _copied(x))})


def _copied(x: object) -> Copied | None:
    if isinstance(x, np.generic | float | int):
        x = np.asarray(x)
    if (at := locate(x)) is None or not at.dtype.kind:
        return None
    try:
        is_read = np.prod(at.shape) <= MOST_ELEMENTS and value_of(x) is not None
        whole = tuple(slice(0, length) for length in at.shape)
        return Copied(at, attempt(adapt(x).read, whole).reshape(at.shape) if is_read else None)
    except Exception as error:  # the user's run must go on
        tolerate(error)
        return Copied(at, None)
