"""Run an audit, and freeze what it found."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tensorlens.analysis.audit.auditor import Auditor
from tensorlens.analysis.audit.history import Tally
from tensorlens.analysis.audit.inputs import reachable, roots_of
from tensorlens.analysis.audit.outputs import Collector, Measured, rebuilt
from tensorlens.analysis.audit.quiet import Quiet
from tensorlens.precision import BITS
from tensorlens.tracing.run import run_watched

FLOAT64_BITS = 53

Roots = list[tuple[str, Any]]


@dataclass(frozen=True)
class Report:
    value: Any
    reference: Any
    reference_bits: int
    outputs: dict[str, Measured]
    steps: list[Tally]
    loop_exits: list[Tally]  # convergence tests that the twin would have answered differently
    moved_to_host: bool
    interruption: str = ""  # the exception that ended a cell early


def audit_call(auditor: Auditor, fn: Callable[..., Any], args: Any, kwargs: Any) -> Report:
    roots = roots_of(fn, args, kwargs)
    try:
        given = register_inputs(auditor, roots)
        value, stand_ins = run_watched(auditor, fn, args, kwargs)
        constants = getattr(getattr(fn, "__code__", None), "co_consts", ())
        given.update(map(id, (*args, *kwargs.values(), *constants)))
        with Quiet():
            collector = Collector(auditor, stand_ins)
            collector.add_returned("", value, given, skip_strangers=False)
            return conclude(auditor, collector, value, roots)
    finally:
        auditor.close()


def register_inputs(auditor: Auditor, roots: Iterable[tuple[str, Any]]) -> set[int]:
    """Tell the auditor what was there before the run, and return the ids."""
    inputs = [item for _, item in reachable(roots)]
    for item in inputs:
        auditor.add_input(item)
    return set(map(id, inputs))


def conclude(auditor: Auditor, collector: Collector, value: Any, roots: Roots) -> Report:
    collector.add_side_effects(roots)
    outputs = collector.finish()
    reached = {step for each in outputs.values() for step in each.history.unchecked}
    steps = [step for step in auditor.steps.values() if step.count or step.unchecked]
    for step in steps:
        if step.only_constants and step not in reached:
            step.unchecked = ""
    bits = BITS if auditor.used_double_words and not auditor.used_float64 else FLOAT64_BITS
    reference = rebuilt(value, collector.reference)
    return Report(value, reference, bits, outputs, steps, auditor.loop_exits, auditor.moved_to_host)
