"""Run an audit, and freeze what it found."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensorlens.analysis.audit.auditor import Auditor
from tensorlens.analysis.audit.history import Tally
from tensorlens.analysis.audit.inputs import Roots, home_unit, reachable, roots_of
from tensorlens.analysis.audit.outputs import Collector, Measured
from tensorlens.analysis.audit.quiet import Quiet
from tensorlens.analysis.audit.structure import rebuilt
from tensorlens.precision import BITS
from tensorlens.tracing.cells import Cell
from tensorlens.tracing.run import run_watched

FLOAT64_BITS = 53


@dataclass(frozen=True)
class Report:
    value: Any
    reference: Any
    reference_bits: int
    outputs: dict[str, Measured]
    passed_through: dict[str, Measured]
    steps: list[Tally]
    loop_exits: list[Tally]  # convergence tests that the twin would have answered differently
    moved_to_host: bool


def audit_call(
    auditor: Auditor, fn: Callable[..., Any], args: Any, kwargs: Any, keep: bool = False
) -> Report:
    """Call `fn` once. With `keep`, the report holds a copy of each output and its twin."""
    roots = roots_of(fn, args, kwargs)
    try:
        given = _register(auditor, arguments=roots[:-1], captured=roots[-1:])
        value, stand_ins = run_watched(auditor, fn, args, kwargs)
        constants = getattr(getattr(fn, "__code__", None), "co_consts", ())
        given.update(map(id, (*args, *kwargs.values(), *constants)))
        with Quiet():
            collector = Collector(auditor, stand_ins, keep)
            collector.add_returned(value, given)
            return _conclude(auditor, collector, value, roots)
    finally:
        auditor.close()


def audit_cell(auditor: Auditor, cell: Cell) -> Report:
    """Run a cell. What it raises is left in `cell.error`, and the report is of the run so far."""
    try:
        _register(auditor, arguments=[], captured=cell.variables())
        cell.run(auditor)
        with Quiet():
            collector = Collector(auditor, {})
            assigned = cell.assigned()
            collector.add_returned(assigned, None)
            return _conclude(auditor, collector, assigned, cell.variables())
    finally:
        auditor.close()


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


def _conclude(auditor: Auditor, collector: Collector, value: Any, roots: Roots) -> Report:
    collector.add_side_effects(roots)
    outputs = collector.finish()
    reached = {step for each in outputs.values() for step in each.history.unchecked}
    steps = [step for step in auditor.steps.values() if step.count or step.unchecked]
    for step in steps:
        if step.only_constants and step not in reached:
            step.unchecked = ""
    return Report(
        value,
        rebuilt(value, collector.reference),
        BITS if auditor.used_double_words and not auditor.used_float64 else FLOAT64_BITS,
        outputs,
        collector.passed_through,
        steps,
        auditor.loop_exits,
        auditor.moved_to_host,
    )
