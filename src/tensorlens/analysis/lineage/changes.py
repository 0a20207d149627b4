"""The trail of one result of one step."""

from __future__ import annotations

from dataclasses import dataclass, replace
from operator import setitem

import numpy as np

from tensorlens.analysis.lineage import calls
from tensorlens.analysis.lineage.held import Held, converter_of, hold, run_on_copies
from tensorlens.analysis.lineage.losses import can_lose, largest_change
from tensorlens.analysis.lineage.operands import Operand, only_copies
from tensorlens.analysis.lineage.trails import Change, Decider, Occasion, Origin, Trail, followed
from tensorlens.arrays import Block, registry
from tensorlens.arrays.backend import Engine, Intent
from tensorlens.core.dtypes import DType
from tensorlens.core.faults import tolerate
from tensorlens.core.quiet import Quiet
from tensorlens.operations.calls import Call, Role
from tensorlens.operations.entry import INTEGER_ARITHMETIC, Kind, Trait, Use

_ELEMENTWISE = (Kind.ADD, Kind.MULTIPLY, Kind.DIVIDE, Kind.POWER)
_KEEPS_INTEGERS = INTEGER_ARITHMETIC | {Kind.MOVE, Kind.DIVIDE, Kind.STEP}
_UNSEEN = (Role.OPAQUE, Role.WHOLE, Role.ESCAPE)
_Why = tuple[Occasion, Decider | None]


@dataclass(slots=True)
class Flow:
    """A call, and the operands whose values flow into its result."""

    call: Call
    operands: list[Operand]
    fills: list[Operand]
    wide: list[Block] | None = None  # its results when run in its widest operand's dtype

    def is_narrowing(self, result: DType) -> bool:
        """Whether it computes, on floats that are wider than its result."""
        return not only_copies(self.call.operator) and any(
            not each.is_weak and _has_wider_parts(each.held.dtype, result) for each in self.operands
        )

    def run_wide(self) -> None:
        """Run the step again on wide copies. Call this before it overwrites an operand."""
        call, self.wide = self.call, []  # with none, the loss is reported as not measured
        floats = [x.held.dtype for x in self.operands if x.held.dtype.format and not x.is_weak]
        widest = min(floats, key=lambda dtype: (dtype.unit, dtype.kind != "c"))

        def widened(engine: Engine, held: Held) -> Block:
            return engine.converted(held.source, (widest if held.dtype.format else held.dtype).name)

        if call.role is Role.PURE and call.func is not None:
            kwargs = {key: value for key, value in call.kwargs.items() if key != "dtype"}
            self.wide = run_on_copies(call.func, call.args, kwargs, widened) or []


def trail_of(flow: Flow, result: Held, position: int, is_written: bool) -> Trail:
    """`position` counts the step's results. One that `is_written` existed before."""
    trail = _of_operands(flow, result, position, is_written)
    for fill in flow.fills:
        filled = _of_fill(flow, fill, result, is_written)
        if filled and followed([trail, filled]) is filled:
            is_whole = flow.call.operator.has(Use.LIKE) or flow.call.narrowed
            is_part = bool(flow.operands) and not is_whole
            trail = replace(filled, is_partial=filled.is_partial or is_part)
    return _collected(flow, result, trail) if _collects_unseen(flow, result) else trail


def _of_fill(flow: Flow, fill: Operand, result: Held, is_written: bool) -> Trail | None:
    trail: Trail | None = fill.trail if fill.trail.has_changed else None
    if fill.held.dtype != result.dtype:
        change = _change(flow, fill, result, 0, is_written)
        if change.loss or trail or (fill.held.shape and fill.held.dtype.format):
            trail = fill.trail.then(change)
    if trail is None or 0 in result.shape:
        return None
    try:
        engine = registry.engine(flow.call.operator.library)
        return None if engine.fills_nothing(flow.call, result.shape) else trail
    except Exception as error:  # a mask without values
        tolerate(error)
        return None


