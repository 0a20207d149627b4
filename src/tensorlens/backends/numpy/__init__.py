"""numpy. Its arrays are our own on the host too, so their adapter is `arrays/host.py`."""

from __future__ import annotations

import numpy as np

from tensorlens.arrays.backend import Backend, Engine
from tensorlens.arrays.base import Array
from tensorlens.arrays.host import NumpyArray, locate_on_host
from tensorlens.arrays.memory import Location
from tensorlens.arrays.registry import is_a


class NumpyBackend(Backend):
    packages = ("numpy", "ml_dtypes", "array_api_compat")
    variables = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_CBWR")
    array_type = np.ndarray

    def adapt(self, x: object) -> Array | None:
        return NumpyArray(x) if is_a(x, (np.ndarray, np.generic)) else None

    def locate(self, array: np.ndarray) -> Location:
        return locate_on_host(np.asarray(array))

    def printout(self, values: np.ndarray) -> str:
        return repr(values)

    def settings(self) -> dict[str, str]:
        from threadpoolctl import threadpool_info

        keys = ("internal_api", "version", "architecture")
        pools = {
            f"{' '.join(str(pool[key]) for key in keys if pool.get(key))}: {pool['num_threads']}"
            for pool in threadpool_info()
        }
        return {"threads": "; ".join(sorted(pools))} if pools else {}

    def engine(self) -> Engine:
        from tensorlens.backends.numpy.engine import NumpyEngine

        return NumpyEngine()


BACKEND = NumpyBackend()
