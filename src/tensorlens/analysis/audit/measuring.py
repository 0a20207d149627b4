"""Measure one output against its twin, settle that twin if need be, and rule on the output."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tensorlens.analysis.audit.culprit import Blame, culprit_of
from tensorlens.analysis.audit.distance import measure, measure_carefully, worst_elements
from tensorlens.analysis.audit.errors import Element, Error
from tensorlens.analysis.audit.history import Cause, Finding, History
from tensorlens.analysis.audit.judge import (
    Ruling,
    correct_digits,
    is_too_wrong,
    rule_on,
    undefined_by,
)
from tensorlens.analysis.audit.noise import noise_in_view, stays_somewhere
from tensorlens.analysis.audit.perturbation import SHARES_THE_LOSS, with_drift
from tensorlens.analysis.audit.scales import Scale
from tensorlens.analysis.audit.settling import Settled, Settler
from tensorlens.analysis.audit.thresholds import (
    suspect,
)
from tensorlens.analysis.verdict import Verdict
from tensorlens.arrays.values import Value
from tensorlens.core.dtypes import DType
from tensorlens.operations.entry import Kind


@dataclass(frozen=True)
class Measured:
    """One output, judged."""

    path: str
    dtype: DType
    size: int
    history: History  # with the error of this very array
    ruling: Ruling
    digits: float
    worst: tuple[Element, ...] = ()
    has_nan: bool = False
    has_inf: bool = False
    typical: float = 0.0  # smaller values are judged on this scale
    wrong: int = 0  # how many elements differ, where they are whole numbers or choices
    was_written: bool = False  # it was there before the run
    was_returned: bool = False
    is_trained: bool = False  # a weight, or an optimizer's state, updated from a gradient
    is_parameter: bool = False  # a model's own weight
    is_temporary: bool = False  # a cell's variable, from which only sound results were made
    settled_bits: int = 0  # the precision of the replay that corrected its twin
    kept: Value | None = None  # a copy, if one was asked for
    is_unread: bool = False  # that copy is empty, whatever the array holds

    @property
    def is_judged_by_digits(self) -> bool:
        history = self.history
        is_plain = not (history.noise or history.unchecked or history.absorbed)
        return is_plain and self.dtype.format is not None and 0 < history.error < math.inf


def measure_output(
    path: str, value: Value, told: History, settler: Settler, is_weight: bool
) -> Measured:
    """`told` is the history that the run gave. The value gets a better twin, if one is found."""
    told = with_drift(value, told)
    before, settled = value.twin, settler.settle(value, told)
    value.twin = settled.twin or before
    stays = bool(told.noise) and not settled.is_certain and stays_somewhere(value)
    is_believed = stays and not (told.blind or told.is_in_doubt or told.is_rough)
    history, error, worst = with_measured_error(
        value, told, lambda: is_believed or settled.is_nonzero()
    )
    is_trained = is_weight and history.from_gradient and not history.is_gradient
    size = math.prod(value.shape)
    drifts = _note_what_is_open(history, settled, stays)
    if settled.twin:  # which has no limit of range, and has seen what those steps did
        history.beyond_range = history.beyond_range if error.twin_inf else None
    is_broken = error.nan or error.inf or (size > 0 and not error.magnitude)
    ruling = rule_on(history, value.dtype, is_broken=is_broken, is_trained=is_trained)
    shared = error.nan and error.twin_nan, error.inf and error.twin_inf
    by_replay = partial(settler.culprit, value, history.recipe, error.worst)
    if not drifts and (culprit := undefined_by(history, ruling, *shared)):
        ruling = Ruling(Verdict.UNDEFINED, culprit)
    elif not is_trained and _is_unforeseen(value.dtype, told, history, settled):
        is_noise = bool(told.noise and value.real[error.worst] and not settled.vanishes)
        blame = None if is_noise else by_replay()
        if not (blame or told.noise):  # a run hands on no blame for what it took for noise
            blame = culprit_of(history)
        ruling = Ruling(Verdict.UNSTABLE, *_unforeseen_blame(blame, told, settled))
    elif _blames_a_pole(ruling) and (blame := by_replay()):
        ruling = Ruling(Verdict.UNSTABLE, *blame)
    is_replayed = bool(settled.twin)
    if is_replayed and before and worst and not settled.is_certain:  # in a sample only
        is_replayed = bool(before.hi[worst[0].position] != worst[0].reference)
    wrong = (value.widened() != value.twin.hi).sum() if value.twin and not value.is_float else 0
    return Measured(
        path,
        value.dtype,
        size,
        history,
        ruling,
        0.0 if settled.vanishes else correct_digits(history, value.dtype),
        worst,
        error.nan,
        error.inf,
        error.typical,
        int(wrong),
        was_returned=True,
        is_trained=is_trained,
        settled_bits=settled.bits * is_replayed,
    )


def _note_what_is_open(history: History, settled: Settled, stays: bool) -> bool:
    """Leave unchecked what the replay has not settled. Return whether the twin drifts."""
    history.unchecked = frozenset(x for x in history.unchecked if x not in settled.steps)
    if settled.is_certain:
        return False
    # Noise was seen to shrink with the precision. Of a real value of zero, that is not known.
    noise, lost = history.noise, history.lost if history.is_in_doubt else None
    is_smaller = history.absolute != history.magnitude and not stays
    has_shrunk = noise and (noise.is_converged or is_smaller)
    has_shrunk = has_shrunk and not (history.blind and history.blind.drops_most)
    drifts = lost is not None and "drifts" in lost.facts
    is_open = drifts or not (has_shrunk or history.unchecked)
    if (doubt := lost or noise) and is_open and not history.error > suspect(history.unit):
        doubt.step.unchecked = SHARES_THE_LOSS
        history.unchecked |= {doubt.step}
    return drifts


def _is_unforeseen(dtype: DType, told: History, history: History, settled: Settled) -> bool:
    """Whether there is a fault that the twin shared, or that the run took for noise."""
    is_news = (settled.twin or told.noise) and told.error <= suspect(history.unit)
    is_wrong = history.absolute and not history.noise and is_too_wrong(history, dtype)
    return bool(is_wrong and is_news) or (settled.vanishes and not told.beyond_range)


def _unforeseen_blame(blame: Blame | None, told: History, settled: Settled) -> Blame:
    if blame is None:
        assert told.noise is not None
        return Blame(Finding(told.noise.step, Cause.CANCELLATION, math.inf, {"whole": True}))
    if settled.twin and not told.noise:
        return blame._replace(culprit=blame.culprit.noting(beyond_twin=True))
    return blame


def _blames_a_pole(ruling: Ruling) -> bool:
    """A logarithm of zero, or a division by it, only shows what an earlier step has lost."""
    found = ruling.magnifier
    is_unbounded = found is not None and found is ruling.culprit and found.size == math.inf
    return bool(is_unbounded and found and found.step.kind in (Kind.LOG, Kind.DIVIDE))


def from_history(path: str, dtype: DType, history: History) -> Measured:
    """Judge an array that is gone, by what was measured when it was made."""
    nan, inf = bool(history.first_nan), bool(history.first_inf)
    ruling = rule_on(history, dtype, is_broken=nan or inf)
    if culprit := undefined_by(history, ruling, nan, inf):
        ruling = Ruling(Verdict.UNDEFINED, culprit)
    digits = correct_digits(history, dtype)
    return Measured(path, dtype, 0, history, ruling, digits, (), nan, inf)


def with_measured_error(
    value: Value, history: History, is_nonzero: Callable[[], bool] = bool
) -> tuple[History, Error, tuple[Element, ...]]:
    """A history belongs to a whole buffer. Give it the error of this one view of it."""
    twin = value.truth()
    scale = Scale(history.is_gradient, history.is_rough, history.resolution, history.coarsest_unit)
    error = measure(value, twin, scale)
    noise = noise_in_view(history, error.magnitude) if error.relative >= 1 / 2 else history.noise
    if noise and not noise.is_converged and is_nonzero():
        noise = None
    history = replace(history, absolute=error.absolute, magnitude=error.magnitude, noise=noise)
    history.coarsest_unit = history.coarsest_unit or (value.dtype.unit if error.absolute else 0.0)
    if not error.absolute:
        return replace(history, error=0.0, rms=0.0, noise=None), error, ()
    worst = worst_elements(value, twin, error)
    if history.noise is None:
        if len(value.shape) > 1:
            error = measure_carefully(value, twin, error.typical)
        history = replace(history, error=error.relative, rms=error.rms)
    return history, error, worst
