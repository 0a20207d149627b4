"""A short cut for arithmetic and simple functions on arrays of a few values, which Python is done
with before numpy has started. Loops repeat such steps by the million, so this is written for speed.

It gives what the general path would, and takes only the uneventful case: all values well inside
their range, no term lost, and no jump in the error.
"""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tensorlens.analysis.audit import blame
from tensorlens.analysis.audit.errors import WORST_ELEMENTS, Element
from tensorlens.analysis.audit.evidence import FEWEST_CHANGES
from tensorlens.analysis.audit.history import History, Step, Turns
from tensorlens.analysis.audit.listed import (
    ZEROS,
    DenseForm,
    Floats,
    Listed,
    flattened,
    form_of,
    listed,
)
from tensorlens.analysis.audit.operands import Operands, gather
from tensorlens.analysis.audit.store import TwinStore
from tensorlens.analysis.audit.thresholds import ABSORBED_SHARE, FLOAT64_UNIT, NOISE_SLACK, ordinary
from tensorlens.analysis.twin.program import Program
from tensorlens.arrays.backend import Engine
from tensorlens.arrays.blocks import unravel
from tensorlens.arrays.registry import engine, value_of
from tensorlens.core.quiet import Quiet
from tensorlens.operations.calls import Call
from tensorlens.operations.entry import Kind, Trait
from tensorlens.operations.operators import Operator
from tensorlens.precision import words
from tensorlens.precision.words import EXACT_INTEGERS

_NOISE = NOISE_SLACK**2 * FLOAT64_UNIT  # bounds `Scale.noise_floor`
_MOST_FORMS = 1024
_SMOOTH_TRAITS = {Trait.SATURATES, Trait.POLE, Trait.WRAPS}
_SMOOTH_KINDS = (Kind.MOVE, Kind.DIVIDE, Kind.POWER, Kind.ROOT, Kind.EXP, Kind.LOG, Kind.OTHER)
_ADD, _MOVE = Kind.ADD, Kind.MOVE
# On double words, and on plain floats. Beyond their range they give NaN.
_IN_WORDS: dict[object, tuple[Any, Any]] = {
    operator.add: (words.add, words.two_sum),
    operator.sub: (words.subtract, words.two_difference),
    operator.mul: (words.multiply, words.two_product),
    operator.truediv: (words.divide, words.two_quotient),
}


@dataclass(slots=True)
class FewStep:
    step: Step
    turns: Turns
    library: Engine
    a: Any  # `Listed`, or a literal
    b: Any  # or None
    operands: Operands | None = None  # unless both were recalled


def is_function(call: Call) -> bool:
    """Whether it is a smooth function of each element of one array, and of a literal at most."""
    count = len(call.args)
    if call.kwargs or not (count == 1 or (count == 2 and type(call.args[1]) in (int, float))):
        return False
    return _is_smooth(call.operator) and (count == 1 or call.operator.kind is Kind.POWER)


@lru_cache(maxsize=4096)
def _is_smooth(known: Operator) -> bool:
    operation = known.operation
    has_rules = known.signature and operation.in_balls and callable(operation.reference)
    is_plain = _SMOOTH_TRAITS.issuperset(operation.traits) and operation.kind in _SMOOTH_KINDS
    return bool(has_rules and is_plain and operation.is_pointwise)


