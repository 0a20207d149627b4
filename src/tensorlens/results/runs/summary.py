"""A comparison of two runs in plain words."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Iterator

from tensorlens.analysis.audit.history import Step
from tensorlens.analysis.audit.judge import Ruling
from tensorlens.analysis.audit.outputs import RESULT
from tensorlens.analysis.error import digits_of
from tensorlens.analysis.runs.draws import OddDraw
from tensorlens.analysis.runs.experiment import Experiment
from tensorlens.analysis.runs.gaps import Gap, Why
from tensorlens.analysis.runs.labels import ByValue
from tensorlens.analysis.runs.outputs import OutputGap
from tensorlens.analysis.verdict import FINE, Verdict
from tensorlens.results.audit.advice import remedy
from tensorlens.results.audit.causes import explain, figure, where
from tensorlens.results.audit.products import shortened_words
from tensorlens.results.comparison import items, words
from tensorlens.results.comparison.numbers import digits_text, index_text
from tensorlens.results.runs import divergence, precisions
from tensorlens.results.runs.flips import flip_lines
from tensorlens.results.wording import listing


def paragraphs(experiment: Experiment) -> list[str]:
    """Return the summary's lines. The first is the answer."""
    worst = experiment.worst
    if worst is None:
        return [
            "Undecided, because there is nothing to compare: neither side returns an array or a "
            "number, or changes its arguments. Return the values that ought to agree.",
            *_uncompared(experiment),
        ]
    lines = [
        *_answer(experiment, worst),
        *flip_lines(experiment),
        *precisions.lines(experiment, worst),
        *divergence.lines(experiment, worst),
        _sums(experiment),
        *_other_verdicts(worst),
        *_notes(experiment, worst),
    ]
    return [line for line in _with_short_products(lines, experiment, worst) if line]


def _with_short_products(lines: list[str], experiment: Experiment, worst: OutputGap) -> list[str]:
    """They come first where they set a side's precision, and the sides compute the same thing."""
    first: list[str] = []
    notes: list[str] = []
    for at, (side, report) in enumerate(zip("ab", (experiment.a, experiment.b), strict=True)):
        if steps := [step for step in report.steps if step.shortened]:
            units = {step.shortened.held.unit for step in steps if step.shortened}
            gap = worst.gap
            leads = gap and gap.why is Why.SHRINKS and max(gap.units) == gap.units[at] in units
            is_other_fault = worst.blamed and not _starts_at(worst.blamed[1].ruling, steps)
            words = shortened_words(steps, f"Side {side}")
            (first if leads and not is_other_fault else notes).append(words)
    verdict, stop, rest = lines[0].partition(". ")
    if first and stop and " " not in verdict:
        return [" ".join([f"{verdict}.", *first, rest]), *lines[1:], *notes]
    return [*lines, *first, *notes]


def _starts_at(ruling: Ruling, steps: list[Step]) -> bool:
    return any(x and x.step in steps for x in (ruling.culprit, ruling.origin))


def closer(experiment: Experiment) -> str | None:
    worst = experiment.worst
    if worst is None or worst.gap is None or experiment.verdict is Verdict.UNDECIDED:
        return None
    return worst.gap.closer


