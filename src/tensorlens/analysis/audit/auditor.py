"""The listener that runs a twin beside the real code, step by step."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tensorlens.analysis.audit import blame, thresholds
from tensorlens.analysis.audit.errors import worst_elements
from tensorlens.analysis.audit.evidence import Evidence, is_wider
from tensorlens.analysis.audit.history import Cause, Finding, History, Tally
from tensorlens.analysis.audit.ledger import Entry, Ledger, input_history
from tensorlens.analysis.audit.quiet import Quiet
from tensorlens.analysis.twin import kinds
from tensorlens.analysis.twin.kinds import Kind
from tensorlens.analysis.twin.libraries import library_named, library_of
from tensorlens.analysis.twin.places import Number
from tensorlens.analysis.twin.redo import Redo, arrays_of
from tensorlens.analysis.twin.values import Value, Words, value_of
from tensorlens.tracing.operation import LayerCall, Operation, Role
from tensorlens.tracing.trees import leaves

# A step's worst elements are looked up again only when its record is beaten by this factor.
_NEW_RECORD = 1.05
# A comparison that has been made this often, of a difference that has died away, ends a loop.
_LOOP_TESTS = 3
_NO_NUMBERS = frozenset({int, bool, str, slice, type(None), type(...)})
_MADE_FROM_NOTHING = ("empty", "ndarray", "lift_fresh")


@dataclass(slots=True)
class Operands:
    step: Tally
    values: dict[int, Value]  # by the id of the user's object
    carried: list[Value]  # those that the result depends on
    histories: list[History]  # theirs
    has_literal: bool = False  # a Python float that no step made
    unreadable: str = ""


class Gradient(NamedTuple):
    leaf: weakref.ref[Any]
    history: History
    number: Number


class Auditor:
    def __init__(self, on_step: Callable[[Tally], None] | None = None) -> None:
        self.ledger = Ledger()
        self.steps: dict[tuple[Any, ...], Tally] = {}
        self.gradients: dict[int, Gradient] = {}
        self.decision: History | None = None  # of the first value that sent Python another way
        self.loop_exits: list[Tally] = []
        self.used_double_words = self.used_float64 = self.moved_to_host = False
        self.home_unit = 0.0  # the unit roundoff that the code is meant to work in
        self.known_inputs: dict[Entry, bool] = {}  # and whether each is an argument
        self.opaque_results: dict[type, Tally] = {}  # the last unseen step to return each type
        self._on_step = on_step

    def close(self) -> None:
        self.ledger.close()
        self.gradients.clear()

    def add_input(self, source: Any, is_argument: bool) -> None:
        value = value_of(source)
        if value is not None and value.place is None:
            self.ledger.write(value, None, input_history(value.number))
        elif value is not None:
            self.ledger.read(value)
            if shadow := self.ledger.shadow(value):
                self.known_inputs.setdefault(shadow.note, is_argument)

    def layer_starts(self, call: LayerCall, args: Any) -> None:
        """An audit has no use for a layer's input."""

    def layer_ends(self, call: LayerCall, output: Any) -> None:
        """An audit has no use for a layer's output."""

    def gradient(self, leaf: Any, gradient: Any) -> None:
        if value := value_of(gradient):
            key = id(leaf)
            reference = weakref.ref(leaf, lambda _: self.gradients.pop(key, None))
            self.gradients[key] = Gradient(reference, self.ledger.read(value), value.number)

    def before(self, operation: Operation) -> Operands | None:
        if operation.role is Role.VIEW:
            return None
        operands = self._operands(operation)
        if operation.role is Role.ESCAPE:
            self.ledger.escape = operands.step
        if operation.role in (Role.OPAQUE, Role.ESCAPE):
            for value in self._exposed(operation, operands):
                self.ledger.seal(value, operands.step)
        elif operation.overwrites:
            self._keep_what_is_overwritten(operation, operands)
        return operands

    def after(self, operation: Operation, prepared: Operands | None, result: Any) -> None:
        if prepared is None:
            library_named(operation.library).link_view(operation, result)
            return
        with Quiet():
            _HANDLERS[operation.role](self, operation, prepared, result)
        if self._on_step is not None:
            self._on_step(prepared.step)

    def _tally(self, operation: Operation) -> Tally:
        key = (operation.site, operation.name, operation.layer, operation.backward)
        step = self.steps.get(key)
        if step is None:
            name, kind = kinds.plain_name(operation.name), kinds.kind_of(operation.name)
            step = self.steps[key] = Tally(name, kind, *key[:1], *key[2:])
        step.remark = operation.remark or step.remark
        return step

    def _operands(self, operation: Operation) -> Operands:
        found = Operands(self._tally(operation), {}, [], [])
        replaced = [id(each) for each in leaves(operation.kwargs.get("out", ()))]
        if found.step.op in kinds.REPLACING and operation.mutates:
            replaced.append(id(operation.mutates[0]))
        given = (
            leaves(operation.args) + leaves(operation.kwargs)
            if operation.kwargs
            else leaves(operation.args)
        )
        for leaf in given:
            if type(leaf) in _NO_NUMBERS or id(leaf) in found.values:
                continue
            value = value_of(leaf)
            if value is None:
                if library_of(leaf) is not None and not isinstance(leaf, np.ndarray):
                    found.unreadable = "it takes a sparse, quantized or otherwise special tensor"
                continue
            if type(leaf) is float and not self.ledger.knows(value):
                found.has_literal = True
                continue
            history = self.ledger.read(value, found.step)
            if type(leaf) is np.bool_:
                value.twin, history = None, input_history(value.number)  # there are only two
            found.values[id(leaf)] = value
            if id(leaf) not in replaced or sum(x is leaf for x in given) > 1:
                found.carried.append(value)
                found.histories.append(history)
        return found

    def _exposed(self, operation: Operation, operands: Operands) -> list[Value]:
        """Return the arrays that unseen code may write to without the dispatcher seeing it."""
        sees_tensors = operation.library == "numpy" and operation.role is Role.OPAQUE
        return [
            value
            for value in operands.values.values()
            if isinstance(value.source, np.ndarray) or (value.place and not sees_tensors)
        ]

    def _keep_what_is_overwritten(self, operation: Operation, operands: Operands) -> None:
        targets = set()
        for each in operation.overwrites:
            if (value := operands.values.get(id(each))) is None and (value := value_of(each)):
                self.ledger.read(value)
            if value is not None:
                targets.add(self.ledger.shadow(value))
        for value in operands.carried:
            if value.place and self.ledger.shadow(value) in targets:
                value.real = value.space.copy(value.real)
                if value.twin and not operation.mutates:
                    value.twin = Words(
                        *(x if x is None else value.space.copy(x) for x in value.twin)
                    )

    def _outputs(self, operation: Operation, result: Any) -> list[Value | None]:
        """Return the values that the step made: None for a view of what was there already."""
        overwritten = [id(each) for each in operation.overwrites]
        given = [id(each) for each in operation.args]
        outputs: list[Value | None] = []
        seen = set()
        for leaf in leaves(result) + list(operation.mutates):
            value = None if leaf is None or id(leaf) in seen else value_of(leaf, integers=True)
            if value is not None and id(leaf) not in overwritten:
                if (
                    self.ledger.knows(value)
                    if value.place
                    else type(leaf) is float and id(leaf) in given
                ):
                    value = None
            if value is not None and value.place:
                seen.add(id(leaf))
            outputs.append(value)
        return outputs

    def _count(self, operands: Operands, outputs: list[Value]) -> None:
        step = operands.step
        step.count += 1
        step.is_tainted |= any(each.unchecked and each.from_arrays for each in operands.histories)
        if step.count == 1:
            step.operand_dtypes = tuple(each.number.name for each in operands.carried)
            step.dtype = outputs[0].number.name if outputs else ""
            self.moved_to_host |= any(each.space.moved for each in outputs)

    def _carry_over(self, operands: Operands, outputs: list[Value], unchecked: str = "") -> None:
        """Record results that have no twin of their own: exact ones, or unchecked ones."""
        step = operands.step
        for output in outputs:
            history = blame.inherit(step, operands.histories, output)
            history.first_nan = next((x.first_nan for x in operands.histories if x.first_nan), None)
            history.first_inf = next((x.first_inf for x in operands.histories if x.first_inf), None)
            if unchecked:
                step.unchecked, step.only_constants = unchecked, not history.from_arrays
                history.unchecked |= {step}
            if not isinstance(output.source, int):
                self.ledger.write(output, None, history)

    def _after_source(self, operation: Operation, operands: Operands, result: Any) -> None:
        step = operands.step
        made = [x for x in self._outputs(operation, [result, *operation.overwrites]) if x]
        made = [x for x in made if not isinstance(x.source, int)]
        if operation.role is Role.SOURCE and not any(x in step.op for x in _MADE_FROM_NOTHING):
            for output in made:  # data from a file is as much an input as an argument is
                if output.place:
                    self.ledger.write(output, None, input_history(output.number))
            return
        self._count(operands, made)
        if operation.role is Role.RANDOM and self._draws_depend_on_error(operation, operands, made):
            self._carry_over(operands, made, "it draws random numbers from inexact values")
        else:
            for output in made:
                self.ledger.write(output, None, History(step, from_arrays=bool(output.place)))

    def _draws_depend_on_error(
        self, operation: Operation, operands: Operands, made: list[Value]
    ) -> bool:
        if operation.mutates or operands.step.op.endswith(("like", "bernoulli")):
            return False
        return any(each.is_float for each in made) and any(
            history.unchecked
            or value.twin
            and (value.shape or history.error > thresholds.ordinary(history.coarsest_unit))
            for value, history in zip(operands.carried, operands.histories, strict=True)
        )

    def _after_opaque(self, operation: Operation, operands: Operands, result: Any) -> None:
        was_unchecked = operands.step.unchecked
        self.opaque_results[type(result)] = operands.step
        for value in self._exposed(operation, operands):
            if value.place and (shadow := self.ledger.shadow(value)):
                self.ledger.check_seal(shadow, value.place, keep=operation.name == "numpy")
        made = [
            each
            for each in self._outputs(operation, result)
            if each
            and not isinstance(each.source, int)
            and (each.place or not self.ledger.knows(each))
        ]
        self._carry_over(operands, made, operation.remark)
        if made or operands.step.unchecked != was_unchecked or operation.role is Role.ESCAPE:
            self._count(operands, made)

    def _after_pure(self, operation: Operation, operands: Operands, result: Any) -> None:
        outputs = self._outputs(operation, result)
        made = [each for each in outputs if each is not None]
        if not made:
            return
        self._count(operands, made)
        if operands.unreadable:
            self._carry_over(operands, made, operands.unreadable)
        elif any(each.number.unit and each.number.unit < thresholds.FLOAT64_UNIT for each in made):
            self._carry_over(operands, made, "the reference is not finer than longdouble")
        elif self._is_exact(operation, operands, made):
            self._carry_over(operands, made)
        else:
            try:
                self._check(Redo(operation, operands.values, result, outputs), operands)
            except Exception as error:  # the real run must go on whatever happens to its twin
                self._carry_over(operands, made, _failure(error))

    def _is_exact(self, operation: Operation, operands: Operands, made: list[Value]) -> bool:
        if not any(each.is_float for each in made) and operation.backward:
            return True  # at a kink either gradient is right, so the twin takes the real branch
        inexact = any(each.twin for each in operands.carried)
        return not inexact and not self._may_round(operands, made)

    def _may_round(self, operands: Operands, made: list[Value]) -> bool:
        """Whether the step can add an error of its own."""
        step, first = operands.step, made[0]
        if not first.is_float:
            is_negation = step.op in ("neg", "negative", "setitem", "index_put")
            return first.number.kind == "i" and (
                step.kind in kinds.INTEGER_ARITHMETIC or is_negation
            )
        if step.kind not in (Kind.CAST, Kind.MOVE) or operands.has_literal:
            return True
        if step.kind is Kind.CAST and not operands.carried:
            return True  # Python's integers, or a range of them
        return any(is_wider(each.number, first.number) for each in operands.carried)

    def _check(self, redo: Redo, operands: Operands) -> None:
        step, made = operands.step, [each for each in redo.outputs if each]
        twins, branch = self._twins(redo, operands)
        local: list[Words | None] = twins
        if not self._may_round(operands, made):
            local = [None] * len(twins)
        elif any(each.twin for each in operands.carried):
            local = redo.run(lambda _: None)
        self.used_double_words |= redo.double
        self.used_float64 |= not redo.double and local[0] is not None and made[0].is_float
        results = []
        for at, (output, twin) in enumerate(zip(redo.outputs, twins, strict=True)):
            if output is None:
                continue
            if twin is None:
                failed = (
                    "its result has another form in high precision" if output is made[0] else ""
                )
                self._carry_over(operands, [output], failed if output.is_float else "")
                continue
            evidence = Evidence(
                step, redo, at, operands.carried, operands.histories, twin, local[at]
            )
            self._note_own_error(step, evidence)
            history = blame.advance(evidence, self.home_unit)
            history.branch = history.branch or branch
            if redo.no_rule:
                step.unchecked, step.only_constants = redo.no_rule, not history.from_arrays
                history.unchecked |= {step}
            self._note_error(step, evidence, history, output, twin)
            results.append((output, twin if evidence.error.absolute else None, history))
        # Only now, since a twin that is stored may overwrite one that the others were read from.
        for output, twin, history in results:
            self._store(redo, operands, output, twin, history)

    def _twins(self, redo: Redo, operands: Operands) -> tuple[list[Words | None], Finding | None]:
        """Redo the step from its operands' twins, following the real run where it must."""
        operation, step = redo.operation, operands.step
        follows_real = set()
        if operation.backward:
            follows_real = {
                id(x.source)
                for x in operands.carried
                if not x.is_float and "lu" not in step.op.split("_")
            }
            if step.op in kinds.BRANCH_OPERAND:
                follows_real.add(id(operation.args[kinds.BRANCH_OPERAND[step.op]]))
        if step.op in kinds.ROUNDS_TO_NEAREST and all(
            map(_is_a_near_tie_at_worst, operands.histories)
        ):
            follows_real = set(operands.values)
        try:
            return redo.run(lambda x: None if id(x.source) in follows_real else x.twin), None
        except (MemoryError, NotImplementedError):
            raise
        except Exception:
            if not any(each.twin for each in operands.carried):
                raise
        # A mask that flips changes the shape, and a twin that turned complex may not fit.
        flipped = [
            x
            for v, x in zip(operands.carried, operands.histories, strict=True)
            if v.twin and not v.is_float
        ]
        origin = next((each.origin for each in flipped if each.origin), None)
        try:
            return redo.run(_real_part_of_floats), origin
        except Exception:
            twins = redo.run(lambda _: None)
            if step.op not in kinds.SHAPED_BY_VALUES:
                raise
            return twins, origin or Finding(step, Cause.DISCONTINUITY, 1.0)

    def _note_own_error(self, step: Tally, evidence: Evidence) -> None:
        added = evidence.own.relative
        step.error_added = max(step.error_added, added)
        step.total_added += added

    def _note_error(
        self, step: Tally, evidence: Evidence, history: History, output: Value, twin: Words
    ) -> None:
        step.error_so_far = max(step.error_so_far, history.error)
        if history.error > step.worst_error * _NEW_RECORD:
            step.worst_error, step.worst_dtype = history.error, output.number.name
            step.worst = worst_elements(output, twin, evidence.error)

    def _store(
        self, redo: Redo, operands: Operands, output: Value, twin: Words | None, history: History
    ) -> None:
        if isinstance(output.source, int | np.bool_) and twin is not None:
            self._note_decision(operands, history)
        if not isinstance(output.source, int):
            given = arrays_of(list(redo.operands.values()))
            fresh = (
                twin is not None
                and output.place is not None
                and not any(
                    output.space.may_overlap(word, given) for word in twin if word is not None
                )
            )
            self.ledger.write(output, twin, history, fresh)

    def _note_decision(self, operands: Operands, history: History) -> None:
        """A bool or an int that differs in the twin has reached Python, which may branch on it."""
        flip = history.origin
        if history.magnifier is not None or any(each.noise for each in operands.histories):
            if operands.step.count >= _LOOP_TESTS:
                if operands.step not in self.loop_exits:
                    self.loop_exits.append(operands.step)
                return
        if flip is not None and self.decision is None:
            self.decision = replace(history, error=max(history.error, 1.0), rms=1.0)


def _is_a_near_tie_at_worst(history: History) -> bool:
    return history.absolute < 1 / 4 and history.error <= thresholds.ordinary(history.coarsest_unit)


def _real_part_of_floats(value: Value) -> Words | None:
    if value.twin is None or not value.is_float:
        return None
    return (
        Words(value.twin.hi.real)
        if value.number.kind == "f" and value.twin.lo is None
        else value.twin
    )


def _failure(error: Exception) -> str:
    if isinstance(error, MemoryError) or "memory" in str(error).lower():
        return "its twin ran out of memory"
    detail = " ".join(str(error).split())[:120]
    return f"it could not be redone in high precision ({type(error).__name__}: {detail})"


_HANDLERS = {
    Role.PURE: Auditor._after_pure,
    Role.RANDOM: Auditor._after_source,
    Role.SOURCE: Auditor._after_source,
    Role.OPAQUE: Auditor._after_opaque,
    Role.ESCAPE: Auditor._after_opaque,
}
