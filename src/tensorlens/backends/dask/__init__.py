"""dask arrays."""

from __future__ import annotations

import sys
from typing import Any

from tensorlens.arrays.base import Array
from tensorlens.arrays.registry import is_a


def adapt(x: Any) -> Array | None:
    # Other libraries import dask without dask.array, which is slow to load.
    if not is_a(x, getattr(sys.modules.get("dask.array"), "Array", ())):
        return None
    from tensorlens.backends.dask.arrays import DaskArray

    return DaskArray(x)
