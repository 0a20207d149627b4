"""The listener that runs a twin beside the real code, step by step."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorlens.analysis.audit import blame, perturbation, recomputed, scalar_steps, thresholds
from tensorlens.analysis.audit.choices import Choices
from tensorlens.analysis.audit.evidence import Evidence
from tensorlens.analysis.audit.few_values import FewStep, FewValues, is_function
from tensorlens.analysis.audit.history import History, Step, Turns
from tensorlens.analysis.audit.operands import (
    UNREADABLE,
    Operands,
    gather,
    keep_what_is_overwritten,
    outputs_of,
)
from tensorlens.analysis.audit.store import Entry, TwinStore, input_history, is_ruined
from tensorlens.analysis.audit.twins import Twins, perturbed_twins, twins_of
from tensorlens.analysis.audit.whole_steps import (
    Checked,
    Made,
    as_in_source,
    by_repeats,
    changed_among,
    checked,
    doubt_strays,
    from_source,
)
from tensorlens.analysis.twin.conform import Misshapen
from tensorlens.analysis.twin.estimates import Estimate
from tensorlens.analysis.twin.program import Ingredient, Program, Recipe
from tensorlens.analysis.twin.redo import Redo
from tensorlens.arrays.registry import (
    HOST_LIBRARY,
    engine,
    has_engine,
    value_of,
)
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.dtypes import DType
from tensorlens.core.faults import Unsupported, tolerate
from tensorlens.core.quiet import Quiet
from tensorlens.core.work import progress
from tensorlens.operations.calls import Call, LayerCall, Role
from tensorlens.operations.entry import Kind, Trait, Use
from tensorlens.tracing.definitions import Definition
from tensorlens.tracing.reach import peek, within
from tensorlens.tracing.run import watch_source

_PURE = Role.PURE
_QUICK_STEPS_IN_A_REPORT = 64
_MOST_IN_REACH = 512
_WRONG_ODDS = 0.5  # a sound model in 16 bits has large errors in its small probabilities
_MASKED_BY_RUIN = "it masks a gradient by values that have no digit right"
_LIBRARYS_FLOAT = "a library has worked out its factor from a float that is wrong or unchecked"

Prepared = Operands | FewStep | Step | None  # just the step, for arithmetic on two scalars


class Gradient(NamedTuple):
    leaf: Callable[[], Any]
    history: History
    dtype: DType


class Auditor:
    needs_operands = False  # of every step on arrays, which rules out the short cut for few values

    def __init__(self) -> None:
        self.store = TwinStore()
        self.program = Program()
        self._few = FewValues(self.store, self.program)
        self.steps: dict[tuple[object, ...], Step] = {}
        self.gradients: dict[int, Gradient] = {}
        self.choices = Choices()
        self.home_unit = 0.0  # the unit roundoff that the code is meant to work in
        self.known_inputs: dict[Entry, bool] = {}  # and whether each is an argument
        self.opaque_results: dict[type, Step] = {}  # the last unseen step to return each type
        self.moved_to_host = False
        self.definitions: Callable[[], list[Definition]] = list  # of the user's code that ran
        self._turns: dict[tuple[Step, int], Turns] = {}
        self._found: dict[tuple[object, ...], tuple[Step, Turns]] = {}  # both, in one look
        self._progress = progress()  # kept, since a backward pass may run on another thread

    def close(self) -> None:
        self.store.close()
        self.program.forget()
        self.gradients.clear()

    def add_input(self, source: object, is_argument: bool) -> None:
        value = value_of(source)
        if value is not None and value.location is None:
            self.store.write(value, None, input_history(value.dtype))
        elif value is not None:
            self.store.admit(source)
            if shadow := self.store.shadow(value):
                self.known_inputs.setdefault(shadow.note, is_argument)

    def layer_starts(self, layer: LayerCall, args: object) -> None:
        """An audit has no use for a layer's input."""

    def layer_ends(self, layer: LayerCall, output: object) -> None:
        """An audit has no use for a layer's output."""

    def program_ran(self, program: Call, results: list[Any], steps: int) -> None:
        """An audit has heard all that it needs in the steps."""

    def gradient(self, leaf: object, gradient: object) -> None:
        if value := value_of(gradient):
            key = id(leaf)
            reference: Callable[[], Any] = (
                weakref.ref(leaf, partial(self.gradients.pop, key))
                if type(leaf).__weakrefoffset__
                else lambda: leaf
            )
            self.gradients[key] = Gradient(reference, self.store.read(value), value.dtype)

    def before(self, call: Call) -> Prepared:
        role = call.role
        if call.written is not None:  # a step of the user's own code
            self.store.is_loading = call.func is None and role is Role.SOURCE
        if role is not _PURE:
            if role is Role.RESIZE and (value := value_of(call.args[0])):
                self.store.release(value, self._step(call))
            if role in (Role.VIEW, Role.RESIZE):
                return None
        step = self._step(call)
        is_plain = role is _PURE and (call.is_ieee or is_function(call))
        is_plain = is_plain and not (call.narrowed or self.needs_operands)
        if is_plain and (recalled := self._few.recall(step, call)):
            return recalled
        if role is Role.CHOICE:
            with Quiet():
                self.choices.judge(call, self._settled(call, gather(self.store, step, call)))
            return None
        if role is not Role.WHOLE and scalar_steps.applies_to(call):
            return step
        try:
            operands = self._prepare(step, call)
            return (is_plain and self._few.read(call, operands)) or operands
        except Exception as error:  # the real run must go on whatever happens to its twin
            return Operands(step, obstacle=_failure(error))

    def _prepare(self, step: Step, call: Call) -> Operands:
        if call.is_literal and call.role is Role.SOURCE:
            self.store.admit_literal(call.args[0], step)
        operands = gather(self.store, step, call)
        if call.role is Role.ESCAPE:
            self.store.escape = step
        if operands.has_foreign_float and self.store.has_doubtful_scalars:
            found = within([call.written], lambda _: False, _MOST_IN_REACH, sampled=True)
            operands.obstacle = _LIBRARYS_FLOAT * any(map(self.store.is_doubtful, found))
        if call.role in (Role.OPAQUE, Role.ESCAPE):
            if call.role is Role.ESCAPE or call.operator.library == HOST_LIBRARY:
                self.store.unseen, self.store.is_loading = step, False
            for value in _exposed(call, operands):
                self.store.seal(value, step)
        elif call.role is Role.WHOLE:
            self.store.unseen, self.store.is_loading = step, False
            for value in operands.values.values():  # any of them may be written to
                value.real = value.real.copy("K")
        elif call.overwrites:
            keep_what_is_overwritten(self.store, call, operands)
        return operands

    def after(self, call: Call, prepared: Prepared, result: object) -> None:
        if prepared is None:
            if call.role is Role.VIEW:
                engine(call.operator.library).link_view(call, result)
            return
        if isinstance(prepared, FewStep):
            step = prepared.step
            step.turns = prepared.turns  # another thread may have run the same line meanwhile
            try:
                is_quick = self._few.record(call, prepared, result)
            except Exception as error:  # the general path has the last word
                tolerate(error)
                is_quick = False
            if not is_quick:
                with Quiet():
                    self._after_pure(call, self._few.operands(call, prepared), result)
        elif isinstance(prepared, Step):
            step = prepared
            if not (is_quick := scalar_steps.record(self.store, self.program, step, call, result)):
                with Quiet():
                    _HANDLERS[call.role](self, call, gather(self.store, step, call), result)
        else:
            step, is_quick = prepared.step, False
            step.turns = prepared.turns
            with Quiet():
                _HANDLERS[call.role](self, call, prepared, result)
        self._progress.done += 1
        if not is_quick or step.count % _QUICK_STEPS_IN_A_REPORT == 1:
            self._progress.report(self._progress.done, step.place)

    def _settled(self, call: Call, operands: Operands) -> Operands:
        self.choices.settle(call, operands, self.store, self.steps.values())
        return operands

    def _step(self, call: Call) -> Step:
        site = call.site
        place = (call.operator, site.file, site.line, site.instruction, call.layer, call.backward)
        found = self._found.get(place)
        step, turns = found or self._found.setdefault(place, self._new_step(call))
        step.turns = turns
        if call.remark:
            step.remark = call.remark
        return step

    def _new_step(self, call: Call) -> tuple[Step, Turns]:
        key = (call.operator, call.site, call.layer, call.backward)
        step = self.steps.get(key)
        if step is None:
            step = self.steps[key] = Step(*key)
        turns = self._turns.get((step, call.site.instruction))
        if turns is None:
            turns = self._turns[step, call.site.instruction] = Turns(1 << len(self._turns))
            self._name(step, call)
            step.bit |= turns.bit
        return step, turns

    def _name(self, step: Step, call: Call) -> None:
        """Two calls on one line can share a step, which then goes by neither."""
        operator = call.operator
        called = "" if call.backward else engine(operator.library).called_function(operator.name)
        step.called = called if not step.bit or step.called == called else ""
        is_alike = not step.bit or step.derivative_of == call.derivative_of
        step.derivative_of = call.derivative_of if is_alike else ""

    def _count(self, operands: Operands, made: list[Value]) -> None:
        step = operands.step
        step.note_run()
        for each in operands.histories:
            if each.unchecked and each.from_arrays:
                step.is_tainted = True
        if step.count == 1:
            step.operand_dtypes = tuple(each.dtype.name for each in operands.carried)
            step.dtype = made[0].dtype.name if made else ""
            self.moved_to_host |= any(each.space.moved for each in made)

    def _carry_over(
        self,
        operands: Operands,
        made: list[Value],
        unchecked: str = "",
        recipe: Recipe | None = None,
    ) -> None:
        """Record results that have no twin of their own: exact ones, or unchecked ones."""
        step, earlier = operands.step, operands.histories
        for output in made:
            history = blame.inherit(step, earlier, output.dtype, output.is_array)
            history.first_nan = next((x.first_nan for x in earlier if x.first_nan), None)
            history.first_inf = next((x.first_inf for x in earlier if x.first_inf), None)
            history.recipe = recipe
            if unchecked:
                blame.mark_unchecked(history, unchecked)
            self._write(output, None, history)

    def _write(
        self, output: Value, twin: Twin | None, history: History, fresh: bool = False
    ) -> None:
        if history.unchecked and isinstance(output.source, int | np.bool_):
            self.choices.note_unchecked(history)
        self.store.write(output, twin, history, fresh)

    def _after_source(self, call: Call, operands: Operands, result: object) -> None:
        step = operands.step
        outputs = outputs_of(self.store, call, [result, *call.overwrites])
        made = [x for x in outputs if x and not isinstance(x.source, int)]
        is_made_here = call.is_literal or call.operator.has(Trait.UNINITIALISED)
        if call.role is Role.SOURCE and not is_made_here:
            self.store.is_loading &= call.func is not None
            for output in made:  # data from a file is as much an input as an argument is
                self.store.admit(output.source)
            for value in operands.values.values():
                self.store.accept_change(value)
            return
        self._count(operands, made)
        if call.role is Role.RANDOM and _draws_depend_on_error(call, operands, made):
            self._carry_over(operands, made, "it draws random numbers from inexact values")
            return
        if call.role is Role.RANDOM and not (call.mutates or call.operator.has(Use.LIKE)):
            odds = self._settled(call, operands).histories
            if any(is_ruined(each) and each.error > _WRONG_ODDS for each in odds):
                step.remark = "it draws with odds that have lost their digits"
                self.choices.note_unseen(step)
        for output in made:
            self.store.write(output, None, History(step, from_arrays=output.is_array))

    def _after_opaque(self, call: Call, operands: Operands, result: object) -> None:
        step, was_unchecked = operands.step, operands.step.unchecked
        self.opaque_results[type(result)] = step
        self.store.unseen_calls += 1
        for value in _exposed(call, operands):
            self.store.check_seal(value, keep=call.lends_memory)
        outputs = outputs_of(self.store, call, [result, *call.overwrites])
        made = [x for x in outputs if x and not isinstance(x.source, int | np.bool_)]
        made = [x for x in made if x.location or not self.store.knows(x)]
        counts = int | np.integer | np.bool_ if made else int | float | np.number | np.bool_
        has_indices = call.operator.library == HOST_LIBRARY and not all(x.is_float for x in made)
        if has_indices or any(isinstance(x, counts) for x in peek(result)):
            # It has counted, compared or picked, and no result can carry the doubt.
            self.choices.note_unchecked(*self._settled(call, operands).histories)
            is_ruinous = any(map(is_ruined, operands.histories))
            is_users = call.role is Role.ESCAPE and isinstance(result, int)
            if is_ruinous or (is_users and any(x.is_float for x in operands.carried)):
                self.choices.note_unseen(step)
        elif result is not None and (not made or call.operator.library == HOST_LIBRARY):
            # What it gave back may count or compare later. Noise in training is no sign of harm.
            given = self._settled(call, operands).histories
            if any(is_ruined(each) and not each.from_gradient for each in given):
                self.choices.note_unseen(step)
        operands.histories.append(History(from_arrays=True))  # even its floats are no constants
        self._carry_over(operands, made, call.remark)
        if made or step.unchecked != was_unchecked:
            self._count(operands, made)

    def _after_recomputed(self, call: Call, operands: Operands, result: object) -> None:
        output = value_of(result)
        if output and operands.carried and (call.mutates or not self.store.knows(output)):
            self._count(operands, [output])
            given = operands.carried[0], operands.histories[0]
            history = recomputed.history_of(operands.step, output, *given)
            self._write(output, output.twin if history.absolute else None, history)

    def _after_whole(self, call: Call, operands: Operands, result: object) -> None:
        step, made = operands.step, None
        try:
            made = Made.by(call.func, result, operands, self.store)
            if operands.obstacle:
                raise Unsupported(operands.obstacle)
            if made.numbers or made.labels:
                self._settled(call, operands)
            gaps: dict[Value, float] = {}
            results = self._by_source(call, operands, made, gaps) or by_repeats(
                call, operands, made, self.choices, self.home_unit
            )
            doubt_strays(results, gaps)
        except Exception as error:  # the real run must go on whatever happens to its twin
            call.remark = step.remark = _failure(error)
            for value in changed_among(operands):
                self.store.lose(value, step, call.remark)
            new = [x for x in made.numbers.values() if x not in made.unchanged] if made else []
            self._carry_over(operands, new, call.remark)
            self._after_opaque(call, operands, result)
            return
        results = [each for each in results if made.is_news(each, self.store)]
        if not results and not made.changed:
            return
        self._count(operands, [each.output for each in results])
        covered = {self.store.shadow(each.output) for each in results}
        for value in made.changed:
            if self.store.shadow(value) not in covered:
                self.store.lose(value, step, "it writes to an array that it was given")
        for output, twin, history in results:
            if twin is not None and isinstance(output.source, int | np.bool_):
                self.choices.note_flip(operands, history)
            self._write(output, twin, history)

    def _by_source(
        self, call: Call, operands: Operands, made: Made, gaps: dict[Value, float]
    ) -> list[Checked]:
        """Return nothing if there is no source, or it does not stand for the compiled code.

        `gaps` then says how far each result is from the source's reference.
        """
        if call.func.source is None:
            return []
        known, choices, self.choices = set(self.steps), self.choices, Choices()
        results = []
        try:
            watch = partial(watch_source, call.func, call.site)
            for key, twin, source in from_source(call.func, operands, made, self.store, watch):
                found = Estimate(twin, twin, True)
                own = checked(call, operands, made.numbers[key], made.parts[key], found, 0.0)
                history = as_in_source(own, source, own.history.absolute)
                is_followed = not (self.choices.flipped or self.choices.unchecked)
                if is_followed and history is None and own.history.absolute > source.absolute:
                    gaps[own.output] = own.history.absolute
                if history is None or not is_followed:
                    raise Unsupported("its source goes another way")
                results.append(own._replace(history=history))
        except Exception as error:
            tolerate(error)
            self.steps = {key: step for key, step in self.steps.items() if key in known}
            self._found.clear()
            results = []
        finally:
            self.choices = choices
        return results

    def _after_pure(self, call: Call, operands: Operands, result: object) -> None:
        outputs = outputs_of(self.store, call, result)
        made = list(filter(None, outputs))
        if not made:
            is_unread = has_engine(result) and value_of(result) is None
            if is_unread and isinstance(result, np.ndarray):
                is_exact = not any(x.absolute or x.lost or x.unchecked for x in operands.histories)
                self.store.has_hidden_floats |= bool(operands.obstacle) or not is_exact
            elif is_unread:
                operands.step.remark = UNREADABLE
                self.opaque_results[type(result)] = operands.step
            return
        self._count(operands, made)
        first = made[0]
        if not call.backward and (not first.is_float or call.operator.has(Trait.SHAPED_BY_VALUES)):
            self._settled(call, operands)
        if first.location and any(x.unchecked for x in operands.histories) and _sets_shape(call):
            self.choices.note_unchecked(*operands.histories[call.operator.kind is Kind.MOVE :])
        if obstacle := operands.obstacle or _orders_nan(call, operands):
            self._carry_over(operands, made, obstacle)
        elif 0 < first.dtype.unit < thresholds.FLOAT64_UNIT:
            self._carry_over(operands, made, "it works in longdouble, which has no reference")
        elif call.backward and not any(each.is_float for each in made):
            # A mask for a gradient. At a kink either side is right, so the real one counts.
            is_lost = any(is_ruined(x) and x.rms > 1 / 2 for x in operands.histories)
            self._carry_over(operands, made, _MASKED_BY_RUIN * is_lost)
        elif not operands.has_twin and not any(map(operands.may_round, made)):
            is_computed = any(each.recipe for each in operands.histories)
            recipe = self._recipe(call, operands, made) if is_computed and len(made) == 1 else None
            self._carry_over(operands, made, recipe=recipe)
        else:
            try:
                self._check(Redo(call, operands.values, result, outputs), operands, first)
            except Exception as error:  # the real run must go on whatever happens to its twin
                self._carry_over(operands, made, _failure(error))
                if _sets_shape(call):
                    self.choices.note_unchecked(self.store.read(first))

    def _check(self, redo: Redo, operands: Operands, first: Value) -> None:
        twins, branch = twins_of(redo, operands)
        local: Twins = [None] * len(twins)
        if any(map(operands.may_round, filter(None, redo.outputs))):
            local = redo.run(lambda _: None) if operands.has_twin else twins
            is_copy = first.dtype.part == "float64" and operands.step.kind in (Kind.CAST, Kind.MOVE)
            operands.step.note_precision(redo.double, first.is_float and not is_copy)
        followed: Twins = [None] * len(twins) if branch else []

        def follow() -> Twins:
            followed[:] = followed or perturbed_twins(redo, operands)
            return followed

        results = []
        for at, (output, twin) in enumerate(zip(redo.outputs, twins, strict=True)):
            if output is None:
                continue
            if twin is None:
                if output is first and output.is_float:
                    raise Misshapen("its result has another form")
                self._carry_over(operands, [output])
                continue
            foresee = partial(perturbation.foresee, follow)
            evidence = Evidence(operands, redo, at, twin, local[at], foresee)
            history = blame.advance(evidence, self.home_unit)
            history.branch = history.branch or branch
            if 0 not in output.shape:
                perturbed = perturbation.perturbed_result(evidence, redo, follow)
                if perturbed and perturbation.weigh(history, evidence, perturbed):
                    history.perturbed = perturbed
            history.recipe = self._recipe(redo.call, operands, redo.outputs, at)
            if redo.no_rule:
                history.from_arrays &= bool(operands.carried)  # a window function is a constant
                blame.mark_unchecked(history, redo.no_rule)
            if operands.step.note_error(history, output.dtype.name):
                operands.step.worst = evidence.worst_elements()
                operands.step.operand_dtypes = tuple(x.dtype.name for x in operands.carried)
            results.append((output, twin if evidence.error.absolute else None, history))
        # Only now, since a twin that is stored may overwrite one that the others were read from.
        for output, twin, history in results:
            if branch or (twin is not None and isinstance(output.source, int | np.bool_)):
                self.choices.note_flip(operands, history)
            words = (*twin, *(history.perturbed or ())) if twin and output.location else ()
            self._write(output, twin, history, bool(words) and redo.has_made(words, output.space))

    def _recipe(
        self, call: Call, operands: Operands, outputs: Sequence[Value | None], at: int = 0
    ) -> Recipe | None:
        output = outputs[at]
        if output is None or (call.mutates and sum(x is not None for x in outputs) > 1):
            return None
        pairs = zip(operands.carried, operands.histories, strict=True)
        given = [Ingredient(x, each.recipe, each.doubt) for x, each in pairs]
        is_part = output.location is not None and not output.location.fills_buffer()
        shadow = self.store.shadow(output) if is_part else None
        rest = shadow.note.history.recipe if shadow else None
        return self.program.record(
            operands.step, call, given, output, rest, 0 if call.mutates else at
        )


