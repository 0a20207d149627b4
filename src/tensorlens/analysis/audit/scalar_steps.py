"""A short cut for arithmetic on two scalars, which loops repeat by the million.

It works in plain Python, and takes only the uneventful case. Anything that needs a closer look (a
jump in the error, a cast, noise, a value out of range) is left to the general path.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlens.analysis.audit import blame
from tensorlens.analysis.audit.errors import Element
from tensorlens.analysis.audit.history import Cause, Step
from tensorlens.analysis.audit.store import TwinStore
from tensorlens.analysis.twin.program import Program
from tensorlens.core.dtypes import host_dtype
from tensorlens.operations.calls import Call
from tensorlens.operations.entry import Kind
from tensorlens.precision import BITS
from tensorlens.precision.words import EXACT_INTEGERS

_NUMBERS = {x: host_dtype(np.dtype(x)) for x in (float, np.float16, np.float32, np.float64)}
_DOUBLE = _NUMBERS[float]
_TYPES = {*_NUMBERS, int}


def applies_to(call: Call) -> bool:
    args = call.args
    return (
        len(args) == 2
        and type(args[0]) in _TYPES
        and type(args[1]) in _TYPES
        and type(call.func) is np.ufunc
        and call.operator.operation.on_scalars is not None
        and not call.kwargs
    )


def record(store: TwinStore, program: Program, step: Step, call: Call, result: Any) -> bool:
    """Record the step and return True, or record nothing."""
    dtype = _NUMBERS.get(type(result))
    if dtype is None or dtype.format is None or not step.count:
        return False
    reals, words, histories, ingredients = [], [], [], []
    for operand in call.args:
        if type(operand) is int and abs(operand) > EXACT_INTEGERS:
            return False
        real = float(operand)
        entry = store.scalar(operand)
        if entry is None and type(operand) is not int and not store.constant(operand):
            return False
        _, hi, lo, history = entry or (None, None, 0.0, None)
        if history is not None:
            if history.noise or history.is_rough or history.blind or type(hi) is complex:
                return False
            if type(operand) not in (float, type(result)):
                return False
            histories.append(history)
        reals.append(real)
        words += [real if hi is None else hi, lo]
        recipe, doubt = (history.recipe, history.doubt) if history else (None, None)
        ingredients.append((recipe, words[-2], lo, doubt))
    rule, real = call.operator.operation.on_scalars, float(result)
    assert rule is not None
    hi, lo = rule(*words)
    size = abs(hi)
    if (
        not dtype.format.smallest_normal
        < min(size, abs(real))
        <= max(size, abs(real))
        < dtype.format.largest
    ):
        return False
    own_hi, own_lo = rule(reals[0], 0.0, reals[1], 0.0)
    if real == hi and lo and (dtype is not _DOUBLE or abs(lo) < size * 2.0**-BITS):
        return False  # the twin drops a term too
    gap, own = abs(real - hi - lo), abs(real - own_hi - own_lo)
    history = blame.inherit(step, histories, dtype, type(result) is not float)
    history.magnitude, history.absolute = size, gap
    added = own / abs(real)
    is_absorbed = step.kind is Kind.ADD and own > 0 and real in reals
    facts = gap / size, own / (gap or 1.0), own / size, Cause.ABSORPTION if is_absorbed else None
    if gap and not blame.advance_quietly(history, histories, dtype, *facts):
        return False
    history.recipe = program.record_scalars(step, call, ingredients, dtype)
    step.note_run()
    step.turns.note(history, histories, dtype.unit)
    step.absorptions += is_absorbed
    step.note_added(added)
    if step.note_error(history, dtype.name):
        step.worst = (Element((), real, hi, history.error),)
    store.write_scalar(result, hi if gap else None, lo if dtype is _DOUBLE else 0.0, history)
    return True
