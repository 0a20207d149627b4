"""A copy of an array's bits in host memory, which goes by the library of its original."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tensorlens.arrays import HOST, Array, Badge, Description, Entries
from tensorlens.arrays.host import NumpyArray
from tensorlens.arrays.sparse import SparseArray
from tensorlens.core.work import Work

_COPY = Badge("copy", "The panel keeps this copy on the host. Its place in memory is its own.")


def copy_of(array: Array) -> Work[Array]:
    """Copy the exact bits piece by piece, so that no second copy is ever made on a device."""
    info = array.info
    if info.sparse:
        entries = array.entries()
        kept = replace(entries, coords=entries.coords.copy(), values=entries.values.copy())
        return _SparseCopy((info, kept))
    nothing = tuple(slice(0, 0) for _ in info.shape)
    values = np.empty(info.shape, array.read(nothing).dtype)
    mask = np.zeros(info.shape if info.masked else (), bool)
    done = 0
    for index in array.indices() if info.size else ():
        values[index] = piece = array.to_host(array.block(index))
        if info.masked:
            mask[index] = array.mask(index)
        done += piece.size
        yield done / info.size
    return _DenseCopy(np.ma.MaskedArray(values, mask) if info.masked else values, info.library)


class _DenseCopy(NumpyArray):
    def __init__(self, raw: np.ndarray, library: str) -> None:
        super().__init__(raw)
        self._library = library

    def again(self) -> Array:
        return self  # nothing writes to it

    def describe(self) -> Description:
        info = super().describe()
        return replace(info, library=self._library, badges=(_COPY, *info.badges))


class _SparseCopy(SparseArray):
    def describe(self) -> Description:
        info: Description = self.raw[0]
        return replace(info, device=HOST, regions=(), badges=(_COPY,))

    def entries(self) -> Entries:
        entries: Entries = self.raw[1]
        return entries
