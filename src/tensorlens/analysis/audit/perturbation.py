"""Estimate the twin's own error where it cannot be told from the real run's.

A twin loses as many digits as the real run, from more, so as a rule the gap between them bounds its
error too. That fails where both drop the same term: `1 + 1e-20`, `sigmoid(50)`, `exp(-900)`. There
a copy of the twin is moved by its last bit, and taken through the later steps for as long as it
says something new. If it drifts away from the twin, the twin is in doubt.
"""

from __future__ import annotations

import math
import sys
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from tensorlens.analysis.audit.errors import measure
from tensorlens.analysis.audit.evidence import Evidence
from tensorlens.analysis.audit.history import Cause, Facts, Finding, History
from tensorlens.analysis.audit.thresholds import COMPARABLE, FLOAT64_UNIT, NOISE_SLACK, twin_unit
from tensorlens.analysis.twin.redo import Redo
from tensorlens.arrays import Block
from tensorlens.arrays.spaces import Space
from tensorlens.arrays.values import Twin, Value
from tensorlens.operations.entry import UNKNOWN, Kind, Trait, Way

SHARES_THE_LOSS = "the reference loses the same digits, and could not be replayed more precisely"

_TINY, _FINEST = sys.float_info.min, twin_unit(FLOAT64_UNIT)
# Uneven, so that elements which have come out equal do not stay so.
_ULPS = np.r_[2, 1, 3, np.random.default_rng(0).integers(1, 4, 248)] * 2.0
_SIGNS = np.random.default_rng(1).choice([-1.0, 1.0], 241)
# The perturbed copy is let go once the real run's error is this much larger than its drift.
_OUTGROWN = 2.0**10
_NEARBY = 16  # steps
_FEW = 4096  # doubtful elements, whose places are kept for a replay
_MULTIPLYING = (Kind.MULTIPLY, Kind.DIVIDE, Kind.PRODUCT, Kind.POWER, Kind.SOLVE)


def perturbed_result(evidence: Evidence, redo: Redo, followed: Twin | None) -> Twin | None:
    """`followed` is the step redone from perturbed operands, if it had any."""
    twin, space = evidence.twin, evidence.output.space
    if is_hiding := evidence.output.is_float and _hides_a_term(evidence):
        followed = redo.run(lambda x: _shaken(x, redo.double))[evidence.at]
    if not evidence.output.is_float or space.dtype_name(twin.hi) != evidence.dtype.wide:
        return followed
    hi, lo = followed or twin
    lost = _lost_whole(evidence, Twin(hi, lo))
    if is_hiding and evidence.step.kind is not Kind.SOLVE:
        lost = _agreeing(evidence) & _has_terms(evidence, redo)
    if lost is not None and evidence.step.kind is Kind.ADD and followed:
        lost = lost & (_gaps(followed, twin, space.xp) == 0)  # a second move could undo the first
    if followed and evidence.error.agrees and evidence.step.kind in (Kind.LOG, Kind.ROOT):
        # The step has rounded the move away, and with it what the move stood for.
        gone = (
            (_gaps(followed, twin, space.xp) == 0) & (evidence.output.widened() == hi) & (hi != 0)
        )
        gone = gone & _moved(evidence) & space.xp.isfinite(hi)
        lost = gone if lost is None else lost | gone
    if lost is None or not lost.any():
        return followed
    evidence.step.drops_most |= 2 * int(lost.sum()) > math.prod(hi.shape)
    ulps, is_zero = _pattern(_ULPS, space, hi.shape) * lost, abs(hi) < _TINY
    # A logarithm is zero where its argument has rounded to one.
    floor = -FLOAT64_UNIT if evidence.step.operator.has(Trait.LOG_OF_SUM) else _TINY
    move = space.xp.where(lost & ~is_zero, _towards_truth(evidence, redo, hi), 0.0) * ulps
    hi = hi + floor * ulps * is_zero
    moved = Twin(hi + move * FLOAT64_UNIT) if lo is None else Twin(hi, lo + move * _FINEST)
    return moved.mapped(space.take)


def _has_terms(evidence: Evidence, redo: Redo) -> Block:
    """A sum of nothing but zeros is exact, as a point's distance from itself is."""
    if evidence.step.kind is not Kind.SUM or evidence.dtype.kind == "c" or evidence.twin.hi.all():
        return True
    sizes = redo.run(lambda x: Twin(x.space.take(abs(_wide(x)))) if x.dtype.kind == "f" else x.twin)
    found = sizes[evidence.at]
    return True if found is None else (found.hi != 0) | (evidence.twin.hi != 0)


def _moved(evidence: Evidence) -> Block:
    """Return where the first operand's perturbed twin differs from its twin."""
    value = evidence.operands[0]
    twin = value.truth()
    return _gaps(value.perturbed or twin, twin, value.space.xp) > 0


