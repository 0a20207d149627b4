"""numpy's part in audits and lineage."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorlens.arrays import Block
from tensorlens.arrays.backend import Dialect, Engine, Intent, Rerun, SavedState
from tensorlens.arrays.host import address_of, locate_on_host
from tensorlens.arrays.registry import is_a
from tensorlens.arrays.values import Value, on_host
from tensorlens.backends.numpy import references, sources, stores
from tensorlens.backends.numpy.operators import OPERATORS
from tensorlens.backends.numpy.watcher import NumpyWatcher
from tensorlens.core.dtypes import host_dtype, numpy_dtype
from tensorlens.core.faults import attempt

# Where a dtype may be given by position. Elsewhere a string such as "F" or "i" means other things.
_DTYPE_POSITIONS = {
    1: "astype array asarray asanyarray ascontiguousarray asfortranarray zeros ones zeros_like "
    "ones_like identity require",
    2: "full full_like sum prod mean var std cumsum cumprod",
    3: "arange eye",
}
_DTYPE_POSITION = {name: at for at, names in _DTYPE_POSITIONS.items() for name in names.split()}

_INTENTS = {Intent.CONVERT: "astype|float|int|bool|complex", Intent.DEFAULT: "array|asarray"}

_WIDE = "axis=a, keepdims=k, dtype=np.wide).astype(np.narrow)"
_DIALECT = Dialect(
    {"np": "numpy"},
    {
        "where(test, x, y)": "np.where(test, x, y)",
        "softplus(x)": "np.logaddexp(0, x)",
        "log_det(x)": "np.linalg.slogdet(x)[1]",
        "lstsq(x, y)": "np.linalg.lstsq(x, y, rcond=0)[0]",
        "pinv(x)": "np.linalg.pinv(x, 0)",
        "solve(x, y)": "np.linalg.solve(x, y)",
        "prod(x, a, k)": "np.prod(x, axis=a, keepdims=k)",
        "gathered(x)": "np.asarray(x)",
        "wide_sum(x, a, k)": f"np.sum(x, {_WIDE}",
        "wide_mean(x, a, k)": f"np.mean(x, {_WIDE}",
        "wide_cumsum(x, a)": "np.cumsum(x, axis=a, dtype=np.wide).astype(np.narrow)",
    },
)


class NumpyEngine(Engine):
    operators = OPERATORS
    watcher = NumpyWatcher
    intents = _INTENTS
    dialect = _DIALECT
    stored_part = staticmethod(stores.stored_part)
    fills_nothing = staticmethod(stores.fills_nothing)

    def read(self, array: np.ndarray) -> Value | None:
        values, is_numeric = np.asarray(array), host_dtype(array.dtype).kind
        return on_host(array, locate_on_host(values), values) if is_numeric else None

    def owner_if_dense(self, x: object) -> object:
        return x if type(x) is np.ndarray and x.base is None and x.flags.c_contiguous else None

    def extent(self, owner: np.ndarray) -> tuple[int, int]:
        return address_of(owner), owner.nbytes

    def on_floats(self, func: Any, floats: list[float], rest: Sequence[Any]) -> list[float] | None:
        return func(np.array(floats), *rest).tolist() if type(func) is np.ufunc else None

    def redo(self, rerun: Rerun) -> Any:
        call, kwargs = rerun.call, rerun.kwargs
        position = _DTYPE_POSITION.get(call.operator.name)
        args = list(rerun.args)
        for at, each in enumerate(args):
            if at == position or (type(each) is not np.ndarray and _is_dtype(each)):
                args[at] = _widened(each)
        if "dtype" in kwargs:
            kwargs = kwargs | {"dtype": _widened(kwargs["dtype"])}
        if rerun.in_double_words:
            # Where only integers come of it, float64's own choice among the high words will do.
            redo = sources.redo if rerun.gives_floats and not call.mutates else references.redo
            return redo(call.operator, call.func, args, kwargs)
        return attempt(call.func, *args, **kwargs)

    def copied(
        self, array: np.ndarray, memory: np.ndarray | None, offset: int, buffers: object
    ) -> np.ndarray | None:
        if memory is None or type(array) not in (np.ndarray, np.memmap):
            return None
        twin = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
        twin.flags.writeable = array.flags.writeable
        return twin

    def is_made_under_hook(self, array: np.ndarray) -> bool:
        return False

    def random_state(self) -> list[Callable[[], object]]:
        return [partial(np.random.set_state, np.random.get_state())]

    def is_generator(self, x: object) -> bool:
        return is_a(x, (np.random.Generator, np.random.RandomState))

    def saved(self, x: Any) -> SavedState | None:
        if is_a(x, np.random.Generator):
            bits = x.bit_generator
            return SavedState(lambda: True, partial(setattr, bits, "state", bits.state))
        if is_a(x, np.random.RandomState):
            return SavedState(lambda: True, partial(x.set_state, x.get_state(legacy=False)))
        if not x.flags.writeable or x.dtype.hasobject or is_a(x, np.memmap):
            return None
        values = np.asarray(x)
        old = values.copy("K")
        return SavedState(
            lambda: old.tobytes() != values.tobytes(),
            partial(np.copyto, values, old),
            old_values=lambda: [old],
        )

    def are_finite(self, arrays: Sequence[Block]) -> bool:
        return all(np.isfinite(x).all() for x in arrays if host_dtype(x.dtype).format)

    def converted(self, array: Block, dtype: str, device: str | None = None) -> np.ndarray:
        return attempt(np.asarray(array).astype, numpy_dtype(dtype))

    def is_dtype(self, value: object) -> bool:
        if isinstance(value, str):
            return len(value) > 1 and numpy_dtype(value) is not None  # "F" is an order
        return _is_dtype(value) or any(value is each for each in (int, float, complex, bool))


def _is_dtype(value: object) -> bool:
    is_scalar_type = isinstance(value, type) and issubclass(value, np.generic)
    return is_scalar_type or isinstance(value, np.dtype)


def _widened(spec: Any) -> object:
    if not isinstance(spec, str) and not _is_dtype(spec):
        return spec
    dtype = host_dtype(np.dtype(spec))
    return np.dtype(dtype.wide) if dtype.kind else spec
