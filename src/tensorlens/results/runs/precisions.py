"""One model in two precisions, in words: what rounded weights cost, and which layers add most."""

from __future__ import annotations

from collections.abc import Iterator

from tensorlens.analysis.runs.experiment import Experiment
from tensorlens.analysis.runs.gaps import Gap, Why
from tensorlens.analysis.runs.outputs import OutputGap
from tensorlens.analysis.runs.rounded import RoundedInputs
from tensorlens.analysis.runs.settings import format_with_unit
from tensorlens.analysis.verdict import Verdict
from tensorlens.results.audit.causes import figure
from tensorlens.results.audit.products import format_in
from tensorlens.results.comparison import words
from tensorlens.results.wording import listing

_LAYERS_NAMED = 3


def lines(experiment: Experiment, worst: OutputGap) -> Iterator[str]:
    flip = experiment.flip if experiment.flip_decides else None
    gap = flip.gap if flip else worst.gap
    if gap is None or gap.real is None or worst.verdict in (Verdict.DIFFERENT, Verdict.REARRANGED):
        return
    narrow = int(gap.units[1] >= gap.units[0])
    is_its_own = worst.own_verdicts and worst.own_verdicts[narrow] is worst.verdict
    dtype = format_with_unit(gap.units[narrow])
    if dtype and is_its_own and experiment.rounded and gap.is_of_two_precisions:
        dtype = format_in((experiment.a, experiment.b)[narrow].steps, dtype)
        yield f"Side {'ab'[narrow]} works in {dtype}, and this is the verdict of its own audit."
    if gap.has_two_references and gap.errors and (experiment.rounded or gap.is_of_two_precisions):
        yield from _shares(experiment.rounded, gap, "those scores" if flip else "the result")
    ranked = sorted((x for x in experiment.layers if x.added), key=lambda x: -(x.added or 0))
    if len(ranked) > 1:
        named = [f"{x.names[1][0]} ({figure(x.added or 0)})" for x in ranked[:_LAYERS_NAMED]]
        yield f"The layers that add most to the relative error (RMS) are {listing(named)}."


def _shares(rounded: RoundedInputs | None, gap: Gap, of: str) -> Iterator[str]:
    assert gap.reference is not None and gap.errors is not None
    if rounded is None or gap.why is Why.SAME:
        return
    narrow = int(gap.units[1] >= gap.units[0])
    cast = rounded.worst and rounded.worst.diagnosis.cast
    side = "ab"[narrow] if gap.is_of_two_precisions or not cast else cast.result
    arithmetic = figure(gap.errors[side == "b"])
    if rounded.worst is None:
        if not gap.lasts and gap.is_of_two_precisions:
            yield (
                "The weights and inputs have the same values on both sides, so rounded weights "
                f"bring none of the error: all {arithmetic} comes from {side}'s arithmetic."
            )
        return
    count = f"{rounded.count:,} of the {rounded.total:,} weights and inputs"
    at_most = "" if rounded.same_steps else ", with any other difference between the two,"
    yield (
        f"{count} {'is' if rounded.count == 1 else 'are'} rounded in {side}. The rounded weights"
        f"{at_most} move {of} by up to {figure(gap.reference.absolute)}, and {side}'s arithmetic "
        f"by up to {arithmetic}."
    )
    if not rounded.are_nearest:
        named = f"`{rounded.worst_name}`" if rounded.worst_name else "one of them"
        yield f"Most digits are lost in {named}: {words.headline(rounded.worst)}"
