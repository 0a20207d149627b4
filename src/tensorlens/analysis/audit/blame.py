"""Give a step's result its history, from those of its operands and from what was measured."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tensorlens.analysis.audit import marks, thresholds
from tensorlens.analysis.audit.evidence import Evidence
from tensorlens.analysis.audit.history import OUTRIGHT, Cause, Facts, Finding, History, Noise, Step
from tensorlens.analysis.audit.noise import noise_of
from tensorlens.analysis.audit.products import (
    has_covered_shortening,
    may_cover_shortening,
    shortened_unit,
)
from tensorlens.analysis.audit.thresholds import COMPARABLE, FLOAT64_UNIT, NOTABLE_GAIN, ordinary
from tensorlens.core.dtypes import DType
from tensorlens.operations.entry import ADDITIVE, Kind, Trait

_CAN_CANCEL = (Kind.ADD, Kind.SUM, Kind.CONTRACTION)
_CANNOT_MAGNIFY = (Kind.MULTIPLY, Kind.DIVIDE, Kind.ROOT, Kind.MOVE)


def inherit(step: Step, operands: Sequence[History], dtype: DType, is_array: bool) -> History:
    """Return what a result takes from all its operands, whatever its error."""
    history = History(step)
    history.upstream = step.turns.bit
    history.from_gradient, history.from_arrays = step.backward, is_array
    for each in operands:
        if each.working_unit > history.working_unit:
            history.working_unit = each.working_unit
        if each.from_arrays:
            history.from_arrays = True
        if each.step is None:  # an input
            continue
        history.upstream |= each.upstream
        if each.from_gradient:
            history.from_gradient = True
        if each.underflow or each.beyond_range or each.hidden or each.stray or each.branch:
            history.underflow = history.underflow or each.underflow
            history.beyond_range = history.beyond_range or each.beyond_range
            history.hidden = history.hidden or each.hidden
            history.stray = history.stray or each.stray
            history.branch = history.branch or each.branch
        if each.lost and each.is_in_doubt:
            history.lost = each.lost
        if each.has_converged or each.last_move or each.from_spectrum or each.from_shortened:
            history.has_converged |= each.has_converged
            history.last_move = history.last_move or each.last_move
            history.from_spectrum |= each.from_spectrum
            history.from_shortened |= each.from_shortened
        # A constant worked out in Python floats is finer than any narrower array can show.
        if each.unchecked and (each.from_arrays or dtype.unit <= FLOAT64_UNIT):
            history.unchecked |= each.unchecked
        if each.estimated:
            history.estimated |= each.estimated
    return history


def mark_unchecked(history: History, reason: str) -> None:
    step = history.step
    assert step is not None
    step.unchecked, step.only_if_reached = reason, not history.from_arrays
    history.unchecked |= {step}


def advance(evidence: Evidence, home_unit: float) -> History:
    error, step, dtype = evidence.error, evidence.step, evidence.dtype
    step.note_added(evidence.own.relative)
    history = inherit(step, evidence.histories, dtype, evidence.output.is_array)
    history.magnitude, history.absolute = error.magnitude, error.absolute
    history.resolution = evidence.resolution
    history.from_spectrum |= step.operator.has(Trait.SPECTRUM)
    step.turns.note(history, evidence.histories, dtype.unit, evidence.output.shape)
    if evidence.call.autocast:
        history.working_unit = max(history.working_unit, dtype.unit)
    marks.mark_non_finite(history, evidence)
    marks.mark_underflow(history, evidence)
    marks.mark_hidden_overflow(history, evidence)
    if not error.absolute:
        return history
    carrier, contributors = _carriers(step, evidence.histories, error.relative)
    # A function without a rule of ours may work in its operands' dtype, whatever it returns.
    is_foreign = step.operator.signature is None and step.kind not in (Kind.CAST, Kind.MOVE)
    u = _coarsest(dtype, contributors)
    if history.from_shortened and has_covered_shortening(evidence, u):
        u = dtype.unit
    # So may one with `out=`, which does not set the dtype that it works in.
    if is_foreign or (evidence.call.overwrites and evidence.own.relative > ordinary(dtype.unit)):
        u = max([u, *(each.dtype.unit for each in evidence.operands)])
    if shortened := shortened_unit(evidence):
        history.from_shortened, u = True, max(u, shortened)
    history.coarsest_unit = u
    before = max(carrier.error if carrier else 0.0, u)
    history.noise = noise_of(evidence, carrier, u)
    if history.noise:
        history.error = history.rms = before
        history.has_converged |= history.noise.is_converged
    else:
        if error.relative > max(NOTABLE_GAIN * before, ordinary(u)):
            error = evidence.measure_carefully()
        history.error, history.rms = error.relative, error.rms
    history.last_sum = _last_sum(step, carrier)
    marks.mark_narrowing(history, evidence, contributors, home_unit)
    marks.mark_absorption(history, evidence)
    if (
        carrier is None
        or _has_healed(history, carrier)
        or (evidence.made_the_error() and not history.noise)
    ):
        history.origin, history.leader = _own_finding(history, evidence), step
        if history.origin.cause in (Cause.CANCELLATION, Cause.ACCUMULATION):
            history.origin = conditioned(history.origin, evidence, min(history.error, 1.0) / u)
            history.magnifier = replace(history.origin, size=history.error / u)
            _blame_an_earlier_step(history, evidence)
        elif history.origin.cause is Cause.INTERNAL:
            history.magnifier = replace(history.origin, size=history.error / u)
    else:
        _hand_on(history, carrier)
        _mark_jump(history, evidence, carrier, history.error / before if before < math.inf else 1.0)
    return history


def advance_quietly(
    history: History,
    operands: Sequence[History],
    dtype: DType,
    error: float,
    own_share: float,
    added: float,
    cause: Cause | None = None,
) -> bool:
    """Do as `advance` does, for a step that has only rounded. False if that is not enough.

    `error` and `added` are relative, and `own_share` is the step's part in the worst element's.
    """
    step = history.step
    assert step is not None
    carrier, contributors = _carriers(step, operands, error)
    history.coarsest_unit = u = _coarsest(dtype, contributors)
    if error >= NOTABLE_GAIN * u and error >= NOTABLE_GAIN * (carrier.error if carrier else 0.0):
        return False
    if history.from_shortened and may_cover_shortening(error, dtype, u):
        return False
    history.last_sum = _last_sum(step, carrier)
    history.error, history.rms = error, error if error < 1.0 else 1.0
    for each in contributors:
        if each.narrowing:
            history.narrowing = marks.worst_narrowing([history.narrowing, each.narrowing])
    if carrier is None or own_share >= thresholds.OWN_SHARE or _has_healed(history, carrier):
        if history.narrowing and history.narrowing.step is step:
            return False
        history.origin, history.leader = Finding(step, cause, added), step
    else:
        _hand_on(history, carrier)
    return True


def _last_sum(step: Step, carrier: History | None) -> Step | None:
    if step.kind in _CAN_CANCEL:
        return step
    return carrier.last_sum if carrier else None


def _coarsest(dtype: DType, contributors: list[History]) -> float:
    u = dtype.unit
    for each in contributors:
        if each.coarsest_unit > u:
            u = each.coarsest_unit
    return u or FLOAT64_UNIT


def _carriers(
    step: Step, operands: Sequence[History], error: float
) -> tuple[History | None, list[History]]:
    """Return the operand that brought the most error, and all that brought a comparable share."""
    wrong = []
    for each in operands:
        if each.absolute:
            wrong.append(each)
    if len(wrong) < 2:
        return (wrong[0] if wrong else None), wrong
    for each in wrong:
        if each.origin and each.origin.cause:
            wrong = _believed(wrong, error)
            break
    is_additive, carrier, largest, comparable = step.kind in ADDITIVE, wrong[0], -1.0, []
    for each in wrong:
        if (size := each.absolute if is_additive else each.error) > largest:
            carrier, largest = each, size
    for each in wrong:
        if COMPARABLE * (each.absolute if is_additive else each.error) >= largest:
            comparable.append(each)
    return carrier, comparable


def _believed(wrong: list[History], error: float) -> list[History]:
    """A flip or an overflow that is then masked looks huge. It counts only if nothing else does."""
    plain = [each for each in wrong if not (each.origin and each.origin.cause in OUTRIGHT)]
    return plain if plain and COMPARABLE * max(each.error for each in plain) >= error else wrong


def _has_healed(history: History, carrier: History) -> bool:
    """Whether the operand's large error failed to reach the result."""
    if carrier.error <= history.error * COMPARABLE:
        return False
    bar = ordinary(history.coarsest_unit)
    return history.error <= bar and carrier.error > bar * COMPARABLE


