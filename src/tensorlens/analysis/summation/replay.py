"""Carry out an order in numpy, at many positions at once, with each rounding as it was measured."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from tensorlens.analysis.summation.orders import Order
from tensorlens.analysis.summation.terms import Example
from tensorlens.core.dtypes import host_dtype
from tensorlens.core.formats import dtype_named
from tensorlens.precision.words import two_product, two_sum

_dtype = cache(dtype_named)


class Addend(NamedTuple):
    value: np.ndarray
    is_fused: bool = False
    rest: np.ndarray | None = None  # of a float64 product, which no wider dtype holds


def _last_addends(order: Order, example: Example, positions: np.ndarray) -> list[Addend]:
    """Replay all but the last addition, and return what goes into that."""
    count, sums = order.terms, dict[int, np.ndarray]()
    factors = [(x.table, x.of_position[positions]) for x in example.factors]
    is_narrowed = example.result.itemsize < factors[0][0].itemsize

    def addend(node: int) -> Addend:
        if node >= count:
            return Addend(sums.pop(node))
        if example.bias and node == count - 1:
            return Addend(example.bias.table[0, example.bias.of_position[positions]])
        values = [table[node][columns] for table, columns in factors]
        if is_narrowed:  # by `dtype=`, which casts the operands first
            values = [x.astype(example.result.dtype) for x in values]
        return _product(values, node in order.fused) if len(values) > 1 else Addend(values[0])

    for k, parts in enumerate(order.additions[:-1]):
        sums[count + k] = _added([addend(x) for x in parts], _dtype(order.dtypes[k]))
    return [addend(x) for x in order.additions[-1]]


def _finished(order: Order, addends: list[Addend], dtype: np.dtype) -> np.ndarray:
    total = _added(addends, _dtype(order.dtypes[-1]))
    if order.division:
        total = total.astype(order.division.dtype)
        one, count = np.array([1, order.terms]).astype(total.dtype)
        total = total * (one / count) if order.division.by_reciprocal else total / count
    return total.astype(dtype)


def agree(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The sign of a zero and the payload of a NaN say nothing of an order."""
    return np.asarray((a == b) | ((a != a) & (b != b)))


def misses(orders: list[Order], example: Example, positions: np.ndarray) -> list[int]:
    """Count where each does not give the kernel's result. They differ only in how they end."""
    addends, result = _last_addends(orders[0], example, positions), example.result[positions]
    return [int((~agree(_finished(x, addends, result.dtype), result)).sum()) for x in orders]


def _product(factors: list[np.ndarray], is_fused: bool) -> Addend:
    a, b = factors
    if not is_fused:
        return Addend(a * b.astype(a.dtype, copy=False))
    if a.itemsize < 8:
        wide = f"f{2 * a.itemsize}"
        return Addend(a.astype(wide) * b.astype(wide), True)
    product, rest = two_product(a, b.astype(float, copy=False))
    return Addend(product, True, np.where(np.isfinite(rest), rest, 0.0))


def _added(addends: list[Addend], dtype: np.dtype) -> np.ndarray:
    if len(addends) > 2:  # taken to be exact, and rounded once
        return np.asarray(np.sum([x.value for x in addends], 0, np.longdouble), dtype)
    a, b = addends if addends[1].is_fused else addends[::-1]
    if b.rest is not None and dtype.itemsize == 8:  # Boldo and Melquiond's fused multiply-add
        total, error = two_sum(a.value.astype(float), b.value)
        return np.asarray(np.where(np.isfinite(total), total + _odd_sum(error, b.rest), total))
    if b.is_fused and dtype.itemsize == 4 and b.value.itemsize == 8:
        return _odd_sum(a.value.astype(float), b.value).astype(dtype)
    wide = _widest(dtype, a.value.dtype, b.value.dtype)
    total = a.value.astype(wide, copy=False) + b.value.astype(wide, copy=False)
    return np.asarray(total.astype(dtype, copy=False))


@cache
def _widest(*dtypes: np.dtype) -> np.dtype:
    return min(dtypes, key=lambda each: host_dtype(each).unit)


def _odd_sum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Round to odd, after which a second rounding does no harm."""
    total, error = two_sum(a, b)
    moves = (abs(error) > 0) & (total.view(np.int64) & 1 == 0)
    return np.asarray(np.where(moves, np.nextafter(total, np.copysign(np.inf, error)), total))
