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
_ULPS = np.r_[1, np.random.default_rng(0).integers(1, 4, 250)] * 2.0
_SIGNS = np.random.default_rng(1).choice([-1.0, 1.0], 241)
# The perturbed copy is let go once the real run's error is this much larger than its drift.
_OUTGROWN = 2.0**10
_FEW = 4096  # doubtful elements, whose places are kept for a replay
_MULTIPLYING = (Kind.MULTIPLY, Kind.DIVIDE, Kind.PRODUCT, Kind.POWER, Kind.SOLVE)


def perturbed_result(evidence: Evidence, redo: Redo, followed: Twin | None) -> Twin | None:
    """`followed` is the step redone from perturbed operands, if it had any."""
    twin, space = evidence.twin, evidence.output.space
    if evidence.dtype.kind != "f" or space.dtype_name(twin.hi) != "float64":
        return followed
    if _cancels_inside(evidence):
        followed = redo.run(lambda x: _shaken(x, redo.double))[evidence.at]
    hi, lo = followed or twin
    lost = _lost_whole(evidence, Twin(hi, lo))
    if lost is not None and evidence.step.kind is Kind.ADD and followed:
        lost = lost & (_gaps(followed, twin, space.xp) == 0)  # a second move could undo the first
    if lost is None or not lost.any():
        return followed
    ulps, is_zero = _pattern(_ULPS, space, hi.shape) * lost, abs(hi) < _TINY
    # A logarithm is zero where its argument has rounded to one.
    floor = -FLOAT64_UNIT if evidence.step.operator.has(Trait.LOG_OF_SUM) else _TINY
    move = space.xp.where(lost & ~is_zero, _towards_truth(evidence, redo, hi), 0.0) * ulps
    hi = hi + floor * ulps * is_zero
    moved = Twin(hi + move * FLOAT64_UNIT) if lo is None else Twin(hi, lo + move * _FINEST)
    return moved.mapped(space.take)


def _towards_truth(evidence: Evidence, redo: Redo, hi: Block) -> Block:
    """A function saturates from within. A sum's low word has the sign of what it dropped."""
    if evidence.step.kind is not Kind.ADD or redo.double:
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
    size = xp.where(xp.isfinite(twin.hi), abs(twin.hi), 0.0).clip(evidence.error.typical, None)
    harmless = xp.maximum(size * 2 * COMPARABLE * max(output.dtype.unit, history.unit), seen / 2)
    if bool((doubtful := drift > harmless).any()):
        at = np.flatnonzero(doubtful) if xp is np and doubtful.sum() <= _FEW else None
        facts: Facts = {"drifts": True} | ({} if at is None else {"shape": output.shape, "at": at})
        evidence.step.has_drifted = True
        history.lost = Finding(origin, Cause.CANCELLATION, math.inf, facts)
    # Elementwise roundings can cancel one another later on, as in (1 + x) / 3 - 1 / 3.
    # A loop over scalars is spared that, since it would lose its short cut for good.
    is_spared = math.prod(output.shape) == 1 and evidence.step.turns.count > 2
    may_cancel = evidence.step.operator.operation.is_pointwise and not is_spared
    if is_kept := bool((drift > (0 if may_cancel else seen / _OUTGROWN)).any()):
        history.blind = origin
    return is_kept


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
    if value.dtype.kind != "f":
        return value.twin
    space, (hi, lo) = value.space, value.perturbed or value.twin or (value.widened(), None)
    ulps = _pattern(_ULPS, space, hi.shape) * _pattern(_SIGNS, space, hi.shape)
    move = space.xp.where(space.xp.isfinite(hi), hi, 0.0) * ulps
    if not is_double:
        return Twin(space.take(hi + move * FLOAT64_UNIT))
    return Twin(hi, space.take(move * _FINEST + (0 if lo is None else lo)))


def _cancels_inside(evidence: Evidence) -> bool:
    """Whether a kernel may have lost as much in the twin as in the real run."""
    step, unit = evidence.step, evidence.dtype.unit
    if step.kind is Kind.SOLVE:  # numpy solves float32 problems in float64
        return unit > FLOAT64_UNIT and evidence.own.relative <= 2 * unit
    operation = step.operator.operation
    may_add = step.kind is Kind.OTHER and not operation.is_pointwise and evidence.error.agrees
    is_sum = step.kind in (Kind.SUM, Kind.CONTRACTION)
    if not (is_sum or may_add) or operation.reference is Way.MOVED or evidence.at > 0:
        return False
    finer, factors = twin_unit(unit), evidence.factors()
    largest = math.prod(size for _, size in factors)
    if not factors or largest * finer * NOISE_SLACK <= unit * evidence.error.typical:
        return False
    return math.prod(_smallest(x) for x, _ in factors) < largest * finer * COMPARABLE


def _smallest(value: Value) -> float:
    size = abs(_wide(value))
    return float(value.space.xp.where(size > 0, size, math.inf).min())


def _wide(value: Value) -> Block:
    twin = value.perturbed or value.twin
    return twin.hi if twin else value.widened()


def _lost_whole(evidence: Evidence, result: Twin) -> Block | None:
    """Return where a twin has dropped a term, saturated or underflowed; None if it cannot."""
    step, space = evidence.step, evidence.output.space
    operation, saturates = step.operator.operation, step.operator.has(Trait.SATURATES)
    if step.kind in (Kind.CAST, Kind.MOVE) or not any(x.is_float for x in evidence.operands):
        return None
    is_sum = step.kind is Kind.ADD and operation.is_pointwise
    if not (is_sum or saturates or evidence.error.agrees):
        return None
    is_opaque = operation is UNKNOWN or operation.reference is Way.COMPOSED
    may_flush = saturates or step.kind in _MULTIPLYING
    may_flush |= is_opaque and step.kind is Kind.OTHER and not step.backward
    size = abs(result.hi)
    lost = size < _TINY if may_flush else (size > 0) & (size < _TINY)
    if saturates:
        first = abs(space.take(_wide(evidence.operands[0]))) if operation.is_pointwise else 1
        lost = lost | (size == 1) | (size == first)
    if not (is_sum or lost.any()):
        return None
    sizes = [space.cast(abs(space.take(_wide(x))), "float64") for x in evidence.operands]
    sizes += [abs(x) + 0 * size for x in evidence.numbers() if operation.is_pointwise]
    if is_sum:
        least = reduce(space.xp.minimum, sizes)
        last = size if result.lo is None else abs(result.lo)
        return (least > 0) & (least < last * FLOAT64_UNIT) & (size < math.inf)
    # What comes of a zero, a mask, or the 1 in log(1) is exact.
    for x in sizes:
        if operation.is_pointwise:
            lost = lost & (x > 0) & (x < math.inf) & ((x != 1) | (not saturates))
        elif x.shape == size.shape:
            lost = lost & (x < math.inf) & ((x > 0) | saturates)
        elif step.kind is Kind.PRODUCT:
            lost = lost & x.all()
    return lost
