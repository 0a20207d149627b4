"""Audit two implementations from the same start, and judge the gap between them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from tensorlens.analysis.audit.history import History
from tensorlens.analysis.audit.inputs import Roots, reachable, roots_of
from tensorlens.analysis.audit.judge import is_too_wrong
from tensorlens.analysis.runs.draws import first_odd_draw
from tensorlens.analysis.runs.experiment import Experiment, LayerGap
from tensorlens.analysis.runs.fair_start import own_copy, random_state
from tensorlens.analysis.runs.flips import Flip, first_flip
from tensorlens.analysis.runs.gaps import Why
from tensorlens.analysis.runs.labels import skipped
from tensorlens.analysis.runs.layers import Layers, Paired
from tensorlens.analysis.runs.outputs import (
    OutputGap,
    OutputPair,
    changed_containers,
    judge_output,
    paired_results,
    training_effects,
    with_blame,
    written_arguments,
)
from tensorlens.analysis.runs.reasons import (
    Parting,
    fault_beside_casts,
    is_only_cast,
    parting_at,
    proves_a_difference,
    training_unchecked,
)
from tensorlens.analysis.runs.rounded import RoundedInputs, added_errors, rounded_inputs
from tensorlens.analysis.runs.sides import Side
from tensorlens.analysis.runs.sums import first_apart, spelled
from tensorlens.analysis.verdict import FINE, Verdict, severity
from tensorlens.core.quiet import Quiet

_APART = (Verdict.DIFFERENT, Verdict.REARRANGED, Verdict.CAST, Verdict.UNDECIDED)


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
        roots = roots_of(f, args, kwargs)[:-1]
        experiment = _Trial(a, b, roots).conclude()
    if experiment.verdict is not Verdict.ROUNDING:
        return experiment
    given = [name for name, _ in roots], bool(kwargs)
    calls = spelled(f, "f", *given), spelled(g, "g", *given)
    if calls[0] == calls[1]:  # two closures of one function
        calls = spelled(None, "f", *given), spelled(None, "g", *given)
    return replace(experiment, sums=first_apart(a.recorder.sums, b.recorder.sums, calls))


class _Trial:
    """The outputs are judged first. Draws, flips and layers may then revise those verdicts."""

    def __init__(self, a: Side, b: Side, roots: Roots) -> None:
        self.a, self.b = a, b
        self.share_constants = cache(lambda: a.recorder.constants_sum == b.recorder.constants_sum)
        self.units = a.weights_unit, b.weights_unit
        written = list(written_arguments(a, b, dict(reachable(roots))))
        written += changed_containers(a, b, roots, [pair.path for pair, _ in written])
        self.in_place = [(pair.path, pair.written_by) for pair, is_result in written if is_result]
        self.pairs = paired_results(a, b) + [pair for pair, is_result in written if not is_result]
        self.outputs = [judge_output(x, self.share_constants, self.units) for x in self.pairs]
        self.draw = first_odd_draw(a.recorder.draws, b.recorder.draws)

    @property
    def verdict(self) -> Verdict:
        """Of what both sides make. A write by one alone says nothing of their layers."""
        return _worst([x for x in self.outputs if len(x.written_by) != 1])

    def _revise(self, change: Callable[[OutputGap, OutputPair], OutputGap | None]) -> None:
        self.outputs = [
            (len(output.written_by) != 1 and change(output, pair)) or output
            for output, pair in zip(self.outputs, self.pairs, strict=True)
        ]

    def conclude(self) -> Experiment:
        a, b = self.a.recorder, self.b.recorder
        flip = None
        if self.draw:
            self._revise(lambda x, _: _after_other_draws(x))
        elif self.verdict not in FINE:
            flip = first_flip(a.picks, b.picks, self.share_constants)
        deciding = flip if flip and self._follow(flip) else None
        ends = [x.time for x in deciding.margins] if deciding else [None, None]
        layers = Layers(a.visits[: ends[0]], b.visits[: ends[1]], self.share_constants)
        rounded = None if self.draw else self._weigh_slight_gaps(layers, deciding)
        parting = self._locate(layers, deciding)
        is_open = (
            self.verdict is Verdict.DIFFERENT and parting is not None and is_only_cast(parting)
        )
        beside_casts = fault_beside_casts(layers) if is_open else None
        if is_open and not beside_casts:
            self._leave_open(layers)
        is_mixed = (rounded and rounded.count) or any(
            x.gap.is_of_two_precisions for x in layers.readings
        )
        added = added_errors(layers) if is_mixed and self.verdict is not Verdict.DIFFERENT else {}
        is_ok = self.verdict in FINE
        changed = layers.first_other_setting() if is_ok else None
        unseen = layers.unseen
        shared = (self.a.overwritten.get(id(x)) for x in self.b.held.values())
        return Experiment(
            verdict=_worst(self.outputs),
            a=self.a.report_without_copies(),
            b=self.b.report_without_copies(),
            outputs=self.outputs,
            in_place=self.in_place,
            layers=[_frozen(row, added.get(row)) for row in layers.rows],
            layers_cut_short=a.layers_cut_short or b.layers_cut_short,
            is_lined_up=layers.lineup.is_in_use,
            parting=parting,
            beside_casts=beside_casts,
            casts_may_hide=is_open and self.verdict is Verdict.UNDECIDED,
            unseen_change=changed and (layers.rows.index(changed[0].row), changed[1]),
            unseen_gap=(layers.rows.index(unseen.row), unseen.gap) if unseen else None,
            flip=flip,
            flip_decides=deciding is not None,
            rounded=rounded,
            odd_draw=self.draw,
            in_training=None if is_ok else training_unchecked(a, b, layers),
            uncompared_effects=training_effects(self.a, self.b) is None,
            shares_trained=not self.a.trained.keys().isdisjoint(self.b.trained),
            skipped=skipped(self.a),
            overwritten=next(filter(None, shared), ""),
            unwatched=(self.a.is_unwatched, self.b.is_unwatched),
        )

    def _follow(self, flip: Flip) -> bool:
        """Return whether the runs work on different data after a flip, in high precision too.

        A later gap then says nothing of their code.
        """
        first = next((x.mismatch for x in self.outputs if x.mismatch), None)
        is_shown = first is not None and first.values == flip.choices
        rulings = [x.ruling for pair in self.pairs for x in (pair.a, pair.b) if x]
        misleads = not flip.references_agree or self.a.has_branched or self.b.has_branched
        if flip.gap.verdict not in FINE:
            return is_shown  # else they may be other scores altogether, such as negated ones
        if is_shown or misleads:
            is_by_inputs = flip.gap.lasts and not any(x.culprit for x in rulings)
            verdict = Verdict.CAST if is_by_inputs else Verdict.UNSTABLE
            verdict = verdict if is_shown else Verdict.UNDECIDED
            self._revise(
                lambda x, _: replace(x, verdict=verdict) if _may_follow(x, misleads) else None
            )
        return is_shown or misleads

    def _leave_open(self, layers: Layers) -> None:
        """The gap may be all from quantized weights, or hide a fault that no layer gives away."""
        self._revise(lambda x, _: _as_open(x))
        for row in layers.rows if self.verdict is Verdict.UNDECIDED else ():
            row.verdict = Verdict.UNDECIDED if row.verdict is Verdict.DIFFERENT else row.verdict

    def _weigh_slight_gaps(self, layers: Layers, flip: Flip | None) -> RoundedInputs | None:
        """A gap that stays is a difference however slight, unless it is from rounded inputs."""
        gaps = [x.gap for x in (*self.outputs, flip) if x and x.gap]
        lasts = any(x.lasts and x.why in (Why.SHRINKS, Why.STAYS) for x in gaps)
        if lasts and layers.mark_slight_difference():
            self._revise(lambda x, _: _as_different(x, Why.STAYS) if _lasts_slightly(x) else None)
            return None
        is_mixed = any(x.lasts or x.is_of_two_precisions for x in gaps)
        rounded = rounded_inputs(self.a, self.b) if is_mixed else None
        if rounded and rounded.count and rounded.same_steps:
            self._revise(lambda x, pair: self._by_rounded_inputs(x, pair, rounded, flip))
            is_cast = self.verdict is Verdict.CAST and not (flip and rounded.are_nearest)
            layers.excuse(Verdict.CAST if is_cast else Verdict.ROUNDING)
        elif any(x.why is not Why.SAME for x in gaps):
            is_hidden = bool(rounded and rounded.count)
            if layers.mark_other_setting(is_hidden):
                self._revise(lambda x, _: _as_different(x, Why.SETTING))
                return None
            if rounded and rounded.are_nearest and is_hidden and layers.mark_leaps():
                self._revise(lambda x, _: _as_different(x, Why.SETTING) if _is_high(x) else None)
        return rounded

    def _by_rounded_inputs(
        self, output: OutputGap, pair: OutputPair, rounded: RoundedInputs, flip: Flip | None
    ) -> OutputGap | None:
        """It is a cast if that costs more digits than sound code in the narrower dtype loses."""
        gap, a, b = output.gap, pair.a, pair.b
        if not (gap and gap.lasts and gap.reference and a and b) or gap.why is Why.SAME:
            return None
        if flip and output.verdict is not Verdict.DIFFERENT:
            return None  # the flip has decided it
        if flip and output.mismatch:
            return replace(output, verdict=Verdict.CAST)
        moved, narrow = gap.reference, b if gap.units[1] > gap.units[0] else a
        cost = History(
            narrow.history.step, moved.relative, moved.absolute, moved.rms, moved.magnitude
        )
        cost.coarsest_unit = max(gap.units)
        is_cast = not rounded.are_nearest or is_too_wrong(cost, narrow.dtype)
        gap = replace(gap, why=Why.INPUTS, verdict=Verdict.ROUNDING)
        verdict = Verdict.CAST if is_cast else Verdict.ROUNDING
        return with_blame(replace(output, verdict=verdict, gap=gap, blamed=None), a, b, self.units)

    def _locate(self, layers: Layers, flip: Flip | None) -> Parting | None:
        is_close_call = flip is not None and flip.is_close_call  # the layers end there
        verdict = (
            Verdict.ROUNDING
            if is_close_call and self.verdict is not Verdict.DIFFERENT
            else self.verdict
        )
        blamed = [x.blamed[1].ruling for x in self.outputs if x.blamed and x.verdict is verdict]
        drawn = self.draw and ("ab".index(self.draw.side), self.draw.time)
        layers.settle(verdict, [x.culprit for x in blamed if x.culprit], drawn)
        row = next((row for row in layers.rows if row.is_blamed), None)
        if row is None or (reading := row.shown) is None:
            return None
        if reading.gap.verdict in FINE and not reading.is_proven:
            return None  # it only bears the culprit of one side's audit
        parting = parting_at(layers, reading)
        if verdict is Verdict.UNDECIDED and not self.draw and proves_a_difference(parting, row):
            row.verdict = Verdict.DIFFERENT
            self._revise(lambda x, _: _as_proven(x))
        return parting


def _worst(outputs: list[OutputGap]) -> Verdict:
    return max((each.verdict for each in outputs), key=severity, default=Verdict.UNDECIDED)


def _after_other_draws(output: OutputGap) -> OutputGap | None:
    is_apart = output.gap and output.gap.real and output.gap.verdict not in FINE
    return replace(output, verdict=Verdict.UNDECIDED) if is_apart else None


def _may_follow(output: OutputGap, misleads: bool) -> bool:
    """A gap between two references that have gone on from one choice has another cause."""
    return output.verdict in _APART and (misleads or not (output.gap and output.gap.lasts))


def _as_open(output: OutputGap) -> OutputGap | None:
    stays = output.verdict is Verdict.DIFFERENT and output.gap and output.gap.why is Why.STAYS
    return replace(output, verdict=Verdict.UNDECIDED) if stays else None


def _lasts_slightly(output: OutputGap) -> bool:
    return bool(output.gap and output.gap.lasts and output.gap.why is Why.SHRINKS)


def _is_high(output: OutputGap) -> bool:
    return bool(output.gap and output.gap.is_high)


def _as_different(output: OutputGap, why: Why) -> OutputGap | None:
    if output.gap is None or output.verdict is not Verdict.ROUNDING:
        return None
    gap = replace(output.gap, verdict=Verdict.DIFFERENT, why=why)
    return replace(output, verdict=Verdict.DIFFERENT, gap=gap, findings=None)


def _as_proven(output: OutputGap) -> OutputGap | None:
    is_open = output.verdict is Verdict.UNDECIDED and output.gap and output.gap.is_wide
    return replace(output, verdict=Verdict.DIFFERENT) if is_open else None


def _frozen(row: Paired, added: float | None) -> LayerGap:
    a, b = row.match
    names = (tuple(x.name for x in a), tuple(x.name for x in b))
    kinds = (" + ".join(x.kind for x in a), " + ".join(x.kind for x in b))
    is_undone = bool(row.shown and row.shown.is_undone)
    gap = row.shown.gap if row.shown and not is_undone else None
    shapes = tuple(side[-1].outputs[0].shape for side in row.match if side)
    facts = row.is_blamed, bool(row.shown), is_undone
    return LayerGap(names, kinds, row.verdict, gap, *facts, shapes, added)
