"""Audit two implementations from the same start, and judge the gap between them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import zip_longest
from typing import Any, NamedTuple

from tensorlens.analysis.audit.history import Step
from tensorlens.analysis.audit.inputs import reachable, roots_of
from tensorlens.analysis.audit.judge import is_too_wrong
from tensorlens.analysis.audit.report import Report
from tensorlens.analysis.runs.fair_start import own_copy, random_state
from tensorlens.analysis.runs.flips import Flip, first_flip
from tensorlens.analysis.runs.gaps import Gap, Why
from tensorlens.analysis.runs.layers import Layers, Paired, Reading
from tensorlens.analysis.runs.outputs import (
    OutputGap,
    OutputPair,
    judge_output,
    paired_results,
    training_effects,
    with_blame,
    written_arguments,
)
from tensorlens.analysis.runs.reasons import (
    Parting,
    Training,
    parting_at,
    proves_a_difference,
    training_unchecked,
)
from tensorlens.analysis.runs.recorder import Draw, Recorder
from tensorlens.analysis.runs.rounded import RoundedInputs, added_errors, rounded_inputs
from tensorlens.analysis.runs.settings import Change
from tensorlens.analysis.runs.sides import Side
from tensorlens.analysis.verdict import FINE, Verdict, severity
from tensorlens.core.quiet import Quiet


@dataclass(frozen=True)
class LayerGap:
    names: tuple[tuple[str, ...], tuple[str, ...]]
    kinds: tuple[str, str]
    verdict: Verdict
    gap: Gap | None
    is_blamed: bool  # the runs are known to differ here
    is_compared: bool
    shapes: tuple[tuple[int, ...], ...]  # of its first output on each side
    added: float | None  # to the gap, between two precisions


class OddDraw(NamedTuple):
    """The first random draw that the sides do not share."""

    side: str
    step: Step
    training: Training | None
    is_in_eval: bool  # a layer draws, though it is not in training mode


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
    unseen_change: tuple[int, Change] | None  # in this layer, though the results are ok
    flip: Flip | None
    flip_decides: bool  # the results differ because of it
    rounded: RoundedInputs | None
    odd_draw: OddDraw | None
    in_training: Training | None  # in a layer that was not compared
    uncompared_effects: bool  # gradients or trained weights that could not be paired
    overwritten: str  # an array that both sides hold, and that a changed before b ran
    unwatched: tuple[bool, bool]

    @property
    def worst(self) -> OutputGap | None:
        return max(self.outputs, key=_badness, default=None)


def _badness(output: OutputGap) -> tuple[int, bool, bool, float]:
    size = output.gap.real.relative if output.gap and output.gap.real else 0.0
    is_result = not output.written_by or output.verdict in FINE
    # Of a list of tokens, the first that differs is the one that matters.
    return (
        severity(output.verdict),
        is_result,
        bool(output.mismatch),
        0 if output.mismatch else size,
    )


def run_both(
    f: Callable[..., Any],
    g: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Experiment:
    restore = random_state()
    copies = [own_copy(args, kwargs) for _ in (f, g)]
    a = Side(f, f, copies[0])
    restore()
    b = Side(g, f, copies[1])
    with Quiet():
        return _Trial(a, b, dict(reachable(roots_of(f, args, kwargs)[:-1]))).conclude()


class _Trial:
    """Each step may revise the verdicts on the results, in the light of what it finds."""

    def __init__(self, a: Side, b: Side, given: dict[str, Any]) -> None:
        self.a, self.b = a, b
        self.share_constants = cache(lambda: a.recorder.constants_sum == b.recorder.constants_sum)
        self.units = a.weights_unit, b.weights_unit
        self.pairs = paired_results(a, b)
        self.results = list(map(self._judged, self.pairs))
        self.written = list(written_arguments(a, b, given))
        self.draws = _first_odd_draws(a.recorder, b.recorder)

    def _judged(self, pair: OutputPair) -> OutputGap:
        return judge_output(pair, self.share_constants, self.units)

    @property
    def verdict(self) -> Verdict:
        return _worst(self.results)

    def _revise(self, change: Callable[[OutputGap, OutputPair], OutputGap | None]) -> None:
        pairs = zip(self.results, self.pairs, strict=True)
        self.results = [change(output, pair) or output for output, pair in pairs]

    def conclude(self) -> Experiment:
        a, b = self.a, self.b
        effects = [self._judged(pair) for pair, is_result in self.written if not is_result]
        if self.draws:
            self._revise(lambda x, _: _after_other_draws(x))
            effects = [_after_other_draws(x) or x for x in effects]
        flip = None if self.verdict in FINE or self.draws else self._flip()
        flip_decides = flip is not None and self._follow(flip)
        times = [x.time for x in flip.margins] if flip and flip_decides else [None, None]
        visits = a.recorder.visits[: times[0]], b.recorder.visits[: times[1]]
        layers = Layers(*visits, self.share_constants)
        rounded = None if self.draws else self._weigh_lasting_gaps(layers, flip, flip_decides)
        parting = self._locate(layers, flip if flip_decides else None, effects)
        is_mixed = any(x.gap.is_of_two_precisions for x in layers.readings)
        is_mixed |= bool(rounded and rounded.count)
        added = added_errors(layers) if is_mixed and self.verdict is not Verdict.DIFFERENT else {}
        changed = layers.first_other_setting() if self.verdict in FINE else None
        outputs = self.results + effects
        return Experiment(
            _worst(outputs),
            a.report_without_copies(),
            b.report_without_copies(),
            outputs,
            [(pair.path, pair.written_by) for pair, is_result in self.written if is_result],
            [_frozen(row, added.get(row)) for row in layers.rows],
            a.recorder.layers_cut_short or b.recorder.layers_cut_short,
            layers.lineup.is_in_use,
            parting,
            changed and (layers.rows.index(changed[0].row), changed[1]),
            flip,
            flip_decides,
            rounded,
            self._odd_draw(),
            None if self.verdict in FINE else training_unchecked(a.recorder, b.recorder, layers),
            training_effects(a, b) is None,
            next((a.overwritten[id(x)] for x in b.held.values() if id(x) in a.overwritten), ""),
            (a.is_unwatched, b.is_unwatched),
        )

    def _flip(self) -> Flip | None:
        return first_flip(self.a.recorder.picks, self.b.recorder.picks, self.share_constants)

    def _follow(self, flip: Flip) -> bool:
        """After a flip the runs work on different data, so a later gap says nothing of the code."""
        first = next((x.mismatch for x in self.results if x.mismatch), None)
        is_shown = first is not None and first.values == flip.choices
        is_close = flip.gap.verdict in FINE
        sides = [x for pair in self.pairs for x in (pair.a, pair.b) if x]
        misleads = not flip.references_agree or any(x.ruling.is_branch for x in sides)
        if is_close and (is_shown or misleads):
            is_by_inputs = flip.gap.lasts and not any(x.ruling.culprit for x in sides)
            verdict = Verdict.CAST if is_by_inputs else Verdict.UNSTABLE
            verdict = verdict if is_shown else Verdict.UNDECIDED
            apart = (Verdict.DIFFERENT, Verdict.REARRANGED, Verdict.CAST)
            self._revise(lambda x, _: replace(x, verdict=verdict) if x.verdict in apart else None)
        return is_shown or misleads or not is_close

    def _weigh_lasting_gaps(
        self, layers: Layers, flip: Flip | None, flip_decides: bool
    ) -> RoundedInputs | None:
        """A gap that stays is a difference however slight, unless it is from rounded inputs."""
        gaps = [x.gap for x in (*self.results, flip) if x and x.gap]
        if not any(x.lasts or x.is_of_two_precisions for x in gaps):
            return None
        lasts = any(x.lasts and x.why in (Why.SHRINKS, Why.STAYS) for x in gaps)
        if lasts and layers.mark_slight_difference():
            self._revise(
                lambda x, _: _as_different(x) if x.gap and x.gap.why is Why.SHRINKS else None
            )
            return None
        rounded = rounded_inputs(self.a, self.b)
        if rounded is None or not rounded.count:
            return rounded
        if not rounded.same_steps and (changed := layers.first_other_setting()):
            layers.mark(changed[:1])
            self._revise(lambda x, _: _as_different(x, Why.SETTING))
            return None
        if rounded.same_steps and not flip_decides:
            self._revise(lambda x, pair: self._by_rounded_inputs(x, pair, rounded))
            layers.excuse(Verdict.CAST if self.verdict is Verdict.CAST else Verdict.ROUNDING)
        return rounded

    def _by_rounded_inputs(
        self, output: OutputGap, pair: OutputPair, rounded: RoundedInputs
    ) -> OutputGap | None:
        """It is a cast if that costs more digits than sound code in the narrower dtype loses."""
        gap, (_, a, b, _) = output.gap, pair
        if not (gap and gap.lasts and gap.reference and a and b):
            return None
        narrow = b if gap.units[1] > gap.units[0] else a
        moved = gap.reference
        history = replace(
            narrow.history, error=moved.relative, rms=moved.rms, absolute=moved.absolute
        )
        history = replace(history, magnifier=None, leader=None, coarsest_unit=max(gap.units))
        is_cast = not rounded.are_nearest or is_too_wrong(history, narrow.dtype)
        verdict = Verdict.CAST if is_cast and output.gap.real.absolute else Verdict.ROUNDING  # type: ignore[union-attr]
        if gap.why is Why.SAME:
            return None
        found = replace(
            output,
            verdict=verdict,
            gap=replace(gap, why=Why.INPUTS, verdict=Verdict.ROUNDING),
            blamed=None,
        )
        return with_blame(found, a, b, self.units)

    def _locate(
        self, layers: Layers, flip: Flip | None, effects: list[OutputGap]
    ) -> Parting | None:
        verdict = self.verdict if self.results else _worst(effects)
        if flip:  # the layers were cut off there
            verdict = Verdict.ROUNDING if flip.gap.verdict in FINE else verdict
        blamed = [x.blamed[1].ruling for x in self.results if x.blamed and x.verdict is verdict]
        odd = next(((side, x.time) for side, x in enumerate(self.draws or ()) if x), None)
        layers.settle(verdict, [x.culprit for x in blamed if x.culprit], odd)
        row = next((row for row in layers.rows if row.is_blamed), None)
        if row is None or row.shown is None or _only_bears_a_culprit(row.shown):
            return None
        parting = parting_at(layers, row.shown)
        if verdict is Verdict.UNDECIDED and not self.draws and proves_a_difference(parting, row):
            row.verdict = Verdict.DIFFERENT
            self._revise(lambda x, _: _as_proven(x))
        return parting

    def _odd_draw(self) -> OddDraw | None:
        if not self.draws:
            return None
        drawn = {side: x for side, x in zip("ab", self.draws, strict=True) if x}
        in_training = "".join(
            k
            for k, x in drawn.items()
            if x.visit and x.visit.call.is_training and x.visit.call.mode_switch
        )
        side = in_training[:1] or next(iter(drawn))
        step, _, visit, _ = drawn[side]
        training = Training.of(in_training, visit) if visit and in_training else None
        return OddDraw(side, step, training, bool(visit and not visit.call.is_training))


def _only_bears_a_culprit(reading: Reading) -> bool:
    return reading.gap.verdict in FINE and not reading.is_proven


def _worst(outputs: list[OutputGap]) -> Verdict:
    return max((each.verdict for each in outputs), key=severity, default=Verdict.UNDECIDED)


def _after_other_draws(output: OutputGap) -> OutputGap | None:
    is_apart = output.gap and output.gap.real and output.gap.verdict not in FINE
    return replace(output, verdict=Verdict.UNDECIDED) if is_apart else None


def _as_different(output: OutputGap, why: Why = Why.STAYS) -> OutputGap | None:
    if not (output.gap and output.gap.lasts and output.verdict in FINE):
        return None
    gap = replace(output.gap, verdict=Verdict.DIFFERENT, why=why)
    return replace(output, verdict=Verdict.DIFFERENT, gap=gap, findings=None)


def _as_proven(output: OutputGap) -> OutputGap | None:
    is_open = output.verdict is Verdict.UNDECIDED and output.gap and output.gap.is_wide
    return replace(output, verdict=Verdict.DIFFERENT) if is_open else None


def _first_odd_draws(a: Recorder, b: Recorder) -> tuple[Draw | None, Draw | None] | None:
    for ours, theirs in zip_longest(a.draws, b.draws):
        if ours is None or theirs is None or ours.fingerprint != theirs.fingerprint:
            return ours, theirs
    return None


def _frozen(row: Paired, added: float | None) -> LayerGap:
    a, b = row.match
    names = (tuple(x.name for x in a), tuple(x.name for x in b))
    kinds = (" + ".join(x.kind for x in a), " + ".join(x.kind for x in b))
    gap = row.shown.gap if row.shown and not row.shown.is_undone else None
    shapes = tuple(side[-1].outputs[0].shape for side in row.match if side)
    return LayerGap(names, kinds, row.verdict, gap, row.is_blamed, bool(row.shown), shapes, added)
