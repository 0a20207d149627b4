"""The verdict on each pair of layers, and where two models part."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tensorlens.analysis.audit.history import Finding, History
from tensorlens.analysis.audit.judge import rule_on
from tensorlens.analysis.runs.gaps import Gap, gap_between, in_layout_of
from tensorlens.analysis.runs.pairing import Match, pair
from tensorlens.analysis.runs.recorder import Layer, Snapshot
from tensorlens.analysis.verdict import FINE, Verdict


@dataclass
class Paired:
    match: Match
    verdict: Verdict = Verdict.IDENTICAL
    gap: Gap | None = None
    inputs_differ: bool = False  # the difference was made before the layer, outside any other


class Layers:
    """The layers of both sides, lined up and measured."""

    def __init__(self, a: list[Layer], b: list[Layer], share_constants: Callable[[], bool]) -> None:
        self._share_constants = share_constants
        self.rows = [Paired(match) for match in pair(a, b)] if a and b else []
        self._paired = [row for row in self.rows if row.match.a and row.match.b]
        for row in self._paired:
            row.gap = self._gap(row.match.a[-1].output, row.match.b[-1].output)
            row.verdict = row.gap.verdict

    def _gap(self, a: Snapshot, b: Snapshot) -> Gap:
        return gap_between(a, in_layout_of(a, b), self._share_constants)

    def _input_gap(self, row: Paired) -> Gap | None:
        ours, theirs = row.match.a[0].input, row.match.b[0].input
        return self._gap(ours, theirs) if ours and theirs else None

    def mark_slight_difference(self) -> bool:
        """Find a difference too slight to show at the end, such as a changed epsilon.

        Two layers of one kind, with the same weights and input, have no excuse for a lasting gap.
        """
        lasting = [row for row in self._paired if row.gap and row.gap.lasts]
        if not lasting:
            return False
        a, b = lasting[0].match
        if len(a) != len(b) or a[0].kind != b[0].kind or not a[0].is_leaf:
            return False
        given = self._input_gap(lasting[0])
        if given is None or given.real is None or given.lasts or not self._share_constants():
            return False
        for row in lasting:
            row.verdict = Verdict.DIFFERENT if row.verdict in FINE else row.verdict
        return True

    def settle(self, overall: Verdict, culprits: list[Finding], draws_differ: bool) -> None:
        """Give each row its verdict, in the light of the verdict on the results."""
        for row in self._paired:
            outputs = (row.match.a[-1].output, row.match.b[-1].output)
            if draws_differ and row.verdict not in FINE:
                row.verdict = Verdict.UNDECIDED
            elif row.verdict is Verdict.ROUNDING and any(_bears(x, culprits) for x in outputs):
                row.verdict = overall
        _forgive_what_heals(self._paired, overall)
        first = next((row for row in self._paired if row.verdict not in FINE), None)
        if first is not None and (given := self._input_gap(first)):
            first.inputs_differ = given.real is not None and given.verdict is Verdict.DIFFERENT
        _judge_the_unpaired(self.rows, first, overall)


def _bears(output: Snapshot, culprits: list[Finding]) -> bool:
    """Whether a culprit's work is already in this layer's output."""
    history = output.history
    found = [x.step for x in (rule_on(history, output.value.dtype).culprit, history.narrowing) if x]
    return any(each.step in found for each in culprits)


def _forgive_what_heals(paired: list[Paired], overall: Verdict) -> None:
    """Reordered channels or a folded-in scale are no fault if the next layer undoes them."""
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
    agreed: list[History] = []  # the outputs of the last pair
    for row in rows:
        if row.match.a and row.match.b:
            if row is first and row.inputs_differ:
                _blame_the_first_change(lone, agreed, row.verdict)
            verdict, lone = row.verdict, []
            agreed = [side[-1].output.history for side in row.match]
        else:
            row.verdict = verdict
            lone.append(row)
    if first is None and overall is Verdict.DIFFERENT:
        _blame_the_first_change(lone, agreed, overall)


def _blame_the_first_change(lone: list[Paired], agreed: list[History], verdict: Verdict) -> None:
    changed = False
    for row in lone:
        (layer,) = row.match.a or row.match.b
        # A block may only hand on what its last layer gave, and a dropout what it was given.
        earlier = [*agreed, *([layer.input.history] if layer.input else [])]
        changed = changed or all(each.step is not layer.output.history.step for each in earlier)
        if changed:
            row.verdict = verdict