class FewValues:
    def __init__(self, store: TwinStore, program: Program) -> None:
        self._store, self._program = store, program
        self._forms: dict[object, DenseForm | None] = {}  # by a library's dtype, and a shape

    def recall(self, step: Step, call: Call) -> FewStep | None:
        """Find the operands as earlier steps have left them, without reading them anew."""
        library, args, b = engine(call.operator.library), call.args, None
        if (a := self._recalled(library, args[0])) is None:
            return None
        if len(args) == 2 and (b := self._recalled(library, args[1])) is None:
            return None
        if call.overwrites and call.overwrites[0] is not args[0]:
            return None
        return FewStep(step, step.turns, library, a, b) if self._program.has_room() else None

    def _recalled(self, library: Engine, given: Any) -> Any:
        kind, store = type(given), self._store
        if kind is float:
            return given if store.constant(given) and not store.scalar(given) else None
        if kind is int:
            return given if -EXACT_INTEGERS <= given <= EXACT_INTEGERS else None
        found = store.digest_of(library.owner_if_dense(given))
        if found is None or found.window != self._program.window or found.kind is not given.dtype:
            return None
        return found if found.nested == given.tolist() else None

    def read(self, call: Call, operands: Operands) -> FewStep | None:
        terms: dict[int, object] = {}
        for value, history in zip(operands.carried, operands.histories, strict=True):
            if (found := listed(value, history)) is None:
                return None
            terms[id(value.source)] = found
        given = [terms.get(id(each), each) for each in call.args]
        if operands.obstacle or not (terms and all(map(_is_term, given))):
            return None
        a, b = [*given, None][:2]
        return FewStep(operands.step, operands.turns, engine(call.operator.library), a, b, operands)

    def operands(self, call: Call, prepared: FewStep) -> Operands:
        """Return the operands as they were before the step, for the general path."""
        if prepared.operands:
            return prepared.operands
        if not call.overwrites:
            return gather(self._store, prepared.step, call)
        if target := value_of(call.args[0]):
            self._store.accept_change(target)
        operands = gather(self._store, prepared.step, call)
        for given, term in zip(call.args, (prepared.a, prepared.b), strict=False):
            if value := operands.values.get(id(given)):
                value.real = np.array(term.reals, value.real.dtype).reshape(term.shape)
        return operands

    def record(self, call: Call, prepared: FewStep, result: Any) -> bool:
        """Record the step and return True, or record nothing."""
        store, program, library = self._store, self._program, prepared.library
        if (owner := library.owner_if_dense(result)) is None:
            return False
        kind = result.dtype
        if (form := self._forms.get((kind, result.shape)) or self._form(result)) is None:
            return False
        start, nbytes = library.extent(owner)
        if (shadow := store.owned_by(owner)) is None:
            if call.overwrites or nbytes != form.nbytes:
                return False
        elif not call.overwrites or (shadow.start, shadow.nbytes) != (start, form.nbytes):
            return False
        nested = result.tolist()
        reals = nested if len(form.shape) == 1 else flattened(nested, len(form.shape))
        if (made := _checked(call, prepared, reals, form)) is None:
            return False
        a, b = prepared.a, prepared.b
        if prepared.operands:
            self._keep(call, prepared, prepared.operands)
        terms: tuple[object, ...] = (
            a.kept if type(a) is Listed else a,
            b.kept if type(b) is Listed else b,
        )
        terms = terms[:1] if b is None else terms
        recipe = program.record_dense(prepared.step, call, terms, form.placed_at(start))
        made.kept = made.history.recipe = recipe
        made.nested, made.kind, made.window = nested, kind, program.window
        store.write_dense(shadow or store.add_dense(owner, start, nbytes), form, made)
        return True

    def _form(self, result: Any) -> DenseForm | None:
        key = result.dtype, result.shape
        if key not in self._forms:
            if len(self._forms) == _MOST_FORMS:
                self._forms.clear()
            self._forms[key] = form_of(value_of(result))
        return self._forms[key]

    def _keep(self, call: Call, prepared: FewStep, operands: Operands) -> None:
        """Enter the operands that were read into the program, and leave them to be recalled."""
        self._program.make_room()
        for given, term in zip(call.args, (prepared.a, prepared.b), strict=False):
            if type(term) is Listed and term.kept is None:
                value, history = operands.values[id(given)], term.history
                term.kept = self._program.operand(value, history.recipe, history.doubt)
                if prepared.library.owner_if_dense(given) is not None:
                    term.nested, term.kind = value.real.tolist(), given.dtype
                    term.window = self._program.window
                    self._store.keep_digest(value, term)


def _is_term(x: Any) -> bool:
    return type(x) in (Listed, float) or (type(x) is int and abs(x) <= EXACT_INTEGERS)


