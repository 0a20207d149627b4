"""Errors by step and gaps by layer, in matplotlib."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorlens.analysis.verdict import Verdict
from tensorlens.core.text import Json
from tensorlens.results import figures
from tensorlens.results.audit.records import AuditStep

_MOST_LABELS = 24
_BLUE, _ORANGE, _RED = "#0072b2", "#e69f00", "#d55e00"  # Okabe and Ito's
# Errors beyond these are drawn at the edge of a chart.
_FLOOR, _CEILING = 1e-20, 1e3


def drawable(error: float) -> float:
    return float(f"{min(max(error, _FLOOR), _CEILING):.2g}") if error else 0.0


def plot_steps(
    steps: Sequence[AuditStep], verdict: Verdict, ax: figures.Axes | None
) -> figures.Figure:
    figure, axes = figures.canvas(ax)
    series = {
        "error so far": [step.error_so_far for step in steps],
        "added by the step": [step.error_added for step in steps],
    }
    labels = [f"{step.line}: {step.op}" for step in steps]
    culprit = next((at for at, step in enumerate(steps) if step.cause), None)
    _draw(axes, series, labels, culprit, "culprit")
    axes.set(title=f"Audit: {verdict}", xlabel="step (line: operation)", ylabel="relative error")
    return figure


def plot_gaps(rows: Sequence[Json], verdict: Verdict, ax: figures.Axes | None) -> figures.Figure:
    figure, axes = figures.canvas(ax)
    series = {
        "as run": [row["gap"] for row in rows],
        "in high precision": [row["referenceGap"] for row in rows],
    }
    first = next((at for at, row in enumerate(rows) if row["isFault"]), None)
    _draw(axes, series, [row["b"] or row["a"] for row in rows], first, "first divergence")
    axes.set(title=f"Two runs: {verdict}", xlabel="layer or output", ylabel="relative gap")
    return figure


def _draw(
    axes: figures.Axes,
    series: dict[str, list[float | None]],
    labels: list[str],
    marked: int | None,
    mark: str,
) -> None:
    # A logarithmic axis has no place for zero, so an exact step is left blank.
    drawn = {name: [drawable(x) if x else math.nan for x in xs] for name, xs in series.items()}
    for (name, values), style, colour in zip(
        drawn.items(), ("o-", "x"), (_BLUE, _ORANGE), strict=True
    ):
        axes.plot(values, style, color=colour, markersize=4, label=name)
    if any(x > 0 for values in drawn.values() for x in values):
        axes.set_yscale("log")
    if marked is not None:
        axes.axvline(marked, color=_RED, linestyle="--", label=mark)
    ticks = range(0, len(labels), math.ceil(len(labels) / _MOST_LABELS) or 1)
    axes.set_xticks(ticks, [figures.literal(labels[at]) for at in ticks], rotation=60, ha="right")
    axes.legend()