def _orders_nan(call: Call, operands: Operands) -> str:
    """Say so, if a choice is made among values that the run has all turned into NaN."""
    if call.backward or not call.operator.has(Trait.ORDERS):
        return ""
    for value, history in zip(operands.carried, operands.histories, strict=True):
        nan = history.first_nan if value.is_float and 0 not in value.shape else None
        if nan and not nan.facts["given"] and value.space.xp.isnan(value.widened()).all():
            source = f"the {nan.step.op} at line {nan.step.site.line}"
            return f"it chooses by nothing but NaN, which comes from {source}"
    return ""


def _sets_shape(call: Call) -> bool:
    """Whether the size of the result, which Python can ask for, hangs on values."""
    if call.operator.kind is not Kind.MOVE:
        return call.operator.has(Trait.SHAPED_BY_VALUES)
    indices = () if call.overwrites or len(call.args) != 2 else peek(call.args[1])
    return any((value := value_of(x)) and value.dtype.kind == "b" for x in indices)


def _exposed(call: Call, operands: Operands) -> list[Value]:
    """Return the arrays that unseen code may write to without the dispatcher seeing it."""
    sees_tensors = call.operator.library == HOST_LIBRARY and call.role is Role.OPAQUE
    return [
        value
        for value in operands.values.values()
        if isinstance(value.source, np.ndarray) or (value.location and not sees_tensors)
    ]