def _towards_truth(evidence: Evidence, redo: Redo, hi: Block) -> Block:
    """A function saturates from within. A sum's low word has the sign of what it dropped."""
    if evidence.step.kind is not Kind.ADD or redo.double or evidence.dtype.kind == "c":
        return -hi
    finer = replace(redo)
    finer.double = True
    found = finer.run(lambda x: x.perturbed or x.twin)[evidence.at]
    return (
        -hi
        if found is None or found.lo is None
        else abs(hi) * evidence.output.space.xp.sign(found.lo)
    )


def weigh(history: History, evidence: Evidence, perturbed: Twin) -> bool:
    """Put the twin in doubt if its copy has drifted away. Return whether to keep that copy."""
    output, twin, xp = evidence.output, evidence.twin, evidence.output.space.xp
    origin = next((each.blind for each in evidence.histories if each.blind), evidence.step)
    # A clamp may have cut off the drift, which is only an estimate, and not the truth.
    is_cut = evidence.step.kind is Kind.MOVE and evidence.step.operator.operation.is_pointwise
    if history.lost and "drifts" in history.lost.facts and not is_cut:
        history.lost = None
    if not output.is_float or evidence.step.kind is Kind.STEP:
        if bool((perturbed.hi != twin.hi).any()):
            origin.unchecked, origin.only_if_reached = SHARES_THE_LOSS, True
            history.unchecked |= {origin}
        return False
    drift, seen = _gaps(perturbed, twin, xp), _gaps(Twin(output.widened()), twin, xp)
    if doubt := _doubt(output, twin, drift, seen, evidence.error.typical, history):
        evidence.step.has_drifted = True
        history.lost = Finding(origin, Cause.CANCELLATION, math.inf, doubt)
    # Elementwise roundings can cancel one another later on, as in (1 + x) / 3 - 1 / 3.
    # A scalar is spared that after a while, or a loop would lose its short cut for good.
    history.blind_for = max(
        [each.blind_for + 1 for each in evidence.histories if each.blind], default=0
    )
    is_spared = math.prod(output.shape) == 1 and history.blind_for > _NEARBY
    is_apart = evidence.step.operator.operation.is_pointwise or evidence.step.kind is Kind.MOVE
    may_cancel = (is_apart or origin.drops_most) and not is_spared
    if is_kept := bool((drift > (0 if may_cancel else seen / _OUTGROWN)).any()):
        history.blind = origin
    return is_kept


def with_drift(value: Value, history: History) -> History:
    """A history belongs to a whole buffer, and one view may show just the part that drifts."""
    if not (value.perturbed and history.blind and value.is_float) or 0 in value.shape:
        return history
    twin, xp = value.truth(), value.space.xp
    drift, seen = _gaps(value.perturbed, twin, xp), _gaps(Twin(value.widened()), twin, xp)
    typical = measure(value, twin, whole_range=history.is_gradient).typical
    doubt = _doubt(value, twin, drift, seen, typical, history)
    lost = Finding(history.blind, Cause.CANCELLATION, math.inf, doubt)
    return replace(history, lost=lost) if doubt else history


def _doubt(
    value: Value, twin: Twin, drift: Block, seen: Block, typical: float, history: History
) -> Facts:
    """Say where the drift is more than both rounding and the error that was seen, if anywhere."""
    xp, u = value.space.xp, history.unit
    if history.noise:  # some of whose elements are zero by chance
        typical = max(typical, float(seen.max()))
    size = xp.where(xp.isfinite(twin.hi), abs(twin.hi), 0.0).clip(typical, None)
    doubtful = drift > xp.maximum(size * 2 * COMPARABLE * max(value.dtype.unit, u), seen / 2)
    if not (count := int(doubtful.sum())):
        return {}
    if xp is not np or count > _FEW:
        return {"drifts": True}
    return {"drifts": True, "shape": value.shape, "at": np.flatnonzero(doubtful)}


def _gaps(a: Twin, b: Twin, xp: Any) -> Block:
    """Zero between like NaNs or infinities, and infinite between unlike ones."""
    gap = abs(a.hi - b.hi + ((0 if a.lo is None else a.lo) - (0 if b.lo is None else b.lo)))
    if float(gap.max()) < math.inf:
        return gap
    is_same = (a.hi == b.hi) | (xp.isnan(a.hi) & xp.isnan(b.hi))
    return xp.where(xp.isnan(gap), xp.where(is_same, xp.zeros_like(gap), math.inf), gap)


def _pattern(values: np.ndarray, space: Space, shape: tuple[int, ...]) -> Block:
    return space.take(np.resize(values, tuple(shape)))


def _shaken(value: Value, is_double: bool) -> Twin | None:
    if not value.is_float:
        return value.twin
    space, (hi, lo) = value.space, value.perturbed or value.twin or (value.widened(), None)
    ulps = _pattern(_ULPS, space, hi.shape) * _pattern(_SIGNS, space, hi.shape)
    move = space.xp.where(space.xp.isfinite(hi), hi, 0.0) * ulps
    if not is_double:
        return Twin(space.take(hi + move * FLOAT64_UNIT))
    return Twin(hi, space.take(move * _FINEST + (0 if lo is None else lo)))