def _hand_on(history: History, carrier: History) -> None:
    step, u = history.step, history.coarsest_unit
    assert step is not None
    history.origin = origin = carrier.origin
    if origin and origin.cause in OUTRIGHT and history.error <= ordinary(u):
        history.origin = replace(origin, cause=None)
    history.ruined_for = carrier.ruined_for + 1 if history.rms > 1 / 2 else 0
    if history.ruined_for > thresholds.LONGEST_RUIN and not history.is_in_doubt:
        # The twin may go the same wrong way later, as in Muller's recurrence, and then they agree.
        history.lost = Finding(step, Cause.CANCELLATION, history.magnitude)
    leader = carrier.leader or step
    history.leader = step if step.total_added > leader.total_added else leader
    magnifier = carrier.magnifier
    if magnifier and history.error / u < magnifier.size:  # its work has been diluted since
        magnifier = replace(magnifier, size=history.error / u)
    history.magnifier = magnifier if magnifier and magnifier.size >= NOTABLE_GAIN else None
    if carrier.step is step and step.kind is Kind.ADD and history.magnitude:
        # A running sum that has come down from a peak keeps the rounding errors of that peak.
        shrunk = step.turns.peak / history.magnitude
        gain = min(shrunk, history.error / u)
        if gain >= max(
            thresholds.ALARMING_GAIN, 1 / thresholds.ruined(u), magnifier.size if magnifier else 0.0
        ):
            history.magnifier = Finding(step, Cause.CANCELLATION, gain, {"peak": step.turns.peak})


