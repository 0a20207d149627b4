"""A comparison of two runs in plain words."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tensorlens.analysis.audit.outputs import RESULT
from tensorlens.analysis.runs.experiment import Experiment, LayerGap, OutputGap
from tensorlens.analysis.runs.gaps import Gap, Why
from tensorlens.analysis.verdict import FINE, Verdict
from tensorlens.results.audit.causes import explain, figure, remedy, where
from tensorlens.results.comparison.items import compare
from tensorlens.results.wording import listing


def paragraphs(experiment: Experiment) -> list[str]:
    """Return the summary's lines. The first is the answer."""
    worst = experiment.worst
    if worst is None:
        return [
            "Undecided, because there is nothing to compare: neither side returns an array or a "
            "number, or changes its arguments. Return the values that ought to agree."
        ]
    lines = [*_answer(experiment, worst), *_divergence(experiment), *_notes(experiment, worst)]
    return [line for line in lines if line]


def closer(experiment: Experiment) -> str | None:
    worst = experiment.worst
    if worst is None or worst.gap is None or experiment.verdict is Verdict.UNDECIDED:
        return None
    return worst.gap.closer


def _answer(experiment: Experiment, worst: OutputGap) -> Iterator[str]:
    verdict, gap = worst.verdict.capitalize(), worst.gap
    subject = "The results" if worst.path == RESULT else f"The two `{worst.path}`"
    if gap is None and not worst.missing_from:
        yield f"{verdict}. {subject} were not read: one at least is sparse, lazy or unreadable."
        yield "tl.compare(r.a.value, r.b.value) compares such arrays without loading them whole."
        return
    if gap is None:
        yield f"{verdict}. Side {worst.missing_from} has no output `{worst.path}`."
        return
    if gap.why is Why.REARRANGED:
        shapes = "" if gap.real else f": a is {gap.shapes[0]} and b is {gap.shapes[1]}"
        yield f"{verdict}. {subject} hold the same values in other places{shapes}."
        yield "tl.compare(r.a.reference, r.b.reference) names the transposition, flip or reshape."
        return
    if gap.real is None or gap.reference is None:
        yield f"{verdict}. {subject} differ in shape: {gap.shapes[0]} and {gap.shapes[1]}."
        return
    apart = (
        f"differ by up to {figure(gap.real.absolute)}, on values up to {figure(gap.real.magnitude)}"
    )
    if gap.real.absolute == math.inf:
        apart = "differ in which of their values are finite"
    if worst.verdict is Verdict.UNDECIDED and experiment.odd_draw:
        side, step = experiment.odd_draw
        yield f"Undecided, because the two sides draw different random numbers. {subject} {apart}."
        yield (
            f"The first such draw is {side}'s {step.op}, at {where(step)}. Switch dropout off with "
            ".eval(), or draw the numbers once and pass them to both sides."
        )
    elif gap.why is Why.SAME:
        yield f"{verdict}. {subject} hold the same values."
    else:
        yield f"{verdict}. {subject} {apart}. {_reason(experiment, worst, gap)}"
        yield _closer(experiment, gap)
    if worst.blamed and (culprit := worst.blamed[1].ruling.culprit):
        yield f"In {worst.blamed[0]}: {explain(culprit)}"
        yield remedy(culprit)


def _reason(experiment: Experiment, worst: OutputGap, gap: Gap) -> str:
    assert gap.reference is not None
    lasting = figure(gap.reference.absolute)
    if gap.why is Why.SHRINKS and gap.lasts:
        return f"In high precision the gap shrinks to {lasting}, which is less than one rounding."
    if gap.why is Why.SHRINKS:
        return f"In high precision the gap shrinks to {lasting}, so both compute the same thing."
    if gap.why is Why.CONSTANTS:
        return (
            f"In high precision a gap of {lasting} stays, which is as much as constants "
            "or weights that each side has rounded in its own way explain."
        )
    if gap.why is Why.STAYS and gap.reference.absolute == math.inf:
        return "That is so in high precision too."
    if gap.why is Why.STAYS:
        return f"In high precision a gap of {lasting} stays, which is not rounding."
    if gap.why is Why.ELSEWHERE:
        return "That may be lost digits or another formula. Do the work on one thread to settle it."
    if gap.why is Why.BOTH_UNWATCHED:
        return "Neither side could be redone in high precision, so only the size of the gap counts."
    unseen, seen = ("a", "b") if experiment.unwatched[0] else ("b", "a")
    assert gap.errors is not None
    errors = dict(zip("ab", map(figure, gap.errors), strict=True))
    return (
        f"Side {unseen} could not be watched in full, so it is judged against {seen}'s reference: "
        f"it is off by {errors[unseen]}, and {seen} itself by {errors[seen]}. "
        + _UNWATCHED.get(worst.verdict, "")
    ).rstrip()


