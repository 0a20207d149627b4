"""MXNet's part in the twin. Twins are stored as ndarrays, and computed on the array's context."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import mxnet as mx
import numpy as np

from tensorlens.analysis.twin.redo import Redo
from tensorlens.arrays.memory import number_of_dtype
from tensorlens.backends.mxnet import references as mxnet_rules
from tensorlens.backends.mxnet import substitutes as mxnet_substitutes
from tensorlens.backends.mxnet.chunks import any_shape, copy_to_host, detached, from_host
from tensorlens.backends.mxnet.kernels import Operator, parsed
from tensorlens.backends.mxnet.places import locate
from tensorlens.core.trees import leaves, map_leaves
from tensorlens.operations.calls import Call
from tensorlens.operations.kinds import Kind, kind_of
from tensorlens.precision import DoubleWord

__all__ = [
    "copied",
    "gradient_of",
    "is_trained",
    "link_view",
    "locate",
    "present",
    "random_state",
    "redo",
]


def link_view(operation: Call, result: Any) -> None:
    """An array always tells where it lies."""


def redo(request: Redo, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    operation = request.operation
    func = operation.func
    if not request.double:
        return _run(request, args, kwargs)
    if operation.name in mxnet_rules.REARRANGING:
        words = [[getattr(x, word, x) for x in args] for word in ("hi", "lo")]
        highs, lows = (leaves(_run(request, each, kwargs)) for each in words)
        return list(map(DoubleWord, highs, lows))
    options = {key: parsed(value) for key, value in kwargs.items()}
    is_reversed = isinstance(func, Operator) and func.is_reversed
    result = mxnet_rules.redo(operation.name, args[::-1] if is_reversed else args, options)
    return result.reshape(leaves(request.result)[0].shape)


def _run(request: Redo, args: Sequence[Any], options: dict[str, Any]) -> Any:
    operation, like = request.operation, leaves(request.result)[0]
    func = operation.func
    if request.wants_floats and not mxnet_substitutes.is_trusted(operation.name, options):
        raise NotImplementedError("MXNet may compute parts of it in float32 even for float64")
    # With no float among its operands, an operator would fall back on float32.
    to_floats = request.wants_floats and not request.has_floats
    to_floats &= kind_of(operation.name) is not Kind.MOVE
    to_floats |= bool(operation.narrowed) and not request.wants_floats  # or it truncates the scalar

    def as_argument(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        return present(value.astype("float64") if to_floats else value, like)

    if isinstance(func, Operator) and "dtype" in func.options:
        given = parsed(options.get("dtype"))
        number = number_of_dtype(np.dtype(given)) if given else None
        if number or request.wants_floats:
            options = options | {"dtype": number.wide if number else "float64"}
    with mx.autograd.pause(train_mode=mx.autograd.is_training()), like.ctx:
        try:
            result = mxnet_substitutes.run(operation.name, func, [*map(as_argument, args)], options)
            twins = map_leaves(copy_to_host, result)
        except mx.MXNetError as error:  # its message starts with a C++ traceback
            raise RuntimeError(str(error).rpartition("MXNetError: ")[2]) from error
    if any(each.dtype.kind == "f" and each.itemsize < 8 for each in leaves(twins)):
        raise NotImplementedError("MXNet does not compute it in float64")
    return twins


def present(twin: Any, like: Any) -> Any:
    return from_host(twin, like.ctx, isinstance(like, mx.np.ndarray))


def copied(x: Any, memory: Any, offset: int, buffers: dict[Any, Any]) -> Any:
    with mx.autograd.pause(), any_shape():
        place = locate(x)
        if place is None or not x.size:
            twin = x.copy()
        elif memory is not None:
            twin = mx.nd.from_numpy(np.ndarray(x.shape, x.dtype, memory, offset), True, type(x))
        else:
            if place.owner not in buffers:
                whole = place.values if place.fills_buffer() else place.whole(0, place.nbytes)
                buffers[place.owner] = from_host(whole, x.ctx)
            twin, first = (
                detached(buffers[place.owner].handle),
                place.offset // place.number.itemsize,
            )
            if twin.shape != x.shape:
                twin = twin.reshape(-1)[first : first + x.size].reshape(x.shape)
            twin = twin.as_np_ndarray() if isinstance(x, mx.np.ndarray) else twin
        if x.grad is not None:
            mx.autograd.mark_variables(twin, copied(x.grad, None, 0, buffers))
    return twin


def is_trained(array: Any) -> bool:
    """An array does not know of its Parameter, but only those have gradients as a rule."""
    return array.grad is not None


def gradient_of(leaf: Any) -> Any:
    return leaf.grad


def random_state() -> list[Callable[[], None]]:
    """Its generators cannot be read, so they start anew from a seed that they give."""
    seed = int(mx.nd.random.randint(0, 2**31 - 1).asscalar())
    mx.random.seed(seed)
    return [partial(mx.random.seed, seed)]
