"""The choices that Python has made from a run's values. Any output may hang on them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tensorlens.analysis.audit.distance import measure
from tensorlens.analysis.audit.history import History, Step
from tensorlens.analysis.audit.operands import Operands
from tensorlens.analysis.audit.perturbation import SHARES_THE_LOSS
from tensorlens.analysis.audit.settling import Settled, Settler
from tensorlens.analysis.audit.store import TwinStore, is_ruined
from tensorlens.arrays.registry import is_a
from tensorlens.arrays.values import Value
from tensorlens.core.faults import attempt, tolerate
from tensorlens.core.trees import map_leaves
from tensorlens.operations.calls import Call
from tensorlens.operations.entry import Trait

# A comparison that has been made this often, of a difference that has died away, ends a loop.
_LOOP_TESTS = 3
# A loop may meet a tie in every turn, and each replay takes up to a tenth of a second.
_MOST_REPLAYS = 32


class Choices:
    def __init__(self) -> None:
        self._replays, self._settler = 0, Settler()
        self.flipped: History | None = None  # of the first value that sent Python another way
        self.loop_exits: list[Step] = []
        self.unchecked: frozenset[Step] = frozenset()  # a choice hangs on these steps

    def note_flip(self, operands: Operands, history: History) -> None:
        """A bool, an int or a shape that differs in the twin has reached Python."""
        step = operands.step
        has_died_away = history.magnifier or any(
            x.noise or x.magnifier or x.last_move for x in operands.histories
        )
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

    def settle(
        self, call: Call, operands: Operands, store: TwinStore, steps: Iterable[Step]
    ) -> None:
        """Mend the twins that have cancelled too. No replay gets past a bool or an int."""
        for at, (value, history) in enumerate(
            zip(operands.carried, operands.histories, strict=True)
        ):
            if not ((lost := history.lost) and history.is_in_doubt and value.is_float):
                continue
            behind = [each for each in steps if each.bit & history.upstream and each.error_added]
            if not behind or _is_clear(call, operands, lost.size):
                continue
            self._replays += 1
            is_tried = self._replays <= _MOST_REPLAYS
            settled = self._settler.settle(value, history) if is_tried else Settled()
            self._settler.forget()
            if settled.twin:
                value.twin, value.perturbed, operands.has_twin = settled.twin, None, True
                error = measure(value, settled.twin)
                origin = replace(lost, size=math.inf, facts={"whole": True})
                history = replace(history, origin=origin, magnifier=origin, noise=None, lost=None)
                history.blind = history.perturbed = None
                history.error = history.rms = error.relative
                history.absolute, history.magnitude = error.absolute, error.magnitude
                history.coarsest_unit = history.coarsest_unit or value.dtype.unit
                operands.histories[at] = history
                store.write(value, settled.twin, history)
            elif not settled.is_certain and (is_tried or any(x.absorptions for x in behind)):
                lost.step.unchecked = SHARES_THE_LOSS
                operands.histories[at] = replace(history, from_arrays=True)
                operands.histories[at].unchecked |= {lost.step}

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


def _is_clear(call: Call, operands: Operands, doubt: float) -> bool:
    """Whether a comparison, as with a tolerance, holds whatever the doubt."""
    if not call.operator.has(Trait.COMPARES) or len(call.args) != 2:
        return False
    values = [operands.values.get(id(each), each) for each in call.args]
    sides: Any = [(x.twin.hi if x.twin else x.widened()) if type(x) is Value else x for x in values]
    if not all(is_a(each, (int, float, np.ndarray)) for each in sides):
        return False
    return bool((np.abs(np.subtract(*sides)) > 2 * doubt).all())


def _number(operands: Operands, leaf: Any, is_twin: bool) -> Any:
    value = operands.values.get(id(leaf))
    if value is None:
        return leaf
    return (value.twin.hi if is_twin and value.twin else value.widened()).item()


def _flips(call: Call, operands: Operands) -> bool | None:
    def choice(is_twin: bool) -> object:
        return attempt(
            call.func, *map_leaves(partial(_number, operands, is_twin=is_twin), call.args)
        )

    try:
        return choice(False) != choice(True)
    except Exception as error:  # a twin may have turned complex
        tolerate(error)
        return None
