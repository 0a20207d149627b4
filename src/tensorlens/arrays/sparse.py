"""What sparse arrays of every library have in common: windows cut from stored entries."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tensorlens.arrays.base import Array, Block, Entries
from tensorlens.arrays.blocks import Index, shape_of


class SparseArray(Array):
    """A sparse array. Only the piece that is asked for is ever made dense."""

    @abstractmethod
    def entries(self) -> Entries: ...

    @cached_property
    def summed(self) -> Entries:
        """The entries in row-major order, one for each stored position."""
        return sum_duplicates(self._stored)

    @cached_property
    def _stored(self) -> Entries:
        return self.entries()

    def _of_rows(self, rows: range) -> Entries:
        """Return at least the entries of some rows; a format that indexes rows can return less."""
        return self._stored

    def within(self, index: Index) -> Entries:
        """Return the summed entries of one piece, with coordinates counted within it."""
        cuts = [range(length)[cut] for cut, length in zip(index, self.info.shape, strict=True)]
        if not cuts:
            return self.summed
        # Filtered first, so that a window never waits for all the entries to be sorted.
        entries = self._of_rows(cuts[0])
        coords, values = entries.coords, entries.values
        for axis, cut in enumerate(cuts):
            inside = (coords[axis] >= cut.start) & (coords[axis] < cut.stop)
            if cut.step > 1:
                inside &= (coords[axis] - cut.start) % cut.step == 0
            coords, values = coords[:, inside], values[inside]
        places = [(along - cut.start) // cut.step for along, cut in zip(coords, cuts, strict=True)]
        return sum_duplicates(Entries(np.array(places), values))

    def unstored(self, index: Index) -> NDArray[np.bool_]:
        """Return which positions of a piece have no entry."""
        entries = self.within(index)
        return ~self._scatter(index, entries.coords, np.ones(len(entries.values), bool))

    def _slice(self, index: Index) -> np.ndarray:
        entries = self.within(index)
        return self._scatter(index, entries.coords, entries.values)

    def _scatter(self, index: Index, coords: np.ndarray, values: np.ndarray) -> np.ndarray:
        piece = np.zeros(shape_of(index, self.info.shape), values.dtype)
        if values.size:
            piece[tuple(coords)] = values if index else values[0]
        return piece


def _is_ordered(coords: np.ndarray) -> bool:
    """Whether coordinates are in row-major order already, which is far cheaper than a sort."""
    settled = np.zeros(coords.shape[1] - 1, bool)
    for along in coords:
        if (~settled & (along[1:] < along[:-1])).any():
            return False
        settled |= along[1:] > along[:-1]
    return True


def sum_duplicates(entries: Entries) -> Entries:
    """Add the entries that share a position, in stored order and in their own dtype."""
    coords, values = entries.coords, entries.values
    if not values.size:
        return entries
    if not _is_ordered(coords):
        order = np.lexsort(coords[::-1])
        coords, values = coords[:, order], values[order]
    first = np.concatenate([[True], (coords[:, 1:] != coords[:, :-1]).any(axis=0)])
    sums = values[first]
    # add.at adds one by one, as making the array dense does; add.reduceat would pair them up.
    with np.errstate(all="ignore"):
        np.add.at(sums, np.cumsum(first)[~first] - 1, values[~first])
    return Entries(coords[:, first], sums, entries.block_shape)


def spread(corners: np.ndarray, values: np.ndarray, axes: list[int], rank: int) -> Entries:
    """Turn entries whose values are dense blocks into entries of single values.

    `corners` has a row for each leading axis. Axis i + 1 of `values` runs along `axes[i]`.
    """
    coords = np.zeros((rank, *values.shape), np.int64)
    coords[: len(corners)] = corners.reshape(corners.shape + (1,) * (values.ndim - 1))
    for axis, offsets in zip(axes, np.indices(values.shape[1:]), strict=True):
        coords[axis] += offsets
    return Entries(coords.reshape(rank, values.size), values.reshape(-1))


def compressed_rows(rows: range, starts: Block, columns: Block, values: Block) -> Entries:
    """Return the entries of a stretch of a CSR matrix's rows, from its three arrays."""
    bounds = starts[rows.start : max(rows.stop, rows.start) + 1]
    held = slice(bounds[0], bounds[-1])
    down = rows.start + np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    return Entries(np.array([down, columns[held]], np.int64), values[held])
