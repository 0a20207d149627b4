"""What can be shown about the layer at which two models part. Every field is something measured."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from tensorlens.analysis.compare.findings import Findings
from tensorlens.analysis.runs.gaps import Gap
from tensorlens.analysis.runs.layers import Layers, Paired, Reading, other_setting
from tensorlens.analysis.runs.pairing import does_the_same_work
from tensorlens.analysis.runs.recorder import Recorder, Visit
from tensorlens.analysis.runs.settings import OptionChange, first_change
from tensorlens.analysis.runs.snapshots import compared
from tensorlens.analysis.runs.weights import WeightFault, first_fault
from tensorlens.analysis.verdict import FINE, Verdict


@dataclass(frozen=True)
class OddInput:
    """An argument of a layer that differs, or that only one side passes."""

    name: str  # a keyword, or a position counted from 0
    gap: Gap | None = None
    only_in: str = ""
    shift: int = 0  # b's whole numbers are all this much higher


@dataclass(frozen=True)
class Training:
    """Training mode, in a layer where it shows."""

    sides: str
    layer: str  # with its kind
    has_statistics: bool  # running ones, for which training takes the batch's
    switch: str

    @staticmethod
    def of(sides: str, visit: Visit) -> Training:
        label = f"{visit.name} ({visit.kind})"
        return Training(sides, label, visit.has_statistics, visit.call.mode_switch)


@dataclass(frozen=True)
class Parting:
    call: tuple[int, int]  # which of how many calls, on the side that has more
    surplus: tuple[int, int] | None  # the positions that only a has and only b, if lined up
    odd_input: OddInput | None = None
    inputs_agree: bool = False  # all of them were compared
    findings: Findings | None = None  # on the input that differs, or else on its output
    # Where an input differs:
    parent: str = ""  # the layer whose own code has made that input, with its kind
    parents_input: OddInput | None = None
    uncompared: tuple[str, ...] = ()  # the layers and nodes just before it
    stacks: tuple[tuple[str, str, tuple[str, ...]], ...] = ()  # side, fused layer, order of parts
    # Where its inputs do not:
    training: Training | None = None
    weight_fault: WeightFault | None = None
    has_weights: bool = False
    are_alike: bool = True  # the two do the same share of the work, so their weights should agree
    is_table: bool = False  # it has a matrix of weights, and so a value for each position
    is_leaf: bool = True
    setting: OptionChange | None = None
    steps: tuple[tuple[str, ...], tuple[str, ...]] | None = None  # its own code's, if they differ


def parting_at(layers: Layers, reading: Reading) -> Parting:
    a, b = (side[0] for side in reading.row.match)
    counts = [len(x.visits) for x in (a, b)]
    side = max((0, 1), key=lambda k: (counts[k], k == layers.lineup.leader))
    if not does_the_same_work(reading.row.match):
        lone = _lone_before(layers, reading.row)
        return Parting(
            (reading.calls[side] + 1, counts[side]),
            reading.surplus,
            uncompared=lone,
            are_alike=False,
            training=_folded_training(reading),
        )
    gaps = list(_input_gaps(layers, reading))
    found = Parting(
        (reading.calls[side] + 1, counts[side]),
        reading.surplus,
        _odd_input(layers, reading, gaps),
        all(gap and gap.verdict in FINE for _, gap in gaps),
        has_weights=a.has_weights,
        is_table=any(len(x.shape) > 1 for x in a.first.weights.values()),
        is_leaf=a.is_leaf and b.is_leaf,
    )
    odd = next((names for names, gap in gaps if gap and gap.is_known_to_differ), None)
    overlap = layers.input_overlap(reading, odd) if odd else layers.output_overlap(reading)
    found = replace(found, findings=overlap and compared(overlap.a, overlap.b))
    if found.odd_input and found.odd_input.gap:
        return _with_origin(found, layers, reading)
    return _with_own_causes(found, layers, reading)


def _with_own_causes(found: Parting, layers: Layers, reading: Reading) -> Parting:
    a, b = (side[0] for side in reading.row.match)
    x, y = reading.visits
    others = [row.match.a[0] for row in layers.rows if row.match.a]
    is_alike = len(reading.row.match.a) == len(reading.row.match.b) and found.is_leaf
    is_alike &= a.is_exported == b.is_exported  # or the same steps have other names
    ops = tuple(each.op for each in x.settings), tuple(each.op for each in y.settings)
    training, fault = _training(x, y, bool(reading.surplus)), first_fault(a, b, others)
    if fault and not fault.findings and not reading.gap.has_two_references:
        fault = None  # a step that cannot be watched may keep its weights out of sight too
    change = first_change(x.settings, y.settings)
    # Runs of different shapes have other sizes among their options, and other flags for masks.
    counts_here = change and (change.is_in_the_formula or not reading.surplus)
    return replace(
        found,
        training=training,
        weight_fault=None if training and fault and not fault.findings else fault,
        setting=change if counts_here else other_setting(reading),
        steps=ops if is_alike and ops[0] != ops[1] and not a.has_weights else None,
    )


def is_only_cast(parting: Parting) -> bool:
    """Whether all that is known against the layer is a weight that is soundly quantized."""
    fault = parting.weight_fault
    return bool(fault and fault.is_cast) and not _has_a_fault(parting)


def _has_a_fault(parting: Parting) -> bool:
    fault, setting = parting.weight_fault, parting.setting
    is_set_apart = setting is not None and setting.is_in_the_formula
    return bool((fault and not fault.is_cast) or parting.training or is_set_apart or parting.steps)


def fault_beside_casts(layers: Layers) -> tuple[int, Parting] | None:
    """Find the first row that differs in its weights, mode, options or steps, and not by a cast.

    Quantized weights move every later output, so the gaps no longer show where a fault is.
    """
    for at, row in enumerate(layers.rows):
        if row.shown and does_the_same_work(row.match):
            a, b = (side[0] for side in row.match)
            blank = Parting(
                (1, 1),
                row.shown.surplus,
                has_weights=a.has_weights,
                is_leaf=a.is_leaf and b.is_leaf,
            )
            if blank.is_leaf and _has_a_fault(found := _with_own_causes(blank, layers, row.shown)):
                return at, replace(found, weight_fault=_unless_cast(found.weight_fault))
    return None


def _unless_cast(fault: WeightFault | None) -> WeightFault | None:
    return None if fault and fault.is_cast else fault


def _training(a: Visit, b: Visit, batches_differ: bool) -> Training | None:
    """The mode matters to statistics, and to code that asks for it and then takes other steps."""
    sides, visit = "a" * a.is_training + "b" * b.is_training, a if a.is_training else b
    if len(sides) == 2:
        matters = visit.has_statistics and batches_differ
    else:
        is_one_class = type(a.call.layer) is type(b.call.layer)
        heeds = is_one_class and bool(visit.call.mode_switch) and a.settings != b.settings
        matters = visit.has_statistics or heeds
    return Training.of(sides, visit) if sides and matters else None


def _folded_training(reading: Reading) -> Training | None:
    """A batch norm can only be folded into another layer with its stored statistics."""
    sides = zip("ab", reading.row.match, strict=True)
    folded = ((side, x.first) for side, layers in sides for x in layers[1:])
    return next((Training.of(k, x) for k, x in folded if x.has_statistics and x.is_training), None)


def training_unchecked(a: Recorder, b: Recorder, layers: Layers) -> Training | None:
    """Find a layer with no partner that took a batch's statistics, in a step that is its own."""
    rows = (row for row in layers.rows if row.readings)
    compared = {id(visit.call.layer) for row in rows for x in row.layers for visit in x.visits}
    for side, ours, theirs in (("a", a, b), ("b", b, a)):
        for visit in ours.visits:
            is_open = visit.call.is_training and id(visit.call.layer) not in compared
            if is_open and visit.has_statistics and theirs.settings.isdisjoint(visit.settings[-1:]):
                return Training.of(side, visit)
    return None


