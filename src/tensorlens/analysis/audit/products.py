"""Products that a setting lets run in fewer bits than their dtype has, as TF32 does.

A kernel may ignore the setting. So it counts only where rounding the operands to those bits moves
the result about as far as the kernel was off.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from tensorlens.analysis.audit.distance import measure
from tensorlens.analysis.audit.evidence import Evidence
from tensorlens.analysis.audit.history import History, Step
from tensorlens.analysis.audit.thresholds import COMPARABLE, FLOAT64_UNIT, ordinary
from tensorlens.arrays import Block
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.dtypes import DType
from tensorlens.operations.entry import Kind

# A float32 kernel is thousands of times closer than its rounded operands would leave it.
_CLOSER = 32.0
_FEWEST_ULPS = 8  # an error below this needs no explaining


def shortened_unit(evidence: Evidence) -> float:
    """Return the unit roundoff of the step's products, if theirs is a fair share of its error."""
    found, own = evidence.call.shortened, evidence.own
    if found is None or own.relative < _FEWEST_ULPS * evidence.dtype.unit:
        return 0.0
    if not _is_explained(evidence, found.held.unit):
        return 0.0
    evidence.step.shortened = found
    return found.held.unit if COMPARABLE * own.absolute >= evidence.error.absolute else 0.0


def may_cover_shortening(error: float, dtype: DType, u: float) -> bool:
    return u > dtype.unit and 0 < error <= COMPARABLE * dtype.unit


def has_covered_shortening(evidence: Evidence, u: float) -> bool:
    """Whether the error that the step was given is below its own roundoff, in every element.

    So it is in `1 + y` for a tiny y. What is lost from there on is lost with TF32 off too.
    """
    local, twin, dtype = evidence.local, evidence.twin, evidence.dtype
    if local is None or not may_cover_shortening(evidence.error.relative, dtype, u):
        return False
    # On no typical scale: beside a mask of -1e9, the other elements keep their error.
    space = evidence.output.space
    return not space.any(lambda x, y: abs(x - y) > dtype.unit * abs(y), local.hi, twin.hi)


def _is_explained(evidence: Evidence, u: float) -> bool:
    own = evidence.own
    # A fused kernel, such as an RNN, also rounds values of its own making.
    is_fused = evidence.step.kind is not Kind.CONTRACTION
    for truncates in (False, True):
        moved = _displacement(evidence, u, truncates)
        if _CLOSER * own.absolute < moved:
            return False
        if own.absolute <= COMPARABLE * moved:
            return True
    return is_fused and ordinary(evidence.dtype.unit) < own.relative <= ordinary(u)


def _displacement(evidence: Evidence, u: float, truncates: bool) -> float:
    """Return how far the step's true result moves when its matrices are cut to fewer bits."""
    redo, output = evidence.redo, evidence.output
    if truncates not in redo.from_shortened:  # once for all the results of a step
        redo.from_shortened[truncates] = redo.run(partial(_shortened, u, truncates))
    twin = redo.from_shortened[truncates][evidence.at]
    if twin is None or evidence.local is None:
        return 0.0
    moved = Value(None, output.dtype, output.space, twin.hi)
    return measure(moved, evidence.local).absolute


def _shortened(u: float, truncates: bool, value: Value) -> Twin | None:
    if not value.is_float or len(value.shape) < 2:  # a bias is only added
        return None
    x, xp = value.widened(), value.space.xp
    cut = _nearest(x, u)
    if truncates:  # just over half an ulp towards zero rounds to the next value there
        cut = xp.where(abs(cut) > abs(x), _nearest(cut * (1 - u - u * u), u), cut)
    return Twin(xp.where(xp.isfinite(cut), cut, x))


def _nearest(x: Block, u: float) -> Block:
    """Round float64 values to the precision whose unit roundoff is `u` (Veltkamp)."""
    scaled = x * (u / FLOAT64_UNIT + 1)
    return scaled - (scaled - x)


def shortened_behind(history: History, steps: Iterable[Step]) -> list[Step]:
    """Return the steps whose short products set the precision at which a value is judged."""
    return [
        step
        for step in steps
        if step.shortened
        and step.bit & history.upstream
        and step.shortened.held.unit == history.coarsest_unit
    ]