def _collects_unseen(flow: Flow, result: Held) -> bool:
    if flow.fills or result.dtype.kind == "b" or result.dtype.part == "float64":
        return False
    is_vectorized = flow.call.written and isinstance(flow.call.written.func, np.vectorize)
    return bool(is_vectorized) or flow.call.operator.has(Trait.COLLECTS)


def _collected(flow: Flow, result: Held, trail: Trail) -> Trail:
    """Add the conversion of values that were never seen, unless the trail ends in it already."""
    site, dtype, device = flow.call.site, result.dtype.name, result.device
    name = flow.call.operator.name if flow.call.operator.has(Trait.COLLECTS) else "vectorize"
    if not trail.has_changed:
        trail = next((x.trail for x in flow.operands if x.held.dtype.format), trail)
    elif (last := trail.changes[-1]).cause is Occasion.UNSEEN and last.site == site:
        return trail
    return trail.then(Change(name, site, trail.dtype, dtype, device, device, Occasion.UNSEEN, None))


def _of_operands(flow: Flow, result: Held, position: int, is_written: bool) -> Trail:
    call, operator = flow.call, flow.call.operator
    if operator.has(Use.LIKE):
        return _inherited(flow, result)
    trails, changed = [], []
    for operand in _carried(flow, result, position):
        held, trail = operand.held, operand.trail
        is_same = held.dtype.name == result.dtype.name
        if is_same and (held.device == result.device or not only_copies(operator)):
            trails += [trail] if trail.has_changed or not operand.is_weak else []
            continue
        change = _change(flow, operand, result, position, is_written)
        if change.loss or not _is_incidental(flow, operand, result):
            changed.append(trail.then(change))
    if not trails and not changed:
        return _new(call, result)
    # One promotion sets off others, and the first of them is the one to show.
    promoted = [x for x in trails if x.changes and x.changes[-1].cause is Occasion.PROMOTION]
    trail = followed(promoted + changed + trails)
    return replace(trail, unseen=operator.name) if call.role in _UNSEEN else trail


def _new(call: Call, result: Held) -> Trail:
    name = calls.step_name(call)
    return Trail(Origin(result.dtype.name, result.device, name, call.site))


def _inherited(flow: Flow, result: Held) -> Trail:
    """The model's values do not come along, so neither do its losses."""
    call, dtype, device = flow.call, result.dtype.name, result.device
    name = call.operator.name
    trail, model = _new(call, result), flow.operands[0] if flow.operands else None
    if model is None or model.held.dtype.name != dtype or calls.names_a_dtype(call):
        return trail
    if call.backward or calls.call_name(call) not in (name, ""):
        return trail  # a library's own scratch space
    decider = Decider(calls.operand_text(call, model.held.source), model.trail.latest)
    change = Change(name, call.site, dtype, dtype, device, device, Occasion.INHERITED)
    return trail.then(replace(change, decider=decider, layer=call.layer))


def _carried(flow: Flow, result: Held, position: int) -> list[Operand]:
    """Leave out what only steers the step, and all operands of a count, an index or a mask."""
    operator, operands, role = flow.call.operator, flow.operands, flow.call.role
    if role is Role.SOURCE or (role is Role.RANDOM and flow.call.mutates):
        return []
    if operator.has(Trait.ONE_RESULT_EACH):
        return [each for each in operands if each.key == position]
    if operator.has(Trait.GIVES_INDICES):  # which may come as floats
        return []
    if only_copies(operator):
        return operands
    if any(not each.is_weak for each in operands):
        operands = [each for each in operands if not each.is_weak or each.trail.loss]
    dtype, kind = result.dtype, operator.kind
    same = [each for each in operands if each.held.dtype.name == dtype.name]
    if role is Role.RANDOM or dtype.kind == "b":
        return [each for each in same if each.held.shape]
    if dtype.kind == "i":
        if position or (operator.has(Trait.SHAPED_BY_VALUES) and kind is not Kind.MOVE):
            return []
        whole = [each for each in operands if not each.held.dtype.format]
        return whole if kind in _KEEPS_INTEGERS else same
    floats = [each for each in operands if each.held.dtype.format]
    if kind in _ELEMENTWISE or (not floats and role is Role.PURE):
        return operands
    return floats


