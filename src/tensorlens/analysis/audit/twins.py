"""Redo a step from its operands' twins, following the real run wherever that chose a branch."""

from __future__ import annotations

import sys
from operator import attrgetter

from tensorlens.analysis.audit import thresholds
from tensorlens.analysis.audit.history import Cause, Finding, History
from tensorlens.analysis.audit.operands import Operands
from tensorlens.analysis.twin.redo import Redo
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.faults import tolerate
from tensorlens.operations.entry import Kind, Trait, Use

Twins = list[Twin | None]

_PERTURBED = attrgetter("perturbed")


def twins_of(redo: Redo, operands: Operands) -> tuple[Twins, Finding | None]:
    """Return the twins, and the flip that gives the twin another shape if there is one."""
    follows_real = _branch_operands(redo, operands)

    def choose(value: Value) -> Twin | None:
        return None if id(value.source) in follows_real else value.twin

    try:
        twins = redo.run(choose)
    except (MemoryError, NotImplementedError):
        raise
    except Exception as error:
        tolerate(error)
        if not operands.has_twin:
            raise
        return _with_real_choices(redo, operands)
    if follows_real and redo.call.operator.has(Trait.TIES):
        return [_with_real_ties(*each) for each in zip(twins, redo.outputs, strict=True)], None
    if redo.call.operator.has(Trait.FILLS_LIMITS):
        return [_with_real_limits(*each) for each in zip(twins, redo.outputs, strict=True)], None
    return twins, None


def perturbed_twins(redo: Redo, operands: Operands) -> Twins:
    """Redo a step from the perturbed twins that its operands have."""
    if not any(map(_PERTURBED, operands.carried)):
        return [None] * len(redo.outputs)
    real = _branch_operands(redo, operands)
    return redo.run(lambda x: None if id(x.source) in real else x.perturbed or x.twin)


def _branch_operands(redo: Redo, operands: Operands) -> set[int]:
    call, operator = redo.call, redo.call.operator
    if operator.has(Trait.TIES) and all(map(_flips_only_at_a_tie, operands.histories)):
        return set(operands.values)
    if not call.backward:
        if redo.wants_floats and operator.kind is not Kind.STEP:
            return set()
        pairs = zip(operands.carried, operands.histories, strict=True)
        return {id(x.source) for x, history in pairs if _is_as_meant(x, history)}
    # At a kink either gradient is right. The pivots of a factorisation are no such choice.
    chosen = {
        id(x.source) for x in operands.carried if not x.is_float and not operator.has(Trait.PIVOTS)
    }
    if operator.has(Use.BRANCH):
        chosen.add(id(call.operand(Use.BRANCH)))
    return chosen


def _is_as_meant(value: Value, history: History) -> bool:
    """`0.7 * 120` rounds to 84, and is below it only because Python's 0.7 is below 0.7."""
    is_product = history.step is not None and history.step.kind is not Kind.ADD
    is_nearest = history.error <= history.unit == thresholds.FLOAT64_UNIT
    is_plain = not (history.noise or history.blind or history.absorbed)
    return value.is_float and not value.shape and is_product and is_nearest and is_plain


def _flips_only_at_a_tie(history: History) -> bool:
    keeps_units = history.absolute < 1 / 4 or history.narrowing is None
    return keeps_units and history.error <= thresholds.ordinary(history.coarsest_unit)


def _with_real_ties(twin: Twin | None, output: Value | None) -> Twin | None:
    """Rounding to decimals multiplies first, and that product's own rounding can break a tie."""
    if twin is None or output is None or output.dtype.kind != "f":
        return twin
    real, space = output.widened(), output.space
    flipped = abs(twin.hi - real) > thresholds.COMPARABLE * output.dtype.unit * abs(real)
    hi = space.take(space.xp.where(flipped, real, twin.hi))
    return Twin(hi, None if twin.lo is None else space.take(space.xp.where(flipped, 0.0, twin.lo)))


def _with_real_limits(twin: Twin | None, output: Value | None) -> Twin | None:
    if twin is None or output is None or output.dtype.kind != "f":
        return twin
    space, is_filled = output.space, abs(twin.hi) == sys.float_info.max
    return Twin(space.take(space.xp.where(is_filled, output.widened(), twin.hi)), twin.lo)


def _with_real_choices(redo: Redo, operands: Operands) -> tuple[Twins, Finding | None]:
    """A mask that flips changes the shape, and a twin that turned complex may not be accepted."""
    pairs = zip(operands.carried, operands.histories, strict=True)
    flip = next((history.origin for x, history in pairs if x.twin and not x.is_float), None)
    try:
        return redo.run(_real_part_of_floats), flip
    except Exception as error:
        tolerate(error)
        if not redo.call.operator.has(Trait.SHAPED_BY_VALUES):
            raise
        return redo.run(lambda _: None), flip or Finding(operands.step, Cause.DISCONTINUITY, 1.0)


def _real_part_of_floats(value: Value) -> Twin | None:
    if value.twin is None or not value.is_float:
        return None
    return Twin(value.twin.hi.real, value.twin.lo) if value.dtype.kind == "f" else value.twin
