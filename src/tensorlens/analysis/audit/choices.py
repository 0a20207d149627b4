"""The choices that Python has made from a run's values. Any output may hang on them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tensorlens.analysis.audit.history import History, Step
from tensorlens.analysis.audit.operands import Operands
from tensorlens.analysis.audit.store import is_ruined
from tensorlens.core.faults import attempt, tolerate
from tensorlens.core.trees import map_leaves
from tensorlens.operations.calls import Call

# A comparison that has been made this often, of a difference that has died away, ends a loop.
_LOOP_TESTS = 3


class Choices:
    def __init__(self) -> None:
        self.flipped: History | None = None  # of the first value that sent Python another way
        self.loop_exits: list[Step] = []
        self.unchecked: frozenset[Step] = frozenset()  # a choice hangs on these steps

    def note_flip(self, operands: Operands, history: History) -> None:
        """A bool, an int or a shape that differs in the twin has reached Python."""
        step = operands.step
        has_died_away = history.magnifier or any(x.noise or x.magnifier for x in operands.histories)
        if has_died_away and step.count >= _LOOP_TESTS:
            if step not in self.loop_exits:
                self.loop_exits.append(step)
        elif self.flipped is None:
            self.flipped = replace(history, error=max(history.error, 1.0), rms=1.0)

    def note_unchecked(self, *histories: History) -> None:
        for each in histories:
            if each.unchecked and each.from_arrays:
                self.unchecked |= each.unchecked

    def note_unseen(self, step: Step) -> None:
        step.unchecked = step.remark
        self.unchecked |= {step}

    def judge(self, call: Call, operands: Operands) -> None:
        """Make a choice again from the twins. Between sound floats either way is right."""
        self.note_unchecked(*operands.histories)
        pairs = list(zip(operands.carried, operands.histories, strict=True))
        wrong = [history for x, history in pairs if x.twin and not x.is_float and not x.shape]
        ruined = [history for x, history in pairs if x.twin and is_ruined(history)]
        if not wrong and not ruined:
            return
        is_flipped = bool(wrong) if call.func is None else _flips(call, operands)
        if is_flipped:
            self.note_flip(operands, max(wrong or ruined, key=lambda each: each.error))
        elif call.func is None or is_flipped is None:
            self.note_unseen(operands.step)


def _flips(call: Call, operands: Operands) -> bool | None:
    def number(leaf: Any, is_twin: bool) -> Any:
        value = operands.values.get(id(leaf))
        if value is None:
            return leaf
        return (value.twin.hi if is_twin and value.twin else value.widened()).item()

    def choice(is_twin: bool) -> object:
        return attempt(call.func, *map_leaves(lambda leaf: number(leaf, is_twin), call.args))

    try:
        return choice(False) != choice(True)
    except Exception as error:  # a twin may have turned complex
        tolerate(error)
        return None
