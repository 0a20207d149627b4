"""Estimate the twin's own error where it cannot be told from the real run's.

A twin loses as many digits as the real run, from more, so as a rule the gap between them bounds its
error too. That fails where both drop the same term: `1 + 1e-20`, `sigmoid(50)`, `exp(-900)`. There
a copy of the twin is moved by its last bit, and taken through the later steps for as long as it
says something new. If it drifts away from the twin, the twin is in doubt.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tensorlens.analysis.audit.distance import measure
from tensorlens.analysis.audit.evidence import Evidence, Figures
from tensorlens.analysis.audit.history import Cause, Facts, Finding, History
from tensorlens.analysis.audit.scales import Scale, typical_magnitude
from tensorlens.analysis.audit.thresholds import COMPARABLE, FLOAT64_UNIT, NOISE_SLACK, twin_unit
from tensorlens.analysis.audit.twins import Twins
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


def foresee(follow: Callable[[], Twins], evidence: Evidence) -> Figures:
    """Queue on a device the test that `perturbed_result` is sure to make."""
    step = evidence.step
    if not _has_wide_twin(evidence):
        return {}
    if step.kind is Kind.ADD and step.operator.operation.is_pointwise:
        lost = _lost_in_sum(evidence, follow()[evidence.at] or evidence.twin)
        return {} if lost is None else {_lost_whole: [lost.any()]}
    if step.operator.has(Trait.SATURATES) and any(x.is_float for x in evidence.operands):
        return {_lost_whole: [_at_a_limit(evidence, follow()[evidence.at] or evidence.twin).any()]}
    return {}


def _has_wide_twin(evidence: Evidence) -> bool:
    output = evidence.output
    return output.is_float and output.space.dtype_name(evidence.twin.hi) == output.dtype.wide


def perturbed_result(evidence: Evidence, redo: Redo, follow: Callable[[], Twins]) -> Twin | None:
    """`follow` gives the step redone from perturbed operands, if it had any."""
    twin, space, kind = evidence.twin, evidence.output.space, evidence.step.kind
    if is_hiding := evidence.output.is_float and _hides_a_term(evidence):
        followed = redo.run(lambda x: _shaken(x, redo.double))[evidence.at]
    else:
        followed = follow()[evidence.at]
    if not _has_wide_twin(evidence):
        return followed
    if is_hiding and kind is not Kind.SOLVE:
        lost = _agreeing(evidence) & _has_terms(evidence, redo)
    else:
        lost = _lost_whole(evidence, followed or twin)
    if followed and lost is not None and kind is Kind.ADD:
        lost = lost & _unmoved(followed, twin, space)  # a second move could undo the first
    if followed and evidence.error.agrees and kind in (Kind.LOG, Kind.ROOT):
        # The step has rounded the move away, and with it what the move stood for.
        hi, given = followed.hi, evidence.operands[0]
        gone = _unmoved(followed, twin, space) & (evidence.output.widened() == hi) & (hi != 0)
        was_moved = ~_unmoved(given.perturbed or given.truth(), given.truth(), given.space)
        gone = gone & was_moved & space.xp.isfinite(hi)
        lost = gone if lost is None else lost | gone
    if lost is None or not lost.any():
        return followed
    return _moved(evidence, redo, followed or twin, space.take(lost))


def _moved(evidence: Evidence, redo: Redo, result: Twin, lost: Block) -> Twin:
    """Return a copy with the lost elements moved. As a rule they are few, so it picks them out."""
    step, space, xp = evidence.step, evidence.output.space, evidence.output.space.xp
    shape, count = evidence.output.shape, 0
    is_spare = xp is np and result is not evidence.twin and result.lo is None
    is_spare = is_spare and result.hi.flags.writeable and redo.has_made(result, space)
    moved = result if is_spare else result.mapped(space.copy)
    # A logarithm is zero where its argument has rounded to one.
    floor = -FLOAT64_UNIT if step.operator.has(Trait.LOG_OF_SUM) else _TINY
    is_whole = step.kind is Kind.ADD and not redo.can_pick  # and is redone at once
    for rows, start in [(..., 0)] if is_whole else space.slabs(shape):
        if not space.may_have_any(chosen := lost[rows]):
            continue
        pick = partial(_picked, space, shape, rows, chosen)
        places, hi = start + xp.nonzero(chosen.reshape(-1))[0], pick(result.hi)
        ulps, is_zero = space.take(_ULPS)[places % len(_ULPS)], abs(hi) < _TINY
        move = xp.where(is_zero, 0.0, _towards_truth(evidence, redo, hi, pick)) * ulps
        hi, count = hi + floor * ulps * is_zero, count + len(places)
        moved.hi[rows][chosen] = hi + move * FLOAT64_UNIT if moved.lo is None else hi
        if moved.lo is not None:
            moved.lo[rows][chosen] += move * _FINEST
    step.drops_most |= 2 * count > math.prod(shape)
    return moved


def _picked(space: Space, shape: tuple[int, ...], rows: Any, chosen: Block, word: Block) -> Block:
    return space.xp.broadcast_to(word, shape)[rows][chosen]


def _has_terms(evidence: Evidence, redo: Redo) -> Block:
    """A sum of nothing but zeros is exact, as a point's distance from itself is."""
    adds = evidence.step.kind is Kind.SUM or evidence.step.operator.has(Trait.SCATTERS_SUMS)
    if not adds or evidence.dtype.kind == "c" or evidence.error.smallest:
        return True
    sizes = redo.run(lambda x: Twin(x.space.take(abs(_wide(x)))) if x.dtype.kind == "f" else x.twin)
    found = sizes[evidence.at]
    return True if found is None else (found.hi != 0) | (evidence.twin.hi != 0)


