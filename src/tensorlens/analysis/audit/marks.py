"""Events that look harmless where they happen, and are remembered in case they matter later."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tensorlens.analysis.audit.culprit import culprit_of
from tensorlens.analysis.audit.evidence import Evidence
from tensorlens.analysis.audit.history import OUTRIGHT, Cause, Facts, Finding, History
from tensorlens.analysis.audit.thresholds import INTEGER_UNIT
from tensorlens.core.formats import float_format
from tensorlens.operations.entry import Kind


def mark_narrowing(
    history: History, evidence: Evidence, contributors: list[History], home_unit: float
) -> None:
    casts = [each.narrowing for each in contributors if each.narrowing]
    if evidence.own.absolute and (unseen := _narrowing_inside(evidence)):
        unseen |= {"autocast": False, "moved": evidence.own.absolute, "arrays": True}
        casts.append(Finding(evidence.step, Cause.NARROWING, evidence.own.relative, unseen))
    elif evidence.own.absolute and (source := evidence.narrowed_from()):
        dtype = evidence.dtype
        working = history.working_unit or (INTEGER_UNIT if source.kind == "i" else 0.0)
        facts: Facts = {
            "from": source.name,
            "to": dtype.name,
            "unit": 1.0 if source.kind == "c" != dtype.kind else dtype.unit,
            "working": max(working, home_unit),
            "autocast": evidence.call.autocast,
            "moved": evidence.own.absolute,
            "arrays": any(each.from_arrays for each in evidence.histories),
        }
        casts.append(Finding(evidence.step, Cause.NARROWING, evidence.own.relative, facts))
    history.narrowing = worst_narrowing(casts)


def _narrowing_inside(evidence: Evidence) -> Facts:
    """Describe a conversion of something that is no operand: a parameter, or an index."""
    own = evidence.dtype
    if evidence.rounds_indices():
        return {"from": "int64", "to": own.name, "unit": own.unit, "working": INTEGER_UNIT}
    if not (dtype := evidence.parameter_dtype()):
        return {}
    limits = float_format(dtype)
    return {
        "from": "float64",
        "to": dtype,
        "unit": limits.unit if limits else 1.0,
        "working": own.unit or INTEGER_UNIT,
        "parameter": True,
    }


def worst_narrowing(casts: Sequence[Finding | None]) -> Finding | None:
    return max(filter(None, casts), key=lambda cast: cast.facts["unit"], default=None)


def mark_absorption(history: History, evidence: Evidence) -> None:
    step = evidence.step
    if step.kind is Kind.CAST:
        history.absorbed = next((each.absorbed for each in evidence.histories), None)
    if evidence.absorbed_share:
        step.absorptions += 1
        if not (step.turns.is_at_rest or any(each.noise for each in evidence.histories)):
            facts: Facts = {"share": evidence.absorbed_share}
            history.absorbed = Finding(step, Cause.ABSORPTION, evidence.own.relative, facts)


def mark_underflow(history: History, evidence: Evidence) -> None:
    step = evidence.step
    if evidence.own.flushed:
        shown = evidence.shown_at(evidence.first_flushed())
        history.underflow = Finding(step, Cause.UNDERFLOW, evidence.own.relative, shown=shown)
    elif step.kind in (Kind.EXP, Kind.PRODUCT, Kind.MULTIPLY) and evidence.twin_underflows():
        is_product = step.kind is Kind.MULTIPLY and any(
            each.step is step for each in evidence.histories
        )
        history.underflow = Finding(step, Cause.UNDERFLOW, facts={"is_product": is_product})
        if not evidence.error.magnitude:
            history.beyond_range = history.underflow


def mark_hidden_overflow(history: History, evidence: Evidence) -> None:
    """A clamp to the dtype's own limit cuts the twin down too, and then no error is left."""
    held, error = evidence.dtype.format, evidence.error
    if held is None or error.inf or error.nan or error.magnitude < held.largest / 2:
        return
    for each in evidence.histories:
        origin = each.beyond_range or each.origin
        # A mask at the limit is meant to saturate.
        if origin and origin.cause is Cause.OVERFLOW and not origin.facts.get("is_mask"):
            history.hidden = history.hidden or origin.noting(hidden=evidence.step)


def _occasion(evidence: Evidence, at: tuple[int, ...] | None) -> Facts:
    turns = evidence.step.turns
    return {
        "call": turns.count,
        "turns": turns,
        "of": evidence.call.derivative_of,
    } | evidence.operands_at(at)