def _answer(experiment: Experiment, worst: OutputGap) -> Iterator[str]:
    verdict, gap = worst.verdict.capitalize(), worst.gap
    subject = "The results" if worst.path == RESULT else f"The two `{worst.path}`"
    if worst.path.isdigit():
        subject = f"The results' items {worst.path}"
    if experiment.verdict is Verdict.IDENTICAL:
        subject = "The results"
    if len(worst.written_by) == 1 and worst.verdict not in FINE:
        yield from _overwritten(experiment, worst, gap)
        return
    if worst.by_value:
        yield from _by_value(subject, worst.by_value)
        return
    if gap is None and not worst.missing_from:
        yield f"{verdict}. {subject} were not read: one at least is sparse, lazy or unreadable."
        yield "tl.compare(r.a.value, r.b.value) compares such arrays without loading them whole."
        return
    if gap is None and worst.path.endswith(".grad"):
        yield f"{verdict}. In side {worst.missing_from}, no gradient reaches `{worst.path[:-5]}`."
        return
    if gap is None:
        yield f"{verdict}. Side {worst.missing_from} has no output `{worst.path}`."
        return
    if worst.written_by:
        subject = f"Both write to their argument `{worst.path}`, and the two"
    if worst.verdict is Verdict.UNDECIDED and experiment.odd_draw:
        yield from _draws(experiment.odd_draw, f"{subject} {_apart(worst, gap)}.")
    elif worst.verdict is Verdict.REARRANGED:
        yield from _rearranged(subject, worst, gap)
    elif gap.why is Why.SAME:
        yield f"{verdict}. {subject} hold the same values."
    elif gap.real is None or (experiment.flip_decides and not _is_apart_from_a_flip(worst)):
        yield f"{verdict}. {subject} {_apart(worst, gap)}."
        if experiment.flip and experiment.flip.is_close_call:
            return
    else:
        yield f"{verdict}. {subject} {_apart(worst, gap)}. {_reason(experiment, worst, gap)}"
        yield "" if worst.verdict in FINE or worst.blamed else divergence.pattern(worst.findings)
        if worst.verdict is Verdict.UNDECIDED:
            yield _unwatched_advice(experiment, gap)
        yield _closer(experiment, gap)
    if worst.blamed and (culprit := worst.blamed[1].ruling.culprit):
        yield f"In {worst.blamed[0]}: {explain(culprit)}"
        yield remedy(culprit)


def _by_value(subject: str, found: ByValue) -> Iterator[str]:
    verdict = found.verdict.capitalize()
    if found.plain:
        a, b = map(reprlib.repr, found.plain)
        yield f"{verdict}. {subject} differ: a has {a} and b has {b}."
    elif found.verdict is Verdict.IDENTICAL:
        yield f"{verdict}. {subject} hold the same values under the same labels."
    elif found.arrays:
        lacks = " These have no reference: return just the columns of numbers to get one."
        is_open = found.verdict is Verdict.UNDECIDED
        yield f"{verdict}. {subject} differ{'' if is_open else ' in more than their numbers'}." + (
            lacks * is_open
        )
        yield f"tl.compare says: {items.compare(*found.arrays, None).summary}"


def _is_apart_from_a_flip(worst: OutputGap) -> bool:
    return worst.verdict is Verdict.DIFFERENT and not worst.mismatch


def _apart(worst: OutputGap, gap: Gap) -> str:
    shapes = f"differ in shape: {gap.shapes[0]} and {gap.shapes[1]}"
    if worst.mismatch:
        position, (a, b) = worst.mismatch
        place = f"first differ at {index_text(position)}" if position else "differ"
        apart = f"{place}: a has {a} and b has {b}"
        return apart if gap.real else f"{apart}. They also {shapes}"
    if gap.real is None:
        return shapes
    if gap.real.absolute == math.inf:
        return "differ in which of their values are finite"
    return (
        f"differ by up to {figure(gap.real.absolute)}, on values up to {figure(gap.real.magnitude)}"
    )


def _overwritten(experiment: Experiment, worst: OutputGap, gap: Gap | None) -> Iterator[str]:
    writer, other = ("a", "b") if worst.written_by == "a" else ("b", "a")
    results = [x.verdict for x in experiment.outputs if not x.written_by]
    fact = f"writes to its argument `{worst.path}`, and {other} does not"
    if results and set(results) <= FINE:
        yield f"{worst.verdict.capitalize()}. The results agree, but {writer} {fact}."
    else:
        yield f"{worst.verdict.capitalize()}. Side {writer} {fact}."
    yield (f"Afterwards the two {_apart(worst, gap)}. " if gap else "") + (
        f"Here each side had a copy, but any other caller of {writer} "
        f"{'loses the values' if gap else 'sees the change'}. Have it copy the argument before it "
        "writes."
    )


