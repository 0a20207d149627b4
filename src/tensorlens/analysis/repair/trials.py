"""Try a change from the same start, and hold what it gives against the original's reference."""

from __future__ import annotations

import ast
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any, Protocol, TypeVar

from tensorlens.analysis.audit.auditor import Auditor
from tensorlens.analysis.audit.distance import measure
from tensorlens.analysis.audit.errors import Error
from tensorlens.analysis.audit.inputs import Roots, roots_of
from tensorlens.analysis.audit.measuring import Measured
from tensorlens.analysis.audit.outputs import RESULT, paths
from tensorlens.analysis.audit.report import Report, audit_call, audit_cell
from tensorlens.analysis.audit.scales import Scale
from tensorlens.analysis.audit.thresholds import FLOAT64_UNIT, GOOD_ENOUGH
from tensorlens.analysis.error import ordinary, ruined
from tensorlens.analysis.repair.changes import Patched, Proposal
from tensorlens.analysis.runs.fair_start import own_copy, random_state
from tensorlens.analysis.state import saved_items, snapshot
from tensorlens.analysis.verdict import FINE, severity
from tensorlens.arrays.registry import value_of
from tensorlens.arrays.values import Value
from tensorlens.core.quiet import Quiet
from tensorlens.core.work import progress
from tensorlens.tracing.cells import Cell
from tensorlens.tracing.definitions import Definition, tree_of

Item = TypeVar("Item")

MOST_TRIALS = 300
# The reference of narrow code is plain float64, which loses as many digits as that code does.
_NARROW_AGREEMENT = ordinary(2.0**-24)


class Repairable(Protocol):
    """A call or a cell."""

    roots: Roots

    def audit(self, auditor: Auditor, patched: Patched | None) -> Report: ...

    def run(self, patched: Patched) -> Any: ...

    def reset(self) -> None: ...


