"""Give a step's result its history, from those of its operands and from what was measured."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tensorlens.analysis.audit import thresholds
from tensorlens.analysis.audit.evidence import Evidence
from tensorlens.analysis.audit.history import OUTRIGHT, Cause, Finding, History, Noise, Tally
from tensorlens.analysis.twin.kinds import MODULO, Kind
from tensorlens.analysis.twin.values import Value

# An operand has a part in the result's error if its own is within this factor of the largest.
_COMPARABLE = 8.0
# Integers are exact, so they count as finer than any float.
INTEGER_UNIT = 2.0**-64
_ADDITIVE = (Kind.ADD, Kind.SUM)
_KEEPS_ZERO = (Kind.POWER, Kind.ROOT, Kind.SUM, Kind.CAST)
_SCALES = (Kind.MULTIPLY, Kind.CONTRACTION, Kind.DIVIDE)


def inherit(step: Tally, operands: Sequence[History], output: Value) -> History:
    """Return what a result takes from all its operands, whatever its error."""
    is_array = type(output.source) not in (float, complex, int, bool)
    history = History(step, from_gradient=step.backward, from_arrays=is_array)
    for each in operands:
        if each.working_unit > history.working_unit:
            history.working_unit = each.working_unit
        history.underflow = history.underflow or each.underflow
        history.beyond_range = history.beyond_range or each.beyond_range
        history.branch = history.branch or each.branch
        history.from_gradient |= each.from_gradient
        history.from_arrays |= each.from_arrays
        # A constant worked out in Python floats is finer than any narrower array can show.
        if each.unchecked and (each.from_arrays or output.number.unit <= thresholds.FLOAT64_UNIT):
            history.unchecked |= each.unchecked
    return history


def advance(evidence: Evidence, home_unit: float) -> History:
    error, step = evidence.error, evidence.step
    history = inherit(step, evidence.histories, evidence.output)
    if evidence.autocast:
        history.working_unit = max(history.working_unit, evidence.number.unit)
    history.magnitude = error.magnitude
    if error.nan or error.inf:
        _trace_non_finite(history, evidence)
    _mark_underflow(history, evidence)
    if not error.absolute:
        return history
    carrier, contributors = _carriers(evidence)
    history.coarsest_unit = u = (
        max([evidence.number.unit, *(each.coarsest_unit for each in contributors)])
        or thresholds.FLOAT64_UNIT
    )
    history.absolute = error.absolute
    history.noise = _noise(evidence, carrier, u)
    before = max(carrier.error if carrier else 0.0, u)
    if history.noise:
        history.error = history.rms = before
    else:
        if error.relative > max(thresholds.NOTABLE_GAIN * before, thresholds.ordinary(u)):
            error = evidence.measure_carefully()
        history.error, history.rms = error.relative, error.rms
    _mark_narrowing(history, evidence, contributors, home_unit)
    _mark_absorption(history, evidence)
    is_ordinary = history.error <= thresholds.ordinary(u)
    healed = (
        carrier is not None and is_ordinary and carrier.error > thresholds.ordinary(u) * _COMPARABLE
    )
    if carrier is None or healed or (evidence.made_the_error and not history.noise):
        history.origin, history.leader = _own_finding(history, evidence, u), step
        if history.origin.cause in (Cause.CANCELLATION, Cause.ACCUMULATION):
            history.magnifier = replace(history.origin, size=history.error / u)
            _blame_an_earlier_step(history, evidence)
        return history
    history.origin = carrier.origin
    if is_ordinary and carrier.origin and carrier.origin.cause in OUTRIGHT:
        history.origin = replace(carrier.origin, cause=None)
    leader = carrier.leader or step
    history.leader = step if step.total_added > leader.total_added else leader
    _mark_magnifier(history, evidence, carrier, before)
    return history


def _carriers(evidence: Evidence) -> tuple[History | None, list[History]]:
    """Return the operand that brought the most error, and all that brought a comparable share."""
    wrong = [each for each in evidence.histories if each.absolute]
    if len(wrong) < 2:
        return (wrong[0] if wrong else None), wrong
    # A flip or an overflow that is then masked looks huge. Believe it only if nothing else will do.
    plain = [each for each in wrong if not (each.origin and each.origin.cause in OUTRIGHT)]
    if plain and _COMPARABLE * max(each.error for each in plain) >= evidence.error.relative:
        wrong = plain
    additive = evidence.step.kind in _ADDITIVE
    sizes = [each.absolute if additive else each.error for each in wrong]
    largest = max(sizes)
    comparable = [x for x, size in zip(wrong, sizes, strict=True) if _COMPARABLE * size >= largest]
    return wrong[sizes.index(largest)], comparable


def _own_finding(history: History, evidence: Evidence, u: float) -> Finding:
    step, own, limits = evidence.step, evidence.own, evidence.number.limits
    size, facts = own.relative, {"magnitude": own.magnitude}
    if limits is None:
        wraps = evidence.number.kind == "i" and evidence.is_integer_arithmetic
        cause = Cause.WRAPAROUND if wraps else Cause.DISCONTINUITY
        return Finding(step, cause, size, evidence.at_worst())
    if history.narrowing and history.narrowing.step is step and not evidence.left_the_range(u):
        return history.narrowing
    if size <= thresholds.ordinary(u) or history.error <= thresholds.ordinary(u):
        return Finding(step, Cause.ABSORPTION if evidence.absorbed_share else None, size)
    largest = evidence.largest_operand()
    if evidence.worst_is_flushed() or (largest and largest * largest < limits.smallest_normal):
        return Finding(step, Cause.UNDERFLOW, size, evidence.at_worst())
    beyond = own.magnitude > limits.largest or (own.inf and size == math.inf)
    if beyond or (largest * largest > limits.largest and size >= 1 / 2):
        return Finding(step, Cause.OVERFLOW, size, facts | {"inside": float(not beyond)})
    if step.kind is Kind.STEP or step.op in MODULO:
        return Finding(step, Cause.DISCONTINUITY, size, evidence.at_worst())
    adds_up = step.kind in (Kind.SUM, Kind.PRODUCT, Kind.CONTRACTION)
    if adds_up and own.typical * _COMPARABLE >= evidence.typical_term():
        return Finding(step, Cause.ACCUMULATION, size, {"terms": evidence.terms()})
    return Finding(step, Cause.CANCELLATION, size, {"inside": 1.0})


def _mark_magnifier(history: History, evidence: Evidence, carrier: History, before: float) -> None:
    u, step = history.coarsest_unit, evidence.step
    earlier = carrier.magnifier
    if earlier and history.error / u < earlier.size:  # its work has been diluted since
        earlier = replace(earlier, size=history.error / u)
    history.magnifier = earlier if earlier and earlier.size >= thresholds.NOTABLE_GAIN else None
    gain = history.error / before if before < math.inf else 1.0
    is_discrete = evidence.is_discrete or (step.op in MODULO and history.error > 1 / _COMPARABLE)
    if is_discrete and carrier.error <= thresholds.suspect(u):
        history.origin = Finding(step, Cause.DISCONTINUITY, history.error, evidence.at_worst())
        history.magnifier = None
    if is_discrete or history.noise or gain < thresholds.NOTABLE_GAIN:
        return
    if history.magnifier is None or gain > history.magnifier.size:
        facts = evidence.agreement() if history.error > thresholds.ordinary(u) else {}
        history.magnifier = Finding(step, Cause.CANCELLATION, gain, facts)
    _blame_an_earlier_step(history, evidence)


def _blame_an_earlier_step(history: History, evidence: Evidence) -> None:
    """A jump in the error may be the late effect of a step that looked harmless."""
    if history.error <= thresholds.ordinary(history.coarsest_unit):
        return
    noise = next((each.noise for each in evidence.histories if each.noise), None)
    if history.underflow and evidence.is_cured_by_restoring_flushed():
        history.origin = history.underflow
    elif noise is not None:
        facts: dict[str, float | str] = {"noise": noise.scale, "fed": evidence.step.op}
        history.magnifier = Finding(noise.step, Cause.CANCELLATION, math.inf, facts)
    elif history.magnifier and evidence.step.kind is Kind.ADD:
        # An unchecked value is only as good as its dtype. Against a checked one that it ought to
        # equal, as in a residual, the twin keeps that rounding and proves nothing.
        checked = [not each.unchecked for each in evidence.histories]
        if any(checked) and not all(checked) and history.error > 1 / _COMPARABLE:
            history.noise = Noise(evidence.step, evidence.largest_operand())
            history.error = history.rms = history.coarsest_unit
            history.magnifier = None


def _noise(evidence: Evidence, carrier: History | None, u: float) -> Noise | None:
    """A result that ought to be zero collapses in the twin too, down to the twin's own roundoff."""
    error, step, kind = evidence.error, evidence.step, evidence.step.kind
    if evidence.number.limits is None or error.absolute == math.inf or kind is Kind.STEP:
        return None
    noises = [each.noise for each in evidence.histories if each.noise]
    if noises:
        noise, order = noises[0], evidence.order_of_noise()
        only_noise = len(noises) == len(evidence.histories)
        if order is not None and (kind in _SCALES or (only_noise and kind in _KEEPS_ZERO)):
            return replace(noise, order=order) if order >= 1 else None
        if order is None or (
            only_noise and kind in (Kind.ADD, Kind.MOVE) and not evidence.has_constant
        ):
            return None if order is None else noise
    if error.relative < 1 / 2 or (carrier and carrier.error > thresholds.ruined(u)):
        return None
    if evidence.own.flushed or (carrier and carrier.underflow and kind not in _ADDITIVE):
        return None
    scale = error.absolute / u
    if kind in (*_ADDITIVE, Kind.CONTRACTION):
        scale = max(scale, evidence.largest_operand() if kind is not Kind.CONTRACTION else 0.0)
    if error.magnitude > thresholds.NOISE_SLACK * evidence.twin_unit(u) * scale:
        return None
    return noises[0] if noises else Noise(step, scale)