def _input_gaps(layers: Layers, reading: Reading) -> Iterator[tuple[tuple[str, str], Gap | None]]:
    """Layers of two kinds have only their first argument in common."""
    x, y = reading.visits
    firsts = list(zip(x.inputs, y.inputs, strict=False))[:1]
    shared = [(name, name) for name in list(x.inputs)[1:] if name in y.inputs and x.kind == y.kind]
    return ((names, layers.input_gap(reading, names)) for names in firsts + shared)


def _odd_input(
    layers: Layers, reading: Reading, gaps: list[tuple[tuple[str, str], Gap | None]]
) -> OddInput | None:
    for names, gap in gaps:
        if gap and gap.real and gap.is_known_to_differ:
            return OddInput(names[0], gap, shift=_shift(layers, reading, names))
    x, y = reading.visits
    if x.kind != y.kind or reading.surplus:  # a mask may be needed on one side only
        return None
    sides = ("a", x, y), ("b", y, x)
    lone = (
        (k, side)
        for side, one, other in sides
        for k in list(one.inputs)[1:]
        if k not in other.inputs
    )
    return next(
        (OddInput(name, only_in=side) for name, side in lone if not name[0].isdigit()), None
    )


def _shift(layers: Layers, reading: Reading, names: tuple[str, str]) -> int:
    overlap = layers.input_overlap(reading, names)
    if overlap is None or {x.value.dtype.kind for x in (overlap.a, overlap.b)} != {"i"}:
        return 0
    a, b = (x.on_host().value.widened() for x in (overlap.a, overlap.b))
    shifts = np.unique(b - a)
    return int(shifts[0]) if len(shifts) == 1 else 0


