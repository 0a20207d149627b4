"""Recognising that one side is the other, quantized and restored, and what went wrong in that.

The levels are found from the restored values `y` alone. Only then are the originals `x` held
against them, so that a wrong scale or zero point is seen as well as a right one.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from tensorlens.analysis.compare import thresholds
from tensorlens.analysis.compare.difference import Difference
from tensorlens.analysis.compare.operands import Aligned, BlockPair
from tensorlens.analysis.compare.quantization import groups
from tensorlens.analysis.compare.quantization.flaws import Quantization, check_all, named
from tensorlens.analysis.compare.quantization.groups import Grouping, Rows
from tensorlens.analysis.compare.quantization.rulers import (
    ruler,
)
from tensorlens.analysis.compare.quantization.schemes import Scheme, learnt_from
from tensorlens.analysis.compare.rounding import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INTERMEDIATES,
    representable,
)
from tensorlens.analysis.compare.sample import finite, joined
from tensorlens.analysis.compare.ulps import EDGES
from tensorlens.arrays import Description
from tensorlens.arrays.blocks import Position, point
from tensorlens.core.formats import FloatFormat, float_format

# Values on which a grouping is tried before every element is, and on which its shortest blocks are.
_TRIED, _FIRST_TRIED = 2048, 128
# Groupings that may fail the check of every element, before the search is given up.
_FULL_CHECKS = 4


def is_quantized(info: Description) -> bool:
    """Whether it stores integers of a byte at most, and is read as the floats they stand for."""
    return info.kind == "float" and info.itemsize == 1 and info.dtype != info.value_dtype


def find_quantization(
    operands: Aligned, known: BlockPair, difference: Difference
) -> Quantization | None:
    if not _is_worth_trying(operands, known, difference):
        return None
    weaker = None
    search = _Search(operands, finite(known), difference.worst[0].position)
    for result in _candidates(operands, known, difference):
        for found in search.explanations(result):
            # Levels that explain few values may be those of the other side, or of smaller groups.
            if found.flaw not in ("strays", "scatter"):
                return found
            weaker = weaker or found
    return None if _may_be_rounding(operands, difference) else weaker


def _may_be_rounding(operands: Aligned, difference: Difference) -> bool:
    return bool(operands.narrow and difference.error <= thresholds.ordinary(operands.narrow.unit))


def _is_worth_trying(operands: Aligned, known: BlockPair, difference: Difference) -> bool:
    """Quantizing moves most values, by more than rounding does, and keeps their order."""
    fmt = operands.narrow
    if fmt is None or operands.working.kind != "f" or operands.working.itemsize > 8:
        return False
    if difference.error <= thresholds.ordinary(min(fmt.unit, FLOAT32.unit)):
        return False
    if difference.unmatched or not difference.beyond[EDGES.index(2)] or known.rests:
        return False
    if operands.shape != operands.scanned or any(side.info.masked for side in operands.sides):
        return False
    known = finite(known)
    moved = np.count_nonzero(known.a != known.b)
    if moved < max(thresholds.PATTERN, np.count_nonzero(known.a * known.b) / 4):
        return False
    agree = (known.a > np.median(known.a)) == (known.b > np.median(known.b))
    return bool(agree.mean() > 2 / 3 or (known.a * known.b >= 0).all())


def _candidates(operands: Aligned, known: BlockPair, difference: Difference) -> str:
    """Return the sides to try. Where 16-bit rounding may be all, this must be quick to say none."""
    if not _may_be_rounding(operands, difference):
        return "ba"
    # Noise leaves values smaller than their error, while a level other than zero is a whole step.
    farthest = operands.fetch(operands.read(point(difference.farthest[0].position)))
    pair = finite(joined([known, farthest]))
    gap = np.abs(pair.a - pair.b)
    sides = {"b": pair.b, "a": pair.a}
    return "".join(name for name, y in sides.items() if ((y == 0) | (abs(y) > 1.5 * gap)).all())


class _Search:
    def __init__(self, operands: Aligned, known: BlockPair, worst: Position) -> None:
        self.operands, self.known = operands, known.map(lambda v: v.astype(float)[None])
        self.near = cache(partial(groups.near, operands, position=worst))

    def explanations(self, result: str) -> Iterator[Quantization]:
        source, target = (side.info for side in groups.ordered(result, self.operands.sides))
        origin = float_format(source.value_dtype)
        y = getattr(self.known, result)
        if origin is None or target.kind == "bool":
            return
        shape, checks = self.operands.shape, 0
        has_levels = cache(partial(self._has_levels, result))
        ways = list(itertools.product(_formats(target, y), (True, False)))
        coarsest = next(fmt for fmt in INTERMEDIATES if representable(fmt, y).all())
        for grouping in groups.groupings(shape):
            # The whole tensor's sample is at hand, and its short blocks may tell little.
            parts = [] if grouping.per == "tensor" else grouping.parts(shape)
            for held, through_zero in ways:
                scheme = Scheme(grouping, through_zero, held, coarsest, origin)
                if not all(has_levels(replace(scheme, grouping=part)) for part in parts):
                    continue
                if not (learnt := learnt_from(scheme, self._tried(result, grouping))):
                    continue
                if found := self._checked(result, learnt, is_quantized(target)):
                    yield found
                if (checks := checks + 1) == _FULL_CHECKS:
                    return

    def _checked(self, result: str, scheme: Scheme, is_declared: bool) -> Quantization | None:
        check = check_all(self.operands, result, scheme)
        found = named(result, scheme, check, is_declared) if check else None
        is_one = found and math.isclose(*found.steps, rel_tol=2 * scheme.held.unit)
        if is_one and scheme.grouping.per != "tensor":  # whose sample had too few of the levels
            scheme = replace(scheme, grouping=Grouping("tensor"), usual=0)
            return self._checked(result, scheme, is_declared) or found
        return found

    def _tried(self, result: str, grouping: Grouping, count: int = _TRIED) -> Rows:
        if grouping.per == "tensor":
            return groups.oriented(
                result, (self.known.a, self.known.b, np.ones(self.known.a.shape, bool))
            )
        return groups.oriented(result, self.near(grouping, count=count))

    def _has_levels(self, result: str, scheme: Scheme) -> bool:
        y = self._tried(result, scheme.grouping, _FIRST_TRIED)[1]
        rule = ruler(y, scheme.held, scheme.through_zero)
        # Short blocks of 8 bits in bfloat16 say little, so they only must not speak against it.
        counts = rule.fewest_steps(np.arange(len(y)))
        evidence = rule.evidence(counts.clip(1)[:, None])[counts > 0]
        return bool(4 * len(evidence) >= 3 * len(y) and evidence.mean() > -2)


def _formats(target: Description, y: np.ndarray) -> list[FloatFormat]:
    """Return the side's own format, and then any coarser one that its values may have been in."""
    own = float_format(target.value_dtype) or FLOAT64
    coarser = (fmt for fmt in (BFLOAT16, FLOAT16, FLOAT32) if fmt.precision < own.precision)
    return [own, *[fmt for fmt in coarser if representable(fmt, y).all()][:1]]
