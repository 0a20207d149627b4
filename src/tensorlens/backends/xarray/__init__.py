"""xarray's labelled arrays, and datasets as containers. Their `values` would load and cache."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import xarray
from numpy.typing import NDArray

from tensorlens.arrays import Array, Badge, Block, Description, Index
from tensorlens.arrays.backend import Backend
from tensorlens.arrays.host import NumpyArray
from tensorlens.arrays.lazy import StoredArray
from tensorlens.arrays.registry import find, is_a
from tensorlens.backends.dask import transformed
from tensorlens.core.trees import Items

_CAVEAT = "Values are paired by position: xarray's dimension names and labels are not aligned."


class Labelled(Array):
    """Reads whatever array lies behind the labels."""

    @cached_property
    def _inner(self) -> Array:
        variable = self.raw.variable if is_a(self.raw, xarray.DataArray) else self.raw
        if (found := find(variable._data)) and not found.info.sparse:
            return found
        is_loaded = variable._in_memory
        return NumpyArray(np.asarray(variable._data)) if is_loaded else _Unloaded(variable)

    def describe(self) -> Description:
        info = self._inner.info
        behind = "" if info.library == "xarray" else f" Its values are a {info.library} array."
        dims = Badge(f"dims ({', '.join(map(str, self.raw.dims))})", f"Its axes' names.{behind}")
        return replace(info, library="xarray", caveat=_CAVEAT, badges=(dims, *info.badges))

    @property
    def backing(self) -> Array:
        return self._inner.backing

    def indices(self, size: int | None = None) -> Iterator[Index]:
        return self._inner.indices(size)

    def mask(self, index: Index) -> NDArray[np.bool_] | None:
        return self._inner.mask(index)

    def _slice(self, index: Index) -> Block:
        return self._inner.to_host(self._inner.block(index))


class _Unloaded(StoredArray):
    """A variable in a file. A slice of it is a new variable, which alone caches what is read."""

    transformed = transformed

    def describe(self) -> Description:
        return self._described("xarray")

    @property
    def chunk_shape(self) -> tuple[int, ...] | None:
        preferred = self.raw.encoding.get("preferred_chunks", {})
        sides = tuple(preferred.get(name) for name in self.raw.dims)
        return sides if all(type(side) is int and side for side in sides) else None

    def _load(self, index: Index) -> Block:
        return self.raw[index].to_numpy()


class XarrayBackend(Backend):
    def adapt(self, x: object) -> Array | None:
        return Labelled(x) if is_a(x, (xarray.DataArray, xarray.Variable)) else None

    def members(self, x: xarray.Dataset) -> Items | None:
        """A dataset's coordinates count too: other coordinates make it another dataset."""
        if not is_a(x, xarray.Dataset):
            return None
        return ((str(name), variable) for name, variable in x.variables.items())


BACKEND = XarrayBackend()