def _draws(draw: OddDraw, apart: str) -> Iterator[str]:
    yield f"Undecided, because the two sides draw different random numbers. {apart}"
    first = f"The first such draw is {draw.side}'s {draw.step.op}, at {where(draw.step)}."
    if mode := draw.training:
        sides = "Both sides are" if len(mode.sides) == 2 else f"Side {draw.side} is"
        yield f"{sides} in training mode, which matters in layer {mode.layer}. {first}"
        yield f"{mode.switch}, and compare again."
    elif draw.is_in_eval:
        yield f"{first} That layer draws although it is not in training mode."
    else:
        yield f"{first} Draw the numbers once, and pass them to both sides."
        yield "If that draw goes by odds that the code works out, compare those: they may differ."


def _rearranged(subject: str, worst: OutputGap, gap: Gap) -> Iterator[str]:
    if worst.findings and worst.findings.diagnosis.verdict is Verdict.REARRANGED:
        named = "" if worst.path == RESULT else f"In `{worst.path}`: "
        yield f"Rearranged. {named}{words.headline(worst.findings)}"
        return
    shapes = "" if gap.real else f": a is {gap.shapes[0]} and b is {gap.shapes[1]}"
    yield f"Rearranged. {subject} hold the same values in other places{shapes}."


def _reason(experiment: Experiment, worst: OutputGap, gap: Gap) -> str:
    assert gap.reference is not None
    lasting = figure(gap.reference.absolute)
    if gap.why is Why.SHRINKS and worst.verdict is Verdict.DIFFERENT:
        return "Their sources compute the same thing, but one's compiled code does not."
    if gap.why is Why.SHRINKS and gap.lasts:
        return f"In high precision the gap shrinks to {lasting}, which is less than one rounding."
    if gap.why is Why.SHRINKS:
        return f"In high precision the gap shrinks to {lasting}, so both compute the same thing."
    if gap.why is Why.INPUTS:
        return "Both take the same steps, and differ only in how their numbers are rounded."
    if gap.why is Why.SETTING:
        return "Rounding alone could leave such a gap, but one layer computes something else."
    if gap.why is Why.CONSTANTS:
        return (
            f"In high precision a gap of {lasting} stays, which is as much as constants "
            "or weights that each side has rounded in its own way explain."
        )
    if gap.why is Why.STAYS and (gap.reference.absolute == math.inf or worst.mismatch):
        return "They differ in high precision too."
    if gap.why is Why.STAYS:
        is_cast = worst.verdict is Verdict.CAST or experiment.casts_may_hide
        kind = "the arithmetic's rounding" if is_cast else "rounding"
        return f"In high precision a gap of {lasting} stays, which is not {kind}."
    if gap.why is Why.ESTIMATED and gap.verdict is Verdict.UNDECIDED:
        return (
            "That is more than the estimated rounding error of the library calls, but not so much "
            "more that it proves a difference."
        )
    if gap.why is Why.ESTIMATED:
        doubt = " That may be too large: see r.a and r.b." * (worst.verdict is Verdict.UNDECIDED)
        return f"The rounding error, which for library calls is estimated, covers that gap.{doubt}"
    if gap.why is Why.BOTH_UNWATCHED:
        return "Neither side could be watched in full, so there is no reference."
    unseen, seen = ("a", "b") if experiment.unwatched[0] else ("b", "a")
    assert gap.errors is not None
    errors = dict(zip("ab", map(figure, gap.errors), strict=True))
    return (
        f"Side {unseen} could not be watched in full, so it is judged against {seen}'s reference: "
        f"it is off by {errors[unseen]}, and {seen} itself by {errors[seen]}."
    )


def _unwatched_advice(experiment: Experiment, gap: Gap) -> str:
    if gap.real is None or not any(experiment.unwatched):
        return ""
    at = experiment.unwatched.index(True)
    steps = [x for x in (experiment.a, experiment.b)[at].steps if x.unchecked]
    held, left = digits_of(max(gap.units), None), digits_of(gap.real.relative, None)
    measured = f"They agree to {digits_text(left)} digits of {digits_text(held)}. " + (
        "That is another formula, or digits lost out of sight, and a gap's size cannot tell which."
        if gap.needs_explaining
        else "Rounding often leaves that much, but so does a slight fault."
    )
    if steps:
        measured += f" The first unwatched step is at {where(steps[0])}: {steps[0].unchecked}."
    used = {name for step in steps for name in (*step.operand_dtypes, step.dtype)}
    is_wide = (used | {gap.dtypes[at]}) & {"float64", "complex128"} or "int" in gap.dtypes[at]
    if is_wide or not gap.needs_explaining:
        return measured
    return f"{measured} If digits are lost, the gap shrinks once side {'ab'[at]} runs in float64."


