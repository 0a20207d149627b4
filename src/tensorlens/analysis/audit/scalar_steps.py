"""A short cut for arithmetic on two scalars, which loops repeat by the million.

It works in plain Python, and takes only the uneventful case. Anything that needs a closer look (a
jump in the error, a cast, noise, a value out of range) is left to the general path.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlens.analysis.audit import blame
from tensorlens.analysis.audit.errors import Element
from tensorlens.analysis.audit.history import Step
from tensorlens.analysis.audit.store import TwinStore
from tensorlens.arrays.memory import number_of_dtype
from tensorlens.operations.calls import Call
from tensorlens.operations.kinds import Kind
from tensorlens.precision import scalars

_RULES = {
    np.add: scalars.add,
    np.subtract: scalars.subtract,
    np.multiply: scalars.multiply,
    np.true_divide: scalars.divide,
}
_NUMBERS = {x: number_of_dtype(np.dtype(x)) for x in (float, np.float16, np.float32, np.float64)}
_DOUBLE = _NUMBERS[float]
_TYPES = {*_NUMBERS, int}
_EXACT_INTEGERS = 2**53


def applies_to(operation: Call) -> bool:
    args = operation.args
    return (
        len(args) == 2
        and type(args[0]) in _TYPES
        and type(args[1]) in _TYPES
        and type(operation.func) is np.ufunc
        and operation.func in _RULES
        and not operation.kwargs
    )


def record(store: TwinStore, step: Step, operation: Call, result: Any) -> bool:
    """Record the step and return True, or record nothing."""
    number = _NUMBERS.get(type(result))
    if number is None or number.format is None or not step.count:
        return False
    reals, words, histories = [], [], []
    for operand in operation.args:
        if type(operand) is int and abs(operand) > _EXACT_INTEGERS:
            return False
        real = float(operand)
        entry = store.scalar(operand)
        if entry is None and isinstance(operand, np.generic):
            return False
        _, hi, lo, history = entry or (None, None, 0.0, None)
        if history is not None:
            if history.noise or history.unchecked or type(hi) is complex:
                return False
            if type(operand) not in (float, type(result)):
                return False
            histories.append(history)
        reals.append(real)
        words += [real if hi is None else hi, lo]
    rule, real = _RULES[operation.func], float(result)
    hi, lo = rule(*words)
    size = abs(hi)
    if (
        not number.format.smallest_normal
        < min(size, abs(real))
        <= max(size, abs(real))
        < number.format.largest
    ):
        return False
    own_hi, own_lo = rule(reals[0], 0.0, reals[1], 0.0)
    gap, own = abs(real - hi - lo), abs(real - own_hi - own_lo)
    history = blame.inherit(step, histories, number, type(result) is not float)
    history.magnitude, step.peak = size, max(step.peak, size)
    added = own / abs(real)
    is_absorbed = step.kind is Kind.ADD and own > 0 and real in reals
    if gap and not blame.advance_quietly(history, histories, number, gap, own, is_absorbed):
        return False
    step.count += 1
    step.absorptions += is_absorbed
    step.note_added(added)
    if step.note_error(history, number.name):
        step.worst = (Element((), real, hi, history.error),)
    # For narrower formats float64 is enough, unless a term was dropped that it may drop too.
    keeps_low_word = number is _DOUBLE or is_absorbed
    store.write_scalar(result, hi if gap else None, lo if keeps_low_word else 0.0, history)
    return True
