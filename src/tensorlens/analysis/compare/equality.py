"""Whether two arrays hold the same values: the first question, and the cheapest."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorlens.analysis.compare import passes, thresholds
from tensorlens.analysis.compare.operands import Aligned, BlockPair
from tensorlens.analysis.compare.passes import BlockSummary, Counts, added, on_chunks, totals
from tensorlens.analysis.compare.rounding import bits, has_bits, in_all_parts, parts
from tensorlens.analysis.compare.sample import lattice
from tensorlens.arrays import Block, Index, namespace
from tensorlens.arrays.blocks import Position
from tensorlens.arrays.chunks import Reduction
from tensorlens.arrays.lazy import scan
from tensorlens.core.dtypes import computable, kind_of
from tensorlens.core.work import finish

_Mismatches = tuple[int, list[Position]]


@dataclass(frozen=True)
class Equality:
    """How many of the equal values have other bits."""

    zero_signs: int = 0
    nan_bits: int = 0


def equality(operands: Aligned) -> tuple[Equality | None, Aligned]:
    """Return None as soon as two values differ, and the operands with what was learnt of them.

    The pass over lazy arrays also collects all that measuring their difference needs beforehand.
    """
    if operands.is_lazy:
        reductions: list[Reduction[Any]] = [
            on_chunks(operands, _other_bits, added),
            on_chunks(operands, attrgetter("integer_bits"), max),
        ]
        counts, known_bits = finish(scan(operands.sides, reductions, [lattice(operands.shape)]))
        operands = replace(operands, known_bits=known_bits)
    else:
        counts = _other_bits(operands)
    return None if counts is None else Equality(**counts), operands


def _other_bits(operands: Aligned) -> Counts:
    # Arrays that differ mostly do so from the start, and a whole block would be wasted on them.
    is_long = operands.on_host and math.prod(operands.scanned) > thresholds.SAMPLE
    if operands.starts_apart() or (is_long and not _same_start(operands)):
        return None
    names = ["zero_signs", "nan_bits"]
    return dict.fromkeys(names, 0) if _same_bits(operands) else totals(_summarise, names, operands)


def _same_start(operands: Aligned) -> bool:
    """Only floats are asked, since the dtype that holds two integers takes a pass to find."""
    return len(operands.formats) < 2 or bool(matches(operands.read(operands.first_few())).all())


def same(x: Block, y: Block) -> Block:
    """Compare real or complex values, with a NaN equal to a NaN."""
    return in_all_parts(lambda p, q: (p == q) | ((p != p) & (q != q)), x, y)


def matches(pair: BlockPair) -> Block:
    equal = same(pair.a, pair.b)
    if pair.rests:
        equal = equal & (pair.rests[0] == pair.rests[1])
    return equal if pair.lone_mask is None else equal & ~pair.lone_mask


def _same_bits(operands: Aligned) -> bool:
    a, b = (side.info for side in operands.sides)
    if a.value_dtype != b.value_dtype or a.masked or b.masked or a.itemsize > 8:
        return False

    def summarise(index: Index) -> BlockSummary:
        x, y = operands.stored(index)
        return {"holds": (bits(x) == bits(y)).all()}

    return passes.gather(operands, operands.bit_indices(), summarise) is not None


def _summarise(operands: Aligned, index: Index) -> BlockSummary:
    pair = operands.read(index)
    equal = matches(pair).all()
    if operands.on_host and not equal:
        return {"holds": equal}
    xp = namespace(pair.a)
    one_dtype = operands.a.info.value_dtype == operands.b.info.value_dtype
    zero_signs = nan_bits = False
    for x, y in zip(parts(pair.a), parts(pair.b), strict=True):
        flipped = xp.signbit(x) != xp.signbit(y)
        zero_signs = zero_signs | (flipped & (x == 0))
        other_bits = bits(x) != bits(y) if one_dtype and has_bits(x) else flipped
        nan_bits = nan_bits | (other_bits & (x != x))
    count = xp.count_nonzero
    return {"holds": equal, "zero_signs": count(zero_signs), "nan_bits": count(nan_bits)}


def opaque_mismatches(operands: Aligned) -> _Mismatches:
    """Return how many strings, dates, records or objects differ, and the first few of them."""
    return passes.by_chunks(replace(operands, known_bits=0), _mismatches, _merged)


def _mismatches(operands: Aligned) -> _Mismatches:
    total: _Mismatches = 0, []
    for index in operands.indices():
        differs = ~_equal(*operands.stored(index))
        masks = (side.mask(operands.within_sides(index)) for side in operands.sides)
        mask_a, mask_b = (np.False_ if mask is None else mask for mask in masks)
        differs = np.where(mask_a | mask_b, mask_a != mask_b, differs)
        first = [
            tuple(cut.start + int(i) for cut, i in zip(index, place, strict=True))
            for place in np.argwhere(differs)[: thresholds.WORST]
        ]
        total = _merged(total, (int(differs.sum()) * operands.repeats, first))
    return total


def _merged(a: _Mismatches, b: _Mismatches) -> _Mismatches:
    return a[0] + b[0], sorted(a[1] + b[1])[: thresholds.WORST]


def _equal(x: np.ndarray, y: np.ndarray) -> NDArray[np.bool_]:
    if x.dtype.names and x.dtype.names == y.dtype.names:
        equal = np.ones(x.shape, bool)
        for name in x.dtype.names:
            if x[name].shape != y[name].shape:
                return np.zeros(x.shape, bool)
            equal &= _equal(x[name], y[name]).reshape(*x.shape, -1).all(axis=-1)
        return equal
    is_same_number = x.dtype == y.dtype and x.dtype.kind in "biufc"
    if is_same_number or (x.dtype.kind == y.dtype.kind and x.dtype.kind in "mMSU"):
        return np.asarray((x == y) | ((x != x) & (y != y)))
    pairs = zip(_objects(x), _objects(y), strict=True)
    return np.array([_same_object(p, q) for p, q in pairs], bool).reshape(x.shape)


def _objects(x: np.ndarray) -> list[object]:
    if x.dtype.kind in "mM":
        return [str(item) for item in x.flat]  # tolist would turn nanoseconds into plain integers
    is_number = kind_of(x.dtype.name) != "other"
    return list((computable(x) if is_number else x).reshape(-1).tolist())


def _same_object(p: object, q: object) -> bool:
    if p is q:
        return True
    if isinstance(p, np.ndarray) and isinstance(q, np.ndarray):
        return type(p) is type(q) and p.shape == q.shape and bool(_equal(p, q).all())
    if isinstance(p, np.ndarray) or isinstance(q, np.ndarray):
        return False
    # As Python numbers, an integer and a float are compared exactly.
    p, q = (item.item() if isinstance(item, np.number) else item for item in (p, q))
    try:
        return bool(p == q) or bool(p != p and q != q)
    except Exception as error:
        names = f"object arrays, {type(p).__name__} with {type(q).__name__}"
        raise TypeError(f"cannot compare the elements of {names}: {error}") from error