def _own_finding(history: History, evidence: Evidence) -> Finding:
    """Say how a step came to make an error by itself."""
    step, own, limits = evidence.step, evidence.own, evidence.dtype.format
    size, bar = own.relative, ordinary(history.coarsest_unit)
    if limits is None:
        if history.narrowing and history.narrowing.step is step:
            return history.narrowing
        wraps = evidence.dtype.kind == "i" and evidence.own.absolute
        cause = Cause.WRAPAROUND if wraps else Cause.DISCONTINUITY
        return Finding(step, cause, size, evidence.at_worst())
    if size > bar and step.operator.has(Trait.FUSED):
        return Finding(step, Cause.INTERNAL, size)
    is_flushed = size > bar and evidence.worst_is_flushed()
    if history.narrowing and history.narrowing.step is step and size < math.inf and not is_flushed:
        return history.narrowing
    if size <= bar and step.kind is Kind.MOVE and evidence.constants():
        return Finding(step, Cause.ABSORPTION, size, evidence.at_worst())
    if step.kind is Kind.ADD and not evidence.operands and own.magnitude in evidence.numbers():
        return Finding(step, Cause.ABSORPTION, size)
    if size <= bar or history.error <= bar:
        return Finding(step, Cause.ABSORPTION if evidence.absorbed_share else None, size)
    if is_flushed:
        return Finding(step, Cause.UNDERFLOW, size)
    largest = evidence.largest_operand()
    if own.magnitude > limits.largest:
        facts: Facts = {"magnitude": own.magnitude, "is_mask": largest == limits.largest}
        return Finding(step, Cause.OVERFLOW, size, facts)
    if scalar := evidence.scalar_out_of_range():
        cause = Cause.OVERFLOW if abs(scalar) > 1 else Cause.UNDERFLOW
        return Finding(step, cause, size, {"scalar": scalar})
    if 0 < largest < math.sqrt(limits.smallest_normal):  # their squares underflow
        return Finding(step, Cause.UNDERFLOW, size)
    squares_overflow = largest > math.sqrt(limits.largest) and step.kind is Kind.OTHER
    if (own.inf and size == math.inf) or (size >= 1 / 2 and squares_overflow):
        return Finding(step, Cause.OVERFLOW, size, {"inside": True})
    if step.kind is Kind.STEP or step.operator.has(Trait.MODULO):
        return Finding(step, Cause.DISCONTINUITY, size, evidence.at_worst())
    if step.kind in (Kind.SUM, Kind.PRODUCT, Kind.CONTRACTION) and not evidence.terms_cancel():
        return Finding(step, Cause.ACCUMULATION, size, {"terms": evidence.terms()})
    return Finding(
        step, Cause.CANCELLATION, size, {"inside": True, "is_function": step.is_function}
    )