def _closer(experiment: Experiment, gap: Gap) -> str:
    side = closer(experiment)
    if side is None or gap.errors is None or gap.why is Why.INPUTS:
        return ""
    a, b = map(figure, gap.errors)
    if gap.why is Why.ESTIMATED and side != "tie":
        return f"Side {side} is closer: a is off by about {a}, and b by about {b}."
    if a == b and side != "tie":
        return f"Both are off by about {a} from the reference; {side} is closer by a hair."
    if side == "tie":
        return f"Both are off by up to {a} from the reference."
    return f"Against the reference, {side} is closer: a is off by up to {a}, and b by up to {b}."


def _sums(experiment: Experiment) -> str:
    if (sums := experiment.sums) is None:
        return ""
    a, b = (f"{step.op} ({where(step)})" for step in sums.steps)
    if sums.take_same_values:
        fact = f"From the same values, a's {a} and b's {b} make other bits."
    else:
        fact = f"The first steps that round are a's {a} and b's {b}."
    if not sums.are_last:
        return f"{fact} tl.summation_order shows how each adds, given code that ends at that step."
    calls = " and ".join(f"`tl.summation_order({each})`" for each in sums.calls)
    return f"{fact} To see the order in which each adds, call {calls}."


def _other_verdicts(worst: OutputGap) -> Iterator[str]:
    """Say why `audit` or `compare` answers otherwise, where one of them does."""
    own = worst.own_verdicts
    if worst.verdict is Verdict.CAST and own and set(own) <= FINE:
        if worst.blamed:
            yield (
                f"By itself, {worst.blamed[0]}'s audit is ok, since its result is as good as that "
                "dtype allows. The cast counts here because the other side does without it."
            )
        else:
            yield "Each side's own audit is ok, since it takes that side's numbers as given."
    alone = worst.findings.diagnosis.verdict if worst.findings else None
    if alone is Verdict.DIFFERENT and worst.verdict in (*FINE, Verdict.CAST, Verdict.UNSTABLE):
        yield (
            "tl.compare calls the two results different, since it sees only their values, and not "
            "how the errors in them arose and grew."
        )


def _uncompared(experiment: Experiment) -> Iterator[str]:
    if experiment.shares_trained:
        yield "Both sides work on one model, so the gradients and weights in it are not compared."
    elif experiment.uncompared_effects and any(
        x.path.endswith(".grad") and x.missing_from for x in experiment.outputs
    ):
        yield "The other gradients and trained weights are not compared."
    elif experiment.uncompared_effects:
        yield "Gradients and trained weights are not compared: the models do not pair up."
    if experiment.skipped:
        names = listing([f"`{path}`" for path in experiment.skipped])
        yield f"Not compared, being neither arrays of numbers nor plain values: {names}."


def _notes(experiment: Experiment, worst: OutputGap) -> Iterator[str]:
    gap = worst.gap
    for name, sides in experiment.in_place:
        who = "Both sides work" if len(sides) == 2 else f"Side {sides} works"
        yield f"{who} in place: the result is the argument `{name}`, overwritten."
    if experiment.overwritten and worst.verdict not in FINE:
        yield f"Both sides hold `{experiment.overwritten}`, and a had written to it before b ran."
    yield from _uncompared(experiment)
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
    others = [
        f"`{x.path}`"
        + f" (an argument that {' and '.join(x.written_by)} wrote to)" * bool(x.written_by)
        for x in experiment.outputs
        if x is not worst and x.verdict not in FINE
    ]
    if others:
        maybe = ", which may follow from that choice" * experiment.flip_decides
        yield f"Also not ok{maybe}: {listing(others)}."
    if experiment.layers_cut_short:
        yield "The later calls of layers were too many or too large to keep, and are not paired."