def _is_incidental(flow: Flow, operand: Operand, result: Held) -> bool:
    """Whether an operand's conversion is worth a mention only if it lost something."""
    if operand.trail.loss:
        return False
    if operand.is_weak:
        return not operand.trail.has_changed
    rank = "bifc".index(operand.held.dtype.kind)
    return rank < 2 and any(
        "bifc".index(each.held.dtype.kind) > rank and each.held.shape and not each.is_weak
        for each in flow.operands
    )


def _has_wider_parts(source: DType, target: DType) -> bool:
    if source.format is None or target.format is None:
        return False
    return source.unit < target.unit or source.format.largest > target.format.largest


def _change(flow: Flow, operand: Operand, result: Held, position: int, is_written: bool) -> Change:
    call, held = flow.call, operand.held
    cause, decider = _cause(flow, operand, result, is_written)
    is_copied = only_copies(flow.call.operator) or operand.is_fill
    of_result = not is_copied and held.dtype.format is not None
    loss: float | None = 0.0
    if (_has_wider_parts if of_result else can_lose)(held.dtype, result.dtype):
        try:
            with Quiet():
                if of_result:
                    loss = _result_loss(flow, result, position)
                else:
                    loss = _loss(flow, operand, result)
        except Exception as error:  # meta tensors and the like have no values to measure
            tolerate(error)
            loss = None
    if call.operator.has(Trait.TAKES_PART) and held.dtype.kind == "c":
        loss = None
    step = calls.step_name(call), call.site
    ends = held.dtype.name, result.dtype.name, held.device, result.device
    return Change(*step, *ends, cause, loss, of_result, decider, call.layer)


def _loss(flow: Flow, operand: Operand, result: Held) -> float | None:
    if flow.call.role in _UNSEEN:
        return None
    held = operand.held
    is_image = flow.call.operator.kind is Kind.CAST and operand.stored is None
    if is_image and held.location and held.shape == result.shape and len(flow.operands) == 1:
        return largest_change(held.source, result.source)
    engine = converter_of(result.source) or registry.engine(registry.HOST_LIBRARY)
    values = held.source if operand.stored is None else operand.stored
    return largest_change(values, engine.converted(values, result.dtype.name))


def _result_loss(flow: Flow, result: Held, position: int) -> float | None:
    if flow.wide is None and not flow.call.overwrites and flow.is_narrowing(result.dtype):
        flow.run_wide()
    wide = hold(flow.wide[position]) if flow.wide and position < len(flow.wide) else None
    if wide is None or wide.shape != result.shape or not can_lose(wide.dtype, result.dtype):
        return None
    return largest_change(wide.source, result.source)


def _cause(flow: Flow, operand: Operand, result: Held, is_written: bool) -> _Why:
    call, is_cast = flow.call, flow.call.operator.kind is Kind.CAST
    if call.role in _UNSEEN:
        return Occasion.UNSEEN, None
    if call.backward:
        return Occasion.GRADIENT, None
    if is_written or (call.written and call.written.func is setitem):
        return Occasion.ASSIGNMENT, None
    if type(result.source) in (float, complex):
        return Occasion.PYTHON, None
    if calls.was_requested(call):
        return Occasion.REQUESTED, None
    intent = calls.intent_of(calls.call_name(call))
    if intent is Intent.INHERIT:
        return Occasion.OPERATION, None
    for other in flow.operands:
        if other.held.dtype.name == result.dtype.name and other is not operand:
            text = calls.operand_text(call, other.held.source)
            outranks = bool(other.held.shape) and not operand.held.shape and not operand.is_weak
            return Occasion.PROMOTION, Decider(text, other.trail.latest, outranks)
    if is_cast and intent is Intent.DEFAULT:
        is_moved = operand.held.dtype.name == result.dtype.name
        return Occasion.REQUESTED if is_moved else Occasion.DEFAULT, None
    return Occasion.AUTOCAST if call.autocast else Occasion.OPERATION, None