class CallSubject:
    def __init__(
        self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.fn, self.roots = fn, roots_of(fn, args, kwargs)
        # Models are put back instead: a change to their layers must reach the very objects.
        self._arguments = args, kwargs
        self.reset = snapshot(self.roots)

    def _copies(self) -> tuple[Any, Any]:
        return own_copy(*self._arguments, shares_callables=True)

    def audit(self, auditor: Auditor, patched: Patched | None) -> Report:
        fn = patched.callable(self.fn) if patched else self.fn
        return audit_call(auditor, fn, *self._copies(), keep=True)

    def run(self, patched: Patched) -> Any:
        args, kwargs = self._copies()
        return patched.callable(self.fn)(*args, **kwargs)


class CellSubject:
    def __init__(self, file: str, text: str, namespace: dict[str, Any], flags: int) -> None:
        self.file, self._text, self._namespace, self._flags = file, text, namespace, flags
        self.roots = self._cell(None).variables()
        self._resets = saved_items(namespace).restore, snapshot(self.roots)

    def _cell(self, patched: Patched | None) -> Cell:
        file = patched.files.get(self.file, self.file) if patched else self.file
        text = patched.change.texts.get(self.file, self._text) if patched else self._text
        return Cell(ast.parse(text), file, self._namespace, self._flags)

    def reset(self) -> None:
        for each in self._resets:
            each()

    def audit(self, auditor: Auditor, patched: Patched | None) -> Report:
        cell = self._cell(patched)
        with (patched or Patched(Proposal(), ())).applied():
            report = audit_cell(auditor, cell, keep=True)
        if cell.error:
            raise cell.error
        return report

    def run(self, patched: Patched) -> Any:
        file, before = patched.files.get(self.file, self.file), dict(self._namespace)
        tree = tree_of(patched.change.texts.get(self.file, self._text))
        with patched.applied():
            exec(compile(tree, file, "exec", self._flags, dont_inherit=True), self._namespace)
        return {key: x for key, x in self._namespace.items() if before.get(key) is not x}


@dataclass(frozen=True)
class Attempt:
    """One audit, of the original or of a change."""

    patched: Patched
    report: Report
    definitions: list[Definition]
    disagrees: str = ""  # the output whose reference is not the original's

    @property
    def results(self) -> list[Measured]:
        return self.report.results

    @property
    def worst(self) -> Measured | None:
        return max(self.results, key=_badness, default=None)

    @property
    def is_fine(self) -> bool:
        return self.worst is not None and self.worst.ruling.verdict in FINE

    @property
    def cures(self) -> bool:
        return self.is_fine and not self.disagrees

    @property
    def is_accurate(self) -> bool:
        """Ok allows half of the digits to go. A repair aims for more."""
        errors = (x.history for x in self.results if not x.history.noise and not x.is_trained)
        return self.cures and all(each.rms <= ordinary(each.unit) for each in errors)


def _badness(output: Measured) -> tuple[int, bool, float]:
    culprit = output.ruling.culprit
    is_forward = bool(culprit and not culprit.step.backward)
    return severity(output.ruling.verdict), is_forward, output.history.error


class OutOfTrials(Exception):
    pass


class Trials:
    def __init__(self, subject: Repairable) -> None:
        self.subject, self.count = subject, 0
        self.unconfirmed: Attempt | None = None  # ok, but with another reference
        self._restore_generators = random_state()
        self._functions: list[FunctionType] = []
        self._patches: list[Patched] = []

    def begin(self, auditor: Auditor) -> Attempt:
        """Audit the original. What it raises comes through."""
        with self._from_the_start():
            report = self.subject.audit(auditor, None)
            definitions = auditor.definitions()
        self._functions = [x for each in definitions for x in each.functions]
        self.original = self.yardstick = Attempt(Patched(Proposal(), ()), report, definitions)
        return self.original

    def offer_yardstick(self, all_wide: Proposal) -> None:
        """A reference must follow the clamps and the branches that the narrow code takes.

        If that may have misled it, that of the same code with everything widened stands in.
        """
        if self.yardstick is self.original and any(map(_may_be_misled, self.original.results)):
            found = self.audit(all_wide, only_to_cure=False)
            if found and found.is_fine and found.disagrees:
                self.yardstick, self.unconfirmed = found, None

    def close(self, kept: Attempt | None) -> None:
        for each in self._patches:
            if kept is None or each is not kept.patched:
                each.discard()

    @contextmanager
    def _from_the_start(self) -> Iterator[None]:
        try:
            with redirect_stdout(io.StringIO()), Quiet():
                yield
        finally:
            self.subject.reset()
            self._restore_generators()

    def _patched(self, change: Proposal) -> Patched:
        self._patches.append(Patched(change, self._functions))
        return self._patches[-1]

    def errors(
        self, change: Proposal, is_counted: bool = True
    ) -> list[tuple[Measured, Error]] | None:
        """Measure a plain run against the original's reference. None if it raises."""
        self.count += is_counted
        if self.count > MOST_TRIALS:
            raise OutOfTrials
        progress().report(progress().done, f"trying change {self.count}")
        with self._from_the_start():
            try:
                found = dict(paths(self.subject.run(self._patched(change))))
            except Exception:  # a change may well break the code
                return None
            values = (
                (x, value_of(found.get(x.path.removeprefix(RESULT))))
                for x in self.yardstick.results
            )
            return [(x, e) for x, value in values if value and (e := _gap(value, x))]

    def audit(self, change: Proposal, only_to_cure: bool = True) -> Attempt | None:
        """Return None if it raises. With `only_to_cure`, also if a plain run is far off."""
        if (errors := self.errors(change)) is None:
            return None
        far = (
            x.history.unit
            for x, error in errors
            if not x.history.noise and error.rms > ruined(x.history.unit)
        )
        if only_to_cure and any(far):
            return None
        auditor, patched = Auditor(), self._patched(change)
        with self._from_the_start():
            report = self.subject.audit(auditor, patched)
            attempt = Attempt(patched, report, auditor.definitions())
            attempt = replace(attempt, disagrees=self.disagreement(attempt))
        if attempt.is_fine and attempt.disagrees:
            self.unconfirmed = self.unconfirmed or attempt
        return attempt

    def disagreement(self, attempt: Attempt) -> str:
        outputs = attempt.report.passed_through | attempt.report.outputs
        for old in self.yardstick.results:
            new = outputs.get(old.path)
            if new is None:
                # A cell's variable goes with the line that made it.
                if not isinstance(self.subject, CellSubject) and old.was_returned:
                    return old.path
            elif old.kept and new.kept and not (old.is_trained or _agree(old, new, new.kept)):
                return old.path
        return ""


def _may_be_misled(output: Measured) -> bool:
    is_broken = output.has_nan or output.has_inf
    return bool(is_broken or output.history.hidden or output.ruling.is_branch)


def _gap(value: Value, old: Measured) -> Error | None:
    if old.kept is None or value.shape != old.kept.shape or value.space.xp is not old.kept.space.xp:
        return None
    return measure(value, old.kept.truth(), Scale(whole_range=old.history.is_gradient))


def _agree(old: Measured, new: Measured, kept: Value) -> bool:
    """Whether two references are one. Where the truth is zero, neither has digits to compare."""
    assert old.kept is not None
    if kept.shape != old.kept.shape or kept.is_float != old.kept.is_float:
        return False
    if old.history.noise or new.history.noise:
        noise = old.history.noise or new.history.noise
        sizes = old.history.magnitude, new.history.magnitude
        return noise is not None and max(sizes) <= GOOD_ENOUGH * noise.scale
    reference = Value(None, kept.dtype, kept.space, kept.truth().hi)
    gap = _gap(reference, old)
    allowed = _NARROW_AGREEMENT if old.history.unit > FLOAT64_UNIT else 4 * GOOD_ENOUGH
    return gap is not None and gap.relative <= allowed * kept.is_float


def smallest(items: Sequence[Item], cures: Callable[[list[Item]], bool]) -> list[Item]:
    """Return a subset that cures, of which none can be left out. All the items together do.

    It prefers the early ones, and halves the rest (Junker's QuickXplain).
    """

    def needed(given: list[Item], rest: list[Item], may_do: bool) -> list[Item]:
        if may_do and cures(given):
            return []
        if len(rest) == 1:
            return rest
        first, second = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        later = needed(given + first, second, True)
        return needed(given + later, first, bool(later)) + later

    found = list(items[:1]) if cures(list(items[:1])) else needed([], list(items), False)
    # Rounding is not monotonic, so that is checked once more on what is left.
    for each in found.copy():
        if len(found) > 1 and cures(others := [x for x in found if x is not each]):
            found = others
    return found
