"""The result of `tl.audit` and `%%tensorlens`."""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import Any

from tensorlens.analysis.audit.measuring import Measured
from tensorlens.analysis.audit.report import Report
from tensorlens.analysis.verdict import FINE, Verdict, severity
from tensorlens.core.text import Json
from tensorlens.results import figures
from tensorlens.results.audit import summary, view
from tensorlens.results.audit.estimates import digit_range
from tensorlens.results.audit.plot import plot_steps
from tensorlens.results.audit.records import AuditStep, Output, as_json, step_of
from tensorlens.results.base import FixedAnswers, Judgement
from tensorlens.results.saving import EmbeddedArrays, Saved


class Audit(Judgement):
    """A run beside its high-precision twin: how many digits are right, and which line lost them."""

    def __init__(self, report: Report, interruption: str = "") -> None:
        self._report, self._interruption = report, interruption
        results = report.results
        worst = max(results, key=_badness, default=None)
        self._lead = lead = max(results, key=_urgency, default=None)
        self.value: Any = report.value
        self.reference: Any = report.reference
        self.reference_bits: int = report.reference_bits
        self.outputs: dict[str, Output] = {path: _output(x) for path, x in report.outputs.items()}
        overall = self.outputs[worst.path] if worst else Output(Verdict.UNDECIDED, None, None)
        self.verdict = overall.verdict
        self.max_abs_error = overall.max_abs_error
        self.correct_digits = overall.correct_digits
        culprit = lead and lead.ruling.culprit
        steps = {
            step: step_of(step, culprit.cause if culprit and culprit.step is step else None)
            for step in report.steps
        }
        self.steps: list[AuditStep] = list(steps.values())
        self.unchecked: list[AuditStep] = [step for step in self.steps if step.reason]
        self.estimated: list[AuditStep] = [x for step, x in steps.items() if step.is_estimated]
        self.culprit: AuditStep | None = steps[culprit.step] if culprit else None
        found = summary.first_non_finite(report, lead)
        self.first_non_finite: AuditStep | None = steps[found[0].step] if found else None

    def _least_digits(self) -> float | None:
        found = [_digits(each, self.outputs[each.path]) for each in self._report.results]
        known = [digits for digits in found if digits is not None]
        return min(known) if known and len(known) == len(found) else None

    @cached_property
    def _paragraphs(self) -> list[str]:
        lines = summary.paragraphs(self._report, self._lead)
        if self._interruption:
            lines.append(f"This is the audit so far: the cell raised {self._interruption}.")
        return lines

    @cached_property
    def _method(self) -> list[str]:
        return summary.method(self._report, self._lead)

    @property
    def summary(self) -> str:
        return "\n".join(self._paragraphs)

    def to_dict(self) -> Json:
        return {
            **self._opening("audit"),
            "method": self._method,
            "reference_bits": self.reference_bits,
            "max_abs_error": as_json(self.max_abs_error),
            "correct_digits": as_json(self.correct_digits),
            "outputs": {path: as_json(output) for path, output in self.outputs.items()},
            "culprit": as_json(self.culprit),
            "first_non_finite": as_json(self.first_non_finite),
            "unchecked": as_json(self.unchecked),
            "estimated": as_json(self.estimated),
            "steps": as_json(self.steps),
        }

    def plot(self, ax: figures.Axes | None = None) -> figures.Figure:
        """Draw the error of each step, and the error so far."""
        return plot_steps(self.steps, self.verdict, ax)

    @cached_property
    def _shown(self) -> view.AuditView:
        return view.AuditView(self._report, self._lead, self._paragraphs, self._method)

    def _view(self) -> Json:
        return self._shown.data()

    def _answer_whole(self) -> Json:
        return self._shown.data(whole=True)

    def _record(self) -> FixedAnswers:
        return FixedAnswers(view=self._shown.data, whole=partial(self._shown.data, whole=True))

    def _save(self, embedded: EmbeddedArrays) -> Saved:
        saved = Saved(self._view())
        saved.answer("whole", self._answer_whole())
        return saved

    def _static_html(self) -> str:
        return view.static_html(self._view())


def _badness(output: Measured) -> tuple[int, bool, bool, float]:
    # Of equally sound outputs, noise and what an optimizer made of it say the least.
    history = output.history
    return (
        severity(output.ruling.verdict),
        history.noise is None,
        not output.is_trained,
        history.error,
    )


def _urgency(output: Measured) -> tuple[object, ...]:
    """Rank for the summary. A fault in the forward pass comes first, since the rest may follow."""
    culprit = output.ruling.culprit
    is_forward = bool(culprit and not culprit.step.backward and not output.is_trained)
    is_broken = bool(culprit) and (output.has_nan or output.has_inf)
    return severity(output.ruling.verdict), is_forward, is_broken, *_badness(output)


def _digits(measured: Measured, output: Output) -> float | None:
    """A NaN or an infinity that the code is to blame for is no matter of digits."""
    is_broken = output.verdict not in FINE and (measured.has_nan or measured.has_inf)
    if is_broken or output.verdict is Verdict.UNDEFINED:
        return None
    return math.inf if output.verdict is Verdict.IDENTICAL else output.correct_digits


def _output(measured: Measured) -> Output:
    verdict, history = measured.ruling.verdict, measured.history
    if verdict is Verdict.UNDECIDED:
        return Output(verdict, None, None, digit_range(measured))
    if verdict is Verdict.UNDEFINED:
        return Output(verdict, None, 0.0)
    if measured.ruling.culprit and measured.ruling.culprit in (
        history.beyond_range,
        history.hidden,
    ):
        return Output(verdict, history.absolute or None, 0.0)
    return Output(verdict, history.absolute, measured.digits, digit_range(measured))