def _mark_narrowing(
    history: History, evidence: Evidence, contributors: list[History], home_unit: float
) -> None:
    earlier = [each.narrowing for each in contributors if each.narrowing]
    if evidence.own.absolute and (source := evidence.narrowed_from()):
        working = history.working_unit or (INTEGER_UNIT if source.kind == "i" else 0.0)
        facts: dict[str, float | str] = {
            "from": source.name,
            "to": evidence.number.name,
            "unit": 1.0 if source.kind == "c" != evidence.number.kind else evidence.number.unit,
            "working": max(working, home_unit),
            "autocast": evidence.autocast,
            "moved": evidence.own.absolute,
            "arrays": float(any(each.from_arrays for each in evidence.histories)),
        }
        earlier.append(Finding(evidence.step, Cause.NARROWING, evidence.own.relative, facts))
    if earlier:
        history.narrowing = max(earlier, key=lambda each: each.facts["unit"])


def _mark_absorption(history: History, evidence: Evidence) -> None:
    step = evidence.step
    if step.kind is Kind.CAST:
        history.absorbed = next((each.absorbed for each in evidence.histories), None)
    if evidence.absorbed_share:
        step.absorptions += 1
        if not any(each.noise for each in evidence.histories):
            facts: dict[str, float | str] = {"share": evidence.absorbed_share}
            history.absorbed = Finding(step, Cause.ABSORPTION, evidence.own.relative, facts)


