"""Arrays of strings, dates, records or objects, which can only be equal or not."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorlens.adapters import block_indices
from tensorlens.adapters.blocks import HOST_BLOCK
from tensorlens.analysis.compare import progress, thresholds
from tensorlens.analysis.compare.operands import Operands, Position
from tensorlens.formats.dtypes import computable, kind_of


def mismatches(operands: Operands) -> tuple[int, list[Position]]:
    """Return how many elements differ, and the first few of them."""
    a, b = operands.sides
    count = 0
    first: list[Position] = []
    for index in block_indices(operands.scanned, HOST_BLOCK):
        differs = ~_equal(a.read(index), b.read(index))
        mask_a, mask_b = (np.False_ if (m := side.mask(index)) is None else m for side in (a, b))
        differs = np.where(mask_a | mask_b, mask_a != mask_b, differs)
        count += int(differs.sum())
        progress.advance(differs.size)
        for place in np.argwhere(differs)[: thresholds.WORST - len(first)]:
            first.append(tuple(cut.start + int(i) for cut, i in zip(index, place, strict=True)))
    return count * operands.repeats, first


def _equal(x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.bool_]:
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


def _objects(x: NDArray[Any]) -> list[Any]:
    if x.dtype.kind in "mM":
        return [str(item) for item in x.flat]  # tolist would turn nanoseconds into plain integers
    is_number = kind_of(x.dtype.name) != "other"
    return list((computable(x) if is_number else x).reshape(-1).tolist())


def _same_object(p: Any, q: Any) -> bool:
    if p is q:
        return True
    if isinstance(p, np.ndarray) or isinstance(q, np.ndarray):
        return type(p) is type(q) and p.shape == q.shape and bool(_equal(p, q).all())
    # As Python numbers, an integer and a float are compared exactly.
    p, q = (item.item() if isinstance(item, np.number) else item for item in (p, q))
    try:
        return bool(p == q) or bool(p != p and q != q)
    except Exception as error:
        names = f"{type(p).__name__} with {type(q).__name__}"
        raise TypeError(
            f"cannot compare the elements of object arrays, {names}: {error}"
        ) from error
