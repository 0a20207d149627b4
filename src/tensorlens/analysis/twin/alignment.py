"""Give the twin of a factorization the signs, order and basis that the real run chose."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlens.arrays.values import Twin, Value
from tensorlens.core.faults import Unsupported
from tensorlens.operations.entry import Operation, Trait
from tensorlens.precision import BITS, DoubleWord
from tensorlens.precision.complex_numbers import direction
from tensorlens.precision.double import exact, where
from tensorlens.precision.elimination import adjoint
from tensorlens.precision.fourier import resized
from tensorlens.precision.host import fetched, on_host
from tensorlens.precision.matmul import matmul
from tensorlens.precision.orthogonal import orthonormal

_SLACK = 64  # values that differ by so many of the twin's roundoffs count as equal
_FAR = 2.0**-10  # between unit vectors that rounding alone does not tell apart


def align(operation: Operation, twins: list[Twin | None], outputs: list[Value | None]) -> None:
    if Trait.FREE_ORDER in operation.traits:
        _reorder(twins, outputs)
    if operation.free_signs is None or len(twins) < 2:
        return
    (columns_at, rows_at), values_at = operation.free_signs, operation.values_at
    twin, real = twins[columns_at], outputs[columns_at]
    if twin is None or real is None or len(real.shape) < 2 or 0 in real.shape:
        return
    finest = _SLACK * 2.0 ** (-53 if twin.lo is None else -BITS)
    columns, given = _words(twin), None if values_at is None else twins[values_at]
    groups = None if given is None else _groups(_words(given), finest, rows_at is not None)
    rows, real_rows = (None, None) if rows_at is None else (twins[rows_at], outputs[rows_at])
    if rows is not None and groups is None:
        groups = _groups_of_triangle(rows, finest, abs(columns.hi) - abs(real.widened()))
    turn = _turn(columns, real.widened(), groups)
    if rows is not None and given is None and turn.shape[-2] == 1:  # R's diagonal stays real
        turn = where(turn.real.hi < 0, -1.0, exact(abs(turn.hi) * 0 + 1))
    twins[columns_at] = _turned(columns, turn, twin)
    if rows is None or real_rows is None or rows_at is None:
        return
    other = adjoint(_words(rows))
    if given is not None and groups is not None:
        # Vectors that belong to a zero, or to no value, are free by themselves.
        own = _turn(other, real_rows.widened().conj().swapaxes(-1, -2), groups)
        turn = _shared(turn, own, groups)
    found = _turned(other, turn, rows)
    twins[rows_at] = found.mapped(lambda word: real.space.take(_conjugated(word).swapaxes(-1, -2)))


def _conjugated(word: Any) -> Any:
    return exact(word).conj().hi


def _words(twin: Twin) -> DoubleWord:
    return exact(twin.hi) if twin.lo is None else DoubleWord(*twin)


def _groups(values: DoubleWord, finest: float, has_null_space: bool) -> np.ndarray:
    """Number sorted values. Equal ones share a number, and singular values of zero have -1."""
    values = fetched(values)
    floor = abs(values.hi).max(-1, keepdims=True) * finest
    gaps = abs((values[..., 1:] - values[..., :-1]).hi)
    groups = np.concatenate([floor >= 0, gaps > floor], -1).cumsum(-1)
    return np.where(has_null_space & (values.hi <= floor), -1, groups)


def _groups_of_triangle(r: Twin, finest: float, apart: Any) -> np.ndarray:
    """Past a column that depends on the earlier ones, QR goes on in any direction."""
    sizes = abs(fetched(r.hi))
    least = min(sizes.shape[-2:])
    is_dependent = sizes.diagonal(0, -2, -1) <= sizes.max(-2)[..., :least] * finest
    if is_dependent.any() and abs(apart[..., :least]).max() > _FAR:
        raise Unsupported("its columns depend on each other, so its factors are not unique")
    return np.broadcast_to(np.arange(least), is_dependent.shape)


def _padded(groups: np.ndarray, count: int) -> np.ndarray:
    widths = [(0, 0)] * (groups.ndim - 1) + [(0, count - groups.shape[-1])]
    return np.pad(groups, widths, constant_values=-1)


def _turn(vectors: DoubleWord, real: Any, groups: np.ndarray | None) -> DoubleWord:
    """Return what brings the columns nearest to the real ones, and mixes only those of a group.

    That is a row of phases where no two share a group, and otherwise a matrix (Procrustes).
    """
    groups = None if groups is None else _padded(groups, vectors.shape[-1])
    if groups is not None and (groups[..., 1:] == groups[..., :-1]).any():
        return _rotation(vectors, real, groups)
    overlap = exact((_conjugated(vectors.hi) * real).sum(-2)[..., None, :])
    return where(abs(overlap.hi) > 0, direction(overlap), 1.0)


@on_host
def _rotation(vectors: DoubleWord, real: np.ndarray, groups: np.ndarray) -> DoubleWord:
    overlap = np.nan_to_num(adjoint(vectors).hi @ real)
    turn = np.zeros_like(overlap)
    for at in np.ndindex(groups.shape[:-1]):
        for group in np.unique(groups[at]):
            block = (*at, *np.ix_(*[groups[at] == group] * 2))
            left, _, right = np.linalg.svd(overlap[block])
            turn[block] = left @ right
    return orthonormal(exact(turn))


@on_host
def _shared(first: DoubleWord, own: DoubleWord, groups: np.ndarray) -> DoubleWord:
    """Return the second side's turn, with the first side's in the groups that have a value."""
    is_tied, count = _padded(groups, own.shape[-1]) >= 0, own.shape[-1]
    if first.shape[-2] > 1 or own.shape[-2] > 1:
        first, own = (x if x.shape[-2] > 1 else x * np.eye(x.shape[-1]) for x in (first, own))
    for axis in (-1, -2)[: 1 + (own.shape[-2] > 1)]:
        first = resized(first, count, axis)
    return where(is_tied[..., None, :], first, own)


def _turned(vectors: DoubleWord, turn: DoubleWord, like: Twin) -> Twin:
    if like.lo is None:
        return Twin(vectors.hi @ turn.hi if turn.shape[-2] > 1 else vectors.hi * turn.hi)
    found = matmul(vectors, turn) if turn.shape[-2] > 1 else vectors * turn
    return Twin(found.hi, found.lo)


def _reorder(twins: list[Twin | None], outputs: list[Value | None]) -> None:
    values, real = twins[0], outputs[0]
    if values is None or real is None or 0 in real.shape:
        return
    gaps = abs(fetched(real.widened())[..., :, None] - fetched(values.hi)[..., None, :])
    order = gaps.argmin(-1)
    is_shared = (np.diff(np.sort(order)) == 0).any(-1)
    for at in map(tuple, np.argwhere(is_shared)):  # pair them off, the nearest first
        left = np.nan_to_num(gaps[at], nan=np.inf).clip(0, np.finfo(float).max)
        for _ in left:
            row, column = np.unravel_index(left.argmin(), left.shape)
            order[at][row], left[row], left[:, column] = column, np.inf, np.inf
    xp, nearest = real.space.xp, real.space.take(order)
    twins[0] = values.mapped(lambda word: xp.take_along_axis(word, nearest, axis=-1))
    if len(twins) > 1 and (vectors := twins[1]) and vectors.hi.ndim > nearest.ndim:
        twins[1] = vectors.mapped(lambda x: xp.take_along_axis(x, nearest[..., None, :], axis=-1))