def _mark_jump(history: History, evidence: Evidence, carrier: History, gain: float) -> None:
    step, u = evidence.step, history.coarsest_unit
    if evidence.is_discrete or (step.operator.has(Trait.MODULO) and history.error > 1 / COMPARABLE):
        if carrier.error <= thresholds.suspect(u):
            history.origin = Finding(step, Cause.DISCONTINUITY, history.error, evidence.at_worst())
            history.magnifier = None
    elif gain >= NOTABLE_GAIN and not history.noise:
        # What follows a step that has left few digits only shows that.
        was_ruined = carrier.error > thresholds.ruined(u)
        if history.magnifier is None or (gain > history.magnifier.size and not was_ruined):
            facts = evidence.agreement() if history.error > ordinary(u) else {}
            history.magnifier = Finding(step, Cause.CANCELLATION, gain, facts)
            if history.error > ordinary(u):
                history.magnifier = conditioned(history.magnifier, evidence, min(gain, 1 / u))
            if step.kind in _CANNOT_MAGNIFY and history.last_sum:
                # The error was there already, in values too small to count until now.
                facts = {"shown_by": step.op}
                history.magnifier = Finding(history.last_sum, Cause.CANCELLATION, gain, facts)
        _blame_an_earlier_step(history, evidence)


def conditioned(finding: Finding, evidence: Evidence, gain: float) -> Finding:
    """Blame the problem itself, if its condition number accounts for the digits that were lost."""
    condition = evidence.condition_number()
    # Least squares with a residual is sensitive to the square.
    reach = condition * condition if evidence.step.operator.has(Trait.CUTS_RANK) else condition
    if reach * thresholds.NOISE_SLACK < gain or condition < NOTABLE_GAIN:
        return finding
    facts: Facts = {"condition": condition}
    return replace(finding, cause=Cause.CONDITIONING, facts=facts)


def _blame_an_earlier_step(history: History, evidence: Evidence) -> None:
    """A jump in the error may be the late effect of a step that looked harmless."""
    if history.error <= ordinary(history.coarsest_unit):
        return
    noise = next((each.noise for each in evidence.histories if each.noise), None)
    if history.underflow and evidence.is_cured_by_restoring_flushed(history.underflow.step.dtype):
        history.origin = history.underflow
    elif noise is not None:
        facts: Facts = {"noise": noise.scale, "fed": evidence.step.op}
        history.magnifier = Finding(noise.step, Cause.CANCELLATION, math.inf, facts)
    elif evidence.step.kind is Kind.ADD and history.rms > 1 / COMPARABLE:
        # An unchecked value is only as good as its dtype. Against a checked one that it ought to
        # equal, as in a residual, the twin keeps that rounding and proves nothing.
        checked = [not each.is_rough for each in evidence.histories]
        if any(checked) and not all(checked):
            history.noise = Noise(evidence.step, evidence.largest_operand())
            history.error = history.rms = history.coarsest_unit
            history.magnifier = None
