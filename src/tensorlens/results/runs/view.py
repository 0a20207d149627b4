"""What the view of two runs draws: the gap at each layer and output."""

from __future__ import annotations

import json

from tensorlens.analysis.runs.experiment import Experiment
from tensorlens.analysis.runs.gaps import Gap
from tensorlens.analysis.verdict import FINE, Verdict
from tensorlens.core.text import Json
from tensorlens.results import markup
from tensorlens.results.audit.view import drawable, element_row

# The first view is saved with the notebook, so it holds only the rows around the first divergence.
_ROWS = 60
_AUDIT_BYTES = 16_000
_STATIC_ROWS = 12


def rows(experiment: Experiment) -> list[Json]:
    layers = [
        _row(
            " + ".join(each.names[0]), " + ".join(each.names[1]), each.kinds, each.verdict, each.gap
        )
        for each in experiment.layers
    ]
    outputs = [
        _row(each.path, each.path, ("output", "output"), each.verdict, each.gap)
        for each in experiment.outputs
    ]
    return [row | {"index": index} for index, row in enumerate(layers + outputs)]


def _row(a: str, b: str, kinds: tuple[str, str], verdict: Verdict, gap: Gap | None) -> Json:
    real = gap.real if gap else None
    reference = gap.reference if gap and gap.has_two_references else None
    return {
        "a": a,
        "b": b,
        "kinds": list(kinds),
        "verdict": str(verdict),
        "gap": real and drawable(real.relative),
        "referenceGap": reference and drawable(reference.relative),
        "worst": [element_row(each, *gap.dtypes) for each in gap.worst] if gap else [],
    }


def _around_the_first_fault(every: list[Json], count: int) -> list[Json]:
    first = next((row["index"] for row in every if row["verdict"] not in FINE), len(every))
    start = max(0, min(first - count // 2, len(every) - count))
    return every[start : start + count]


def view(
    experiment: Experiment, lines: list[str], audits: dict[str, Json], whole: bool = False
) -> Json:
    every = rows(experiment)
    return {
        "kind": "runs",
        "verdict": str(experiment.verdict),
        "lines": lines,
        "rows": every if whole else _around_the_first_fault(every, _ROWS),
        "audits": {side: x for side, x in audits.items() if len(json.dumps(x)) <= _AUDIT_BYTES},
        "rowCount": len(every),
        "firstFault": next((row["index"] for row in every if row["verdict"] not in FINE), None),
    }


def static_html(experiment: Experiment, lines: list[str]) -> str:
    def shown(gap: float | None) -> str:
        return "" if gap is None else f"{gap:.2g}"

    table = markup.table(
        ["a", "b", "verdict", "relative gap", "in high precision"],
        (
            [row["a"], row["b"], row["verdict"], shown(row["gap"]), shown(row["referenceGap"])]
            for row in _around_the_first_fault(rows(experiment), _STATIC_ROWS)
        ),
    )
    return markup.fragment(*map(markup.paragraph, lines), table if experiment.layers else "")
