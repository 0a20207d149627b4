"""Whole rows or columns with the other sign, or with another phase if they are complex."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from functools import partial

import numpy as np

from tensorlens.analysis.compare import thresholds
from tensorlens.analysis.compare.operands import Aligned, BlockPair
from tensorlens.analysis.compare.passes import BlockSummary, by_chunks, gather, sweep
from tensorlens.analysis.compare.rounding import at_least
from tensorlens.analysis.compare.sample import finite
from tensorlens.arrays import Block, Index, namespace
from tensorlens.arrays.blocks import Position, extent
from tensorlens.core.formats import Real

# Slices that are named, and the most signs that the code which undoes them spells out.
LISTED = 16


@dataclass(frozen=True)
class Signs:
    """b is a, times one sign for each slice."""

    axes: tuple[int, ...]  # those that number the slices; along the others the sign is constant
    first: tuple[Position, ...]  # the first slices that changed, by their place on those axes
    changed: int
    slices: int
    phases: bool  # complex factors of magnitude 1, rather than -1
    error: float  # the largest that is left once they are undone
    factor: str  # in numpy: b is a times this


def find_signs(operands: Aligned, known: BlockPair, floor: Real, u: float) -> Signs | None:
    """The vectors of close eigenvalues are ill-conditioned, so more than rounding may be left."""
    long_axes = [axis for axis, length in enumerate(operands.shape) if length > 1]
    if len(long_axes) < 2 or operands.shape != operands.scanned or known.rests:
        return None
    limit, (x, y) = thresholds.ruined(u), _scaled(finite(known), floor)
    if not (np.abs(np.abs(x) - np.abs(y)) <= limit).all() or not (np.abs(x - y) > limit).any():
        return None
    for axis in sorted(long_axes, key=lambda axis: -operands.shape[axis]):
        if operands.size // operands.shape[axis] > thresholds.SMALL:
            break
        dots = by_chunks(operands, partial(_dots, axis, floor), operator.add)
        signs = _shared(_signs(dots, limit), limit)
        if signs.size == 1:  # a common factor
            continue
        signs = np.where(signs == 0, 1, signs)
        left = by_chunks(operands, partial(_left, signs, floor, limit), _merged)
        changed = np.argwhere(np.abs(signs - 1) > 0)
        # A slice with one value has a sign of its own anyway.
        if left and left[1] > len(changed):
            axes = tuple(i for i, length in enumerate(signs.shape) if length > 1)
            first = tuple(tuple(int(at[i]) for i in axes) for at in changed[:LISTED])
            phases = np.iscomplexobj(signs)
            factor = _factor(signs, axes, operands.working.kind == "c")
            return Signs(axes, first, len(changed), signs.size, phases, left[0], factor)
    return None


def _scaled(pair: BlockPair, floor: Real) -> tuple[Block, Block]:
    """Return both sides over the size that errors are relative to; zeros where not finite."""
    xp = namespace(pair.a)
    size = at_least(xp.maximum(xp.abs(pair.a), xp.abs(pair.b)), float(floor))
    x, y = (xp.where(xp.isfinite(size), v / size, xp.zeros_like(v)) for v in (pair.a, pair.b))
    return x, y


def _cut(signs: np.ndarray, index: Index) -> Index:
    return tuple(cut if n > 1 else slice(None) for cut, n in zip(index, signs.shape, strict=True))


def _dots(axis: int, floor: Real, operands: Aligned) -> np.ndarray:
    """Return the inner product of the two sides along each line."""
    shape = [1 if i == axis else length for i, length in enumerate(operands.shape)]
    total = np.zeros(shape, np.promote_types(operands.working, "f8"))

    def summarise(index: Index) -> BlockSummary:
        x, y = _scaled(operands.read(index), floor)
        xp = namespace(x)
        products = xp.reshape(xp.conj(x) * y, extent(index))
        return {"index": index, "dots": xp.sum(products, axis=axis, keepdims=True)}

    def absorb(summary: BlockSummary) -> bool:
        total[_cut(total, summary["index"])] += summary["dots"]
        return True

    sweep(operands, operands.indices(), summarise, absorb)
    return total


def _signs(dots: np.ndarray, limit: float) -> np.ndarray:
    """Return each line's factor, and 0 where the line is too small to have one."""
    weight = np.abs(dots)
    signs = np.where(4 * weight > limit**2, dots / weight, 0)
    if (np.abs(signs.imag) <= limit / 4).all():
        return np.asarray(np.sign(signs.real))
    return np.where(np.abs(signs - 1) <= limit**2, 1, signs)


def _shared(signs: np.ndarray, limit: float) -> np.ndarray:
    """Keep one factor along each axis on which all agree."""
    for axis in reversed(range(signs.ndim)):
        total = signs.sum(axis, keepdims=True)
        common = np.where(total == 0, 0, total / np.abs(total))
        if ((signs == 0) | (np.abs(signs - common) <= limit / 4)).all():
            signs = common
    return signs


# The largest error that is left, and how many values the signs moved by more than may be left.
_Left = tuple[float, int] | None


def _left(signs: np.ndarray, floor: Real, limit: float, operands: Aligned) -> _Left:
    def summarise(index: Index) -> BlockSummary:
        x, y = _scaled(operands.read(index), floor)
        xp, own = namespace(x), signs[_cut(signs, index)].astype(operands.working)
        factors = own if operands.on_host else xp.asarray(own, device=x.device)
        error = xp.abs(xp.reshape(xp.reshape(x, extent(index)) * factors, (-1,)) - y).max()
        moved = xp.count_nonzero(xp.abs(x - y) > limit)
        return {"holds": error <= limit, "error": error, "moved": moved}

    found = gather(operands, operands.indices(), summarise)
    if found is None:
        return None
    return max(float(each["error"]) for each in found), sum(int(each["moved"]) for each in found)


def _merged(a: _Left, b: _Left) -> _Left:
    return a and b and (max(a[0], b[0]), a[1] + b[1])


def _factor(signs: np.ndarray, axes: tuple[int, ...], is_complex: bool) -> str:
    along = tuple(axis for axis in range(signs.ndim) if axis not in axes)
    products = "a.conj() * b" if is_complex else "a * b"
    dots = f"({products}).sum({along[0] if len(along) == 1 else along}, keepdims=True)"
    if np.iscomplexobj(signs):
        return f"np.exp(1j * np.angle({dots}))"
    shape = signs.shape[axes[0] :]
    if math.prod(shape) > LISTED:
        return f"np.where({dots}{'.real' if is_complex else ''} < 0, -1, 1)"
    listed = f"np.array({signs.astype(int).ravel().tolist()})"
    return listed if len(shape) == 1 else f"{listed}.reshape{shape}"
