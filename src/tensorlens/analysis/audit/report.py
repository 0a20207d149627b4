"""Run an audit, and freeze what it found."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, starmap
from typing import Any

from tensorlens.analysis.audit.auditor import Auditor
from tensorlens.analysis.audit.history import KnownForm, Step
from tensorlens.analysis.audit.inputs import Roots, home_unit, reachable, roots_of
from tensorlens.analysis.audit.measuring import Measured
from tensorlens.analysis.audit.naming import name_steps
from tensorlens.analysis.audit.outputs import Collector, paths
from tensorlens.core.faults import tolerate
from tensorlens.core.quiet import Quiet
from tensorlens.core.trees import (
    rebuilt,
)
from tensorlens.core.undo import Shelter
from tensorlens.precision import BITS
from tensorlens.tracing.cells import Cell
from tensorlens.tracing.definitions import cell_definition, definitions_of
from tensorlens.tracing.run import run_watched
from tensorlens.tracing.tracer import Tracer

FLOAT64_BITS = 53
_FORMS_NAMED = 8


@dataclass(frozen=True)
class Report:
    value: Any
    reference: Any
    reference_bits: int
    outputs: dict[str, Measured]
    passed_through: dict[str, Measured]
    steps: list[Step]
    loop_exits: list[Step]  # convergence tests that the twin would have answered differently
    moved_to_host: bool

    @property
    def results(self) -> list[Measured]:
        """The outputs that count towards the verdict."""
        return [each for each in self.outputs.values() if not each.is_temporary]


def audit_call(
    auditor: Auditor, fn: Callable[..., Any], args: Any, kwargs: Any, keep: bool = False
) -> Report:
    """Call `fn` once. With `keep`, the report holds a copy of each output and its twin."""
    roots = roots_of(fn, args, kwargs)
    try:
        given = _register(auditor, arguments=roots[:-1], captured=roots[-1:])
        value, stand_ins = run_watched(_tracer(auditor), fn, args, kwargs)
        constants = getattr(getattr(fn, "__code__", None), "co_consts", ())
        literals = {x for x in (*args, *kwargs.values(), *constants) if type(x) is float}
        given.update(id(x) for _, x in paths(value) if type(x) is float and x in literals)
        with Shelter(), Quiet():
            collector = _collector(auditor, stand_ins, keep)
            collector.add_returned(value, given)
            return _conclude(auditor, collector, value, roots)
    finally:
        auditor.close()


def audit_cell(auditor: Auditor, cell: Cell, keep: bool = False) -> Report:
    """Run a cell. What it raises is left in `cell.error`, and the report is of the run so far."""
    try:
        _register(auditor, arguments=[], captured=cell.variables())
        cell.run(_tracer(auditor, cell))
        with Shelter(), Quiet():
            collector = _collector(auditor, {}, keep)
            assigned = cell.assigned()
            collector.add_variables(assigned, cell.last_value)
            return _conclude(auditor, collector, assigned, cell.variables())
    finally:
        auditor.close()


def _tracer(auditor: Auditor, cell: Cell | None = None) -> Tracer:
    tracer = Tracer(auditor, auditor.store)
    ran, cells = tracer.ran, [(cell.file, cell.namespace)] if cell else []
    auditor.definitions = lambda: definitions_of(ran.alive(), *starmap(cell_definition, cells))
    return tracer


def _name_forms(auditor: Auditor, steps: list[Step], outputs: dict[str, Measured]) -> None:
    culprits = {x.step: x for each in outputs.values() if (x := each.ruling.culprit)}
    if not culprits:
        return
    from tensorlens.analysis.forms.rewrites import rewrites  # slow to import, and seldom needed

    try:
        definitions = auditor.definitions()
        for step, culprit in islice(culprits.items(), _FORMS_NAMED):
            if found := next(rewrites(definitions, steps, [culprit]), None):
                facts = found.line, found.old, found.new, found.is_sure
                step.known_form = KnownForm(found.form.name, *facts)
    except Exception as error:  # the audit stands without that
        tolerate(error)


def _collector(auditor: Auditor, stand_ins: dict[int, Any], keep: bool = False) -> Collector:
    auditor.store.is_loading = False
    auditor.store.unseen_calls += 1  # so that every seal is checked once more
    return Collector(auditor, stand_ins, keep)


def _register(auditor: Auditor, arguments: Roots, captured: Roots) -> set[int]:
    """Tell the auditor what was there before the run, and return the ids."""
    passed = [item for _, item in reachable(arguments)]
    found = [item for _, item in reachable(captured)]
    for item in passed:
        auditor.add_input(item, is_argument=True)
    for item in found:
        auditor.add_input(item, is_argument=False)
    auditor.home_unit = home_unit(passed, found)
    return {*map(id, passed), *map(id, found)}


def _bits(steps: list[Step]) -> int:
    """Return the least precision of any step of the twin that had to round."""
    is_double = any(x.in_double_words and x.dtype in ("float64", "complex128") for x in steps)
    return BITS if is_double and not any(step.in_float64 for step in steps) else FLOAT64_BITS


def _distrust_twins(steps: list[Step], output: Measured) -> None:
    """An error that was measured against a wrong twin must not show as correct digits."""
    history = output.history
    for step in steps:
        step.is_tainted |= step.has_drifted and bool(step.bit & history.upstream)
    if output.settled_bits and (last := history.step):
        last.is_tainted = last.has_drifted = False
        if last.note_error(history, output.dtype.name):
            last.worst = output.worst
    if output.settled_bits and (found := output.ruling.magnifier) and found.shown:
        found.step.error_so_far = max(found.step.error_so_far, found.shown[0].error)


def _conclude(auditor: Auditor, collector: Collector, value: Any, roots: Roots) -> Report:
    collector.add_side_effects(roots)
    outputs = collector.finish()
    reached = {step for each in outputs.values() for step in each.history.unchecked}
    steps = [step for step in auditor.steps.values() if step.count or step.unchecked]
    for output in reversed(outputs.values()):
        if output.settled_bits or output.history.unchecked:
            _distrust_twins(steps, output)
        if (culprit := output.ruling.culprit) and culprit.shown:
            culprit.step.worst = culprit.shown
    for step in steps:
        if step.only_if_reached and step not in reached:
            step.unchecked = ""
    _name_forms(auditor, steps, outputs)
    name_steps(steps)
    return Report(
        value,
        rebuilt(value, collector.reference),
        max([_bits(steps), *(each.settled_bits for each in outputs.values())]),
        outputs,
        collector.passed_through,
        steps,
        auditor.choices.loop_exits,
        auditor.moved_to_host,
    )
