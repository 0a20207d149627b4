"""Where a dense array lies in its buffer, and its values as a twin sees them."""

from __future__ import annotations

import math
from functools import cache, partial

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from tensorlens.arrays.memory import HOST, Location, flat_memory
from tensorlens.arrays.spaces import HostSpace
from tensorlens.arrays.values import Value, on_host
from tensorlens.backends.mxnet import private
from tensorlens.backends.mxnet.owners import OWNERS, Owner
from tensorlens.backends.mxnet.private import copy_to_host, dtype_of, is_on_host, record_of
from tensorlens.core.dtypes import host_dtype
from tensorlens.core.faults import Unsupported


def device_of(x: NDArray) -> str:
    return HOST if x.ctx == mx.cpu() else str(x.ctx)


def laid_out(x: NDArray, owner: Owner | None = None) -> Location:
    """oneDNN moves buffers, so those that MXNet has allocated go by owner and not by address."""
    record, shape, dtype = record_of(x), tuple(x.shape), host_dtype(dtype_of(x))
    strides = tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    address = record.chunk.data.address
    start = address if record.chunk.is_borrowed and is_on_host(x) else 0
    layout = shape, strides, record.offset
    return Location(owner, dtype, device_of(x), *layout, private.buffer_size(x), address, start)


def locate(x: NDArray) -> Location | None:
    """It does not wait for the values."""
    is_dense = record_of(x).key and x.stype == "default" and x.shape is not None
    return laid_out(x, OWNERS.of(x)) if is_dense else None


@cache
def _space(context: mx.Context) -> HostSpace:
    return HostSpace()


def read(x: NDArray) -> Value | None:
    if (at := locate(x)) is None:
        return None
    values = copy_to_host(x)  # always a copy: an operator may rearrange its own operands in place
    if at.start:
        return on_host(x, at, values)
    return Value(x, at.dtype, _space(x.ctx), values, at, partial(_whole, at.owner, values))


def _whole(owner: Owner, values: np.ndarray, _start: int, nbytes: int) -> np.ndarray:
    if values.nbytes == nbytes:
        return values.reshape(-1)
    if owner.array.size * values.itemsize == nbytes:
        return copy_to_host(owner.array).reshape(-1)
    if not is_on_host(owner.array):
        raise Unsupported("only a part of its buffer on the GPU has been seen")
    return flat_memory(values.dtype, owner.record.chunk.data.address, nbytes).copy()