def _unmoved(perturbed: Twin, twin: Twin, space: Space) -> Block:
    return space.blockwise(lambda *words: _gaps(space, *words) == 0, *perturbed, *twin)


def _towards_truth(
    evidence: Evidence, redo: Redo, hi: Block, pick: Callable[[Block], Block]
) -> Block:
    """A function saturates from within. A sum's low word has the sign of what it dropped."""
    if evidence.step.kind is not Kind.ADD or redo.double or evidence.dtype.kind == "c":
        return -hi
    is_picked = redo.can_pick and evidence.output.shape
    finer = redo.picked(pick) if is_picked else replace(redo)
    finer.double = True
    found = finer.run(lambda x: x.perturbed or x.twin)[evidence.at]
    if found is None or found.lo is None:
        return -hi
    return abs(hi) * evidence.output.space.xp.sign(found.lo if is_picked else pick(found.lo))


def weigh(history: History, evidence: Evidence, perturbed: Twin) -> bool:
    """Put the twin in doubt if its copy has drifted away. Return whether to keep that copy."""
    output, twin = evidence.output, evidence.twin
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
    # Elementwise roundings can cancel one another later on, as in (1 + x) / 3 - 1 / 3.
    # A scalar is spared that after a while, or a loop would lose its short cut for good.
    history.blind_for = max(
        [each.blind_for + 1 for each in evidence.histories if each.blind], default=0
    )
    is_spared = math.prod(output.shape) == 1 and history.blind_for > _NEARBY
    is_apart = evidence.step.operator.operation.is_pointwise or evidence.step.kind is Kind.MOVE
    may_cancel = (is_apart or origin.drops_most) and not is_spared
    drift = _Drift(output, twin, perturbed)
    is_kept, doubt = drift.judged(evidence.error.typical, history, may_cancel)
    if doubt:
        evidence.step.has_drifted = True
        history.lost = Finding(origin, Cause.CANCELLATION, math.inf, doubt)
    if is_kept:
        history.blind = origin
    return is_kept


def with_drift(value: Value, history: History) -> History:
    """A history belongs to a whole buffer, and one view may show just the part that drifts."""
    if not (value.perturbed and history.blind and value.is_float) or 0 in value.shape:
        return history
    twin = value.truth()
    if math.prod(value.shape) == 1:
        typical = measure(value, twin).typical
    else:
        typical = typical_magnitude(value, twin, Scale(whole_range=history.is_gradient))
    _, doubt = _Drift(value, twin, value.perturbed).judged(typical, history, True)
    lost = Finding(history.blind, Cause.CANCELLATION, math.inf, doubt)
    return replace(history, lost=lost) if doubt else history


