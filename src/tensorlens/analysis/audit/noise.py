"""Results that ought to be zero, such as residuals and round trips.

Such a result collapses in the twin too, down to the twin's own roundoff, while one that
cancellation has ruined does not. It stays harmless until it goes under a root or is divided by.
"""

from __future__ import annotations

import math
from dataclasses import replace

from tensorlens.analysis.audit import thresholds
from tensorlens.analysis.audit.evidence import Evidence
from tensorlens.analysis.audit.history import OUTRIGHT, History, Noise
from tensorlens.analysis.audit.thresholds import DIED_AWAY
from tensorlens.arrays.values import Value
from tensorlens.operations.entry import ADDITIVE, Kind, Use

_FEWEST_ROUNDS = 3
_SCALING = (Kind.MULTIPLY, Kind.CONTRACTION, Kind.DIVIDE)
_KEEPING_ZERO = (Kind.POWER, Kind.ROOT, Kind.SUM, Kind.CAST, Kind.ADD, Kind.MOVE)


def noise_of(evidence: Evidence, carrier: History | None, u: float) -> Noise | None:
    error, kind = evidence.error, evidence.step.kind
    if evidence.dtype.format is None or error.absolute == math.inf or kind is Kind.STEP:
        return None
    noises = [each.noise for each in evidence.histories if each.noise]
    if noises:
        order = _order(evidence)
        if order is None or order < 1:
            return None
        only_noise = len(noises) == len(evidence.histories) and not _adds_a_constant(evidence)
        has_bias = kind is Kind.CONTRACTION and len(evidence.histories) > 2
        if (kind in _SCALING and not has_bias) or (only_noise and kind in _KEEPING_ZERO):
            return replace(noises[0], order=order)
    if scale := _converged_from(evidence, u):
        return Noise(evidence.step, scale, is_converged=True)
    # After a ruined operand, a real value far above its twin is a blow-up and no collapse.
    if error.relative < 1 / 2 or (carrier and carrier.rms > thresholds.ruined(u)):
        return None
    origin = carrier.origin if carrier and carrier.rms > thresholds.ordinary(u) else None
    if origin and origin.cause in OUTRIGHT:
        return None  # what is left is no rounding
    scale = error.absolute / u
    if kind in ADDITIVE or (kind is Kind.OTHER and evidence.step.backward):
        scale = max(scale, evidence.largest_operand(1 if kind is Kind.OTHER else None))
    elif kind in (Kind.MOVE, Kind.CAST) and carrier and carrier.error <= thresholds.ordinary(u):
        scale = max(scale, carrier.absolute / u)  # it picks the zeros out of a sound array
    # An unchecked operand is no better than float64.
    is_finer = evidence.is_in_double_words and not any(x.is_rough for x in evidence.histories)
    if not is_twins_roundoff(error.magnitude, scale, 0.0 if is_finer else 1.0):
        return None
    return noises[0] if noises else Noise(evidence.step, scale)


def is_twins_roundoff(magnitude: float, scale: float, u: float) -> bool:
    return magnitude <= thresholds.NOISE_SLACK * thresholds.twin_unit(u) * scale < math.inf


def noise_in_view(buffer: History, magnitude: float) -> Noise | None:
    """A view may show only the zeros of a sound array: one entry of Q'Q off the diagonal, say."""
    u = buffer.coarsest_unit
    if buffer.noise or buffer.step is None or not u or buffer.error > thresholds.ordinary(u):
        return buffer.noise
    scale = buffer.absolute / u
    return Noise(buffer.step, scale) if is_twins_roundoff(magnitude, scale, u) else None


def stays_somewhere(value: Value) -> bool:
    """Whether an element is about as large in the twin, and so has not shrunk as noise does.

    One huge operand sets the scale of the whole array, and then every true value looks like noise.
    """
    return bool(
        value.space.any(lambda x, hi: 2 * abs(x - hi) < abs(hi), value.widened(), value.truth().hi)
    )


def _converged_from(evidence: Evidence, u: float) -> float:
    """For the residual or gradient of an iteration that has settled: the size that it came from."""
    error, step, earlier = evidence.error, evidence.step, evidence.histories
    if error.relative <= thresholds.ordinary(u) or evidence.own.flushed:
        return 0.0
    if step.kind in (Kind.MULTIPLY, Kind.DIVIDE) or any(each.step is step for each in earlier):
        return 0.0  # a running sum that cancels is no residual
    turns = step.turns
    if turns.count >= _FEWEST_ROUNDS and any(each.upstream & turns.bit for each in earlier):
        # It feeds back on itself, has shrunk, and its operands have stopped moving.
        scale, moved = turns.peak, abs(turns.operand - turns.earlier_operand)
        is_still = moved <= min(scale, turns.operand) * DIED_AWAY**2
        has_died_away = is_still and error.magnitude < scale * DIED_AWAY
    elif step.kind is Kind.ADD and (left := max(map(_left_to_go, earlier), default=0.0)):
        scale = evidence.largest_operand()  # a residual of what the loop has found
        has_died_away = error.magnitude <= thresholds.NOISE_SLACK * min(u, left) * scale
    else:
        return 0.0
    return scale if has_died_away and error.absolute <= thresholds.NOISE_SLACK * u * scale else 0.0


def _left_to_go(history: History) -> float:
    is_dropped = history.absorbed and history.step and history.step.turns.count == 1  # since then
    return 0.0 if is_dropped else 1.0 if history.has_converged else history.last_move


def _adds_a_constant(evidence: Evidence) -> bool:
    if evidence.step.kind is Kind.ADD:
        return any(type(x) in (int, float) and x for x in evidence.constants())
    return evidence.step.kind is Kind.MOVE and evidence.error.magnitude > evidence.error.absolute


def _order(evidence: Evidence) -> float | None:
    """Return the power of the roundoff in the result; None where noise is divided by."""
    orders = [each.noise.order if each.noise else 0.0 for each in evidence.histories]
    call, kind = evidence.call, evidence.step.kind
    if kind is Kind.DIVIDE:
        divisor, pairs = call.operand(Use.DIVISOR), zip(evidence.operands, orders, strict=True)
        return None if any(order and x.source is divisor for x, order in pairs) else max(orders)
    if kind in (Kind.MULTIPLY, Kind.CONTRACTION):
        return sum(orders) * (2 if len(call.args) == 2 and call.args[0] is call.args[1] else 1)
    exponent = call.operand(Use.EXPONENT)
    degree = exponent if isinstance(exponent, int | float) else call.operator.operation.degree
    return max(orders) * degree if degree > 0 and kind is not Kind.LOG else None
