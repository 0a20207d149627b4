"""Give the twin of a decomposition the signs and order that the real run happened to choose."""

from __future__ import annotations

from typing import Any

from tensorlens.arrays.values import Twin, Value
from tensorlens.operations.entry import (
    Operation,
    Trait,
)


def align(operation: Operation, twins: list[Twin | None], outputs: list[Value | None]) -> None:
    if Trait.FREE_ORDER in operation.traits:
        _reorder(twins, outputs)
    if operation.free_signs is None or len(twins) < 2:
        return
    columns_at, rows_at = operation.free_signs
    columns, real = twins[columns_at], outputs[columns_at]
    if columns is None or real is None or len(real.shape) < 2 or 0 in real.shape:
        return
    xp = real.space.xp
    phases = _phases(columns.hi, real.widened(), -2, xp)
    twins[columns_at] = Twin(columns.hi * phases[..., None, :])
    if rows_at is None or (rows := twins[rows_at]) is None or (real := outputs[rows_at]) is None:
        return
    # Rows beyond the columns' count span a null space, and are free by themselves.
    row_phases = _phases(rows.hi, real.widened(), -1, xp)
    shared = min(phases.shape[-1], row_phases.shape[-1])
    row_phases[..., :shared] = xp.conj(phases[..., :shared])
    twins[rows_at] = Twin(rows.hi * row_phases[..., None])


def _phases(twin: Any, real: Any, axis: int, xp: Any) -> Any:
    overlap = (xp.conj(twin) * real).sum(axis)
    size = abs(overlap)
    return xp.where(size > 0, overlap / size, 1)


def _reorder(twins: list[Twin | None], outputs: list[Value | None]) -> None:
    values, real = twins[0], outputs[0]
    if values is None or real is None or 0 in real.shape:
        return
    xp = real.space.xp
    nearest = abs(real.widened()[..., :, None] - values.hi[..., None, :]).argmin(-1)
    ranks = xp.sort(nearest, axis=-1)
    if not (ranks[..., 1:] != ranks[..., :-1]).all():
        return  # not one to one
    twins[0] = Twin(xp.take_along_axis(values.hi, nearest, axis=-1))
    if len(twins) > 1 and (vectors := twins[1]) and vectors.hi.ndim > nearest.ndim:
        twins[1] = Twin(xp.take_along_axis(vectors.hi, nearest[..., None, :], axis=-1))
