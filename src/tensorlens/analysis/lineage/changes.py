"""The trail of one result of one step."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorlens.analysis.lineage import calls
from tensorlens.analysis.lineage.libraries import Held, hold, library_named, library_of
from tensorlens.analysis.lineage.losses import can_lose, largest_change
from tensorlens.analysis.lineage.operands import Operand, only_copies
from tensorlens.analysis.lineage.trails import Change, Decider, Occasion, Origin, Trail, followed
from tensorlens.arrays.memory import DType
from tensorlens.backends.numpy.stores import fills_nothing
from tensorlens.core.quiet import Quiet
from tensorlens.core.trees import leaves, map_leaves
from tensorlens.operations import kinds
from tensorlens.operations.calls import Call, Role
from tensorlens.operations.kinds import Kind

_ELEMENTWISE = (Kind.ADD, Kind.MULTIPLY, Kind.DIVIDE, Kind.POWER)
_KEEPS_INTEGERS = kinds.INTEGER_ARITHMETIC | {Kind.MOVE, Kind.DIVIDE, Kind.STEP}
_CONSTRUCTORS = frozenset({"Tensor", "tensor", "as_tensor", "asarray", "array"})
_UNSEEN = (Role.OPAQUE, Role.ESCAPE)
_ONE_RESULT_EACH = frozenset(
    "meshgrid broadcast_arrays broadcast_tensors atleast_1d atleast_2d atleast_3d ix".split()
)
# These store what other code gives them in a dtype that was chosen beforehand.
_COLLECTING = frozenset({"piecewise", "apply_along_axis", "fromiter"})


@dataclass(slots=True)
class Flow:
    operation: Call
    name: str
    operands: list[Operand]
    fills: list[Operand]
    wide: list[Any] | None = None  # its results when run in its widest operand's dtype

    def is_narrowing(self, result: DType) -> bool:
        """Whether it computes, on floats that are wider than its result."""
        return not only_copies(self.name) and any(
            not each.is_weak and _has_wider_parts(each.held.number, result)
            for each in self.operands
        )

    def run_wide(self) -> None:
        """Run the step again on wide copies. Call this before it overwrites an operand."""
        operation, self.wide = self.operation, []
        floats = [x.held.number for x in self.operands if x.held.number.format and not x.is_weak]
        widest = min(floats, key=lambda number: (number.unit, number.kind != "c"))

        def widened(value: Any) -> Any:
            library, held = library_of(value), hold(value)
            if library is None or held is None:
                return value
            return library.converted(value, (widest if held.number.format else held.number).name)

        if operation.role is Role.PURE and operation.func is not None:
            kwargs = {key: value for key, value in operation.kwargs.items() if key != "dtype"}
            try:
                with Quiet():
                    args, kwargs = map_leaves(widened, (list(operation.args), kwargs))
                    result = operation.func(*args, **kwargs)
            except Exception:  # the loss is then reported as not measured
                return
            self.wide = leaves(args[0] if result is None else result)


def trail_of(step: Flow, result: Held, position: int, is_written: bool) -> Trail:
    """`position` counts the step's results. One that `is_written` existed before."""
    trail = _of_operands(step, result, position, is_written)
    for fill in step.fills:
        filled = _of_fill(step, fill, result, is_written)
        if filled and followed([trail, filled]) is filled:
            is_part = bool(step.operands) and not ("full" in step.name or step.operation.narrowed)
            trail = replace(filled, is_partial=filled.is_partial or is_part)
    return _collected(step, result, trail) if _collects_unseen(step, result) else trail


def _of_fill(step: Flow, fill: Operand, result: Held, is_written: bool) -> Trail | None:
    trail: Trail | None = fill.trail if fill.trail.has_changed else None
    if fill.held.number != result.number:
        change = _change(step, fill, result, 0, is_written)
        if change.loss or trail or (fill.held.shape and fill.held.number.format):
            trail = fill.trail.then(change)
    try:
        with Quiet():
            return (
                None if trail and fills_nothing(step.operation, step.name, result.shape) else trail
            )
    except Exception:  # a mask without values
        return None


