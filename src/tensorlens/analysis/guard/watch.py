"""Check one call as it runs, with one wait for the device; and steer its second run."""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from enum import Enum, auto
from typing import Any

import numpy as np

from tensorlens.analysis.state import holders, trainers
from tensorlens.arrays.backend import Engine, SavedState, Trainer, Update
from tensorlens.arrays.registry import engine_of, has_engine, model_members
from tensorlens.core.trees import Items, Node, leaves, members_of, walk

Written = tuple[Any, object]  # an array, and what was in its place before the call


class Sign(Enum):
    """Where the first run showed it."""

    RESULT = auto()
    GRADIENT = auto()  # or the loss, before an optimizer's step
    UPDATE = auto()
    WRITTEN = auto()  # in an array that the call has changed


class Stopped(BaseException):
    """Not an `Exception`, which the user's code might catch."""


def values_in(result: object) -> Iterator[Node]:
    return (node for node in walk([("", result)], _members) if node.is_leaf)


def _members(x: object) -> Items | None:
    is_leaf = x is None or type(x) in (float, int, str) or has_engine(x)
    return None if is_leaf else members_of(x) or model_members(x)


def are_finite(values: Iterable[Any]) -> bool:
    groups: dict[Engine, list[Any]] = {}
    for each in values:
        if engine := engine_of(each):
            groups.setdefault(engine, []).append(each)
        elif isinstance(each, float | complex | np.inexact) and not cmath.isfinite(each):
            return False
    return all(engine.are_finite(arrays) for engine, arrays in groups.items())


class Hearing:
    def __init__(self) -> None:
        self.losses: list[Any] = []
        self.is_scaled = False
        self.applied = 0  # how many updates have been

    def differentiates(self, losses: list[Any]) -> None:
        self.losses += [] if self.is_scaled else losses

    def scales(self, losses: list[Any]) -> None:
        """These are the true losses. Scaled ones may overflow, and their gradients too."""
        self.losses += losses
        self.is_scaled = True

    def run(self, call: Callable[[], Any]) -> Any:
        with ExitStack() as stack:
            for each in trainers():
                stack.enter_context(each.hearing(self))  # type: ignore[arg-type]
            return call()


class FirstRun(Hearing):
    def __init__(self, buffers: Sequence[Any] = ()) -> None:
        """`buffers` are written to by each call and are no weights, as running means are."""
        super().__init__()
        self._buffers, self._buffers_checked = buffers, list[object]()
        self.sign: Sign | None = None
        self.update: Update | None = None  # the one that was stopped
        self.has_differentiated = self.has_new_gradients = False
        self.undo: list[SavedState] = []  # of an update that might leave the range
        self.lengths: list[float] = []
        self.spoiled: list[Any] = []  # arrays that were finite before the call, and are not now
        self._checked: list[object] = []
        self._has_sound_gradients = False

    def differentiates(self, losses: list[Any]) -> None:
        super().differentiates(losses)
        self.has_differentiated = self.has_new_gradients = True

    def before(self, update: Update) -> bool:
        trainer = _trainer_of(update.optimizer)
        losses = self.losses
        self._buffers = [x for x in self._buffers if _engine_trainer(x) is trainer]
        length = trainer.length(update.gradients, [*losses, *self._buffers])
        self._buffers_checked = self._versions() if math.isfinite(length) else []
        self.update = update
        if not math.isfinite(length) and not are_finite([*update.gradients, *losses]):
            self.sign = Sign.GRADIENT
            raise Stopped
        self.lengths += [length] * (0 < length < math.inf)
        self._checked += map(trainer.version, losses)
        self._has_sound_gradients = bool(update.gradients)
        self.has_new_gradients = False
        if not length < update.safe_length:
            own = trainer.written_by(update.optimizer), trainer.tables(update.optimizer)
            self.undo = [saved for each in holders([("", own)]) if (saved := each.save())]
        return True

    def after(self, optimizer: object) -> None:
        arrays = _trainer_of(optimizer).written_by(optimizer) if self.undo else []
        if arrays and not are_finite(arrays):
            self.sign, self.spoiled = Sign.UPDATE, arrays
            raise Stopped
        self.applied, self.update, self.undo = self.applied + 1, None, []

    def check(self, result: object, weights: Sequence[Any], written: Sequence[Written]) -> None:
        """At the end of the call, look at what no optimizer's step has had looked at."""
        returned = [x.value for x in values_in(result) if not self._is_checked(x.value)]
        gradients = self._gradients(weights)
        # A batch norm's means keep their versions, but its count of batches does not.
        if self._buffers and self._buffers_checked == self._versions():
            checked = set(map(id, self._buffers))
            written = [each for each in written if id(each[0]) not in checked]
        if are_finite([*returned, *gradients, *(x for x, _ in written)]):
            return
        self.spoiled = [x for x, old in written if not are_finite([x]) and _were_finite(old)]
        if self.is_scaled and not self._has_sound_gradients:
            # The norm of gradients that a scaler skips is no fault either. The loss is at hand.
            returned, self.spoiled = (
                [x for x in xs if _size(x) > 1] for xs in (returned, self.spoiled)
            )
        signs = {Sign.RESULT: returned, Sign.GRADIENT: gradients, Sign.WRITTEN: self.spoiled}
        self.sign = next((sign for sign, values in signs.items() if not are_finite(values)), None)

    def _gradients(self, weights: Sequence[Any]) -> list[Any]:
        if self.is_scaled:
            return [x for x in self.losses if not self._is_checked(x)]
        return [x.grad for x in weights if x.grad is not None] if self.has_new_gradients else []

    def _versions(self) -> list[object]:
        return [trainer.version(x) for x in self._buffers if (trainer := _engine_trainer(x))]

    def _is_checked(self, value: object) -> bool:
        trainer = _engine_trainer(value) if self._checked else None
        return trainer is not None and trainer.version(value) in self._checked


class SecondRun(Hearing):
    """The first run's updates are in the weights already, and no other is let through."""

    def __init__(self, first: FirstRun) -> None:
        super().__init__()
        self._first = first

    def before(self, update: Update) -> bool:
        if self.applied < self._first.applied:
            return False
        if self._first.sign is not Sign.UPDATE:
            raise Stopped
        return True

    def after(self, optimizer: object) -> None:
        self.applied += 1
        if self.applied > self._first.applied:
            raise Stopped


def _trainer_of(optimizer: object) -> Trainer:
    return next(each for each in trainers() if each.is_optimizer(optimizer))


def _engine_trainer(array: object) -> Trainer | None:
    return engine.trainer() if (engine := engine_of(array)) else None


def _were_finite(old: object) -> bool:
    """An array that had no forerunner, such as a mask made on first use, has not gone bad."""
    return old is not None and are_finite(leaves(old))


def _size(x: Any) -> int:
    return math.prod(getattr(x, "shape", ()))
