"""The verdict on each pair of layers, and where two models part."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, takewhile

from tensorlens.analysis.audit.history import Finding
from tensorlens.analysis.audit.judge import rule_on
from tensorlens.analysis.audit.thresholds import COMPARABLE, NOISE_SLACK, twin_unit
from tensorlens.analysis.runs.gaps import Gap, Why, gap_between
from tensorlens.analysis.runs.lineup import Alignment, Calls, Overlap
from tensorlens.analysis.runs.pairing import Match, is_activation, is_port, pair
from tensorlens.analysis.runs.recorder import Visit
from tensorlens.analysis.runs.repeats import Layer, layers_of
from tensorlens.analysis.runs.settings import OptionChange, first_change, other_constant
from tensorlens.analysis.runs.snapshots import Snapshot
from tensorlens.analysis.verdict import FINE, Verdict

_APART = (Verdict.DIFFERENT, Verdict.REARRANGED)
# A port has counts and momenta among its constants, which the original spells in other ways.
_LARGEST_EPSILON = 0.01


@dataclass(eq=False)
class Reading:
    """One call of a pair of layers, measured at the positions that both have."""

    row: Paired
    calls: tuple[int, int]
    time: int
    gap: Gap
    verdict: Verdict
    surplus: tuple[int, int] | None  # the positions that only a has and only b, if lined up
    is_undone: bool = False  # what comes of it agrees again
    is_proven: bool = False  # to differ, however slightly

    @cached_property
    def outputs(self) -> list[Snapshot]:
        return [side[-1].outputs[at] for side, at in zip(self.row.match, self.calls, strict=True)]

    @property
    def visits(self) -> list[Visit]:
        sides = zip(self.row.match, self.calls, strict=True)
        return [side[0].visits[min(at, len(side[0].visits) - 1)] for side, at in sides]

    @property
    def lasts(self) -> bool:
        return not self.is_undone and (self.gap.lasts or self.verdict in _APART)

    @property
    def parts(self) -> bool:
        """With no reference at all, only a wide gap shows where."""
        is_vague = self.gap.why is Why.BOTH_UNWATCHED and not self.gap.is_wide
        return self.verdict not in FINE and not is_vague

    def shares_pass(self, later: Reading) -> bool:
        return all(x <= y for x, y in zip(later.calls, self.calls, strict=True))

    def ends(self, side: int) -> int:
        return self.row.match[side][-1].visits[self.calls[side]].time


@dataclass(eq=False)
class Paired:
    match: Match
    readings: list[Reading] = field(default_factory=list)  # none if it could not be compared
    shown: Reading | None = None
    verdict: Verdict = Verdict.UNDECIDED
    is_blamed: bool = False  # it is not just undecided for want of a comparison

    @property
    def has_partner(self) -> bool:
        return bool(self.match.a and self.match.b)

    @property
    def layers(self) -> tuple[Layer, ...]:
        return (*self.match.a, *self.match.b)


class Layers:
    """The layers of both sides, lined up and measured."""

    def __init__(
        self, a: Sequence[Visit], b: Sequence[Visit], share_constants: Callable[[], bool]
    ) -> None:
        self._share_constants, self.lineup = share_constants, Alignment()
        self.rows = [Paired(x) for x in pair(layers_of(a), layers_of(b))] if a and b else []
        for row in self.rows:
            if row.has_partner:
                row.readings = self._read(row)
        self.readings = sorted((x for row in self.rows for x in row.readings), key=_time)
        self.unseen: Reading | None = None  # the first to differ, where the results do not
        self._undo(lambda x: x.lasts or x.parts)

    def _read(self, row: Paired) -> list[Reading]:
        a, b = row.match
        for given in (_outermost_inputs(a[0], b[0]), inputs_of(a[0], b[0])):
            if given:
                self.lineup.learn(given)
        overlaps = self.lineup.overlaps((a[-1].outputs, b[-1].outputs))
        if overlaps is None and not self.lineup.is_in_use and given and self.lineup.overlaps(given):
            pairs = enumerate(zip(a[-1].outputs, b[-1].outputs, strict=False))
            overlaps = [
                Overlap((k, k), x, y) for k, (x, y) in pairs
            ]  # this layer changes the shape
        readings, leader = [], self.lineup.leader
        for each in overlaps or ():
            time, gap = row.match[leader][-1].visits[each.calls[leader]].time, self._gap(each)
            surplus = None if each.places is None else each.surplus
            readings.append(Reading(row, each.calls, time, gap, gap.verdict, surplus))
        return readings

    def _gap(self, overlap: Overlap) -> Gap:
        gap = gap_between(overlap.a, overlap.b, self._share_constants)
        worst = tuple(x._replace(position=overlap.in_a(x.position)) for x in gap.worst)
        return replace(gap, worst=worst)

    def _overlap(self, reading: Reading, given: Calls | None) -> Overlap | None:
        call = reading.calls[self.lineup.leader]
        overlaps = (self.lineup.overlaps(given) if given else None) or ()
        return next((x for x in overlaps if x.calls[self.lineup.leader] == call), None)

    def input_gap(self, reading: Reading, names: tuple[str, str] | None = None) -> Gap | None:
        overlap = self.input_overlap(reading, names)
        return overlap and self._gap(overlap)

    def input_overlap(self, reading: Reading, names: tuple[str, str] | None) -> Overlap | None:
        a, b = reading.row.match
        return self._overlap(reading, inputs_of(a[0], b[0], names))

    def output_overlap(self, reading: Reading) -> Overlap | None:
        a, b = reading.row.match
        return self._overlap(reading, (a[-1].outputs, b[-1].outputs))

    def _undo(self, differs: Callable[[Reading], bool]) -> None:
        """Reordered channels or shifted rotary positions are no fault if their use agrees again."""
        handed_on: set[int] = set()  # the inputs of later layers that differ
        for at, reading in reversed(list(enumerate(self.readings))):
            if not differs(reading):
                continue
            later = (self.readings[k] for k in range(at + 1, len(self.readings)))
            # The next pass may agree just because it starts from the same token.
            users = (x for x in takewhile(reading.shares_pass, later) if _uses(x, reading))
            if handed_on.isdisjoint(map(id, reading.outputs)) and _ends_in_agreement(
                users, differs
            ):
                reading.verdict, reading.is_undone = Verdict.ROUNDING, True
            else:
                handed_on.update(id(x.input) for x in reading.visits)

    def mark_slight_difference(self) -> bool:
        """Find a difference too slight to show at the end, such as a changed epsilon.

        Two layers of one kind, with the same weights and input, have no excuse for a lasting gap.
        """
        lasting = [x for x in self.readings if x.lasts]
        if not lasting or not _is_one_kind(lasting[0].row.match):
            return False
        given = self.input_gap(lasting[0])
        if given is None or given.real is None or given.lasts or not self._share_constants():
            return False
        self._mark(lasting)
        return True

    def first_other_setting(self) -> tuple[Reading, OptionChange] | None:
        """Find two layers of one kind whose formulas differ in a constant, such as an epsilon."""
        alike = (x for x in self.readings if _is_one_kind(x.row.match))
        return next(((x, change) for x in alike if (change := other_setting(x))), None)

    def mark_other_setting(self, is_hidden: bool) -> bool:
        """Such a constant is a difference if the layer widens the gap between the twins.

        Between weights that are rounded differently that cannot be seen, and it counts as it is.
        """
        for each in self.readings:
            # A wide gap is judged by its size, and may be a scale that another layer takes back.
            if not (each.gap.is_wide and each.gap.verdict not in FINE) and other_setting(each):
                is_alike = is_hidden and _is_one_kind(each.row.match)
                if is_alike or self._widens(each, self.input_gap(each)):
                    self._mark([each])
                    return True
            if each.verdict not in FINE:
                break
        return False

    def mark_leaps(self) -> bool:
        """Between rounded copies of one model, find far gaps that do not close at a stroke.

        Residual connections only thin such a gap, until it passes for the weights' rounding.
        """
        leaps = []
        for at, each in enumerate(self.readings):
            if each.gap.is_far and not each.is_undone:
                later = takewhile(each.shares_pass, islice(self.readings, at + 1, None))
                closest = next((x for x in later if _uses(x, each) and not x.gap.is_far), each)
                if closest.gap.is_high:
                    leaps.append(each)
        self._mark(leaps)
        return bool(leaps)

    def _widens(self, reading: Reading, given: Gap | None) -> bool:
        made = reading.gap
        if not (given and given.reference and made.reference and made.has_two_references):
            return False
        # Constants that were rounded apart leave as much as the real run's own roundoff.
        unit = max(made.units)
        least = NOISE_SLACK * twin_unit(unit) if self._share_constants() else unit / 4
        return made.reference.rms > COMPARABLE * max(given.reference.rms, least)

    def _mark(self, readings: Sequence[Reading]) -> None:
        for each in readings:
            each.is_proven, each.is_undone = True, False
            each.verdict = Verdict.DIFFERENT if each.verdict in FINE else each.verdict

    def excuse(self, verdict: Verdict) -> None:
        """Every lasting gap has been put down to rounded inputs."""
        for each in self.readings:
            if each.lasts:
                each.verdict = verdict

    def settle(
        self, overall: Verdict, culprits: list[Finding], odd_draw: tuple[int, int] | None
    ) -> None:
        """Give each row its verdict, in the light of the verdict on the results.

        `odd_draw` has the side and the time of the first random draw that differs.
        """
        if not self._share_constants():  # every gap lasts a little, then
            self._undo(lambda x: x.verdict in _APART and not x.is_proven)
        for each in self.readings:
            has_drawn = odd_draw is not None and each.ends(odd_draw[0]) >= odd_draw[1]
            if has_drawn and each.verdict not in FINE:
                each.verdict = Verdict.UNDECIDED
            elif overall in FINE and each.verdict not in FINE:
                self.unseen = self.unseen or (each if each.gap.is_far else None)
                each.verdict, each.is_undone = Verdict.ROUNDING, True
            elif each.verdict is Verdict.ROUNDING and any(
                _bears(x, culprits) for x in each.outputs
            ):
                each.verdict = overall
        first = next((x for x in self.readings if x.parts), None)
        first = first and self._traced_back(first)
        given = self.input_gap(first) if first else None
        inherits = first is not None and not (given and given.verdict in FINE)
        self._show(first)
        if first and inherits and self._follows_a_blind_spot(first):
            for row in self.rows:
                if row.is_blamed:
                    row.verdict, row.is_blamed = Verdict.UNDECIDED, False
            first = None
        self._judge_the_rest(first, given.verdict if given else None, overall)

    def _traced_back(self, first: Reading) -> Reading:
        """A gap that has only crept over the bar here began where it leapt."""
        given = self.input_gap(first)
        if first.is_proven or first.verdict not in _APART or not (given and given.lasts):
            return first
        if given.verdict not in FINE or self._widens(first, given):
            return first
        earlier = [x for x in self.readings if x.time < first.time and x.lasts and x.gap.reference]
        for at, each in reversed(list(enumerate(earlier))):
            widest = max(
                (x.gap for x in earlier[:at]), key=_lasting_rms, default=self.input_gap(each)
            )
            if _uses(first, each) and self._widens(each, widest):
                self._mark([each])
                return each
        return first

    def _show(self, first: Reading | None) -> None:
        """Up to the first divergence, a layer goes by the calls before it: the rest only follow."""
        is_before = first is not None
        for row in self.rows:
            readings = [x for x in row.readings if first and is_before and x.time <= first.time]
            is_before &= first is None or row is not first.row
            if row.readings:
                row.shown = shown = max(readings or row.readings, key=_badness)
                row.verdict, row.is_blamed = shown.verdict, shown.parts

    def uncompared_before(self, row: Paired | None) -> list[Paired]:
        """Return the pairs that could not be lined up, back to the last one that could."""
        found: list[Paired] = []
        for each in self.rows:
            if each is row:
                break
            if each.has_partner:
                found = [] if each.readings else [*found, each]
        return found

    def _follows_a_blind_spot(self, first: Reading) -> bool:
        """Whether the difference may come from a layer that could not be compared.

        One beside it, in the same parent, points to that parent either way.
        """
        parent = first.row.match.a[0].first.parent
        is_inside = parent is not None and parent.output is not None
        blind = self.uncompared_before(first.row)
        return any(not is_inside or row.match.a[0].first.parent is not parent for row in blind)

    def _judge_the_rest(
        self, first: Reading | None, of_input: Verdict | None, overall: Verdict
    ) -> None:
        """A layer that was compared with nothing is as good as what comes after it shows."""
        waiting: list[Paired] = []
        agreed: list[Snapshot] = []  # the outputs of the last pair
        for row in self.rows:
            if row.shown is None:
                waiting.append(row)
                continue
            is_first = first is not None and row is first.row
            if is_first and of_input in _APART:
                _blame_the_first_change(waiting, agreed, row.verdict, of_input)
            elif row.verdict in FINE or is_first:
                _clear(waiting)
            waiting, agreed = [], [side[-1].outputs[0] for side in row.match]
        if overall in FINE:
            _clear(waiting)
        elif (
            overall is Verdict.DIFFERENT
            and agreed
            and all(x.verdict in FINE for x in self.readings)
        ):
            _blame_the_first_change(waiting, agreed, overall, overall)


def inputs_of(a: Layer, b: Layer, names: tuple[str, str] | None = None) -> Calls | None:
    """Return one argument of both layers in each of their calls; by default the first."""
    ours, theirs = (
        [x.inputs.get(names[side]) if names else x.input for x in layer.visits]
        for side, layer in enumerate((a, b))
    )
    if None in ours or None in theirs:
        return None
    return [x for x in ours if x], [x for x in theirs if x]


def _outermost_inputs(a: Layer, b: Layer) -> Calls | None:
    """The tokens that a model is given line it up better than its first layer's input does."""

    def outermost(visit: Visit) -> Visit:
        return outermost(visit.parent) if visit.parent else visit

    if a.first.time and b.first.time:
        return None
    ours, theirs = (Layer(list(dict.fromkeys(map(outermost, x.visits)))) for x in (a, b))
    given = inputs_of(ours, theirs)
    return given if given and not given[0][0].value.is_float else None


