"""A choice that two runs make differently, in words."""

from __future__ import annotations

from collections.abc import Iterator

from tensorlens.analysis.runs.experiment import Experiment
from tensorlens.analysis.runs.flips import Margin
from tensorlens.analysis.verdict import Verdict
from tensorlens.results.audit.causes import figure, where
from tensorlens.results.audit.products import format_in

_FEWEST_DIGITS, _MOST_DIGITS = 5, 17


def flip_lines(experiment: Experiment) -> Iterator[str]:
    flip = experiment.flip
    if flip is None or not (experiment.flip_decides or experiment.verdict is Verdict.UNSTABLE):
        return
    (first, second), (a, b), (turn, turns) = flip.choices, flip.margins, flip.turn
    call = f" (choice {turn:,} of {turns:,})" if turns > 1 else ""
    yield f"The {a.step.op} at {where(a.step)}{call} picks {first} in a, and {second} in b."
    ours, theirs = format_in(experiment.a.steps, a.dtype), format_in(experiment.b.steps, b.dtype)
    yield f"In a ({ours}) the two {_scores(a)}. In b ({theirs}) they {_scores(b)}."
    assert flip.gap.real is not None and flip.gap.reference is not None
    apart = figure(flip.gap.real.absolute)
    if flip.is_close_call:
        why = f"differ by rounding only ({apart})" if flip.gap.real.absolute else "are the same"
        yield (
            f"The two runs' scores there {why}, so rounding decides the choice. What follows it is "
            "worked out from other data, and is not compared."
        )
    elif flip.gap.has_two_references:
        lasting = figure(flip.gap.reference.absolute)
        yield f"The scores there differ by up to {apart}, and by {lasting} in high precision."


def _scores(margin: Margin) -> str:
    x, y = margin.scores
    if x == y:
        return f"tie at {x:.{_FEWEST_DIGITS}g}"
    enough = (n for n in range(_FEWEST_DIGITS, _MOST_DIGITS) if f"{x:.{n}g}" != f"{y:.{n}g}")
    digits = next(enough, _MOST_DIGITS)
    return f"score {x:.{digits}g} against {y:.{digits}g}, a margin of {figure(abs(x - y))}"
