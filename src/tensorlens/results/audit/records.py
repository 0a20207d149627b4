"""The public records of an audit: its steps and its outputs."""

from __future__ import annotations

from dataclasses import dataclass, fields, is_dataclass

from tensorlens.analysis.audit.errors import Element
from tensorlens.analysis.audit.history import Cause, Step
from tensorlens.analysis.verdict import Verdict
from tensorlens.core.text import json_number
from tensorlens.tracing.sites import source_of


@dataclass(frozen=True)
class AuditStep:
    """Every run of one operation at one line, in one layer and phase.

    Errors are relative, and the largest of any run. An unchecked step has None for them.
    """

    op: str
    file: str
    line: int
    source: str
    module: str | None
    phase: str
    count: int
    operand_dtypes: tuple[str, ...]
    dtype: str
    error_added: float | None  # by the step itself, redone from the real operands
    error_so_far: float | None  # against the twin
    worst: tuple[Element, ...]
    cause: Cause | None = None  # on the culprit
    reason: str | None = None  # why it is unchecked


@dataclass(frozen=True)
class Output:
    """One output of an audit. An undecided one has None for its figures."""

    verdict: Verdict
    max_abs_error: float | None
    correct_digits: float | None
    estimated_digits: tuple[float, float] | None = None  # the least and the most, if not measured


def step_of(step: Step, cause: Cause | None = None) -> AuditStep:
    return AuditStep(
        step.operator.name,
        step.site.file,
        step.site.line,
        source_of(step.site),
        step.layer or None,
        "backward" if step.backward else "forward",
        step.count,
        step.operand_dtypes,
        step.dtype,
        None if step.unchecked else step.error_added,
        None if step.unchecked else step.error_so_far,
        step.shown,
        cause,
        step.unchecked or None,
    )


def as_json(value: object) -> object:
    """Return a record, or anything in one, as strict JSON data."""
    if isinstance(value, Element):
        return {name: as_json(each) for name, each in value._asdict().items()}
    if isinstance(value, list | tuple):
        return [as_json(each) for each in value]
    if isinstance(value, str):
        return str(value)
    if is_dataclass(value):
        return {each.name: as_json(getattr(value, each.name)) for each in fields(value)}
    return json_number(value)
