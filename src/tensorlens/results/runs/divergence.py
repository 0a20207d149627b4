"""Where two models part, and why, in words. Each sentence states what was measured."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorlens.analysis.compare.findings import Findings
from tensorlens.analysis.runs.experiment import Experiment, LayerGap
from tensorlens.analysis.runs.gaps import Why
from tensorlens.analysis.runs.outputs import OutputGap
from tensorlens.analysis.runs.reasons import OddInput, Parting, Training
from tensorlens.analysis.runs.settings import OptionChange
from tensorlens.analysis.runs.weights import WeightFault
from tensorlens.analysis.verdict import FINE
from tensorlens.results.audit.causes import figure
from tensorlens.results.comparison import words
from tensorlens.results.comparison.numbers import index_text
from tensorlens.results.wording import listing, plural


def lines(experiment: Experiment, worst: OutputGap) -> Iterator[str]:
    layers = experiment.layers
    at = next((i for i, x in enumerate(layers) if x.is_blamed), None)
    if at is None:
        yield from _without_a_layer(experiment, worst)
        return
    layer, parting = layers[at], experiment.parting
    if experiment.is_lined_up:
        yield "The runs are lined up by their values, and compared at the positions that both have."
    call, calls = parting.call if parting else (1, 1)
    turn = f", in its call {call} of {calls}" * (calls > 1)
    yield f"They first part at layer {layer_label(layer)}{turn}.{_before(layers[:at], layer)}"
    if parting is None or layer.gap is None or (experiment.odd_draw and not parting.weight_fault):
        return
    if layer.gap.why is Why.SHAPES:
        yield f"Its output is {layer.gap.shapes[0]} in a, and {layer.gap.shapes[1]} in b."
    odd = parting.odd_input
    if not parting.are_alike and (mode := parting.training):
        yield (
            f"Side {mode.sides} is in training mode, so its layer {mode.layer} uses the batch's "
            f"statistics. The other side has no such layer there. {_advice(mode)}"
        ).rstrip()
    elif not parting.are_alike:
        yield "The two sides divide this work differently, so their weights are not compared."
        if nodes := parting.uncompared:
            count = plural(len(nodes), "node")
            yield f"The cause may also lie in the {count} with no partner, from {nodes[0]} on."
    elif odd and odd.gap:
        yield from _inherited(parting, odd)
        later = next((x for x in layers[at + 1 :] if x.is_blamed), None)
        if later and odd.shift and not parting.is_table and call == 1:
            yield (
                "A model that goes only by the distances between positions undoes such a shift. "
                f"If this one does, look at {layer_label(later)}, which is the next to part."
            )
            yield from _surplus(parting)
    elif not (experiment.rounded and experiment.rounded.count and experiment.rounded.same_steps):
        yield from _made_here(parting, layer.gap.has_two_references)
    if experiment.beside_casts:
        other, fault = experiment.beside_casts
        yield f"That alone is a cast. But layer {layer_label(layers[other])} differs otherwise."
        yield from _made_here(fault)
    elif experiment.casts_may_hide:
        yield (
            "That alone is a cast. But the two also take different steps, and a fault in "
            "those could hide in the gap. Give both sides the same weights to tell."
        )
    if (shown := pattern(parting.findings)) and not (parting.weight_fault or (odd and odd.shift)):
        yield f"In its {'input' if odd and odd.gap else 'output'}, {shown[0].lower()}{shown[1:]}"


def pattern(found: Findings | None) -> str:
    """Say what all the values show, if anything: a common factor, say, or a quantization."""
    if found is None:
        return ""
    diagnosis, trend = found.diagnosis, found.diagnosis.trend
    is_named = diagnosis.cast or diagnosis.quantization or diagnosis.rearrangement
    return words.headline(found) if is_named or (trend and trend.everywhere) else ""


def layer_label(layer: LayerGap) -> str:
    a, b = (" + ".join(names) for names in layer.names)
    if not (a and b):
        return f"{a or b} ({layer.kinds[0] or layer.kinds[1]}), which only {'a' if a else 'b'} has"
    if a == b and layer.kinds[0] == layer.kinds[1]:
        return f"{a} ({layer.kinds[0]})"
    return f"{a} ({layer.kinds[0]}) of a and {b} ({layer.kinds[1]}) of b"


def _without_a_layer(experiment: Experiment, worst: OutputGap) -> Iterator[str]:
    if experiment.unseen_change:
        at, change = experiment.unseen_change
        yield (
            f"Layer {layer_label(experiment.layers[at])} is set up differently, though that does "
            f"not show in these results: {_change(change)}."
        )
    elif experiment.unseen_gap:
        at, gap = experiment.unseen_gap
        assert gap.reference is not None
        yield (
            f"At layer {layer_label(experiment.layers[at])} the runs differ by up to "
            f"{figure(gap.reference.absolute)} in high precision, though that does not show in "
            "these results."
        )
    if worst.verdict in FINE or worst.written_by:
        return
    if mode := experiment.in_training:
        yield (
            f"Side {mode.sides} is in training mode, where layer {mode.layer} goes by the batch's "
            f"statistics, and not by its stored ones. If the other side does not, that is a cause. "
            f"{_advice(mode)}"
        ).rstrip()
    paired = [x for x in experiment.layers if all(x.names)]
    blind = next((x for x in paired if not x.is_compared and x.verdict not in FINE), None)
    if blind:
        a, b = blind.shapes
        earlier = {x.verdict for x in paired[: paired.index(blind)]}
        yield (
            f"The runs cannot be lined up at layer {layer_label(blind)}, which gives {a} in a and "
            f"{b} in b, so no layer is blamed."
        ) + " Those before it agree at the positions that both have." * bool(
            earlier and earlier <= FINE
        )
    elif any(x.verdict not in FINE for x in paired) or experiment.flip_decides or worst.blamed:
        return
    elif paired and not experiment.layers_cut_short:
        positions = " at the positions that both runs have" * experiment.is_lined_up
        if undone := listing([x.names[1][0] for x in paired if x.is_undone]):
            yield f"No layer is blamed: the runs differ at {undone}, and agree again after that."
        else:
            yield (
                f"Every paired layer agrees{positions}, so the two part outside those layers"
                + ", or in the backward pass" * worst.is_from_gradient
                + "."
            )


def _before(earlier: list[LayerGap], layer: LayerGap) -> str:
    """A gap that is rounding may well be larger than the one that is not."""
    gaps = [(x.gap.real.absolute, x) for x in earlier if x.gap and x.gap.real]
    if not gaps:
        return ""
    largest, where = max(gaps, key=lambda each: each[0])
    if not largest:
        return " Those before it agree exactly."
    if not (layer.gap and layer.gap.real) or largest <= layer.gap.real.absolute:
        return " Those before it differ by rounding only."
    return (
        f" The gap there is {figure(layer.gap.real.absolute)}. Those before it differ by rounding "
        f"only, though by up to {figure(largest)}, at {where.names[1][0]}."
    )


def _argument(odd: OddInput) -> str:
    if odd.name.isdigit():
        return "input" if odd.name == "0" else f"argument {int(odd.name) + 1}"
    return f"argument `{odd.name}`"


def _how(odd: OddInput) -> str:
    if odd.only_in:
        return f"is passed only in {odd.only_in}"
    if odd.shift:
        return f"is {abs(odd.shift)} {'higher' if odd.shift > 0 else 'lower'} in b"
    if (
        odd.gap
        and odd.gap.worst
        and not any("float" in x or "complex" in x for x in odd.gap.dtypes)
    ):
        position, a, b, _ = odd.gap.worst[0]
        return f"has {a} in a and {b} in b, at a's {index_text(position)}"
    return "differs"


def _inherited(parting: Parting, odd: OddInput) -> Iterator[str]:
    how = _how(odd)
    detail = "" if (how, odd.name) == ("differs", "0") else f": its {_argument(odd)} {how}"
    origin = "Look at the code that makes them."
    if given := parting.parents_input:
        origin = f"It is inside {parting.parent}, whose {_argument(given)} {_how(given)}."
    elif parting.parent:
        origin = f"That comes from the code of {parting.parent} that runs before it."
    yield f"Its inputs differ already{detail}. {origin}"
    if parting.uncompared:
        yield f"Just before it, {listing(parting.uncompared)} could not be compared."
    for side, name, order in parting.stacks:
        yield f"There {side}'s {name} has {listing(order)} stacked in that order."
    if odd.gap and "float" in odd.gap.dtypes[0]:
        yield from _surplus(parting)


def _surplus(parting: Parting) -> Iterator[str]:
    for side, other, count in zip("ab", "ba", parting.surplus or (), strict=False):
        if count:
            yield (
                f"Side {side} also has {plural(count, 'position')} that {other} lacks, such as "
                "padding or other samples. If that code mixes positions, check that it masks them."
            )


def _made_here(parting: Parting, is_watched: bool = True) -> Iterator[str]:
    if parting.weight_fault:
        yield _weights(parting.weight_fault)
    if mode := parting.training:
        if len(mode.sides) == 2:
            state = (
                "Both are in training mode, so it uses each batch's statistics, and those differ"
            )
        else:
            effect = "uses the batch's statistics" if mode.has_statistics else "takes other steps"
            state = f"There {mode.sides} is in training mode, so it {effect}"
        yield f"{state}. {_advice(mode)}".rstrip()
    elif parting.odd_input:
        yield f"Its {_argument(parting.odd_input)} {_how(parting.odd_input)}."
    elif not parting.weight_fault and (is_watched or parting.setting):
        yield from _operation(parting)


def _advice(mode: Training) -> str:
    return f"{mode.switch}, and compare again." if mode.switch else ""


def _operation(parting: Parting) -> Iterator[str]:
    weights = "Its weights hold the same values" if parting.has_weights else "It has no weights"
    if parting.setting:
        yield f"{weights}, so the operation differs: {_change(parting.setting)}."
    elif parting.steps:
        a, b = (listing(ops, 6) or "nothing" for ops in parting.steps)
        yield f"{weights}, so the operation differs: a runs {a}, and b runs {b}."
    elif not parting.inputs_agree:
        yield f"{weights}. Its operation differs, or an input that could not be compared."
    elif parting.surplus:
        yield (
            f"{weights}, and at those positions it gets the same input. So its own code differs, "
            "or it mixes in other positions."
        )
        yield from _surplus(parting)
    else:
        hint = ": check its options, and which weight goes where" * parting.has_weights
        yield f"{weights}, and it gets the same input, so the operation differs{hint}."


def _change(change: OptionChange) -> str:
    a, b = (listing([_option(x[side]) for x in change.options]) for side in (0, 1))
    ours, theirs = (x.op + f" (node {x.node})" * bool(x.node) for x in change.steps)
    if ours == theirs:
        return f"its {ours} is given {a} in a, and {b} in b"
    return f"a's {ours} is given {a}, and b's {theirs} {b}"


def _option(value: Any) -> str:
    if type(value) is float and float(np.float32(value)) == value:  # as a graph stores it
        return str(np.float32(value))
    return (
        "no such option" if value is None else str(list(value) if type(value) is tuple else value)
    )


def _weights(fault: WeightFault) -> str:
    ours, theirs = fault.names
    if fault.findings is None:
        return f"The weights differ there: only {'a' if ours else 'b'} has `{ours or theirs}`."
    named = f"`{ours}`" if ours == theirs else f"a's `{ours}` against b's `{theirs}`"
    if fault.blocks:
        order = ", ".join(str(k + 1) for k in fault.blocks)
        how = (
            f"It is {len(fault.blocks)} stacked blocks, such as gates, and b uses them in another "
            f"order: where a has 1 to {len(fault.blocks)}, b has {order}."
        )
    elif fault.found_as:
        how = f"In its place b has what is a's `{fault.found_as}`."
    else:
        how = words.headline(fault.findings)
    return f"The weights differ there, in {named}. {how}"