class _Drift(NamedTuple):
    """How far a perturbed copy has come from its twin, beside the error that was seen."""

    value: Value
    twin: Twin
    perturbed: Twin

    def judged(self, typical: float, history: History, may_cancel: bool) -> tuple[bool, Facts]:
        """Return whether it counts, and where it is more than both rounding and that error."""
        value, space, xp = self.value, self.value.space, self.value.space.xp
        if history.noise:  # some of whose elements are zero by chance
            typical = max(typical, float(_gaps(space, value.widened(), None, *self.twin).max()))
        unit = max(value.dtype.unit, history.unit)

        def counts(real: Block, hi: Block, lo: Block, moved: Block, low: Block) -> Block:
            drift = _gaps(space, moved, low, hi, lo)
            if may_cancel:
                return drift > 0
            if not space.may_have_any(has_moved := drift > 0):
                return has_moved
            seen = _gaps(space, space.cast(real, value.dtype.wide), None, hi, lo)
            return drift > seen / _OUTGROWN

        def is_doubtful(real: Block, hi: Block, lo: Block, moved: Block, low: Block) -> Block:
            drift = _gaps(space, moved, low, hi, lo)
            if not space.may_have_any(is_large := drift > typical * COMPARABLE * unit):
                return is_large
            seen = _gaps(space, space.cast(real, value.dtype.wide), None, hi, lo)
            size = xp.where(xp.isfinite(hi), abs(hi), 0.0).clip(typical, None)
            return drift > xp.maximum(size * 2 * COMPARABLE * unit, seen / 2)

        arrays = value.real, *self.twin, *self.perturbed
        if not space.may_have_any(does_count := space.any(counts, *arrays)):
            return False, {}  # and a drift too small to count raises no doubt
        doubtful = space.blockwise(is_doubtful, *arrays)
        count, is_kept = space.fetch([xp.count_nonzero(doubtful), does_count])
        if not count or xp is not np or count > _FEW:
            return bool(is_kept), {"drifts": True} if count else {}
        return bool(is_kept), {"drifts": True, "shape": value.shape, "at": np.flatnonzero(doubtful)}


def _gaps(space: Space, a: Block, a_lo: Block | None, b: Block, b_lo: Block | None) -> Block:
    """Zero between like NaNs or infinities, and infinite between unlike ones."""
    gap, xp = a - b, space.xp
    if a_lo is not None or b_lo is not None:
        gap = gap + ((0 if a_lo is None else a_lo) - (0 if b_lo is None else b_lo))
    is_own = type(gap) is np.ndarray and gap.dtype.kind == "f"
    gap = np.abs(gap, out=gap) if is_own else abs(gap)
    if not space.may_have_any(is_nan := xp.isnan(gap)):
        return gap
    is_same = (a == b) | (xp.isnan(a) & xp.isnan(b))
    return xp.where(is_nan, xp.where(is_same, xp.zeros_like(gap), math.inf), gap)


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
    is_plain = len(factors) > 1 or step.operator.has(Trait.SCATTERS_SUMS)
    spread = finer if is_plain else math.sqrt(finer)
    least = evidence.redo.space.fetch([_smallest(x) for x, _ in factors])
    return math.prod(least) < largest * spread * COMPARABLE


def _agrees_off_zero(evidence: Evidence) -> bool:
    def agrees(real: Block, hi: Block, lo: Block | None, twin: Block) -> Block:
        return _is_equal(evidence, real, hi, lo) & (twin != 0)

    words = evidence.output.real, *(evidence.local or evidence.twin), evidence.twin.hi
    return bool(evidence.output.space.any(agrees, *words))


def _agreeing(evidence: Evidence) -> Block:
    """Return where a step seems not to have rounded at all."""
    words = evidence.output.real, *(evidence.local or evidence.twin)
    return evidence.output.space.blockwise(partial(_is_equal, evidence), *words)


def _is_equal(evidence: Evidence, real: Block, hi: Block, lo: Block | None) -> Block:
    space = evidence.output.space
    is_equal = (space.cast(real, evidence.dtype.wide) == hi) & space.xp.isfinite(hi)
    return is_equal if lo is None else is_equal & (lo == 0)


def _smallest(value: Value) -> Block:
    size = abs(_wide(value))
    return value.space.xp.where(size > 0, size, math.inf).min()


def _wide(value: Value) -> Block:
    twin = value.perturbed or value.twin
    return twin.hi if twin else value.widened()


