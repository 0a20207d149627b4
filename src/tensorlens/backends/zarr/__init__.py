"""zarr arrays, and groups as containers."""

from __future__ import annotations

import zarr

from tensorlens.arrays import Array, Block, Description, Index
from tensorlens.arrays.backend import Backend
from tensorlens.arrays.lazy import StoredArray
from tensorlens.arrays.registry import is_a
from tensorlens.backends.dask import transformed
from tensorlens.core.trees import Items


class ZarrArray(StoredArray):
    transformed = transformed

    def describe(self) -> Description:
        return self._described("zarr")

    @property
    def chunk_shape(self) -> tuple[int, ...] | None:
        return tuple(self.raw.chunks) if all(self.raw.chunks) else None

    def _load(self, index: Index) -> Block:
        return self.raw[index]


class ZarrBackend(Backend):
    def adapt(self, x: object) -> Array | None:
        return ZarrArray(x) if is_a(x, zarr.Array) else None

    def contents(self, x: zarr.Group) -> Items | None:
        # Sorted, since a store lists its keys in any order.
        return ((key, x[key]) for key in sorted(x)) if is_a(x, zarr.Group) else None


BACKEND = ZarrBackend()
