"""Arrays of strings, dates, records or objects, which can only be equal or not."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tensorlens.analysis.compare import thresholds
from tensorlens.analysis.compare.operands import Aligned
from tensorlens.analysis.compare.passes import by_chunks
from tensorlens.core.dtypes import computable, kind_of
from tensorlens.core.positions import Position

_Mismatches = tuple[int, list[Position]]


def mismatches(operands: Aligned) -> _Mismatches:
    """Return how many elements differ, and the first few of them."""
    return by_chunks(replace(operands, known_bits=0), _mismatches, _merged)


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
        names = f"{type(p).__name__} with {type(q).__name__}"
        raise TypeError(
            f"cannot compare the elements of object arrays, {names}: {error}"
        ) from error