def _checked(call: Call, prepared: FewStep, reals: Floats, form: DenseForm) -> Listed | None:
    """Redo the step, measure it and note it; or return None, having noted nothing."""
    step, a, b = prepared.step, prepared.a, prepared.b
    shape, count, dtype, unit = form.shape, form.count, form.dtype, form.dtype.unit
    if type(b) is not Listed:
        if type(a) is not Listed:
            return None
        arrays, histories = [a], [a.history]
    elif type(a) is not Listed or call.args[0] is call.args[1]:
        arrays, histories = [b], [b.history]
    else:
        arrays, histories = [a, b], [a.history, b.history]
    if type(a) is not Listed or a.shape != shape:
        a = form.spread(a)
    if b is not None and (type(b) is not Listed or b.shape != shape):
        b = form.spread(b)
    if a.unit < unit or (b is not None and b.unit < unit):
        return None  # it is narrowed
    rule: Any = call.operator.operation.reference
    his: Floats
    owns: Any
    is_double, los = unit == FLOAT64_UNIT, ZEROS
    ratios, gap, error, added, share, least = [], 0.0, 0.0, 0.0, 0.0, math.inf
    try:
        if not call.is_ieee:
            if is_double or (redone := _function_of(call, prepared)) is None:
                return None
            his, owns = redone
        elif is_double:
            if a.least <= words.TINY:
                return None
            rule, exact = _IN_WORDS[rule]
            his, los = zip(*map(rule, a.his, a.los, b.his, b.los))  # noqa: B905
            owns = map(exact, a.reals, b.reals)
        else:
            his = [*map(rule, a.his, b.his)]
            owns = zip(map(rule, a.reals, b.reals), ZEROS)  # noqa: B905
        sizes = [*map(abs, his)]
        sizes.sort()
        typical = sizes[(count - 1) >> 1]
        floor = typical if count > 1 else 0.0
        for real, hi, lo, (own_hi, own_lo) in zip(reals, his, los, owns):  # noqa: B905
            total, size = abs(real - hi - lo), abs(hi)
            own, own_size = abs(real - own_hi - own_lo), abs(own_hi)
            ratios.append(ratio := total / (size if size > typical else typical))
            if ratio > error:
                error, share = ratio, own / total
            if total > gap:
                gap = total
            if own_size < least:
                least = own_size
            ratio = own / (own_size if own_size > floor else floor)
            if ratio > added or own != own:
                added = ratio
    except ZeroDivisionError:
        return None
    rms, smallest, magnitude = math.hypot(*ratios) / form.root, sizes[0], sizes[-1]
    if not (rms < 1 and error < 0.5 and added <= form.ordinary):  # a NaN fails here
        return None
    if smallest < least:
        least = smallest
    if least < form.lowest or magnitude > form.highest:
        return None
    if smallest <= _NOISE * (magnitude + 2 * gap / unit):
        return None
    if is_sum := step.kind is _ADD:
        droppable = 2 * unit * (magnitude + gap)
        if (a.least <= droppable or b.least <= droppable) and _drops(reals, a, b, magnitude):
            return None
    history = blame.inherit(step, histories, dtype, True)
    history.magnitude = magnitude
    if gap:
        if not blame.advance_quietly(history, histories, dtype, error, share, added):
            return None
        if (
            error > form.ordinary
            and (is_sum or not call.is_ieee)
            and _may_be_a_residual(history, histories)
        ):
            return None
        history.absolute, history.rms = gap, rms
    step.note_run()
    step.note_precision(is_double, step.kind is not _MOVE)
    step.note_added(added)
    step.turns.note(history, histories, unit, shape)
    if step.note_error(history, dtype.name) or step.count == 1:
        step.operand_dtypes, step.dtype = tuple([x.dtype.name for x in arrays]), dtype.name
        step.worst = _worst(shape, reals, his, ratios)
    if not gap:
        his, los = reals, ZEROS
    return Listed(reals, his, los, least / 2, shape, dtype, unit, history)


def _function_of(call: Call, prepared: FewStep) -> tuple[Floats, Any] | None:
    """Return the results from the twin and from the real values, unless one has saturated.

    They come from the library's own kernel, so that equal operands have equal twins on any path.
    """
    operation, x = call.operator.operation, prepared.a
    if type(prepared.b) is Listed or (operation.kind is _MOVE and x.his is x.reals):
        return None
    with Quiet():
        found = prepared.library.on_floats(call.func, [*x.his, *x.reals], call.args[1:])
    if found is None:
        return None
    his, owns = found[: len(x.his)], found[len(x.his) :]
    if Trait.SATURATES in operation.traits:
        for hi, given in zip(his, x.his, strict=True):
            if abs(hi) in (1, abs(given)):
                return None
    return his, zip(owns, ZEROS, strict=False)


def _may_be_a_residual(history: History, operands: list[History]) -> bool:
    is_running = any(each.step is history.step for each in operands)
    return history.error > ordinary(history.coarsest_unit) and not is_running


def _drops(reals: Floats, a: Listed, b: Listed, magnitude: float) -> bool:
    """Whether a sum may have lost a term: in most of the real values, or in any of the twin's."""
    most = ABSORBED_SHARE * min(FEWEST_CHANGES, len(reals))
    is_absorbed = any(sum(map(operator.eq, reals, x.reals)) > most for x in (a, b))
    return is_absorbed or min(a.least, b.least) < magnitude * FLOAT64_UNIT


def _worst(
    shape: tuple[int, ...], reals: Floats, his: Floats, ratios: Floats
) -> tuple[Element, ...]:
    order = sorted(range(len(ratios)), key=ratios.__getitem__, reverse=True)[:WORST_ELEMENTS]
    return tuple(
        Element(unravel(at, shape), reals[at], his[at], ratios[at]) for at in order if ratios[at]
    )
