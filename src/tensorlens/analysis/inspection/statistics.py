"""An array's range, mean and spread, and how many of its values are special."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np

from tensorlens.analysis.inspection.moments import Moments, moments, rounded, square_root
from tensorlens.analysis.inspection.values import (
    AUTOMATIC_LIMIT,
    WeightedBlock,
    count,
    fold,
    has_numbers,
    parts_of,
    scalar,
    workload,
)
from tensorlens.arrays import Array, Block, namespace
from tensorlens.core.dtypes import numpy_dtype
from tensorlens.core.formats import COMPLEX_PARTS, Real, float_format
from tensorlens.core.work import Work


@dataclass(frozen=True)
class Statistics:
    """`min`, `max`, `mean` and `std` are those of the finite values, and None if there are none.

    `std` divides by n. Complex values have no `min` or `max`. Masked positions count for nothing.
    """

    min: Real | None = None
    max: Real | None = None
    mean: complex | np.inexact | None = None
    std: Real | None = None
    nan: int = 0
    inf: int = 0
    zero: int = 0
    subnormal: int = 0
    count: int = 0


@dataclass(frozen=True)
class _Totals:
    """The summary of some values. Merging is associative, so blocks can come in any order."""

    nan: int = 0
    inf: int = 0
    zero: int = 0
    subnormal: int = 0
    extremes: tuple[Real, ...] = ()
    parts: tuple[Moments, ...] = ()  # real, then imaginary

    def merge(self, other: _Totals, times: int = 1) -> _Totals:
        extremes = self.extremes + other.extremes
        parts = itertools.zip_longest(self.parts, other.parts, fillvalue=Moments())
        return _Totals(
            self.nan + times * other.nan,
            self.inf + times * other.inf,
            self.zero + times * other.zero,
            self.subnormal + times * other.subnormal,
            (min(extremes), max(extremes)) if extremes else (),
            tuple(mine.merge(theirs, times) for mine, theirs in parts),
        )


def statistics(array: Array, *, among: int = 0) -> Work[Statistics]:
    """`among` is the workload of all the arrays that are being measured together."""
    info = array.info
    if not has_numbers(info):
        return Statistics()
    # float64 has bits to spare for narrower values, so plain sums usually do, and are quicker.
    limits = float_format(info.value_dtype)
    # They can call for a second pass, though, which would compute a lazy array again.
    is_long = max(workload(info), among) > AUTOMATIC_LIMIT and not info.lazy
    plain = limits is not None and limits.precision <= 24 and is_long
    totals = yield from _totals(array, exact=not plain)
    if plain and not all(part.survives_plain_sums for part in totals.parts):
        totals = yield from _totals(array, exact=True)
    counts = (totals.nan, totals.inf, totals.zero, totals.subnormal)
    if not totals.parts:
        return Statistics(None, None, None, None, *counts, totals.nan + totals.inf)
    like = np.longdouble if limits and limits.precision > 53 else np.float64
    mean, *imaginary = (rounded(part.mean, like) for part in totals.parts)
    std = rounded(square_root(sum((part.variance for part in totals.parts), Fraction(0))), like)
    low, high = totals.extremes
    size = totals.parts[0].count + totals.nan + totals.inf
    if imaginary:
        return Statistics(None, None, mean + 1j * imaginary[0], std, *counts, size)
    if info.kind == "bool":
        low, high = bool(low), bool(high)
    return Statistics(low, high, mean, std, *counts, size)


def _totals(array: Array, exact: bool) -> Work[_Totals]:
    return fold(array, partial(_of_weighted, exact), _Totals.merge, _Totals())


def _of_weighted(exact: bool, array: Array, block: WeightedBlock) -> _Totals:
    totals = _of_block(array, block.numbers, exact)
    return totals if block.weight == 1 else _Totals().merge(totals, block.weight)


def _of_block(array: Array, x: Block, exact: bool) -> _Totals:
    xp, nan, inf = namespace(x), 0, 0
    parts, ranges = _parts(array, x)
    if array.info.kind in ("float", "complex") and not np.isfinite(np.array(ranges)).all():
        nan = count(xp.isnan(x))
        finite = x[xp.isfinite(x)]
        inf, x = x.shape[0] - finite.shape[0] - nan, finite
        if not x.shape[0]:
            return _Totals(nan, inf)
        parts, ranges = _parts(array, x)
    summaries = tuple(
        moments(array, part, max(-low, high), exact)
        for part, (low, high) in zip(parts, ranges, strict=True)
    )
    return _Totals(nan, inf, *_zero_and_subnormal(array, x, parts), ranges[0], summaries)


def _parts(array: Array, x: Block) -> tuple[list[Block], list[tuple[Real, Real]]]:
    xp, parts = namespace(x), parts_of(array, x)
    return parts, [(scalar(array, xp.min(part)), scalar(array, xp.max(part))) for part in parts]


def _zero_and_subnormal(array: Array, x: Block, parts: list[Block]) -> tuple[int, int]:
    xp, name = namespace(x), array.info.value_dtype
    limits = float_format(name)
    if limits is None:
        return count(x == 0), 0
    tiny = limits.smallest_normal or np.finfo(numpy_dtype(COMPLEX_PARTS.get(name, name))).tiny
    if len(parts) == 2:
        real, imag = ((xp.abs(part) < tiny) & (part != 0) for part in parts)
        return count(x == 0), count(real | imag)
    small = count(xp.abs(x) < tiny)
    zero = count(x == 0) if small else 0
    return zero, small - zero
