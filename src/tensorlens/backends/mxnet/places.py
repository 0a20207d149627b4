"""Where an MXNet array lies in its buffer."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

from tensorlens.arrays.memory import HOST, HostSpace, Location, Space, number_of_dtype
from tensorlens.backends.mxnet.arrays import row_major
from tensorlens.backends.mxnet.chunks import (
    buffer_size,
    copy_to_host,
    dtype_of,
    is_on_host,
    record_of,
)
from tensorlens.backends.mxnet.owners import OWNERS, Owner
from tensorlens.backends.numpy.engine import flat_memory


@cache
def _space(context: Any) -> Space:
    """oneDNN moves buffers, so those that MXNet has allocated go by owner and not by address."""
    return HostSpace()


def place_of(x: Any) -> Location | None:
    """Locate an array without waiting for its values."""
    record = record_of(x)
    if not record.key or x.stype != "default" or x.shape is None:
        return None
    shape, number, chunk = tuple(x.shape), number_of_dtype(dtype_of(x)), record.chunk
    assert number is not None
    start = chunk.data.address if chunk.is_borrowed and is_on_host(x) else 0
    space, strides = HOST if start else _space(x.ctx), row_major(shape, number.itemsize)
    offset, nbytes = record.offset, buffer_size(x)
    return Location(OWNERS.of(x), space, number, shape, strides, offset, start, nbytes, None, None)


def locate(x: Any) -> Location | None:
    if place := place_of(x):
        # Always a copy: an operator may rearrange its own operands in place.
        values = place.values = copy_to_host(x)
        borrowed, own = partial(flat_memory, values.dtype), partial(_whole, place.owner, values)
        place.whole = borrowed if place.start else own
    return place


def _whole(owner: Owner, values: Any, _start: int, nbytes: int) -> Any:
    if values.nbytes == nbytes:
        return values.reshape(-1)
    if owner.array.size * values.itemsize == nbytes:
        return copy_to_host(owner.array).reshape(-1)
    if not is_on_host(owner.array):
        raise NotImplementedError("only a part of its buffer on the GPU has been seen")
    return flat_memory(values.dtype, owner.record.chunk.data.address, nbytes).copy()