def _collects_unseen(step: Flow, result: Held) -> bool:
    if step.fills or result.number.kind == "b" or result.number.part == "float64":
        return False
    return step.name in _COLLECTING or any(
        isinstance(each, np.vectorize) for each in step.operation.args[:1]
    )


def _collected(step: Flow, result: Held, trail: Trail) -> Trail:
    """Add the conversion of values that were never seen, unless the trail ends in it already."""
    site, dtype, device = step.operation.site, result.number.name, result.device
    name = step.name if step.name in _COLLECTING else "vectorize"
    if not trail.has_changed:
        trail = next((x.trail for x in step.operands if x.held.number.format), trail)
    elif (last := trail.changes[-1]).cause is Occasion.UNSEEN and last.site == site:
        return trail
    return trail.then(Change(name, site, trail.dtype, dtype, device, device, Occasion.UNSEEN, None))


def _of_operands(step: Flow, result: Held, position: int, is_written: bool) -> Trail:
    operation, name = step.operation, step.name
    if name.endswith("_like") or name.startswith("new_"):
        return _inherited(step, result)
    trails, changed = [], []
    for operand in _carried(step, result, position):
        held, trail = operand.held, operand.trail
        is_same = held.number.name == result.number.name
        if is_same and (held.device == result.device or not only_copies(name)):
            trails += [trail] if trail.has_changed or not operand.is_weak else []
            continue
        change = _change(step, operand, result, position, is_written)
        if change.loss or not _is_incidental(step, operand, result):
            changed.append(trail.then(change))
    if not trails and not changed:
        return _new(operation, result)
    # One promotion sets off others, and the first of them is the one to show.
    promoted = [x for x in trails if x.changes and x.changes[-1].cause is Occasion.PROMOTION]
    trail = followed(promoted + changed + trails)
    return replace(trail, unseen=name) if operation.role in _UNSEEN else trail


def _new(operation: Call, result: Held) -> Trail:
    name = calls.step_name(operation)
    return Trail(Origin(result.number.name, result.device, name, operation.site))


def _inherited(step: Flow, result: Held) -> Trail:
    """The model's values do not come along, so neither do its losses."""
    operation, dtype, device = step.operation, result.number.name, result.device
    trail, model = _new(operation, result), step.operands[0] if step.operands else None
    if model is None or model.held.number.name != dtype or calls.names_a_dtype(operation):
        return trail
    if operation.backward or calls.call_name(operation) not in (step.name, ""):
        return trail  # a library's own scratch space
    decider = Decider(calls.operand_text(operation, model.held.source), model.trail.latest)
    change = Change(step.name, operation.site, dtype, dtype, device, device, Occasion.INHERITED)
    return trail.then(replace(change, decider=decider, layer=operation.layer))


def _carried(step: Flow, result: Held, position: int) -> list[Operand]:
    """Leave out what only steers the step, and all operands of a count, an index or a mask."""
    name, operands, role = step.name, step.operands, step.operation.role
    if role is Role.SOURCE or (role is Role.RANDOM and step.operation.mutates):
        return []
    if name in _ONE_RESULT_EACH:
        return [each for each in operands if each.key == position]
    if name.startswith("arg"):  # MXNet gives indices as floats
        return []
    if only_copies(name):
        return operands
    if any(not each.is_weak for each in operands):
        operands = [each for each in operands if not each.is_weak or each.trail.loss]
    number, kind = result.number, kinds.kind_of(name)
    same = [each for each in operands if each.held.number.name == number.name]
    if role is Role.RANDOM or number.kind == "b":
        return [each for each in same if each.held.shape]
    if number.kind == "i":
        if position or name in kinds.SHAPED_BY_VALUES - {"where"}:
            return []
        whole = [each for each in operands if not each.held.number.format]
        return whole if kind in _KEEPS_INTEGERS else same
    floats = [each for each in operands if each.held.number.format]
    if kind in _ELEMENTWISE or (not floats and role is Role.PURE):
        return operands
    return floats


