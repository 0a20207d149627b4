"""Moving the elements of a lazy array between its chunks, which takes dask."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorlens.arrays.base import Array
from tensorlens.arrays.lazy import LazyArray


def transformed(array: LazyArray, change: Callable[[Any], Any]) -> Array | None:
    """Return what numpy code makes of it, still lazy; None where dask is not installed."""
    try:
        from tensorlens.backends.dask.arrays import DaskArray, as_dask
    except ImportError:
        return None
    return DaskArray(change(as_dask(array)))
