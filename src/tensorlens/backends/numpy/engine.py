"""numpy's part in the twin."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorlens.analysis.twin import libraries
from tensorlens.analysis.twin.redo import Redo
from tensorlens.arrays.base import reach
from tensorlens.arrays.memory import HOST, Location, host_view, number_of_dtype
from tensorlens.backends.numpy import references as numpy_rules
from tensorlens.operations.calls import Call

# Where a dtype may be given by position. Elsewhere a string such as "F" or "i" means other things.
_DTYPE_POSITIONS = {
    1: "astype array asarray asanyarray ascontiguousarray asfortranarray zeros ones zeros_like "
    "ones_like identity require",
    2: "full full_like sum prod mean var std cumsum cumprod",
    3: "arange eye",
}
_DTYPE_POSITION = {name: at for at, names in _DTYPE_POSITIONS.items() for name in names.split()}

_RULE_NAMES = {"tensor": "asarray", "assign": "asarray"}


def locate(array: Any) -> Location | None:
    number = number_of_dtype(array.dtype)
    if number is None:
        return None
    address = _address(array)
    owner, start, nbytes = _buffer(array, address)
    values = array if type(array) is np.ndarray else np.ndarray.view(array, np.ndarray)
    whole = partial(flat_memory, array.dtype)
    return Location(
        owner,
        HOST,
        number,
        array.shape,
        array.strides,
        address - start,
        start,
        nbytes,
        values,
        whole,
    )


def flat_memory(dtype: Any, start: int, nbytes: int) -> Any:
    return host_view(start, dtype, (nbytes // dtype.itemsize,))


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _buffer(array: Any, address: int) -> tuple[Any, int, int]:
    root, base = array, array.base
    while base is not None:
        if isinstance(base, np.ndarray):
            root = base
        elif foreign := libraries.locate(base):
            return foreign.owner, foreign.start, foreign.nbytes
        base = base.obj if isinstance(base, memoryview) else getattr(base, "base", None)
    if root is not array:
        address = _address(root)
    if root.flags.forc:
        return root, address, root.nbytes
    low, high = reach(root.shape, root.strides, root.itemsize)
    return root, address + low, high - low


def link_view(operation: Call, result: Any) -> None:
    """An ndarray always tells where it lies."""


def redo(request: Redo, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name, func = request.operation.name, request.operation.func
    position = _DTYPE_POSITION.get(name)
    args = [_widened(x) if at == position or _is_dtype(x) else x for at, x in enumerate(args)]
    if "dtype" in kwargs:
        kwargs = kwargs | {"dtype": _widened(kwargs["dtype"])}
    if request.double:
        return numpy_rules.redo(_RULE_NAMES.get(name, name), func, args, kwargs)
    return func(*args, **kwargs)


def _is_dtype(value: Any) -> bool:
    return isinstance(value, np.dtype) or (
        isinstance(value, type) and issubclass(value, np.generic)
    )


def _widened(spec: Any) -> Any:
    if not isinstance(spec, str) and not _is_dtype(spec):
        return spec
    number = number_of_dtype(np.dtype(spec))
    return np.dtype(number.wide) if number else spec


def present(twin: Any, like: Any) -> Any:
    return twin


def copied(array: Any, memory: Any, offset: int, buffers: dict[Any, Any]) -> Any:
    if memory is None or type(array) not in (np.ndarray, np.memmap):
        return None
    twin = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
    twin.flags.writeable = array.flags.writeable
    return twin


def is_trained(array: Any) -> bool:
    return False


def gradient_of(leaf: Any) -> Any:
    return None


def random_state() -> list[Callable[[], None]]:
    return [partial(np.random.set_state, np.random.get_state())]