def _is_incidental(step: Flow, operand: Operand, result: Held) -> bool:
    """Whether an operand's conversion is worth a mention only if it lost something."""
    if operand.trail.loss:
        return False
    if operand.is_weak:
        return not operand.trail.has_changed
    rank = "bifc".index(operand.held.number.kind)
    return rank < 2 and any(
        "bifc".index(each.held.number.kind) > rank and each.held.shape and not each.is_weak
        for each in step.operands
    )


def _has_wider_parts(source: DType, target: DType) -> bool:
    if source.format is None or target.format is None:
        return False
    return source.unit < target.unit or source.format.largest > target.format.largest


def _change(step: Flow, operand: Operand, result: Held, position: int, is_written: bool) -> Change:
    operation, held = step.operation, operand.held
    cause, decider = _cause(step, operand, result, is_written)
    is_copied = only_copies(step.name) or operand.is_fill
    of_result = not is_copied and held.number.format is not None
    loss: float | None = 0.0
    if (_has_wider_parts if of_result else can_lose)(held.number, result.number):
        try:
            with Quiet():
                if of_result:
                    loss = _result_loss(step, result, position)
                else:
                    loss = _loss(step, operand, result)
        except Exception:  # meta tensors and the like have no values to measure
            loss = None
    if step.name in ("real", "imag") and held.number.kind == "c":
        loss = None
    return Change(
        calls.step_name(operation),
        operation.site,
        held.number.name,
        result.number.name,
        held.device,
        result.device,
        cause,
        loss,
        of_result,
        decider,
        operation.layer,
    )


def _loss(step: Flow, operand: Operand, result: Held) -> float | None:
    if step.operation.role in _UNSEEN:
        return None
    held = operand.held
    is_image = kinds.kind_of(step.name) is Kind.CAST and operand.stored is None
    if is_image and held.place and held.shape == result.shape and len(step.operands) == 1:
        return largest_change(held.source, result.source)
    library = library_of(result.source) or library_named("numpy")
    values = held.source if operand.stored is None else operand.stored
    return largest_change(values, library.converted(values, result.number.name))


def _result_loss(step: Flow, result: Held, position: int) -> float | None:
    if step.wide is None and not step.operation.overwrites and step.is_narrowing(result.number):
        step.run_wide()
    wide = hold(step.wide[position]) if step.wide and position < len(step.wide) else None
    if wide is None or wide.shape != result.shape or not can_lose(wide.number, result.number):
        return None
    return largest_change(wide.source, result.source)


def _cause(
    step: Flow, operand: Operand, result: Held, is_written: bool
) -> tuple[Occasion, Decider | None]:
    operation, is_cast = step.operation, kinds.kind_of(step.name) is Kind.CAST
    if operation.role in _UNSEEN:
        return Occasion.UNSEEN, None
    if operation.backward:
        return Occasion.GRADIENT, None
    if is_written or calls.call_name(operation) == "setitem":
        return Occasion.ASSIGNMENT, None
    if type(result.source) in (float, complex):
        return Occasion.PYTHON, None
    if calls.was_requested(operation):
        return Occasion.REQUESTED, None
    if calls.call_name(operation) in ("new_tensor", "new"):
        return Occasion.OPERATION, None
    for other in step.operands:
        if other.held.number.name == result.number.name and other is not operand:
            text = calls.operand_text(operation, other.held.source)
            outranks = bool(other.held.shape) and not operand.held.shape and not operand.is_weak
            return Occasion.PROMOTION, Decider(text, other.trail.latest, outranks)
    if is_cast and (calls.call_name(operation) in _CONSTRUCTORS or step.name == "tensor"):
        is_moved = operand.held.number.name == result.number.name
        return Occasion.REQUESTED if is_moved else Occasion.DEFAULT, None
    return Occasion.AUTOCAST if operation.autocast else Occasion.OPERATION, None