def _first_nan(evidence: Evidence, infinity: Finding | None, is_given: bool) -> Finding:
    step, at = evidence.step, evidence.made_nan_at()
    facts: Facts = {"given": is_given and at is None, "in_twin": evidence.error.twin_nan}
    is_beside = is_given and at is not None and step.operator.operation.is_pointwise
    at = evidence.first_nan() if at is None else at
    shown = evidence.shown_at(at)
    if is_given and not facts["given"]:  # the twin's NaNs may all be the missing values
        facts["in_twin"] &= all(each.reference != each.reference for each in shown)
        facts["missing"] = next(_missing_values(evidence), None)
    facts |= _occasion(evidence, at) | {"beside": evidence.given_nans() if is_beside else None}
    if infinity and not facts["given"] and evidence.non_finite_operands()[1]:
        facts["after"] = infinity
    is_at_a_pole = (
        step.backward and step.kind not in (Kind.LOG, Kind.ROOT) and evidence.is_at_a_pole()
    )
    cause = Cause.SINGULARITY if is_at_a_pole else Cause.DOMAIN
    return Finding(step, cause, facts=facts, shown=shown)


def _missing_values(evidence: Evidence) -> Iterator[Finding]:
    """Yield where the operands' NaNs came in with the data, also beside those that were made."""
    for first in filter(None, (each.first_nan for each in evidence.histories)):
        yield from filter(None, [first if first.facts["given"] else first.facts.get("missing")])


def _inherited_nan(evidence: Evidence) -> Finding | None:
    found = [each.first_nan for each in evidence.histories if each.first_nan]
    made = [each for each in found if not each.facts["given"]]
    if evidence.step.kind is Kind.MOVE and not evidence.step.backward:
        made = list(filter(evidence.hands_on_nan, made))
    given = [each for each in found if each.facts["given"]]
    infinities = [each.first_inf for each in evidence.histories if each.first_inf]
    # A NaN that only the narrow dtype makes is nothing new where the twin's value is missing too.
    causes = made or infinities
    is_narrows = causes and not any(each.facts["in_twin"] for each in causes)
    missing = next(_missing_values(evidence), None)
    if missing and is_narrows and evidence.error.absolute < math.inf:
        return missing
    # Missing values do not excuse a NaN that is made beside them.
    return made[0] if made else given[0] if given and evidence.made_nan_at() is None else None


def mark_non_finite(history: History, evidence: Evidence) -> None:
    error, step, earlier = evidence.error, evidence.step, evidence.histories
    if not (error.nan or error.inf):
        return
    broken = next((each for each in earlier if each.error == math.inf), None)
    if broken and not history.beyond_range and evidence.twin_breaks():
        # A diverging loop takes the twin along a few turns later, and then the two agree.
        origin = broken.origin
        found = origin if origin and origin.cause in OUTRIGHT else culprit_of(broken).culprit
        history.beyond_range = found.noting(twin_follows=True)
    history.first_inf = next((each.first_inf for each in earlier if each.first_inf), None)
    history.first_nan = _inherited_nan(evidence) if error.nan else None
    is_new_nan = error.nan and not history.first_nan
    is_new_inf = error.inf and not history.first_inf
    if not (is_new_nan or is_new_inf):
        return
    given_nan, given_inf = evidence.non_finite_operands()
    if is_new_nan:
        history.first_nan = _first_nan(evidence, history.first_inf, given_nan)
        if not history.first_nan.facts["given"] and evidence.is_nan_by_rounding():
            source = max(earlier, key=lambda each: each.error)
            facts: Facts = {"fed": step.op}
            origin = Finding(
                source.last_sum or source.step or step, Cause.CANCELLATION, facts=facts
            )
            history.beyond_range = history.beyond_range or origin
            history.first_nan.facts["in_twin"] = False
    if is_new_inf:
        facts = {"given": given_inf, "in_twin": error.twin_inf}
        at, cause = evidence.first_infinity(), Cause.SINGULARITY if step.backward else None
        facts |= _occasion(evidence, at)
        history.first_inf = Finding(step, cause, facts=facts, shown=evidence.shown_at(at))
    # A kernel's later results are its workspace, where an infinity may be meant.
    if given_nan or given_inf or step.kind in (Kind.MOVE, Kind.CAST) or evidence.at > 0:
        return
    if evidence.is_at_a_pole():
        if (error.twin_inf or error.twin_nan) and step.kind is not Kind.ROOT:
            history.beyond_range = history.beyond_range or history.underflow
    elif error.twin_inf:
        step.unchecked, step.only_if_reached = "it overflows in the reference too", True
        history.unchecked |= {step}
        history.beyond_range = history.beyond_range or Finding(step, Cause.OVERFLOW, math.inf)
