"""What the audit's view draws: the source with the digits that survive, and the steps."""

from __future__ import annotations

import linecache
import math
from collections import defaultdict
from collections.abc import Iterator
from heapq import nlargest
from operator import attrgetter

import numpy as np

from tensorlens.analysis.audit.errors import Element
from tensorlens.analysis.audit.history import Step
from tensorlens.analysis.audit.measuring import Measured
from tensorlens.analysis.audit.report import Report
from tensorlens.analysis.audit.thresholds import reference_digits
from tensorlens.analysis.error import digits_of
from tensorlens.analysis.verdict import Verdict, severity
from tensorlens.core.dtypes import FLOAT64
from tensorlens.core.formats import float_format
from tensorlens.core.text import Json, text
from tensorlens.results import markup
from tensorlens.results.audit.causes import figure
from tensorlens.results.audit.layers import layer_rows
from tensorlens.results.audit.plot import drawable
from tensorlens.tracing.sites import Author, author_of, file_label

# The first view is saved with the notebook, so it holds only so much. The rest comes on request.
_STEPS, _LINES, _OUTPUTS, _LAYERS = 40, 60, 30, 100
_RANKED = 5  # steps that come first in a sort, which must be right with no kernel too
_LONGEST_LINE = 160
_LARGEST_GAP = 3  # lines without a step that are shown between two that have one


class AuditView:
    """It holds no array, so a displayed audit outlives the variables that it tells of."""

    def __init__(
        self, report: Report, worst: Measured | None, lines: list[str], method: list[str]
    ) -> None:
        ruling = worst and worst.ruling
        self._steps = report.steps
        self._culprit = ruling.culprit.step if ruling and ruling.culprit else None
        findings = (ruling.origin, ruling.magnifier, ruling.culprit) if ruling else ()
        self._named = [each.step for each in findings if each]
        outputs = report.outputs.values()
        outputs_by_need = sorted(outputs, key=lambda x: (-severity(x.ruling.verdict), x.digits))
        self._outputs = list(map(_output, outputs_by_need))
        verdict = str(ruling.verdict if ruling else Verdict.UNDECIDED)
        self._words = {"verdict": verdict, "lines": lines, "method": method}

    def data(self, whole: bool = False) -> Json:
        steps, culprit = self._steps, self._culprit
        indices = {step: index for index, step in enumerate(steps)}
        listings = _listings(steps, self._named, culprit, indices, whole)
        layers = layer_rows(steps, len(steps) if whole else _LAYERS)
        shown = {line["step"] for each in listings for line in each["lines"]} - {None}
        shown |= {indices[step] for step in self._named} | set(_telling(steps, whole))
        for error in (attrgetter("error_added"), attrgetter("error_so_far")):
            shown |= {indices[step] for step in nlargest(_RANKED, steps, key=error)}
        return {
            "kind": "audit",
            **self._words,
            "culprit": indices[culprit] if culprit else None,
            "listings": listings,
            "steps": [_step(index, steps[index]) for index in sorted(shown)],
            "stepCount": len(steps),
            "layers": layers if whole else layers[: 2 * _LAYERS],
            "layerCount": len({(x.layer, x.backward) for x in steps}) if layers else 0,
            "outputs": self._outputs if whole else self._outputs[:_OUTPUTS],
            "outputCount": len(self._outputs),
        }


def _telling(steps: list[Step], whole: bool) -> Iterator[int]:
    """Yield the worst step of each stretch, so that the chart keeps its shape."""
    stretch = 1 if whole else math.ceil(len(steps) / _STEPS) or 1
    for start in range(0, len(steps), stretch):
        indices = range(start, min(start + stretch, len(steps)))
        yield max(indices, key=lambda i: (bool(steps[i].unchecked), steps[i].error_so_far))


def _digits(step: Step) -> float | None:
    if step.unchecked or step.is_tainted:
        return None
    return (
        math.floor(10 * digits_of(step.error_so_far, float_format(step.dtype) or FLOAT64.format))
        / 10
    )


def _step(index: int, step: Step) -> Json:
    operands = ", ".join(step.operand_dtypes[:4])
    return {
        "index": index,
        "op": step.called or step.op,
        "operator": step.operator.name if step.called not in ("", step.op) else "",
        "place": f"{file_label(step.site.file)}:{step.site.line}",
        "layer": step.layer,
        "backward": step.backward,
        "count": step.count,
        "dtypes": f"{operands} → {step.dtype}" if operands else step.dtype,
        "added": drawable(step.error_added),
        "soFar": drawable(step.error_so_far),
        "reason": step.unchecked,
        "worst": [element_row(each, step.dtype) for each in step.shown],
    }


