"""Check a library's call as one step: give each array that it has made a twin and a history."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tensorlens.analysis.audit import blame
from tensorlens.analysis.audit.choices import Choices
from tensorlens.analysis.audit.evidence import Evidence
from tensorlens.analysis.audit.history import Cause, Finding, History, Noise
from tensorlens.analysis.audit.operands import Operands
from tensorlens.analysis.audit.store import TwinStore, is_ruined
from tensorlens.analysis.audit.thresholds import ALARMING_GAIN, ordinary
from tensorlens.analysis.twin.estimates import Estimate, Key, Repeats
from tensorlens.analysis.twin.redo import Choose, Redo
from tensorlens.arrays.registry import is_a, value_of
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.dtypes import DType
from tensorlens.core.faults import Unsupported
from tensorlens.operations.calls import Call
from tensorlens.precision.conditioning import of_matrix
from tensorlens.tracing.whole_calls import Part, WholeCall

_NO_NUMBER = "it gives {}, and whether that is the true value cannot be seen from outside"
_NOT_ITS_SOURCE = (
    "its result is not what its Python source gives, as when an integer wraps round, a "
    "signature narrows, or a global has changed since it was compiled"
)
# An estimated error of so many roundoffs of the operands may be all that is left of a true zero.
_NOISE = ALARMING_GAIN**2
_SEEN_FROM_OUTSIDE = (
    None,
    Cause.NARROWING,
    Cause.WRAPAROUND,
    Cause.DISCONTINUITY,
    Cause.CONDITIONING,
)


class Checked(NamedTuple):
    output: Value
    twin: Twin | None
    history: History


@dataclass
class Made:
    """What a call has made or changed, sorted by how it can be checked."""

    parts: dict[Key, Part]
    numbers: dict[Key, Value]
    labels: list[Key]  # what it has returned that is no number
    changed: list[Value]  # its operands, as they are now
    unchanged: set[Value]  # among `numbers`: it may have written the same values, with other twins

    @staticmethod
    def by(whole: WholeCall, result: object, operands: Operands, store: TwinStore) -> Made:
        changed = changed_among(operands)
        written = {store.shadow(each) for each in changed}
        made, seen = Made(whole.parts(result), {}, [], changed, set()), set()
        for key, (item, is_returned, is_attribute) in made.parts.items():
            # A solver's count of its steps is meant to differ from run to run.
            is_shown = (
                is_returned and not is_attribute and (item is result or not whole.is_iterative)
            )
            value = value_of(item, integers=is_shown)
            if value is None:
                is_records = is_a(item, np.ndarray) and item.dtype.names
                store.has_hidden_floats |= bool(is_records and is_attribute)
                made.labels += [key] * is_shown
            elif id(item) not in seen and (value.is_float or "iter" not in key[0]):
                seen.add(id(item))
                if not value.location:
                    is_new = id(item) not in operands.values and not store.knows(value)
                elif not (is_new := store.shadow(value) in (None, *written)) and result is None:
                    made.unchanged.add(value)
                if is_new or value in made.unchanged:
                    made.numbers[key] = value
        return made

    def is_news(self, result: Checked, store: TwinStore) -> bool:
        value = result.output
        if value not in self.unchanged:
            return True
        store.read(value)
        pair = (x or Twin(value.widened()) for x in (value.twin, result.twin))
        before, after = (
            (x.hi.tobytes(), x.lo is not None and x.lo.any() and x.lo.tobytes()) for x in pair
        )
        return bool(before != after)

    def repeats(self, whole: WholeCall, operands: Operands) -> Repeats:
        real = {key: self.parts[key].value for key in (*self.numbers, *self.labels)}
        return Repeats(whole, operands.values, real)


def changed_among(operands: Operands) -> list[Value]:
    now = ((x, value_of(x.source)) for x in operands.values.values() if x.location)
    return [new for old, new in now if new and old.real.tobytes() != new.real.tobytes()]


def by_repeats(
    call: Call, operands: Operands, made: Made, choices: Choices, home_unit: float
) -> list[Checked]:
    step, repeats, results = operands.step, made.repeats(call.func, operands), []
    if made.numbers:
        _drop_unused(operands, call.func, repeats)
    # Python can ask for a label or a size, and neither carries a doubt.
    given = operands.carried
    if made.labels or not all(x.is_float for x in (*given, *made.numbers.values())):
        choices.note_unchecked(*operands.histories)
    shown = [key for key in made.numbers if not made.parts[key].is_attribute]
    labels = made.labels if any(x.is_float or x.twin for x in given) else []
    if not (all(map(repeats.is_steady, labels)) and all(map(repeats.keeps_shape, shown))):
        step.remark = "rounding decides which labels it gives, or how many values"
        choices.note_unseen(step)
    for key, output in made.numbers.items():
        try:
            part = made.parts[key]
            found = repeats.estimate(key, output, part.is_attribute)
            results.append(checked(call, operands, output, part, found, home_unit))
        except Unsupported as error:
            history = blame.inherit(step, operands.histories, output.dtype, True)
            blame.mark_unchecked(history, str(error))
            step.only_if_reached = made.parts[key].is_attribute
            results.append(Checked(output, None, history))
    return results


def _drop_unused(operands: Operands, whole: WholeCall, repeats: Repeats) -> None:
    """A fitted model keeps figures that it never reads, such as the time that fitting took."""
    pairs = list(zip(operands.carried, operands.histories, strict=True))
    doubtful = {
        value
        for value, history in pairs
        if value.is_float
        and not (value.location or whole.is_given(value.source))
        and (history.unchecked or history.noise or is_ruined(history))
    }
    if doubtful and repeats.ignores(doubtful):
        operands.carried = [value for value, _ in pairs if value not in doubtful]
        operands.histories = [history for value, history in pairs if value not in doubtful]


class _Opaque(Redo):
    """Nothing is learnt by a closer look."""

    def run(self, choose: Choose) -> list[Twin | None]:
        return [None]


class _OutsideEvidence(Evidence):
    overflows = False

    def is_at_a_pole(self) -> bool:
        return not self.overflows

    def condition_number(self) -> float:
        matrix = self.call.func.matrix
        value = next((x for x in self.operands if x.source is matrix and x.is_float), None)
        is_plain = value and len(value.shape) == 2 and np.isfinite(value.real).all()
        return of_matrix(0, value.widened()) if value and is_plain else 0.0

    def made_nan_at(self) -> None:
        return None

    def is_nan_by_rounding(self) -> bool:
        return False

    def narrowed_from(self) -> DType | None:
        """A library keeps some of its own figures in float64, whatever the data are."""
        data = [x.dtype for x in self.operands if x.is_float and math.prod(x.shape) > 1]
        is_narrowed = data and all(each.is_wider_than(self.dtype) for each in data)
        return data[0] if is_narrowed and self.dtype.format else None


def checked(
    call: Call, operands: Operands, output: Value, part: Part, found: Estimate, home_unit: float
) -> Checked:
    step, redo = operands.step, _Opaque(call, operands.values, None, [output])
    if not found.is_measured:
        step.is_estimated = True
    evidence = _OutsideEvidence(operands, redo, 0, found.twin, found.local)
    evidence.overflows = found.overflows
    history = blame.advance(evidence, home_unit)
    history.from_arrays = True
    if not found.is_measured:
        history.estimated |= {step}
        _doubt_the_noise(history, evidence)
    _name_the_cause(history, found)
    _weigh_non_finite(history, call.func, part, found, is_scalar=math.prod(output.shape) == 1)
    if step.note_error(history, output.dtype.name):
        step.worst = evidence.worst_elements()
    if output.is_float:
        step.note_precision(not found.is_measured or found.twin.lo is not None, True)
    return Checked(output, found.twin if evidence.error.absolute else None, history)


def _name_the_cause(history: History, found: Estimate) -> None:
    origin, magnifier, step = history.origin, history.magnifier, history.step
    if origin and origin.step is step:
        facts = {} if found.is_measured else {"overstated": found.overstated}
        origin = (
            origin
            if origin.cause in _SEEN_FROM_OUTSIDE
            else Finding(step, Cause.INTERNAL, origin.size)
        )
        history.origin = origin = origin.noting(**facts)
        if origin.cause is Cause.INTERNAL:
            history.magnifier = replace(origin, size=history.error / history.unit)
    elif magnifier and magnifier.step is step and magnifier.cause is Cause.CANCELLATION:
        history.magnifier = magnifier.noting(is_whole=True)


def _doubt_the_noise(history: History, evidence: Evidence) -> None:
    """Without a finer twin, only its size tells the rest of a true zero from ruin."""
    noise, u = history.noise, history.unit
    is_small = history.absolute <= _NOISE * u * evidence.largest_operand()
    is_all_error = 0 < history.magnitude <= ALARMING_GAIN * history.absolute
    was_sound = all(each.error <= ordinary(u) for each in evidence.histories)
    if not noise and is_small and is_all_error and was_sound and evidence.output.is_float:
        history.noise = Noise(evidence.step, history.absolute / u)
        history.error, history.rms, history.magnifier = u, u, None
    elif noise and noise.step is history.step and not is_small:
        history.noise, history.error, history.rms = (
            None,
            evidence.error.relative,
            evidence.error.rms,
        )
        assert history.step is not None
        origin = Finding(history.step, Cause.INTERNAL, history.error)
        history.origin = blame.conditioned(origin, evidence, min(history.error, 1.0) / u)
        history.magnifier = replace(history.origin, size=history.error / u)


def _weigh_non_finite(
    history: History, whole: WholeCall, part: Part, found: Estimate, is_scalar: bool
) -> None:
    """Where a NaN marks a missing value, only a function of one number can be said to fail."""
    is_bound = part.is_attribute and is_scalar
    for name, what in (("first_inf", "an infinity"), ("first_nan", "a NaN")):
        first: Finding | None = getattr(history, name)
        if first is None or first.step is not history.step or first.facts["given"]:
            continue
        is_nan = name == "first_nan"
        if first.facts["in_twin"] and not (whole.is_unary if is_nan else found.overflows):
            setattr(history, name, first.noting(in_twin=False, is_unexplained=True))
            if not (is_bound or (is_nan and whole.backend.marks_missing_values)):
                blame.mark_unchecked(history, _NO_NUMBER.format(what))
                first.step.only_if_reached = True


def from_source(
    whole: WholeCall,
    operands: Operands,
    made: Made,
    store: TwinStore,
    watch: Callable[[list[Any]], dict[Key, Part]],
) -> Iterator[tuple[Key, Twin, History]]:
    """Audit a compiled function's Python source on copies, for each result's twin and history."""
    histories = dict(zip(operands.carried, operands.histories, strict=True))

    def copied(number: Any) -> Any:
        value = operands.values.get(id(number))
        if value is None or value.location is None:
            return number.copy() if is_a(number, np.ndarray) else number
        copy = value_of(value.real.copy("K"))
        assert copy is not None
        store.write(copy, value.twin, replace(histories[value], recipe=None))
        return copy.source

    parts = watch([copied(each) for each in whole.numbers])
    for key, output in made.numbers.items():
        value = value_of(parts[key].value, integers=True) if key in parts else None
        if value is None and key in parts and type(huge := parts[key].value) is int:
            yield key, Twin(np.array(2.0**64 if huge > 0 else -(2.0**64))), History()  # at least
            continue
        if value is None or value.shape != output.shape or value.dtype.kind != output.dtype.kind:
            raise Unsupported("its source gives another kind of result")
        history = store.read(value)
        twin = value.truth()
        if history.unchecked or history.branch or history.is_in_doubt or history.beyond_range:
            raise Unsupported("its source has no reference")
        yield key, twin.mapped(np.array), history


def doubt_strays(results: list[Checked], gaps: dict[Value, float]) -> None:
    """Repeats of compiled code share its faults, which only its source's reference shows."""
    for output, _, history in results:
        if gaps.get(output, 0.0) > _NOISE * history.absolute:
            blame.mark_unchecked(history, _NOT_ITS_SOURCE)


def as_in_source(compiled: Checked, source: History, gap: float) -> History | None:
    """Return the history that a compiled result takes from its source; None if it strays."""
    history, bar = compiled.history, ordinary(max(compiled.history.unit, source.unit))
    if history.error <= bar and not history.noise:
        return history
    if not source.absolute / _NOISE <= gap <= source.absolute * _NOISE:
        return None
    measured = {"absolute": history.absolute, "recipe": None}
    sizes = {} if source.noise else {"error": history.error, "rms": history.rms}
    return replace(source, **measured, **sizes)  # type: ignore[arg-type]