def _mark_underflow(history: History, evidence: Evidence) -> None:
    step = evidence.step
    if evidence.own.flushed:
        history.underflow = Finding(step, Cause.UNDERFLOW, evidence.own.relative)
    elif step.kind in (Kind.EXP, Kind.PRODUCT) and evidence.twin_underflows():
        history.underflow = Finding(step, Cause.UNDERFLOW)
        if not evidence.error.magnitude:
            history.beyond_range = history.underflow


def _trace_non_finite(history: History, evidence: Evidence) -> None:
    error, step = evidence.error, evidence.step
    history.first_inf = next((x.first_inf for x in evidence.histories if x.first_inf), None)
    history.first_nan = next((x.first_nan for x in evidence.histories if x.first_nan), None)
    new_nan, new_inf = error.nan and not history.first_nan, error.inf and not history.first_inf
    if not new_nan and not new_inf:
        return
    given_nan, given_inf = evidence.non_finite_operands()
    if new_nan:
        facts: dict[str, float | str] = {"given": given_nan, "in_twin": error.twin_nan}
        if history.first_inf and not given_nan:
            facts["after"] = history.first_inf.step.site.line
        history.first_nan = Finding(step, facts=facts)
    if new_inf:
        history.first_inf = Finding(step, facts={"given": given_inf, "in_twin": error.twin_inf})
    if given_nan or given_inf or step.kind in (Kind.MOVE, Kind.CAST):
        return
    if evidence.is_at_a_pole():
        if history.underflow and (error.twin_inf or error.twin_nan) and step.kind is not Kind.ROOT:
            history.beyond_range = history.beyond_range or history.underflow
    elif error.twin_inf:
        step.unchecked = "it overflows in the reference too"
        history.unchecked |= {step}
        history.beyond_range = history.beyond_range or Finding(step, Cause.OVERFLOW, math.inf)
