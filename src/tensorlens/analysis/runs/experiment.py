"""All that is found out about two runs, as frozen data."""

from __future__ import annotations

from dataclasses import dataclass

from tensorlens.analysis.audit.report import Report
from tensorlens.analysis.runs.draws import OddDraw
from tensorlens.analysis.runs.flips import Flip
from tensorlens.analysis.runs.gaps import Gap
from tensorlens.analysis.runs.outputs import (
    OutputGap,
)
from tensorlens.analysis.runs.reasons import (
    Parting,
    Training,
)
from tensorlens.analysis.runs.rounded import RoundedInputs
from tensorlens.analysis.runs.settings import OptionChange
from tensorlens.analysis.runs.sums import SumsApart
from tensorlens.analysis.verdict import FINE, Verdict, severity


@dataclass(frozen=True)
class LayerGap:
    names: tuple[tuple[str, ...], tuple[str, ...]]
    kinds: tuple[str, str]
    verdict: Verdict
    gap: Gap | None
    is_blamed: bool  # the runs are known to differ here
    is_compared: bool
    is_undone: bool  # its outputs differ, and what is made of them agrees
    shapes: tuple[tuple[int, ...], ...]  # of its first output on each side
    added: float | None  # to the gap, between two precisions


@dataclass(frozen=True)
class Experiment:
    verdict: Verdict
    a: Report
    b: Report
    outputs: list[OutputGap]
    in_place: list[tuple[str, str]]  # each argument that is written to and returned, and by whom
    layers: list[LayerGap]
    layers_cut_short: bool
    is_lined_up: bool  # the runs have different shapes, and were compared at matching positions
    parting: Parting | None  # at the first layer that is blamed, if that has a partner
    beside_casts: tuple[int, Parting] | None  # a layer's fault, where they part by a sound cast
    casts_may_hide: bool  # they part by such a cast, and no fault is known
    unseen_change: tuple[int, OptionChange] | None  # in this layer, though the results are ok
    unseen_gap: tuple[int, Gap] | None  # likewise
    flip: Flip | None
    flip_decides: bool  # the results differ because of it
    rounded: RoundedInputs | None
    odd_draw: OddDraw | None
    in_training: Training | None  # in a layer that was not compared
    uncompared_effects: bool  # gradients or trained weights that could not be paired
    shares_trained: bool  # that is because both sides train one model
    skipped: list[str]  # returned objects that are not compared
    overwritten: str  # an array that both sides hold, and that a changed before b ran
    unwatched: tuple[bool, bool]
    sums: SumsApart | None = None  # at which the rounding starts

    @property
    def worst(self) -> OutputGap | None:
        return max(self.outputs, key=_badness, default=None)


def _badness(output: OutputGap) -> tuple[int, bool, bool, float]:
    size = output.gap.real.relative if output.gap and output.gap.real else 0.0
    is_result = not output.written_by or output.verdict in FINE
    # Of a list of tokens, the first that differs is the one that matters.
    is_token = output.mismatch is not None
    return severity(output.verdict), is_result, is_token, 0.0 if is_token else size
