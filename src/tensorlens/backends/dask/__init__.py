"""dask arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable

from tensorlens.arrays import Array, Block
from tensorlens.arrays.backend import Backend
from tensorlens.arrays.lazy import LazyArray
from tensorlens.arrays.registry import is_a


def transformed(array: LazyArray, change: Callable[[Block], Block]) -> Array | None:
    """Moving elements between the chunks of a store takes dask, which may not be installed."""
    try:
        from tensorlens.backends.dask.arrays import as_dask
    except ImportError:
        return None
    return as_dask(array).transformed(change)


class DaskBackend(Backend):
    def adapt(self, x: object) -> Array | None:
        # Other libraries import dask without dask.array, which is slow to load.
        if not is_a(x, getattr(sys.modules.get("dask.array"), "Array", ())):
            return None
        from tensorlens.backends.dask.arrays import DaskArray

        return DaskArray(x)


BACKEND = DaskBackend()
