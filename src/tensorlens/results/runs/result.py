"""The result of `tl.compare_runs`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensorlens.analysis.runs.experiment import Experiment, LayerGap
from tensorlens.analysis.runs.gaps import Gap
from tensorlens.analysis.verdict import FINE, Verdict
from tensorlens.core.text import Json
from tensorlens.results.audit.records import as_json
from tensorlens.results.audit.result import Audit
from tensorlens.results.base import Judgement, Result
from tensorlens.results.runs import summary, view
from tensorlens.results.saving import EmbeddedArrays, Saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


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
        self.layers: list[LayerPair] = [x for layer in experiment.layers for x in _pairs(layer)]
        self.first_divergence = next((x for x in self.layers if x.verdict not in FINE), None)
        # Now, because it reads the models' weights, which may change.
        self._paragraphs = summary.paragraphs(experiment)

    @property
    def summary(self) -> str:
        return "\n".join(self._paragraphs)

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

    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw the gap at each layer and output, as run and in high precision."""
        from tensorlens.results.audit.plot import plot_gaps

        return plot_gaps(view.rows(self._experiment), self.verdict, ax)

    def _view(self) -> Json:
        return view.view(self._experiment, self._paragraphs, self._audit_views())

    def _answer_whole(self) -> Json:
        return view.view(self._experiment, self._paragraphs, self._audit_views(), whole=True)

    def _audit_views(self) -> dict[str, Json]:
        return {"a": self.a._view(), "b": self.b._view()}

    def _child(self, key: str) -> Result:
        return {"a": self.a, "b": self.b}[key]

    def _save(self, embedded: EmbeddedArrays) -> Saved:
        saved = Saved(
            self._view(), children={"a": self.a._save(embedded), "b": self.b._save(embedded)}
        )
        saved.answer("whole", self._answer_whole())
        return saved

    def _static_html(self) -> str:
        return view.static_html(self._experiment, self._paragraphs)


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
    fused = [LayerPair(x, None, layer.verdict) for x in a[1:]]
    return [first, *fused, *(LayerPair(None, x, layer.verdict) for x in b[1:])]