def element_row(element: Element, dtype: str, other_dtype: str | None = None) -> list[str]:
    """Write a value beside another one, or without `other_dtype` beside its reference."""
    real, limits = text(element.real, dtype=dtype), float_format(dtype)
    other = text(element.reference, dtype=other_dtype)
    if other_dtype is None and limits and isinstance(element.reference, float):
        digits = reference_digits(element.error, limits.unit)
        if "e" in real and math.isfinite(element.reference):
            other = np.format_float_scientific(element.reference, digits - 1, trim="-")
        else:
            other = text(float(f"{element.reference:.{digits}g}"))
    gap = figure(abs(element.real - element.reference)) if element.real != element.reference else ""
    return [", ".join(map(str, element.position)), real, other, gap]


def _output(output: Measured) -> Json:
    is_known = output.ruling.verdict is not Verdict.UNDECIDED
    return {
        "path": output.path,
        "verdict": str(output.ruling.verdict),
        "dtype": output.dtype.name,
        "digits": math.floor(10 * output.digits) / 10 if is_known else None,
        "error": figure(output.history.absolute) if is_known else "",
    }


def _listings(
    steps: list[Step],
    named: list[Step],
    culprit: Step | None,
    indices: dict[Step, int],
    whole: bool,
) -> list[Json]:
    by_line: dict[tuple[str, int], list[Step]] = defaultdict(list)
    for step in steps:
        by_line[step.site.file, step.site.line].append(step)

    def importance(site: tuple[str, int]) -> tuple[bool, bool, float]:
        is_named = any(each in named or each.unchecked for each in by_line[site])
        return is_named, author_of(site[0]) is Author.USER, by_line[site][-1].error_so_far

    chosen = set(by_line if whole else sorted(by_line, key=importance)[-_LINES:])
    files: dict[str, list[int]] = defaultdict(list)
    for file, line in by_line:
        if (file, line) in chosen and linecache.getline(file, line):
            files[file].append(line)
    return [
        {
            "label": file_label(file),
            "lines": [
                _line(file, number, by_line.get((file, number), []), culprit, indices)
                for number in _with_context(sorted(numbers))
            ],
        }
        for file, numbers in files.items()
    ]


def _with_context(numbers: list[int]) -> Iterator[int]:
    for previous, number in zip([None, *numbers], numbers, strict=False):
        if previous is not None and number - previous <= _LARGEST_GAP + 1:
            yield from range(previous + 1, number)
        yield number


def _line(
    file: str, number: int, steps: list[Step], culprit: Step | None, indices: dict[Step, int]
) -> Json:
    """A line goes by its last operation, which made what it hands on, in its worst layer."""
    final = {step.backward: step.operator for step in steps}
    by_error = sorted(steps, key=lambda step: step.error_so_far)
    last = {step.backward: step for step in by_error if step.operator is final[step.backward]}
    unchecked = next((step for step in steps if step.unchecked), None)
    chosen = culprit if culprit in steps else unchecked or last.get(False) or last.get(True)
    forward, backward = last.get(False), last.get(True)
    limits = float_format(forward.dtype) if forward else None
    return {
        "number": number,
        "text": linecache.getline(file, number).rstrip().expandtabs(4)[:_LONGEST_LINE],
        "step": indices[chosen] if chosen else None,
        "digits": forward and _digits(forward),
        "held": round(
            digits_of(forward.coarsest_unit if forward else 0.0, limits or FLOAT64.format), 1
        ),
        "isExact": bool(forward and not (forward.error_so_far or forward.follows_estimate)),
        "isEstimate": bool(forward and forward.follows_estimate),
        "gradientDigits": backward and _digits(backward),
        "isUnchecked": unchecked is not None,
    }


def static_html(data: Json) -> str:
    rows = [
        [
            f"{listing['label']}:{line['number']}",
            "?"
            if line["digits"] is None
            else "exact"
            if line["isExact"]
            else "≈ " * line["isEstimate"] + f"{line['digits']:g}",
            line["text"].strip() + "   ← culprit" * (line["step"] == data["culprit"]),
        ]
        for listing in data["listings"]
        for line in listing["lines"]
        if line["step"] is not None
    ]
    table = markup.table(["line", "correct digits", "source"], rows) if rows else ""
    method = markup.folded("How this was judged", data["method"])
    return markup.fragment(*map(markup.paragraph, data["lines"]), method, table)