_UNWATCHED = {
    Verdict.DIFFERENT: "Either it computes something else, or it is unstable in a way unseen.",
    Verdict.UNDECIDED: "That is too much for rounding and too little for a verdict. Running that "
    "side in float64 would settle it.",
}


def _closer(experiment: Experiment, gap: Gap) -> str:
    side = closer(experiment)
    if side is None or gap.errors is None:
        return ""
    a, b = map(figure, gap.errors)
    if a == b and side != "tie":
        return f"Both are off by about {a} from the reference; {side} is closer by a hair."
    if side == "tie":
        return f"Both are off by up to {a} from the reference."
    return f"Against the reference, {side} is closer: a is off by up to {a}, and b by up to {b}."


def layer_label(layer: LayerGap) -> str:
    a, b = (" + ".join(names) for names in layer.names)
    if not (a and b):
        return f"{a or b} ({layer.kinds[0] or layer.kinds[1]}), which only {'a' if a else 'b'} has"
    if a == b and layer.kinds[0] == layer.kinds[1]:
        return f"{a} ({layer.kinds[0]})"
    return f"{a} ({layer.kinds[0]}) of a and {b} ({layer.kinds[1]}) of b"


def _divergence(experiment: Experiment) -> Iterator[str]:
    at = next((i for i, x in enumerate(experiment.layers) if x.verdict not in FINE), None)
    if at is None:
        if experiment.layers and experiment.verdict not in FINE:
            yield "Every paired layer agrees, so the two part outside those layers."
        return
    layer = experiment.layers[at]
    agreed = "; those before it agree" if at else ""
    yield f"They first part at layer {layer_label(layer)}{agreed}."
    if layer.verdict not in (Verdict.DIFFERENT, Verdict.REARRANGED) or layer.gap is None:
        return
    if layer.gap.why is Why.SHAPES:
        yield f"Its output is {layer.gap.shapes[0]} in a, and {layer.gap.shapes[1]} in b."
    if side := experiment.training_side:
        yield (
            f"There {side} is in training mode, so it uses the batch's statistics. "
            "Call .eval() on a torch model, and run a Gluon block outside autograd.record()."
        )
    elif layer.inputs_differ:
        yield "Its inputs differ already, so look at the code between it and the layer before."
    elif fault := experiment.weight_fault:
        ours, theirs = fault.names
        if ours is None or theirs is None:
            yield f"The weights differ there: only {'a' if ours else 'b'} has `{ours or theirs}`."
            return
        named = f"`{ours}`" if ours == theirs else f"a's `{ours}` against b's `{theirs}`"
        how = compare(*fault.arrays).summary.splitlines()[0]
        yield f"The weights differ there, in {named}. {how}"
    elif experiment.has_weights:
        yield (
            "Its weights hold the same values, so the operation differs: check its options, "
            "and which weight goes where."
        )
    else:
        yield "It has no weights and gets the same input, so the operation differs."


def _notes(experiment: Experiment, worst: OutputGap) -> Iterator[str]:
    gap = worst.gap
    if experiment.uncompared_effects:
        yield "Gradients and trained weights are not compared: the models do not pair up."
    if gap and gap.why is Why.SAME:
        if gap.lasts and gap.reference:
            lasting = figure(gap.reference.absolute)
            yield f"In high precision they differ by {lasting}, which their dtype cannot show."
        faulty = [x for x in experiment.a.outputs.values() if x.ruling.culprit]
        if faulty and not worst.blamed:
            yield f"Both are {faulty[0].ruling.verdict} in the same way: see r.a for the audit."
    if any(experiment.unwatched) and (
        not gap or gap.why not in (Why.ONE_UNWATCHED, Why.BOTH_UNWATCHED)
    ):
        sides = " and ".join(
            x for x, unseen in zip("ab", experiment.unwatched, strict=True) if unseen
        )
        yield f"Some steps of {sides} could not be watched."
    others = [x.path for x in experiment.outputs if x is not worst and x.verdict not in FINE]
    if others:
        yield f"Also not ok: {listing([f'`{path}`' for path in others])}."
    if experiment.layers_cut_short:
        yield "The later layers were too large to keep, and are not paired. Use a smaller batch."
