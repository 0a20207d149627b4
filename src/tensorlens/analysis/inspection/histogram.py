"""Counting finite values between edges that are themselves values of the array's dtype."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorlens.analysis.inspection.values import WeightedBlock, fold, magnitudes_of, scalar
from tensorlens.arrays import Array, Block, namespace
from tensorlens.core.dtypes import computable, numpy_dtype
from tensorlens.core.formats import Real
from tensorlens.core.work import Work, part

BINS = 64


@dataclass(frozen=True)
class Histogram:
    """Bin i holds starts[i] <= x < starts[i + 1]; the last one ends with `highest`, included."""

    starts: np.ndarray
    counts: list[int]
    highest: np.generic
    magnitudes: bool  # of |x| rather than of x


class _Range(NamedTuple):
    low: Real
    high: Real
    positive: tuple[Real, ...]  # the least positive value, if there is one and it is wanted
    dtype: np.dtype


def histogram(array: Array, by_exponent: bool) -> Work[Histogram | None]:
    """Return None if no value is finite. By exponent, a first bin that starts at 0 holds zeros."""
    magnitudes = array.info.kind == "complex" or by_exponent
    finding = fold(array, partial(_range_of, by_exponent), _wider, None)
    if (found := (yield from part(finding, 0, 0.3))) is None:
        return None
    low, high, positive, dtype = found
    with np.errstate(all="ignore"):
        if by_exponent:
            starts = _powers_of_two(low, min(positive, default=None), high, dtype)
        else:
            starts = _even_edges(low, high, dtype, None if magnitudes else array.info.value_dtype)
    none = np.zeros(len(starts), object)  # Python's integers, since a broadcast can pass 2**63
    counting = fold(array, partial(_count, starts, magnitudes), operator.add, none)
    counts = yield from part(counting, 0.3, 1)
    return Histogram(starts, counts.tolist(), dtype.type(high or 0), magnitudes)


def _range_of(by_exponent: bool, array: Array, block: WeightedBlock) -> _Range | None:
    x = _finite(array, block.numbers, by_exponent or array.info.kind == "complex")
    if not x.shape[0]:
        return None
    xp, positive = namespace(x), x[x > 0] if by_exponent else x[:0]
    least = (scalar(array, xp.min(positive)),) if positive.shape[0] else ()
    low, high = scalar(array, xp.min(x)), scalar(array, xp.max(x))
    return _Range(low, high, least, array.to_host(x[:1]).dtype)


def _wider(a: _Range | None, b: _Range | None) -> _Range | None:
    if a is None or b is None:
        return a or b
    least = tuple(sorted(a.positive + b.positive)[:1])
    return _Range(min(a.low, b.low), max(a.high, b.high), least, a.dtype)


def _finite(array: Array, x: Block, magnitudes: bool) -> Block:
    if array.info.kind == "int" and magnitudes:
        # As uint64, since the most negative integer has no magnitude in its own dtype.
        return np.abs(array.to_host(x).astype("int64")).view("uint64")
    if array.info.kind not in ("float", "complex"):
        return x
    x = magnitudes_of(array, x) if magnitudes else x
    xp = namespace(x)
    finite = xp.isfinite(x)
    return x if bool(xp.all(finite)) else x[finite]


def _even_edges(low: Real, high: Real, dtype: np.dtype, stored: str | None) -> np.ndarray:
    if dtype.kind in "iu":
        low, high = int(low), int(high)
        return np.array(range(low, high + 1, -(-(high - low + 1) // BINS)), dtype)
    wide = np.promote_types(dtype, "float64").type
    along = np.arange(BINS + 1, dtype=wide) / BINS
    span = wide(high) - wide(low)
    edges = low + along * span if np.isfinite(span) else low * (1 - along) + high * along
    edges[0], edges[-1] = low, high
    # In two steps, which some casts take anyway, so that a page can find the very same edges.
    distinct = np.unique(computable(edges.astype(dtype).astype(numpy_dtype(stored or dtype.name))))
    distinct[distinct == 0] = 0  # which sign a sort or a minimum keeps depends on the processor
    # Where there are fewer values than bins, each gets its own, the highest too.
    return distinct if len(distinct) <= BINS else distinct[:-1]


def _powers_of_two(low: Real, least: Real | None, high: Real, dtype: np.dtype) -> np.ndarray:
    zero = [0] if low == 0 else []
    if least is None:
        return np.array(zero, dtype)
    if dtype.kind in "iu":
        powers = range(int(least).bit_length() - 1, int(high).bit_length())
        return np.array(zero + [2**e for e in powers], dtype)
    first, last = (int(np.frexp(value)[1]) - 1 for value in (least, high))
    exponents = np.arange(first, last + 1, -(-(last - first + 1) // (2 * BINS)))
    return np.append(np.array(zero, dtype), np.ldexp(np.ones(len(exponents), dtype), exponents))


def _count(starts: np.ndarray, magnitudes: bool, array: Array, block: WeightedBlock) -> Block:
    x = _finite(array, block.numbers, magnitudes)
    xp = namespace(x)
    edges = starts
    if not isinstance(x, np.ndarray):
        edges = xp.asarray(starts.tolist(), dtype=x.dtype, device=x.device)
    # Sorting compares the values themselves, where scaling them to a bin number would round.
    below = array.to_host(xp.searchsorted(xp.sort(x, stable=False), edges))
    return np.diff(below, append=x.shape[0]).astype(object) * block.weight
