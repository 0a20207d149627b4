"""Run a guarded call; and if it goes wrong, take it back and audit it."""

from __future__ import annotations

import functools
import io
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, redirect_stdout
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tensorlens.analysis.audit.auditor import Auditor
from tensorlens.analysis.audit.inputs import Roots, reachable, roots_of
from tensorlens.analysis.audit.report import Report, audit_call
from tensorlens.analysis.guard.belongings import Belongings
from tensorlens.analysis.guard.watch import (
    FirstRun,
    SecondRun,
    Sign,
    Stopped,
    are_finite,
    values_in,
)
from tensorlens.analysis.runs.fair_start import random_state
from tensorlens.analysis.state import restore_all, snapshot
from tensorlens.arrays import adapt, find, whole
from tensorlens.core.quiet import Quiet
from tensorlens.operations.calls import Site
from tensorlens.tracing.run import call_as_watched
from tensorlens.tracing.sites import NOWHERE, user_frame

LOSS = "the loss"
_MOST_NAMED = 64
_UPDATES_REMEMBERED = 10


class Sighting(NamedTuple):
    """An array with values that are not finite."""

    name: str
    first: tuple[int, ...]
    value: str  # "NaN" or "infinity"
    wrong: int
    size: int


@dataclass(frozen=True)
class Incident:
    call: int
    sign: Sign
    seen: list[Sighting]  # in the first run
    optimizer: str  # whose step was stopped or taken back
    site: Site  # of that step
    had_gradients: bool  # which were finite when that step began
    applied: int  # updates that went through, earlier in the call
    arguments: list[Sighting]
    held: list[Sighting]  # in what else the function reaches, once the call is taken back
    held_all_along: list[Sighting]
    has_gradients: bool
    lengths: tuple[float, ...]  # the largest norm of a gradient, in each of the last updates
    report: Report | None = None
    failure: str = ""  # why there was no second run

    @property
    def repeats(self) -> bool:
        outputs = self.report.outputs | self.report.passed_through if self.report else {}
        return any(each.has_nan or each.has_inf for each in outputs.values())


class Guard:
    def __init__(
        self, fn: Callable[..., Any], auditing: Callable[[], AbstractContextManager[object]]
    ) -> None:
        self._fn, self._auditing, self._belongings, self._calls = fn, auditing, Belongings(fn), 0
        self._lengths: deque[float] = deque(maxlen=_UPDATES_REMEMBERED)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Incident | None]:
        self._calls += 1
        belongings, site = self._belongings, NOWHERE
        saved, restore_generators = belongings.save(args, kwargs), random_state()
        run = FirstRun(belongings.buffers())
        try:
            result = run.run(functools.partial(self._fn, *args, **kwargs))
            run.check(result, belongings.weights, belongings.written())
        except Stopped as stop:
            if run.sign is None:
                raise  # it is another guard's
            result, site = None, _site_of(stop)
        if run.sign is None:
            belongings.learn(run.has_differentiated)
            self._lengths += run.lengths
            return result, None
        roots = roots_of(self._fn, args, kwargs)
        with Quiet():
            seen = _sightings(self._suspects(run, result, roots))
            restore_all(run.undo)
            restore_all(saved)
            self._clear_gradients(run)
            restore_generators()
            update, given = run.update, {id(x) for _, x in reachable(roots[:-1])}
            held = [each for each in reachable(roots[-1:]) if id(each[1]) not in given]
            incident = Incident(
                self._calls,
                run.sign,
                seen,
                type(update.optimizer).__name__ if update else "",
                site,
                bool(update and update.gradients),
                run.applied,
                _sightings(reachable(roots[:-1], every_float=True)),
                _sightings(x for x in held if id(x[1]) not in belongings.logs),
                _sightings(x for x in held if id(x[1]) in belongings.logs),
                run.has_differentiated,
                tuple(self._lengths),
            )
        for name, item in reachable(roots[:-1]):
            if (array := find(item)) and array.info.unreadable:
                return None, replace(incident, failure=f"`{name}`: {array.info.unreadable}")
        try:
            return None, replace(incident, report=self._audit(run, seen, args, kwargs))
        except Exception as error:  # what the first run showed still stands
            return None, replace(incident, failure=f"{type(error).__name__}: {error}")
        finally:
            restore_generators()

    def _suspects(self, run: FirstRun, result: object, roots: Roots) -> Iterable[tuple[str, Any]]:
        if run.sign is Sign.RESULT:
            return (
                (f"result{node.expression}" if node.parent else "the result", node.value)
                for node in values_in(result)
            )
        named = list(reachable(roots))
        if run.sign is not Sign.GRADIENT:
            spoiled = set(map(id, run.spoiled))
            return [each for each in named if id(each[1]) in spoiled]
        names = {id(x): name for name, x in named}
        weights = run.update.weights if run.update else self._belongings.weights
        gradients = [(f"{names.get(id(x), 'a weight')}.grad", x.grad) for x in weights]
        is_skipped = run.is_scaled and not run.update
        return [*((LOSS, x) for x in run.losses), *gradients * (not is_skipped)]

    def _clear_gradients(self, run: FirstRun) -> None:
        """They hold the NaN, and would hand it on to the second run, and to the next call."""
        stopped = run.update.weights if run.update else []
        for each in [*self._belongings.weights, *stopped] if run.has_differentiated else ():
            each.grad = None

    def _audit(self, first: FirstRun, seen: list[Sighting], args: Any, kwargs: Any) -> Report:
        fn, second, roots = self._fn, SecondRun(first), roots_of(self._fn, args, kwargs)
        names = {each.name for each in seen if first.sign is Sign.WRITTEN}

        at = next((i for i, x in enumerate(first.losses) if not are_finite([x])), -1)

        def loss() -> dict[str, Any] | None:
            """The first that was not finite, or else the last."""
            return {"loss": second.losses[at]} if len(second.losses) > max(at, 0) else None

        def again(*args: Any, **kwargs: Any) -> Any:
            try:
                result = second.run(functools.partial(call_as_watched, fn, args, kwargs))
                if first.sign is Sign.GRADIENT and second.is_scaled:
                    return loss()
                return {k: x for k, x in reachable(roots) if k in names} if names else result
            except Stopped:
                return loss()

        restore = snapshot(roots)
        try:
            with self._auditing(), redirect_stdout(io.StringIO()), Quiet():
                wrapper = functools.update_wrapper(again, fn, updated=())
                return audit_call(Auditor(), wrapper, args, kwargs, keep=first.sign is Sign.RESULT)
        finally:
            restore()
            restore_all(first.undo)
            self._clear_gradients(first)


def _site_of(stop: Stopped) -> Site:
    entry, site = stop.__traceback__, NOWHERE
    while entry is not None:
        if user_frame(entry.tb_frame) is entry.tb_frame:
            site = Site(entry.tb_frame.f_code.co_filename, entry.tb_lineno)
        entry = entry.tb_next
    return site


def _sightings(named: Iterable[tuple[str, Any]]) -> list[Sighting]:
    found: list[Sighting] = []
    for name, item in named:
        if len(found) < _MOST_NAMED and not are_finite([item]):
            array = adapt(item)
            values = np.asarray(array.read(whole(array.info.shape)))
            is_bad = ~np.isfinite(values)
            first = tuple(map(int, np.unravel_index(np.argmax(is_bad), values.shape)))
            what = "NaN" if np.isnan(values[first]) else "infinity"
            found.append(Sighting(name, first, what, int(is_bad.sum()), values.size))
    return found