def _hides_a_term(evidence: Evidence) -> bool:
    """Whether a kernel may have lost as much in the twin as in the real run."""
    step, unit, agrees = evidence.step, evidence.dtype.unit, evidence.own.agrees
    if step.kind is Kind.SOLVE:  # numpy solves float32 problems in float64
        return unit > FLOAT64_UNIT and evidence.own.relative <= 2 * unit
    operation = step.operator.operation
    may_add = step.kind is Kind.OTHER and not operation.is_pointwise and agrees
    is_sum = step.kind in (Kind.SUM, Kind.CONTRACTION)
    if not (is_sum or may_add) or operation.reference is Way.MOVED or not evidence.is_first:
        return False
    finer, factors = twin_unit(unit), evidence.factors()
    largest = math.prod(size for _, size in factors)
    cancels = largest * finer * NOISE_SLACK > unit * evidence.error.typical
    if not factors or not (cancels or (agrees and _agrees_off_zero(evidence))):
        return False
    # The terms may be squares, as in a norm.
    spread = finer if len(factors) > 1 else math.sqrt(finer)
    return math.prod(_smallest(x) for x, _ in factors) < largest * spread * COMPARABLE


def _agrees_off_zero(evidence: Evidence) -> bool:
    return bool((_agreeing(evidence) & (evidence.twin.hi != 0)).any())


def _agreeing(evidence: Evidence) -> Block:
    """Return where a step seems not to have rounded at all."""
    (hi, lo), xp = evidence.local or evidence.twin, evidence.output.space.xp
    return (evidence.output.widened() == hi) & xp.isfinite(hi) & (lo is None or lo == 0)


def _smallest(value: Value) -> float:
    size = abs(_wide(value))
    return float(value.space.xp.where(size > 0, size, math.inf).min())


def _wide(value: Value) -> Block:
    twin = value.perturbed or value.twin
    return twin.hi if twin else value.widened()


def _lost_in_sum(evidence: Evidence, result: Twin) -> Block:
    """Return where a term is below the twin's last bit, in the real or the imaginary part."""
    space, wide = evidence.output.space, evidence.dtype.wide
    terms = [space.cast(space.take(_wide(x)), wide) for x in evidence.operands]
    terms += [x + 0 * result.hi for x in evidence.numbers()]

    def lost_in(part: str) -> Block:
        size = abs(getattr(result.hi, part))
        least = reduce(space.xp.minimum, (abs(getattr(x, part)) for x in terms), size + math.inf)
        low = None if result.lo is None else abs(getattr(result.lo, part))
        last = size if low is None else low + size * (_FINEST / FLOAT64_UNIT)
        return (least > 0) & (least < last * FLOAT64_UNIT) & (size < math.inf)

    return lost_in("real") | lost_in("imag") if evidence.dtype.kind == "c" else lost_in("real")


def _lost_whole(evidence: Evidence, result: Twin) -> Block | None:
    """Return where a twin has dropped a term, saturated or underflowed; None if it cannot."""
    step, space = evidence.step, evidence.output.space
    operation, saturates = step.operator.operation, step.operator.has(Trait.SATURATES)
    if step.kind is Kind.ADD and operation.is_pointwise:
        return _lost_in_sum(evidence, result)
    if step.kind in (Kind.CAST, Kind.MOVE) or not any(x.is_float for x in evidence.operands):
        return None
    if not (saturates or evidence.error.agrees) or step.operator.has(Trait.SPECTRUM):
        return None
    is_opaque = operation is UNKNOWN or operation.reference is Way.COMPOSED
    # A kernel's later results are kept for its gradient, as a loss keeps its count of targets.
    is_opaque &= step.kind is Kind.OTHER and not step.backward and evidence.is_first
    may_flush = saturates or is_opaque or step.kind in _MULTIPLYING
    size = abs(result.hi)
    lost = size < _TINY if may_flush else (size > 0) & (size < _TINY)
    if is_opaque:
        lost = lost | (size == 1)
    elif step.operator.has(Trait.LOG_OF_SUM):
        lost = lost | _agreeing(evidence)
    elif saturates:
        first = abs(space.take(_wide(evidence.operands[0]))) if operation.is_pointwise else 1
        lost = lost | (size == 1) | (size == first)
    if not lost.any():
        return None
    sizes = [space.cast(abs(space.take(_wide(x))), "float64") for x in evidence.operands]
    sizes += [abs(x) + 0 * size for x in evidence.numbers() if operation.is_pointwise]
    # What comes of a zero, a mask, or the 1 in log(1) is exact.
    for x in sizes:
        if operation.is_pointwise:
            lost = lost & (x > 0) & (x < math.inf) & ((x != 1) | (not saturates))
        elif x.shape == size.shape:
            lost = lost & (x < math.inf) & ((x > 0) & ((x != 1) | (not is_opaque)) | saturates)
        elif step.kind is Kind.PRODUCT:
            lost = lost & x.all()
    return lost
