"""What a sparse array stores, against what it means."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tensorlens.arrays.sparse import SparseArray

MAX_BLOCK = 128  # the longest side of a block that is looked for


@dataclass(frozen=True)
class Sparsity:
    stored: int  # entries, as the format counts them
    nonzero: int  # positions whose value is not zero, once duplicates are added
    explicit_zeros: int  # stored entries that are zero
    duplicates: int  # entries beyond the first at their position
    block_shape: tuple[int, ...] | None  # the format's blocks, else those the pattern falls into
    bandwidth: tuple[int, int] | None  # of a matrix: diagonals in use below and above the main one


def sparsity(array: SparseArray) -> Sparsity:
    entries, summed = array.entries(), array.summed
    coords, shape = summed.coords, array.info.shape
    is_matrix = len(shape) == 2 and coords.size > 0
    offsets = np.append(coords[1] - coords[0], 0) if is_matrix else None
    with np.errstate(all="ignore"):
        return Sparsity(
            stored=len(entries.values),
            nonzero=int(np.count_nonzero(summed.values != 0)),
            explicit_zeros=int(np.count_nonzero(entries.values == 0)),
            duplicates=len(entries.values) - len(summed.values),
            block_shape=entries.block_shape or (_full_blocks(coords, shape) if is_matrix else None),
            bandwidth=None if offsets is None else (-int(offsets.min()), int(offsets.max())),
        )


def _full_blocks(coords: np.ndarray, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return the largest aligned blocks that are each either wholly stored or wholly absent."""
    rows, columns = coords
    by_column = np.lexsort((rows, columns))
    height = _run_length(columns[by_column], rows[by_column], shape[0])
    width = _run_length(rows, columns, shape[1])
    return (height, width) if height * width > 1 else None


def _run_length(lines: np.ndarray, along: np.ndarray, length: int) -> int:
    """Every run of neighbouring entries must start and end on a multiple of the block's side."""
    breaks = np.flatnonzero((np.diff(lines) != 0) | (np.diff(along) != 1))
    starts, ends = along[np.append(0, breaks + 1)], along[np.append(breaks, -1)] + 1
    common = math.gcd(int(np.gcd.reduce(starts)), int(np.gcd.reduce(ends)), length)
    return max(side for side in range(1, MAX_BLOCK + 1) if common % side == 0)
