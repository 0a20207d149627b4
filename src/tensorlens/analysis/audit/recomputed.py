"""A result of compiled code, judged against the twin of its source."""

from __future__ import annotations

from dataclasses import replace

from tensorlens.analysis.audit import blame
from tensorlens.analysis.audit.history import Cause, Finding, History, Step
from tensorlens.analysis.audit.measuring import with_measured_error
from tensorlens.analysis.audit.thresholds import ALARMING_GAIN, STRAYS
from tensorlens.arrays.values import Value

_UNCLEAR = "it is {:.0f} times further off than its source, which is rounding or another formula"


def history_of(step: Step, output: Value, source: Value, told: History) -> History:
    """Give the output its source's twin. An error like the source's has the source's causes."""
    output.twin = source.truth()
    theirs, _, _ = with_measured_error(source, told)
    history, error, worst = with_measured_error(output, replace(told, step=step, perturbed=None))
    u = max(history.unit if history.absolute else 0.0, output.dtype.unit)
    if not history.absolute or told.unchecked:
        times = 0.0
    elif not output.is_float:
        blame.mark_unchecked(history, "its indices or counts are not those of its eager source")
        times = 0.0
    elif told.noise:
        times = history.absolute / max(theirs.absolute, u * told.noise.scale)
    else:
        times = max(history.error / max(theirs.error, u), history.rms / max(theirs.rms, u))
    if times > ALARMING_GAIN:
        history = replace(history, noise=None, error=error.relative, rms=error.rms)
        history.origin = Finding(step, Cause.INTERNAL, history.error, {"times": times})
        history.magnifier, history.leader = replace(history.origin, size=history.error / u), step
        if times >= STRAYS:
            history.stray = history.origin
        else:
            blame.mark_unchecked(history, _UNCLEAR.format(times))
        step.note_added(history.error)
    if step.note_error(history, output.dtype.name):
        step.worst = worst
    return history
