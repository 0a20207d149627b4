"""Audit two implementations from the same start, and judge the gap between them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import zip_longest
from typing import Any

from tensorlens.analysis.audit.history import Finding, Tally
from tensorlens.analysis.audit.inputs import reachable, roots_of
from tensorlens.analysis.audit.judge import Ruling, rule_on
from tensorlens.analysis.audit.outputs import Measured
from tensorlens.analysis.audit.quiet import Quiet
from tensorlens.analysis.audit.report import Report, audit_call
from tensorlens.analysis.runs.fair_start import own_copy, random_state
from tensorlens.analysis.runs.gaps import Gap, gap_between, is_watched
from tensorlens.analysis.runs.layers import Paired, judge_layers
from tensorlens.analysis.runs.recorder import Recorder, Snapshot
from tensorlens.analysis.runs.weights import WeightFault, first_fault
from tensorlens.analysis.twin.kinds import Kind
from tensorlens.analysis.verdict import FINE, Verdict, severity
from tensorlens.tracing.sites import NOWHERE

# Stands for whatever made a result before the run, or out of its sight.
_UNSEEN = frozenset({Tally("unseen", Kind.OTHER, NOWHERE, "", False)})


@dataclass(frozen=True)
class OutputGap:
    path: str
    verdict: Verdict
    gap: Gap | None  # None if only one side has this output
    blamed: tuple[str, Measured] | None = None  # the side whose own audit explains the gap
    missing_from: str = ""


@dataclass(frozen=True)
class LayerGap:
    names: tuple[tuple[str, ...], tuple[str, ...]]
    kinds: tuple[str, str]
    verdict: Verdict
    gap: Gap | None
    inputs_differ: bool


@dataclass(frozen=True)
class Experiment:
    verdict: Verdict
    a: Report
    b: Report
    outputs: list[OutputGap]
    layers: list[LayerGap]
    layers_cut_short: bool
    weight_fault: WeightFault | None  # at the first layer where they part
    has_weights: bool  # that layer
    odd_draw: tuple[str, Tally] | None  # the side and step of the first draw that differs
    unwatched: tuple[bool, bool]

    @property
    def worst(self) -> OutputGap | None:
        def badness(each: OutputGap) -> tuple[int, float]:
            return severity(
                each.verdict
            ), each.gap.real.relative if each.gap and each.gap.real else 0

        return max(self.outputs, key=badness, default=None)


def run_both(
    f: Callable[..., Any],
    g: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    on_step: Callable[[Tally], None] | None,
) -> Experiment:
    restore = random_state()
    sides = []
    for fn in (f, g):
        own_args, own_kwargs = own_copy(args, kwargs)
        restore()
        recorder = Recorder(on_step)
        named = roots_of(f, own_args, own_kwargs)[:-1]
        report = audit_call(recorder, fn, own_args, own_kwargs, keep=True)
        sides.append(
            (recorder, report, _comparable(report, named, roots_of(fn, own_args, own_kwargs)[:-1]))
        )
    with Quiet():
        return _judge(*sides)


Side = tuple[Recorder, Report, tuple[dict[str, Measured], dict[str, Measured]]]


def _comparable(
    report: Report, shared_names: list[tuple[str, Any]], own_names: list[tuple[str, Any]]
) -> tuple[dict[str, Measured], dict[str, Measured]]:
    """Return what a side returned, and what it did to its arguments, under names that both share.

    Effects on anything else are left out: the sides may share it, so they did not start alike.
    """
    shared = {id(item): name for name, item in reachable(shared_names)}
    renamed = {name: shared[id(item)] for name, item in reachable(own_names) if id(item) in shared}
    returned, effects = {}, {}
    for path, output in (report.passed_through | report.outputs).items():
        stem = path.removesuffix(".grad")
        if output.kept is not None and output.was_returned:
            returned[path] = output
        elif output.kept is not None and stem in renamed:
            effects[renamed[stem] + path[len(stem) :]] = output
    return returned, effects


def _judge(a: Side, b: Side) -> Experiment:
    (recorder_a, report_a, outputs_a), (recorder_b, report_b, outputs_b) = a, b
    share_constants = cache(lambda: recorder_a.constants_sum == recorder_b.constants_sum)
    odd_draw = _first_odd_draw(recorder_a, recorder_b)
    outputs = []
    for path, x, y in _paired_outputs(outputs_a, outputs_b):
        if x is None or y is None:
            outputs.append(
                OutputGap(path, Verdict.DIFFERENT, None, None, "a" if x is None else "b")
            )
            continue
        gap = gap_between(_snapshot(x), _snapshot(y), share_constants)
        verdict, blamed = gap.verdict, None
        if odd_draw and gap.real is not None and verdict not in FINE:
            verdict = Verdict.UNDECIDED
        elif verdict is Verdict.ROUNDING and (blamed := _blamed_side(x, y)):
            verdict = blamed[1].ruling.verdict
        outputs.append(OutputGap(path, verdict, gap, blamed))
    verdict = max((each.verdict for each in outputs), key=severity, default=Verdict.UNDECIDED)

    def judge_layer(x: Snapshot, y: Snapshot, gap: Gap) -> Verdict:
        if odd_draw and verdict is Verdict.UNDECIDED and gap.verdict not in FINE:
            return verdict
        culprits = [each.blamed[1].ruling.culprit for each in outputs if each.blamed]
        if gap.verdict is Verdict.ROUNDING and any(_bears(each, culprits) for each in (x, y)):
            return verdict if verdict in (Verdict.CAST, Verdict.UNSTABLE) else gap.verdict
        return gap.verdict

    rows = judge_layers(recorder_a.layers, recorder_b.layers, verdict, judge_layer, share_constants)
    first = next((row.match for row in rows if row.verdict not in FINE), None)
    is_paired = first is not None and bool(first.a and first.b)
    return Experiment(
        verdict,
        _without_copies(report_a),
        _without_copies(report_b),
        outputs,
        [_frozen(row) for row in rows],
        recorder_a.layers_cut_short or recorder_b.layers_cut_short,
        first_fault(*first) if first and is_paired else None,
        first is not None and is_paired and first.a[0].has_weights,
        odd_draw,
        (_is_unwatched(report_a), _is_unwatched(report_b)),
    )


def _paired_outputs(
    a: tuple[dict[str, Measured], dict[str, Measured]],
    b: tuple[dict[str, Measured], dict[str, Measured]],
) -> list[tuple[str, Measured | None, Measured | None]]:
    (ours, our_effects), (theirs, their_effects) = a, b
    pairs: list[tuple[str, Measured | None, Measured | None]]
    is_positional = any(
        all(p.replace(".", "").isdigit() or p == "result" for p in x) for x in (ours, theirs)
    )
    if len(ours) == len(theirs) and ours.keys() != theirs.keys() and is_positional:
        pairs = [(path, x, y) for (path, x), y in zip(ours.items(), theirs.values(), strict=True)]
    else:
        pairs = [(path, ours.get(path), theirs.get(path)) for path in ours | theirs]
    return pairs + [
        (path, x, their_effects[path]) for path, x in our_effects.items() if path in their_effects
    ]


def _snapshot(output: Measured) -> Snapshot:
    assert output.kept is not None
    history = output.history
    return Snapshot(output.kept, history if history.step else replace(history, unchecked=_UNSEEN))


def _blamed_side(a: Measured, b: Measured) -> tuple[str, Measured] | None:
    sides = [("a", _against(a, b)), ("b", _against(b, a))]
    faulty = [(name, each) for name, each in sides if each.ruling.culprit]
    return max(
        faulty, key=lambda x: (severity(x[1].ruling.verdict), x[1].history.error), default=None
    )


def _against(output: Measured, other: Measured) -> Measured:
    """A cast that is healthy by itself is the finding, if the other side does without it."""
    cast, rival = output.history.narrowing, other.history
    if output.ruling.culprit or cast is None or cast.facts["autocast"] or not is_watched(rival):
        return output
    if float(cast.facts["unit"]) > max(rival.coarsest_unit, other.number.unit):
        return replace(output, ruling=Ruling(Verdict.CAST, cast, cast))
    return output


def _bears(layer_output: Snapshot, culprits: list[Finding | None]) -> bool:
    """Whether a culprit's work is already in this layer's output."""
    history = layer_output.history
    ruling = rule_on(history, layer_output.value.number)
    found = [each.step for each in (ruling.culprit, history.narrowing) if each]
    return any(each and each.step in found for each in culprits)


def _first_odd_draw(a: Recorder, b: Recorder) -> tuple[str, Tally] | None:
    for ours, theirs in zip_longest(a.draws, b.draws):
        if ours is None or theirs is None or ours.fingerprint != theirs.fingerprint:
            return ("a", ours.step) if ours else ("b", theirs.step)
    return None


def _is_unwatched(report: Report) -> bool:
    outputs = (report.passed_through | report.outputs).values()
    return any(each.history.unchecked or each.history.step is None for each in outputs)


def _without_copies(report: Report) -> Report:
    outputs = {path: replace(each, kept=None) for path, each in report.outputs.items()}
    return replace(report, outputs=outputs, passed_through={})


def _frozen(row: Paired) -> LayerGap:
    a, b = row.match
    names = (tuple(x.name for x in a), tuple(x.name for x in b))
    kinds = (" + ".join(x.kind for x in a), " + ".join(x.kind for x in b))
    return LayerGap(names, kinds, row.verdict, row.gap, row.inputs_differ)
