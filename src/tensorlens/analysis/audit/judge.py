"""The verdict on one output. Its error decides; the culprit is looked for afterwards."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tensorlens.analysis.audit import thresholds
from tensorlens.analysis.audit.culprit import culprit_of
from tensorlens.analysis.audit.history import OUTRIGHT, Cause, Finding, History
from tensorlens.analysis.error import digits_of, ordinary, ruined, suspect
from tensorlens.analysis.verdict import FINE, Verdict
from tensorlens.core.dtypes import FLOAT64, DType
from tensorlens.operations.entry import Kind, Trait


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    culprit: Finding | None = None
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
    if history.stray and history.absolute:
        return Ruling(Verdict.DIFFERENT, history.stray)
    if not history.is_estimate:
        return _rule_on(history, dtype, is_broken, is_trained)
    # A verdict must hold at both ends of the estimate's range.
    best, worst = (_rule_on(x, dtype, is_broken, is_trained) for x in estimated_range(history))
    if best.culprit and best.culprit.cause is not Cause.DISCONTINUITY:
        return best
    is_fine = worst.verdict in FINE and not history.noise
    return Ruling(Verdict.ROUNDING if is_fine else Verdict.UNDECIDED)


def estimated_range(history: History) -> tuple[History, History]:
    """Return the history with the least error that an estimate allows, and with the most."""

    def scaled(factor: float) -> History:
        sizes = history.error, history.absolute, history.rms
        error, absolute, rms = (factor and factor * size for size in sizes)
        return replace(history, error=error, absolute=absolute, rms=min(rms, 1.0))

    return scaled(1 / history.overstated), scaled(thresholds.UNDERSTATED)


def _rule_on(history: History, dtype: DType, is_broken: bool, is_trained: bool) -> Ruling:
    if unseen := (history.beyond_range if is_broken else None) or history.hidden:
        return Ruling(Verdict.UNSTABLE, unseen)
    if history.absolute and not history.noise:
        if outright := _outright(history, dtype):
            return outright
        if (is_broken or not is_trained) and is_too_wrong(history, dtype):
            blame = culprit_of(history)
            is_cast = blame.culprit.cause is Cause.NARROWING
            return Ruling(Verdict.CAST if is_cast else Verdict.UNSTABLE, *blame)
    if history.branch:
        return Ruling(Verdict.UNSTABLE, history.branch, is_branch=True)
    if history.unchecked or history.step is None:
        return Ruling(Verdict.UNDECIDED)
    return Ruling(Verdict.ROUNDING if history.absolute else Verdict.IDENTICAL)


def is_too_wrong(history: History, dtype: DType) -> bool:
    """Whether an output has more error than rounding leaves in sound code."""
    u, worst, rms = history.unit, history.error, history.rms
    if dtype.format is None:
        return True  # an index or a count is wrong, however large the number
    if history.is_gradient:  # it is used as a whole, and its small entries are often poor
        whole = history.absolute / history.magnitude if history.magnitude else worst
        mean = rms * (rms / min(worst, 1.0)) if worst else 0.0  # at least
        return min(whole, mean) > ruined(u) or min(whole, worst) > ruined(u) ** 0.5
    if u <= thresholds.SHORT_FORMAT:
        return rms > suspect(u) or worst > ruined(u)
    # A sound model in 16 bits loses half of its digits, but little by little.
    return rms > ruined(u) or _lost_at_one_step(history) > suspect(u)


def _lost_at_one_step(history: History) -> float:
    """An exponential does not count: it multiplies an error however the code is written."""
    jump, leader = history.magnifier, history.leader
    gain = min(jump.size, history.error / history.unit) if jump else 0.0
    if jump and jump.step.kind is not Kind.EXP and gain >= thresholds.ALARMING_GAIN:
        return history.error
    return history.rms if leader and leader.total_added >= history.error else 0.0


def _outright(history: History, dtype: DType) -> Ruling | None:
    """What is not rounding at all is a fault as soon as it shows."""
    u, error, origin = history.unit, history.error, history.origin
    if origin is None:
        return None
    is_flip = origin.cause is Cause.DISCONTINUITY
    is_discrete = dtype.format is None or (is_flip and origin.step is history.step)
    is_cast = _is_harmful_cast(history, dtype, is_discrete)
    # In float16 a few gradients are always subnormal. It matters when many have lost their digits.
    is_sparse = origin.cause is Cause.UNDERFLOW and history.rms <= ordinary(u)
    shows = is_discrete or error > (suspect(u) if is_sparse else ordinary(u))
    if origin.cause in OUTRIGHT and shows and not (is_cast and is_flip):
        return Ruling(Verdict.UNSTABLE, origin)
    if is_cast:
        notable = history.magnifier if error > ordinary(u) else None
        return Ruling(Verdict.CAST, history.narrowing, history.narrowing, notable)
    return None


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
    return is_discrete or working == thresholds.INTEGER_UNIT or history.error > ordinary(working)


def undefined_by(history: History, ruling: Ruling, has_nan: bool, has_inf: bool) -> Finding | None:
    """Return the step at which the maths has no value, given what an output and its twin share.

    Missing values are no fault, nor is an infinity outside a gradient.
    """
    first = history.first_nan if has_nan else None
    if first is None or first.facts["given"]:
        first = history.first_inf if has_inf and history.is_gradient else None
    if first is None or first.facts["given"] or "is_unexplained" in first.facts:
        return None
    if "is_unexplained" in getattr(first.facts.get("after"), "facts", ()):
        return None  # that infinity may stand for a finite number
    if ruling.culprit and (history.beyond_range or not first.facts["in_twin"]):
        return None  # precision broke it first
    # An infinite derivative is the cause, and not the product that turns it into NaN.
    earlier: Finding | None = first.facts.get("after")
    # A library may work that derivative out in the forward pass.
    is_derivative = earlier and first.step.backward and earlier.step.site == first.step.site
    is_first = earlier and (earlier.cause or is_derivative) and not earlier.facts["given"]
    found = earlier if earlier and is_first else first
    return found if found.cause else replace(found, cause=Cause.SINGULARITY)


def correct_digits(history: History, dtype: DType) -> float:
    """Noise has no digits of its own, so it is counted against the numbers that it is left from."""
    if history.is_estimate and not history.noise:
        return digits_of(estimated_range(history)[1].error, dtype.format or FLOAT64.format)
    noise = history.noise
    error = history.absolute ** (1 / noise.order) / noise.scale if noise else history.error
    return digits_of(error, dtype.format or FLOAT64.format)
