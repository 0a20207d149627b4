"""Redo a step from its operands' twins, following the real run wherever that chose a branch."""

from __future__ import annotations

import math

from tensorlens.analysis.audit import thresholds
from tensorlens.analysis.audit.history import Cause, Finding, History
from tensorlens.analysis.audit.operands import Operands
from tensorlens.analysis.twin.redo import Choose, Redo
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.faults import tolerate
from tensorlens.operations.entry import Kind, Trait, Use

Twins = list[Twin | None]

# Up to this many elements, a step that dropped a term is redone in double words.
_SMALL = 1024
_CAN_ABSORB = (Kind.ADD, Kind.EXP, Kind.ROOT, Kind.OTHER)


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
    if not redo.double and _may_have_lost_a_term(redo, operands, twins):
        return _in_double_words(redo, choose) or twins, None
    return twins, None


def _branch_operands(redo: Redo, operands: Operands) -> set[int]:
    call, operator = redo.call, redo.call.operator
    if operator.has(Trait.TIES) and all(map(_flips_only_at_a_tie, operands.histories)):
        return set(operands.values)
    if not call.backward:
        return set()
    # At a kink either gradient is right. The pivots of a factorisation are no such choice.
    chosen = {
        id(x.source) for x in operands.carried if not x.is_float and not operator.has(Trait.PIVOTS)
    }
    if operator.has(Use.BRANCH):
        chosen.add(id(call.operand(Use.BRANCH)))
    return chosen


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


def _may_have_lost_a_term(redo: Redo, operands: Operands, twins: Twins) -> bool:
    """Whether the real step dropped a small term whole, as `1 + x` and `cos(x)` can."""
    output, twin, kind = redo.outputs[0], twins[0], operands.step.kind
    if output is None or twin is None or output.dtype.kind != "f" or kind not in _CAN_ABSORB:
        return False
    if math.prod(output.shape) > _SMALL or operands.step.backward:
        return False
    if (output.widened() == twin.hi).all():
        return True
    addends = [x for x in operands.carried if kind is Kind.ADD and x.shape in ((), output.shape)]
    return bool(addends) and any(
        bool(((output.widened() == each) & (twin.hi != each)).any())
        for each in (*(x.widened() for x in addends if x.is_float), *_literals(redo))
    )


def _literals(redo: Redo) -> list[float]:
    return [each for each in redo.call.args if type(each) in (int, float)]


def _in_double_words(redo: Redo, choose: Choose) -> Twins | None:
    """float64 may keep few of that term's digits, or none. Return the twins if it lost any."""
    redo.double = True
    twins = redo.run(choose)
    redo.double = bool(twins[0] and twins[0].lo is not None and twins[0].lo.any())
    return twins if redo.double else None
