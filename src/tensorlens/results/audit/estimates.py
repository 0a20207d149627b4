"""An error that was estimated and not measured, in words."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tensorlens.analysis.audit.history import Cause, Step
from tensorlens.analysis.audit.judge import estimated_range
from tensorlens.analysis.audit.measuring import Measured
from tensorlens.analysis.error import digits_of
from tensorlens.core.dtypes import FLOAT64
from tensorlens.results.audit.causes import figure, where
from tensorlens.results.wording import plural

_LUCK = 16  # the roundings of one run may happen to cancel this much better than is usual
NO_REPLAY = (
    "Unless it ought to be zero, the result may well be wrong: it hangs on the last digits of a "
    "library's call. To settle it, audit the same thing in plain array arithmetic."
)


def digit_range(output: Measured) -> tuple[float, float] | None:
    history = output.history
    if not history.is_estimate or history.noise or history.unchecked or not output.dtype.format:
        return None
    if history.origin and history.origin.cause is Cause.DISCONTINUITY:
        return None  # it has flipped, or it has not
    best, worst = estimated_range(history)
    held = output.dtype.format or FLOAT64.format
    return digits_of(worst.error, held), digits_of(best.error / _LUCK, held)


def digits_phrase(output: Measured, subject: str) -> str:
    low, high = digit_range(output) or (0.0, 0.0)
    start = (
        "By estimate," if output.size == 1 else f"By estimate, in the worst element of {subject},"
    )
    of = f" of {subject}" * (output.size == 1)
    if high < 1:
        return f"{start} no digit{of} is right"
    return f"{start} {math.floor(low)} to {math.ceil(high)} digits{of} are right"


def undecided(output: Measured, subject: str) -> Iterator[str]:
    history = output.history
    if history.noise:
        yield (
            f"Undecided, because {subject} is no larger than its estimated rounding error, "
            f"{figure(history.absolute)}. If it ought to be zero, as a residual does, all is well. "
            "If not, none of its digits is left."
        )
    elif digit_range(output) and history.error < math.inf and not output.ruling.is_branch:
        yield (
            f"Undecided, because the error of {subject} could only be estimated, and may or may "
            f"not be too large. {digits_phrase(output, 'it')}."
        )
    else:
        yield (
            f"Undecided, because {subject} hangs on a comparison or a choice that is within the "
            "estimated rounding error of going the other way."
        )
    blamed = (each.step for each in (history.origin, history.magnifier) if each)
    for step in list(dict.fromkeys(blamed))[: not history.noise]:
        yield f"Most of that comes from the {step.op} at {where(step)}."
    yield "To settle it, run tl.compare_runs against the same thing in plain array arithmetic."


def note(steps: list[Step]) -> str:
    if not steps:
        return ""
    first = f"the {steps[0].op} at line {steps[0].site.line}"
    which = f"{plural(len(steps), 'library call')}, from {first} on," if steps[1:] else first
    return (
        f"The error of {which} is estimated, from runs that round up and down. That shows "
        "rounding, and not the error of a method, such as a solver's tolerance."
    )
