"""The zeros of a spectrum, which the rounding of its signal or matrix has filled in.

The transform of a pure tone is mostly such zeros, and so are the singular values of a matrix of low
rank. They have no digits in the twin either, so they must not set the scale of the error.
"""

from __future__ import annotations

import math

import numpy as np

from tensorlens.analysis.audit.errors import Error
from tensorlens.analysis.audit.operands import Operands
from tensorlens.analysis.audit.thresholds import NOISE_SLACK, ordinary
from tensorlens.analysis.twin.redo import Redo
from tensorlens.arrays.values import Twin, Value
from tensorlens.operations.entry import Kind, Trait


def handed_on(operands: Operands) -> float:
    """A spectrum stays one while it is moved, or worked on element by element."""
    operation = operands.step.operator.operation
    keeps = operation.is_pointwise or operation.kind in (Kind.MOVE, Kind.CAST)
    resolution = 0.0
    for each in operands.histories if keeps else ():
        if each.resolution > resolution:
            resolution = each.resolution
    return resolution


def resolution_of(operands: Operands, redo: Redo, at: int, twin: Twin, error: Error) -> float:
    """Return the roundoff that blurs the zeros of this step's result, or 0."""
    operation, output = operands.step.operator.operation, redo.outputs[at]
    if Trait.SPECTRUM not in operation.traits or output is None:
        return 0.0
    u = max(each.dtype.unit for each in (output, *operands.carried))
    if not ordinary(u) < error.relative < math.inf:
        return 0.0
    if operation.kind is not Kind.SOLVE:
        # On the way back to a signal, small values are meant, and the transforms have lost them.
        return 0.0 if any(each.from_spectrum for each in operands.histories) else u
    # Where values are equal, the twin's vectors follow the real ones, down to their rounding.
    if len(redo.outputs) > 1 and at not in (operation.values_at, *(operation.free_signs or ())):
        return 0.0
    # A matrix of very different scales does fix its small values. Then the solver has lost them.
    shaken = redo.run(lambda x: _shaken(x, u))[at]
    is_small = abs(twin.hi) <= NOISE_SLACK * u * error.magnitude
    moves = is_small & (abs((shaken or twin).hi - twin.hi) * NOISE_SLACK >= abs(twin.hi))
    return u if 2 * int(moves.sum()) > int(is_small.sum()) else 0.0


def _shaken(value: Value, u: float) -> Twin | None:
    hi, lo = value.twin or (value.widened(), None)
    ulps = np.random.default_rng(0).choice([-2 * u, 2 * u], value.shape)
    return Twin(hi + hi * value.space.take(ulps), lo) if value.location else value.twin
