"""The result of `tl.compare_runs`."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass

from tensorlens.analysis.error import digits_of
from tensorlens.analysis.runs.experiment import Experiment, LayerGap
from tensorlens.analysis.runs.gaps import Gap
from tensorlens.analysis.verdict import FINE, Verdict, severity
from tensorlens.core.text import Json
from tensorlens.results import figures, markup
from tensorlens.results.audit.plot import drawable, plot_gaps
from tensorlens.results.audit.records import as_json
from tensorlens.results.audit.result import Audit
from tensorlens.results.audit.view import element_row
from tensorlens.results.base import FixedAnswers, Judgement, Result
from tensorlens.results.runs import summary
from tensorlens.results.saving import EmbeddedArrays, Saved

# The first view is saved with the notebook, so it holds only the rows around the first divergence.
_ROWS = 60
_RANKED = 10
_AUDIT_BYTES = 16_000
_STATIC_ROWS = 12


@dataclass(frozen=True)
class LayerPair:
    """A layer and its partner. A layer with no partner has None for the other name."""

    name_a: str | None
    name_b: str | None
    verdict: Verdict
    gap: float | None = None
    reference_gap: float | None = None


class RunComparison(Judgement):
    """Two implementations, each audited: do they differ by rounding, or really?"""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self.verdict = experiment.verdict
        self.closer: str | None = summary.closer(experiment)
        gaps = [_absolute(each.gap) for each in experiment.outputs]
        self.gap: float | None = max((x for x, _ in gaps if x is not None), default=None)
        self.reference_gap: float | None = max((x for _, x in gaps if x is not None), default=None)
        self.a, self.b = Audit(experiment.a), Audit(experiment.b)
        pairs = [(layer, _pairs(layer)) for layer in experiment.layers]
        self.layers: list[LayerPair] = [x for _, each in pairs for x in each]
        self.first_divergence = next((each[0] for layer, each in pairs if layer.is_blamed), None)
        self._paragraphs = summary.paragraphs(experiment)

    @property
    def summary(self) -> str:
        return "\n".join(self._paragraphs)

    def _least_digits(self) -> float | None:
        outputs = self._experiment.outputs
        if any(len(x.written_by) == 1 and x.verdict not in FINE for x in outputs):
            return None
        if outputs and all(x.verdict is Verdict.IDENTICAL for x in outputs):
            return digits_of(0.0, None)
        gaps = [x.gap and x.gap.real for x in outputs if x.verdict is not Verdict.IDENTICAL]
        errors = [each.relative for each in gaps if each and each.relative < math.inf]
        return digits_of(max(errors), None) if errors and len(errors) == len(gaps) else None

    def to_dict(self) -> Json:
        return {
            **self._opening("runs"),
            "closer": self.closer,
            "gap": as_json(self.gap),
            "reference_gap": as_json(self.reference_gap),
            "layers": as_json(self.layers),
            "first_divergence": as_json(self.first_divergence),
            "a": self.a.to_dict(),
            "b": self.b.to_dict(),
        }

    def plot(self, ax: figures.Axes | None = None) -> figures.Figure:
        """Draw the gap at each layer and output, as run and in high precision."""
        return plot_gaps(_rows(self._experiment), self.verdict, ax)

    def _view(self, whole: bool = False) -> Json:
        audits = {"a": self.a._view(), "b": self.b._view()}
        every = _rows(self._experiment)
        return {
            "kind": "runs",
            "verdict": str(self.verdict),
            "lines": self._paragraphs,
            "rows": every if whole else _around_the_first_fault(every, _ROWS),
            "audits": {side: x for side, x in audits.items() if len(json.dumps(x)) <= _AUDIT_BYTES},
            "ranking": sorted((x for x in every if x.get("added")), key=lambda x: -x["added"])[
                :_RANKED
            ],
            "rowCount": len(every),
            "firstFault": _first_fault(every),
        }

    def _answer_whole(self) -> Json:
        return self._view(whole=True)

    def _record(self) -> FixedAnswers:
        return FixedAnswers(
            {"a": self.a._record(), "b": self.b._record()}, whole=self._answer_whole().copy
        )

    def _child(self, key: str) -> Result:
        return {"a": self.a, "b": self.b}[key]

    def _save(self, embedded: EmbeddedArrays) -> Saved:
        saved = Saved(
            self._view(), children={"a": self.a._save(embedded), "b": self.b._save(embedded)}
        )
        saved.answer("whole", self._answer_whole())
        return saved

    def _static_html(self) -> str:
        def shown(gap: float | None) -> str:
            return "" if gap is None else f"{gap:.2g}"

        table = markup.table(
            ["a", "b", "verdict", "relative gap", "in high precision"],
            (
                [row["a"], row["b"], row["verdict"], shown(row["gap"]), shown(row["referenceGap"])]
                for row in _around_the_first_fault(_rows(self._experiment), _STATIC_ROWS)
            ),
        )
        return markup.fragment(
            *map(markup.paragraph, self._paragraphs), table if self.layers else ""
        )


def _absolute(gap: Gap | None) -> tuple[float | None, float | None]:
    if gap is None or gap.real is None or gap.reference is None:
        return None, None
    return gap.real.absolute, gap.reference.absolute if gap.has_two_references else None


def _pairs(layer: LayerGap) -> list[LayerPair]:
    """Two layers that the other side fuses go by the first, and the second has no partner."""
    a, b = layer.names
    first = LayerPair(
        a[0] if a else None, b[0] if b else None, layer.verdict, *_absolute(layer.gap)
    )
    verdict = max(layer.verdict, Verdict.ROUNDING, key=severity)
    fused = [LayerPair(x, None, verdict) for x in a[1:]]
    return [first, *fused, *(LayerPair(None, x, verdict) for x in b[1:])]


def _rows(experiment: Experiment) -> list[Json]:
    layers = [
        _row(
            " + ".join(each.names[0]), " + ".join(each.names[1]), each.kinds, each.verdict, each.gap
        )
        | {"isFault": each.is_blamed, "remark": _remark(each)}
        | ({} if each.added is None else {"added": each.added})
        for each in experiment.layers
    ]
    outputs = [
        _row(each.path, each.path, ("output", "output"), each.verdict, each.gap)
        | {"isFault": each.verdict not in FINE}
        for each in experiment.outputs
    ]
    return [row | {"index": index} for index, row in enumerate(layers + outputs)]


def _remark(layer: LayerGap) -> str:
    """Say why a row has no gap."""
    if layer.is_compared:
        return "differs, and is undone later" * layer.is_undone
    return "not lined up" if all(layer.names) else "no partner"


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


def _first_fault(rows: list[Json]) -> int | None:
    return next((row["index"] for row in rows if row["isFault"]), None)


def _around_the_first_fault(every: list[Json], count: int) -> list[Json]:
    first = _first_fault(every)
    start = max(0, min((len(every) if first is None else first) - count // 2, len(every) - count))
    return every[start : start + count]