def _lone_before(layers: Layers, row: Paired) -> tuple[str, ...]:
    """Name the nodes with no partner that have run since the last pair."""
    earlier = takewhile(
        lambda x: not x.has_partner, reversed(layers.rows[: layers.rows.index(row)])
    )
    return tuple(x.layers[0].name for x in earlier if x.layers[0].first.call.is_node)[::-1]


def _with_origin(found: Parting, layers: Layers, reading: Reading) -> Parting:
    """Its input was made by the code of a layer around it, or of the user's function."""
    blind = layers.uncompared_before(reading.row)
    found = replace(
        found,
        uncompared=(*(row.match.a[0].name for row in blind), *_lone_before(layers, reading.row)),
    )
    visits = reading.visits
    around = _enclosing(layers, reading)
    if around is not None:
        gaps = list(_input_gaps(layers, around))
        odd = _odd_input(layers, around, gaps)
        if odd is None or odd.name != next(iter(around.visits[0].inputs)):
            layer = around.row.match.b[0]
            found = replace(found, parent=f"{layer.name} ({layer.kind})", parents_input=odd)
    stacks = {
        ("ab"[side], layer.name, layer.stacked_as): None
        for row in layers.rows[: layers.rows.index(reading.row)]
        for side in (0, 1)
        for layer in row.match[side]
        if layer.stacked_as and layer.first.parent is visits[side].parent
    }
    return replace(found, stacks=tuple(stacks))


def _enclosing(layers: Layers, reading: Reading) -> Reading | None:
    """Return the innermost pair of layers that was running, and was given what agrees."""
    visit: Visit | None = reading.visits[layers.lineup.leader]
    while visit and (visit := visit.parent):
        for each in layers.readings:
            if each.visits[layers.lineup.leader] is visit:
                given = layers.input_gap(each)
                if given and given.verdict in FINE:
                    return each
    return None


def proves_a_difference(parting: Parting, row: Paired) -> bool:
    """Whether the layer computes something else, even if a step elsewhere could not be watched."""
    fault = parting.weight_fault
    verdict = fault.findings.diagnosis.verdict if fault and fault.findings else None
    return row.verdict is Verdict.DIFFERENT or verdict in (Verdict.DIFFERENT, Verdict.REARRANGED)