def _is_one_kind(match: Match) -> bool:
    a, b = match
    is_alike = a[0].kind == b[0].kind and a[0].is_exported == b[0].is_exported
    return is_alike and len(a) == len(b) and a[0].is_leaf and b[0].is_leaf


def other_setting(reading: Reading) -> OptionChange | None:
    (a, b), settings = reading.row.match, [visit.settings for visit in reading.visits]
    ops = [[each.op for each in side] for side in settings]
    if _is_one_kind(reading.row.match) and ops[0] == ops[1]:
        change = first_change(*settings)
        return change if change and change.is_in_the_formula else None
    is_export = a[0].is_exported or b[0].is_exported
    are_leaves = len(a) == len(b) == 1 and a[0].is_leaf and b[0].is_leaf
    # Two spellings have other constants anyway, so one counts only beside a gap that stays.
    if not (are_leaves and reading.gap.lasts):
        return None
    below = math.inf if is_export else _LARGEST_EPSILON
    return (
        other_constant(settings[0], settings[1], below)
        if is_export or is_port(a[0], b[0])
        else None
    )


def _lasting_rms(gap: Gap) -> float:
    return gap.reference.rms if gap.reference else 0.0


def _time(reading: Reading) -> int:
    return reading.time


def _badness(reading: Reading) -> tuple[bool, bool, float]:
    """The first call that parts, or else the one with the largest gap."""
    size = reading.gap.real.relative if reading.gap.real and not reading.is_undone else 0.0
    is_bad, is_same = reading.verdict not in FINE, reading.verdict is Verdict.IDENTICAL
    return is_bad, not is_same, -reading.time if is_bad else size


