"""The verdict on each pair of layers, and where two models part."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tensorlens.analysis.runs.gaps import Gap, gap_between, in_layout_of
from tensorlens.analysis.runs.pairing import Match, pair
from tensorlens.analysis.runs.recorder import Layer, Snapshot
from tensorlens.analysis.verdict import FINE, Verdict

Judge = Callable[[Snapshot, Snapshot, Gap], Verdict]


@dataclass
class Paired:
    match: Match
    verdict: Verdict = Verdict.IDENTICAL
    gap: Gap | None = None
    inputs_differ: bool = False  # the difference was made before the layer, outside any other


def judge_layers(
    a: list[Layer],
    b: list[Layer],
    overall: Verdict,
    judge: Judge,
    share_constants: Callable[[], bool],
) -> list[Paired]:
    def compared(x: Snapshot, y: Snapshot) -> tuple[Verdict, Gap]:
        gap = gap_between(x, in_layout_of(x, y), share_constants)
        return judge(x, y, gap), gap

    rows = [Paired(match) for match in pair(a, b)] if a and b else []
    paired = [row for row in rows if row.match.a and row.match.b]
    for row in paired:
        row.verdict, row.gap = compared(row.match.a[-1].output, row.match.b[-1].output)
    _forgive_what_heals(paired, overall)
    first = next((row for row in paired if row.verdict not in FINE), None)
    if first is not None and all(x[0].input for x in first.match):
        ours, theirs = first.match.a[0].input, first.match.b[0].input
        assert ours is not None and theirs is not None
        verdict, gap = compared(ours, theirs)
        first.inputs_differ = verdict not in (*FINE, Verdict.REARRANGED) and gap.real is not None
    _judge_the_unpaired(rows, first, overall)
    return rows


def _forgive_what_heals(paired: list[Paired], overall: Verdict) -> None:
    """Channels in another order, or a folded-in scale, are no fault if the next layer undoes them."""
    following = None
    for row in reversed(paired):
        if row.verdict in (Verdict.REARRANGED, Verdict.DIFFERENT):
            if following is None:
                healed = overall in FINE
            else:
                feeds = following.match.a[0].fed_by is row.match.a[-1]
                healed = following.verdict in FINE and (feeds or overall in FINE)
            if healed:
                row.verdict, row.gap = Verdict.ROUNDING, None
        following = row


def _judge_the_unpaired(rows: list[Paired], first: Paired | None, overall: Verdict) -> None:
    """A lone layer shares the verdict before it, unless the difference starts with it."""
    verdict = Verdict.IDENTICAL
    lone: list[Paired] = []
    for row in rows:
        if row.match.a and row.match.b:
            if row is first and row.inputs_differ:
                _blame_the_first_change(lone, row.verdict)
            verdict, lone = row.verdict, []
        else:
            row.verdict = verdict
            lone.append(row)
    if first is None and overall is Verdict.DIFFERENT:
        _blame_the_first_change(lone, overall)


def _blame_the_first_change(lone: list[Paired], verdict: Verdict) -> None:
    changed = False
    for row in lone:
        (layer,) = row.match.a or row.match.b
        changed = (
            changed
            or layer.input is None
            or layer.input.history.step is not layer.output.history.step
        )
        if changed:
            row.verdict = verdict
