"""The verdict on one output, from its history."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tensorlens.analysis.audit import thresholds
from tensorlens.analysis.audit.history import OUTRIGHT, Cause, Finding, History
from tensorlens.analysis.error import digits_of
from tensorlens.analysis.verdict import Verdict
from tensorlens.core.dtypes import FLOAT64, DType
from tensorlens.operations.entry import Kind, Trait


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    culprit: Finding | None = None
    # Where one step made a small error and another magnified it: both, one being the culprit.
    origin: Finding | None = None
    magnifier: Finding | None = None
    is_branch: bool = False  # the output is accurate for the path taken, and the path is in doubt


def rule_on(
    history: History, dtype: DType, *, is_broken: bool = False, is_trained: bool = False
) -> Ruling:
    """`is_broken`: the output is not finite, or all zero.

    A trained weight answers only for outright faults. Its gradient is judged by itself, and an
    optimizer such as Adam turns even the noise in a zero gradient into a full step.
    """
    if history.beyond_range and is_broken:
        return Ruling(Verdict.UNSTABLE, history.beyond_range)
    if history.hidden:
        return Ruling(Verdict.UNSTABLE, history.hidden)
    if history.absolute and (fault := _fault(history, dtype, is_trained and not is_broken)):
        return fault
    if history.branch:
        return Ruling(Verdict.UNSTABLE, history.branch, is_branch=True)
    if history.unchecked or history.step is None:
        return Ruling(Verdict.UNDECIDED)
    return Ruling(Verdict.ROUNDING if history.absolute else Verdict.IDENTICAL)


def undefined_by(history: History, has_nan: bool, has_inf: bool) -> Finding | None:
    """Return the step at which the maths has no value, given what an output and its twin share.

    Missing values are no fault, nor is an infinity outside a gradient.
    """
    first = history.first_nan if has_nan else None
    if first is None or first.facts["given"]:
        first = history.first_inf if has_inf and history.is_gradient else None
    if first is None or first.facts["given"] or not first.facts["in_twin"] or history.beyond_range:
        return None
    # An infinite derivative is the cause, and not the product that turns it into NaN.
    earlier: Finding | None = first.facts.get("after")
    found = earlier if earlier and earlier.cause and not earlier.facts["given"] else first
    return found if found.cause else replace(found, cause=Cause.SINGULARITY)


def _fault(history: History, dtype: DType, outright_only: bool) -> Ruling | None:
    u, error = history.coarsest_unit or thresholds.FLOAT64_UNIT, history.error
    origin, magnifier = history.origin, history.magnifier
    if history.noise or origin is None:
        return None
    # A wrong index, count or step is wrong, however large the number.
    is_discrete = dtype.format is None or (
        origin.cause is Cause.DISCONTINUITY and origin.step is history.step
    )
    is_cast = _is_harmful_cast(history, dtype, is_discrete)
    is_outright = origin.cause in OUTRIGHT and not (is_cast and origin.cause is Cause.DISCONTINUITY)
    if is_outright and (is_discrete or error > _outright_bar(history, origin, u)):
        return Ruling(Verdict.UNSTABLE, origin)
    if is_cast:
        notable = magnifier if magnifier and error > thresholds.ordinary(u) else None
        return Ruling(Verdict.CAST, history.narrowing, history.narrowing, notable)
    if outright_only or not (is_discrete or _is_alarming(history, u)):
        return None
    if origin.cause is Cause.NARROWING and magnifier:
        return Ruling(Verdict.CAST, origin, origin, magnifier)
    # Of a long chain of small errors, no single jump explains much.
    if magnifier and magnifier.size**2 >= min(error / u, 1 / u):
        if magnifier.step is origin.step and origin.cause in (
            Cause.ACCUMULATION,
            Cause.CANCELLATION,
        ):
            return Ruling(Verdict.UNSTABLE, origin)
        culprit, step = magnifier, origin.step
        if origin.cause is Cause.ABSORPTION and step.count == 1:
            culprit = origin
        elif step.absorptions > thresholds.ABSORBED_SHARE * step.count:
            culprit = Finding(step, Cause.ABSORPTION, error, {"chain": 1.0})
        return Ruling(Verdict.UNSTABLE, culprit, origin, magnifier)
    leader = history.leader or origin.step
    absorbs = leader.absorptions > thresholds.ABSORBED_SHARE * leader.count / 2
    cause = Cause.ABSORPTION if absorbs else Cause.ACCUMULATION
    return Ruling(Verdict.UNSTABLE, Finding(leader, cause, error, {"chain": 1.0}))


def _outright_bar(history: History, origin: Finding, u: float) -> float:
    # In float16 a few gradients are always subnormal. It matters when many have lost their digits.
    if origin.cause is Cause.UNDERFLOW and history.rms <= thresholds.ordinary(u):
        return thresholds.suspect(u)
    return thresholds.ordinary(u)


def _is_harmful_cast(history: History, dtype: DType, is_discrete: bool) -> bool:
    """Whether a conversion went below the precision that the code otherwise works in."""
    cast = history.narrowing
    if cast is None:
        return False
    unit, working = float(cast.facts["unit"]), float(cast.facts["working"])
    if not working:
        # With no inputs to go by, only a round trip through a narrower dtype shows the intent.
        stays_an_array = history.step and not history.step.operator.has(Trait.TO_PYTHON)
        is_round_trip = cast.facts["arrays"] and stays_an_array
        working = dtype.unit if is_round_trip and dtype.unit else min(unit, 1 / 2)
    if unit <= working:
        return False
    return (
        is_discrete
        or working == thresholds.INTEGER_UNIT
        or history.error > thresholds.ordinary(working)
    )


def _is_alarming(history: History, u: float) -> bool:
    """Whether plain rounding has grown into more error than sound code leaves."""
    if not history.error > thresholds.suspect(u):
        return False
    if history.is_gradient:
        # A gradient is used as a whole, and in a sound model its small entries are often poor.
        return history.absolute > thresholds.ruined(u) * history.magnitude
    # Only in 16 bits can sound code leave single elements with under a third of their digits.
    if (history.rms if u > thresholds.SHORT_FORMAT else history.error) > thresholds.ruined(u):
        return True
    magnifier, leader = history.magnifier, history.leader
    gain = min(magnifier.size, history.error / u) if magnifier else 0.0
    if magnifier and magnifier.step.kind is Kind.EXP:
        gain = 0.0  # exp multiplies an error by its argument, however the code is written
    if gain >= thresholds.alarming_gain(u):
        return True
    has_piled_up = leader is not None and leader.total_added >= history.error
    is_widespread = history.rms > thresholds.suspect(u)
    return is_widespread and (has_piled_up or gain >= thresholds.LEAST_ALARMING_GAIN)


def correct_digits(history: History, dtype: DType) -> float:
    """Noise has no digits of its own, so it is counted against the numbers that it is left from."""
    noise = history.noise
    error = history.absolute ** (1 / noise.order) / noise.scale if noise else history.error
    return digits_of(error, dtype.format or FLOAT64.format)