def _uses(later: Reading, earlier: Reading) -> bool:
    return all(x.depends_on(y) for x, y in zip(later.outputs, earlier.outputs, strict=True))


def _ends_in_agreement(users: Iterable[Reading], differs: Callable[[Reading], bool]) -> bool:
    """Whether any later difference comes after a use that agrees, and so is a new one."""
    agreeing: list[Reading] = []
    for user in users:
        if differs(user):
            return any(_uses(user, x) for x in agreeing if not x.is_undone)
        if not user.parts:
            agreeing.append(user)
    return bool(agreeing)


def _bears(output: Snapshot, culprits: list[Finding]) -> bool:
    """Whether a culprit's work is already in this layer's output."""
    history = output.history
    found = [x.step for x in (rule_on(history, output.value.dtype).culprit, history.narrowing) if x]
    return any(each.step in found for each in culprits)


def _clear(rows: list[Paired]) -> None:
    for row in rows:
        row.verdict = Verdict.ROUNDING


def _blame_the_first_change(
    rows: list[Paired], agreed: list[Snapshot], verdict: Verdict, of_result: Verdict | None
) -> None:
    """`of_result` is the verdict on what these layers lead to."""
    if any(row.has_partner for row in rows):
        return
    changed = False
    for row in rows:
        (layer,) = row.layers
        if layer.first.call.is_node:
            continue
        # A block may only hand on what its last layer gave, and a dropout what it was given.
        earlier = [*agreed, *filter(None, [layer.first.input])]
        step = layer.outputs[0].history.step
        is_new = all(each.history.step is not step for each in earlier)
        # A function of each element cannot have moved them.
        is_innocent = of_result is Verdict.REARRANGED and is_activation(layer)
        changed = changed or (is_new and not is_innocent)
        row.verdict, row.is_blamed = verdict if changed else Verdict.ROUNDING, changed
