"""Audit two implementations from the same start, and judge the gap between them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import zip_longest
from typing import Any

from tensorlens.analysis.audit.history import Step
from tensorlens.analysis.audit.inputs import reachable, roots_of
from tensorlens.analysis.audit.judge import Ruling
from tensorlens.analysis.audit.measuring import Measured
from tensorlens.analysis.audit.outputs import RESULT
from tensorlens.analysis.audit.report import Report, audit_call
from tensorlens.analysis.runs.fair_start import own_copy, random_state
from tensorlens.analysis.runs.gaps import Gap, Why, gap_between, is_watched
from tensorlens.analysis.runs.layers import Layers, Paired
from tensorlens.analysis.runs.pairing import Match
from tensorlens.analysis.runs.recorder import Recorder, Snapshot
from tensorlens.analysis.runs.weights import WeightFault, first_fault
from tensorlens.analysis.verdict import FINE, Verdict, severity
from tensorlens.core.quiet import Quiet

# Stands for whatever made a result before the run, or out of its sight.
_UNSEEN = frozenset({Step.unwatched("unseen")})


@dataclass(frozen=True)
class OutputGap:
    path: str
    verdict: Verdict
    gap: Gap | None  # None if only one side has this output, or its values were not read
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
    training_side: str  # if its mode matters to that layer, and only one side is in training
    uncompared_effects: bool  # gradients or trained weights that could not be paired
    odd_draw: tuple[str, Step] | None  # the side and step of the first draw that differs
    unwatched: tuple[bool, bool]

    @property
    def worst(self) -> OutputGap | None:
        def badness(each: OutputGap) -> tuple[int, float]:
            return severity(
                each.verdict
            ), each.gap.real.relative if each.gap and each.gap.real else 0

        return max(self.outputs, key=badness, default=None)


class Side:
    """One implementation, audited on its own copy of the arguments."""

    def __init__(self, fn: Any, namer: Any, arguments: tuple[Any, Any], recorder: Recorder) -> None:
        self.recorder = recorder
        self.report = report = audit_call(recorder, fn, *arguments, keep=True)
        # Both sides' arguments go by the names that `namer` has for them.
        shared = {id(item): name for name, item in reachable(roots_of(namer, *arguments)[:-1])}
        own = reachable(roots_of(fn, *arguments)[:-1])
        renamed = {name: shared[id(item)] for name, item in own if id(item) in shared}
        self.returned: dict[str, Measured] = {}
        self.effects: dict[str, Measured] = {}  # on the arguments
        # By the id of each weight of a model that `fn` holds: its gradient and its new value.
        held = {name: id(item) for name, item in reachable([("", fn)])}
        self.trained: dict[int, list[Measured]] = {key: [] for key in held.values()}
        for path, output in (report.passed_through | report.outputs).items():
            stem = path.removesuffix(".grad")
            if output.kept is not None and output.was_returned:
                self.returned[path] = output
            elif output.kept is not None and stem in renamed:
                self.effects[renamed[stem] + path[len(stem) :]] = output
            elif output.kept is not None and stem in held and (stem != path or output.is_trained):
                self.trained[held[stem]].append(output)
        self.trained = {key: outputs for key, outputs in self.trained.items() if outputs}

    @property
    def is_unwatched(self) -> bool:
        trained = (each for outputs in self.trained.values() for each in outputs)
        outputs = [*(self.returned | self.effects).values(), *trained]
        return not all(is_watched(_snapshot(each).history) for each in outputs)

    @property
    def is_positional(self) -> bool:
        return all(path.replace(".", "").isdigit() or path == RESULT for path in self.returned)

    def report_without_copies(self) -> Report:
        outputs = {path: replace(each, kept=None) for path, each in self.report.outputs.items()}
        return replace(self.report, outputs=outputs, passed_through={})


def run_both(
    f: Callable[..., Any],
    g: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Experiment:
    restore = random_state()
    copies = [own_copy(args, kwargs) for _ in (f, g)]
    a = Side(f, f, copies[0], Recorder())
    restore()
    b = Side(g, f, copies[1], Recorder())
    with Quiet():
        return _judge(a, b)


def _judge(a: Side, b: Side) -> Experiment:
    share_constants = cache(lambda: a.recorder.constants_sum == b.recorder.constants_sum)
    odd_draw = _first_odd_draw(a.recorder, b.recorder)
    outputs = [
        _judge_output(path, x, y, share_constants, odd_draw is not None)
        for path, x, y in _paired_outputs(a, b)
    ]
    layers = Layers(a.recorder.layers, b.recorder.layers, share_constants)
    lasts = any(x.gap and x.gap.lasts and x.gap.why in (Why.SHRINKS, Why.STAYS) for x in outputs)
    if lasts and not odd_draw and layers.mark_slight_difference():
        outputs = [_as_different(x) if _is_slight(x) else x for x in outputs]
    verdict = max((each.verdict for each in outputs), key=severity, default=Verdict.UNDECIDED)
    blamed = [x.blamed[1].ruling for x in outputs if x.blamed and x.verdict is verdict]
    culprits = [each.culprit for each in blamed if each.culprit]
    layers.settle(verdict, culprits, draws_differ=bool(odd_draw) and verdict is Verdict.UNDECIDED)
    first = next((row.match for row in layers.rows if row.verdict not in FINE), Match((), ()))
    is_paired = bool(first.a and first.b)
    return Experiment(
        verdict,
        a.report_without_copies(),
        b.report_without_copies(),
        outputs,
        [_frozen(row) for row in layers.rows],
        a.recorder.layers_cut_short or b.recorder.layers_cut_short,
        first_fault(*first) if is_paired else None,
        is_paired and first.a[0].has_weights,
        _training_side(first) if is_paired else "",
        _training_effects(a, b) is None,
        odd_draw,
        (a.is_unwatched, b.is_unwatched),
    )


def _training_side(match: Match) -> str:
    a, b = match.a[0], match.b[0]
    has_statistics = any("running_" in name for name in (*a.weights(), *b.weights()))
    return "" if a.is_training == b.is_training or not has_statistics else "ab"[b.is_training]


def _training_effects(a: Side, b: Side) -> list[tuple[str, Measured, Measured]] | None:
    """Pair the gradients and trained weights of two models, in order. None if they do not match."""
    shared = a.trained.keys() & b.trained.keys()
    ours, theirs = (
        [x for key, xs in side.trained.items() if key not in shared for x in xs] for side in (a, b)
    )
    shapes = [[x.kept and x.kept.shape for x in side] for side in (ours, theirs)]
    if shapes[0] != shapes[1] or shared:
        return None
    return [(x.path, x, y) for x, y in zip(ours, theirs, strict=True)]


def _judge_output(
    path: str,
    a: Measured | None,
    b: Measured | None,
    share_constants: Callable[[], bool],
    draws_differ: bool,
) -> OutputGap:
    if a is None or b is None:
        return OutputGap(path, Verdict.DIFFERENT, None, missing_from="a" if a is None else "b")
    if a.is_unread or b.is_unread:
        return OutputGap(path, Verdict.UNDECIDED, None)
    gap = gap_between(_snapshot(a), _snapshot(b), share_constants)
    if draws_differ and gap.real is not None and gap.verdict not in FINE:
        return OutputGap(path, Verdict.UNDECIDED, gap)
    # That two sides agree on a NaN is no comfort.
    is_undefined = Verdict.UNDEFINED in (a.ruling.verdict, b.ruling.verdict) and gap.verdict in FINE
    if (gap.verdict is Verdict.ROUNDING or is_undefined) and (blamed := _blamed_side(a, b)):
        return OutputGap(path, blamed[1].ruling.verdict, gap, blamed)
    return OutputGap(path, gap.verdict, gap)


def _is_slight(output: OutputGap) -> bool:
    gap = output.gap
    return gap is not None and gap.lasts and gap.why is Why.SHRINKS and output.verdict in FINE


def _as_different(output: OutputGap) -> OutputGap:
    assert output.gap is not None
    gap = replace(output.gap, verdict=Verdict.DIFFERENT, why=Why.STAYS)
    return OutputGap(output.path, Verdict.DIFFERENT, gap)


def _paired_outputs(a: Side, b: Side) -> list[tuple[str, Measured | None, Measured | None]]:
    ours, theirs = a.returned, b.returned
    if (
        len(ours) == len(theirs)
        and ours.keys() != theirs.keys()
        and (a.is_positional or b.is_positional)
    ):
        theirs = dict(zip(ours, theirs.values(), strict=True))
    pairs = [(path, ours.get(path), theirs.get(path)) for path in ours | theirs]
    pairs += _training_effects(a, b) or []
    return pairs + [
        (path, x, b.effects[path]) for path, x in a.effects.items() if path in b.effects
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
    if float(cast.facts["unit"]) > max(rival.coarsest_unit, other.dtype.unit):
        return replace(output, ruling=Ruling(Verdict.CAST, cast, cast))
    return output


def _first_odd_draw(a: Recorder, b: Recorder) -> tuple[str, Step] | None:
    for ours, theirs in zip_longest(a.draws, b.draws):
        if ours is None or theirs is None or ours.fingerprint != theirs.fingerprint:
            return ("a", ours.step) if ours else ("b", theirs.step)
    return None


def _frozen(row: Paired) -> LayerGap:
    a, b = row.match
    names = (tuple(x.name for x in a), tuple(x.name for x in b))
    kinds = (" + ".join(x.kind for x in a), " + ".join(x.kind for x in b))
    return LayerGap(names, kinds, row.verdict, row.gap, row.inputs_differ)