def _draws_depend_on_error(call: Call, operands: Operands, made: list[Value]) -> bool:
    """Whether the draws hand on values, or use a scale, that are noticeably inexact."""
    if call.operator.has(Trait.DRAWS_BITS):
        return False
    return any(each.is_float for each in made) and any(
        (history.unchecked and history.from_arrays)
        or (value.twin and value.shape)
        or history.is_in_doubt
        or history.error > thresholds.ordinary(history.coarsest_unit)
        for value, history in zip(operands.carried, operands.histories, strict=True)
        if not any(value.source is each for each in call.mutates)
    )


def _failure(error: Exception) -> str:
    tolerate(error)
    if isinstance(error, MemoryError) or any(
        x in str(error) for x in ("out of memory", "allocate")
    ):
        return "its twin ran out of memory"
    detail = " ".join(str(error).split())[:120]
    kind = "" if isinstance(error, Unsupported) else f"{type(error).__name__}: "
    return f"it could not be redone in high precision ({kind}{detail})"


_HANDLERS = {
    Role.PURE: Auditor._after_pure,
    Role.RANDOM: Auditor._after_source,
    Role.SOURCE: Auditor._after_source,
    Role.OPAQUE: Auditor._after_opaque,
    Role.RECOMPUTED: Auditor._after_recomputed,
    Role.WHOLE: Auditor._after_whole,
    Role.ESCAPE: Auditor._after_opaque,
}