def _lost_in_sum(evidence: Evidence, result: Twin, largest: float = math.inf) -> Block | None:
    """Return where a term is below the twin's last bit, in the real or the imaginary part.

    `largest` bounds the result, which as a rule shows at once that no term is.
    """
    space, wide, numbers = evidence.output.space, evidence.dtype.wide, evidence.numbers()
    xp = space.xp
    terms = [space.cast(space.take(_wide(x)), wide) for x in evidence.operands]
    if xp is np and evidence.dtype.kind == "f":
        if largest == math.inf:
            largest = max(result.hi.max(), -result.hi.min())
        bound = largest * FLOAT64_UNIT
        is_clear = bound < math.inf and not any(0 < abs(x) < bound for x in numbers)
        if is_clear and not any(space.any(partial(_is_below, bound), x) for x in terms):
            return None

    def lost_in(part: str, hi: Block, lo: Block | None, *terms: Block) -> Block:
        size = abs(getattr(hi, part))
        sizes = [abs(getattr(x, part)) for x in terms]
        sizes += [xp.full_like(size, float(abs(getattr(x, part)))) for x in numbers]
        least = reduce(xp.minimum, sizes) if sizes else size + math.inf
        last = size if lo is None else abs(getattr(lo, part)) + size * (_FINEST / FLOAT64_UNIT)
        return (least > 0) & (least < last * FLOAT64_UNIT) & (size < math.inf)

    lost = space.blockwise(partial(lost_in, "real"), *result, *terms)
    if evidence.dtype.kind == "c":
        lost = lost | space.blockwise(partial(lost_in, "imag"), *result, *terms)
    return lost


def _is_below(bound: float, x: Block) -> Block:
    return (abs(x) < bound) & (x != 0)


def _is_opaque(evidence: Evidence) -> bool:
    """A kernel's later results are kept for its gradient, as a loss keeps its count of targets."""
    step, operation = evidence.step, evidence.step.operator.operation
    is_unknown = operation is UNKNOWN or operation.reference is Way.COMPOSED
    return is_unknown and step.kind is Kind.OTHER and not step.backward and evidence.is_first


def _at_a_limit(evidence: Evidence, result: Twin) -> Block:
    """Return where a twin has a value that saturation or underflow would leave."""
    operator, space, is_opaque = evidence.step.operator, evidence.output.space, _is_opaque(evidence)
    saturates, is_log = operator.has(Trait.SATURATES), operator.has(Trait.LOG_OF_SUM)
    may_flush = saturates or is_opaque or operator.kind in _MULTIPLYING
    has_ones = is_opaque or (saturates and not is_log)
    is_pointwise = has_ones and not is_opaque and operator.operation.is_pointwise

    def is_at_one(hi: Block, first: Block | None) -> Block:
        size = abs(hi)
        found = size < _TINY if may_flush else (size > 0) & (size < _TINY)
        found = found | (size == 1) if has_ones else found
        return found if first is None else found | (size == abs(first))

    first = space.take(_wide(evidence.operands[0])) if is_pointwise else None
    found = space.blockwise(is_at_one, result.hi, first)
    return found | _agreeing(evidence) if is_log and not is_opaque else found


def _lost_whole(evidence: Evidence, result: Twin) -> Block | None:
    """Return where a twin has dropped a term, saturated or underflowed; None if nowhere."""
    step, space, error = evidence.step, evidence.output.space, evidence.error
    operation, is_measured = step.operator.operation, result is evidence.twin
    if evidence.known.get(_lost_whole) == [0]:
        return None
    if step.kind is Kind.ADD and operation.is_pointwise:
        return _lost_in_sum(evidence, result, error.magnitude if is_measured else math.inf)
    saturates = Trait.SATURATES in operation.traits
    if not (saturates or error.agrees) or Trait.SPECTRUM in operation.traits:
        return None
    if step.kind in (Kind.CAST, Kind.MOVE) or not any(x.is_float for x in evidence.operands):
        return None
    is_opaque = _is_opaque(evidence)
    if is_measured and error.smallest >= _TINY and not (saturates or is_opaque):
        return None
    if not space.may_have_any(lost := _at_a_limit(evidence, result)):
        return None

    # What comes of a zero, a mask, or the 1 in log(1) is exact.
    def is_inexact(word: Block) -> Block:
        is_mask = space.dtype_name(word) == "bool"  # a device has no `abs` for one
        x = space.cast(word if is_mask else abs(word), "float64")
        if operation.is_pointwise:
            return (x > 0) & (x < math.inf) & ((x != 1) | (not saturates))
        return (x < math.inf) & ((x > 0) & ((x != 1) | (not is_opaque)) | saturates)

    if operation.is_pointwise and not all(
        0 < abs(x) < math.inf and not (saturates and abs(x) == 1) for x in evidence.numbers()
    ):
        return None
    for each in evidence.operands:
        if operation.is_pointwise or each.shape == tuple(result.hi.shape):
            lost = lost & space.blockwise(is_inexact, space.take(_wide(each)))
        elif step.kind is Kind.PRODUCT:
            lost = lost & space.take(_wide(each)).all()
    return lost
