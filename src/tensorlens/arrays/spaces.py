"""The kind of array that a twin is made of, on each device.

In host memory every twin is an ndarray, whichever library owns the real values. That is how a
value keeps its twin when it crosses between libraries.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from array_api_compat import to_device

from tensorlens.arrays.base import Block
from tensorlens.arrays.memory import HOST, Location
from tensorlens.core.dtypes import host_dtype
from tensorlens.core.threads import WORKERS, WORTH_SHARING, shared_map

CACHED_BLOCK = 1 << 15  # a few float64 temporaries of this size stay in the cache
_FLOAT64 = np.dtype("float64")
_SLAB = 1 << 17
_dtype = cache(np.dtype)  # numpy parses a name at each use


class Space:
    """The arrays that twins are made of: ndarrays here, and a device's own in a subclass."""

    xp: Any = np

    def __init__(self, moved: bool = False) -> None:
        # The real values lie on a device without float64, and their twins on the host.
        self.moved = moved

    def dtype_name(self, array: Block) -> str:
        return host_dtype(array.dtype).name

    def cast(self, array: Block, dtype: str, copy: bool = False) -> Block:
        if array.size < WORTH_SHARING or (array.dtype == dtype and not copy):
            return array.astype(_dtype(dtype), copy=copy)
        result = np.empty_like(array, dtype)
        _shared(lambda source, target: np.copyto(target, source, "unsafe"), [array, result])
        return result

    def copy(self, array: Block) -> Block:
        return array.copy(order="K")

    def zeros_like(self, array: Block) -> Block:
        is_plain = type(array) is np.ndarray and array.flags.c_contiguous
        # The pages of `zeros` are not touched, and it takes a fifth of the time to start.
        return np.zeros(array.shape, array.dtype) if is_plain else self.xp.zeros_like(array)

    def empty(self, count: int, like: Block) -> Block:
        return np.empty(count, like.dtype)

    def take(self, array: Block) -> Block:
        """Return any twin array as one of this space."""
        if type(array) is np.ndarray:
            return array
        return np.asarray(to_device(array, HOST) if hasattr(array, "device") else array)

    def strided(self, store: Block, dtype: str, location: Location, offset: int) -> Block:
        """View the twin of a whole buffer as `location` views the buffer, `offset` bytes in."""
        size, real_size = np.dtype(dtype).itemsize, location.dtype.itemsize
        strides = [stride * size // real_size for stride in location.strides]
        start = offset * size // real_size
        return np.ndarray(location.shape, dtype, store.ravel("K"), start, strides)

    def laid_out_like(self, array: Block, location: Location) -> bool:
        return array.flags.writeable and same_layout(array.strides, array.itemsize, location)

    def may_overlap(self, array: Block, others: Sequence[Block]) -> bool:
        for each in others:
            if isinstance(each, np.ndarray) and np.may_share_memory(array, each):
                return True
        return False

    def pick(self, array: Block, positions: np.ndarray) -> Block:
        """`positions` has a row for each axis, and must stay as it is: it may be sent later."""
        return array[tuple(positions)]

    def slabs(self, shape: tuple[int, ...]) -> list[tuple[Any, int]]:
        """Cut along the first axis: return each piece's index, and how many elements precede it."""
        row = math.prod(shape[1:])
        if math.prod(shape) <= _SLAB:
            return [(..., 0)]
        step = max(_SLAB // row, 1)
        return [(slice(at, at + step), at * row) for at in range(0, shape[0], step)]

    def fetch(self, figures: Sequence[Block]) -> list[float]:
        """Return real numbers, or arrays of one each, as floats. A device is waited for once."""
        return list(map(float, figures))

    def may_have_any(self, flags: Block) -> bool:
        """A test that is only there to save work, and so is not worth waiting for a device."""
        return bool(np.count_nonzero(flags))

    def blockwise(self, test: Callable[..., Block], *arrays: Block | None) -> Block:
        """Apply an elementwise test, with no temporary of the arrays' size but the result."""
        if _are_small(arrays):
            return test(*arrays)

        def fill(*share: Block | None) -> None:
            for *pieces, flags in _pieces(share[:-1], share[-1]):
                flags[...] = test(*pieces)

        _shared(fill, [*arrays, found := _result_for(arrays, "bool")])
        return found

    def any(self, test: Callable[..., Block], *arrays: Block | None) -> Block:
        """Whether an elementwise test holds anywhere."""
        if _are_small(arrays):
            return np.count_nonzero(test(*arrays)) > 0
        return any(_shared(lambda *share: any(test(*x).any() for x in _pieces(share)), arrays))


def in_float64(ufunc: np.ufunc, a: Block, b: Block) -> Block:
    """Widen host arrays, or floats, as the operation goes through them."""
    if getattr(a, "size", 0) < WORTH_SHARING > getattr(b, "size", 0):
        return ufunc(a, b, dtype=_FLOAT64, casting="same_kind")
    terms = [np.asarray(a), np.asarray(b)]
    found = _result_for(terms, "float64")
    _shared(partial(ufunc, dtype=_FLOAT64, casting="same_kind"), [*terms, found])
    return found


def _result_for(arrays: Sequence[Block | None], dtype: str) -> Block:
    given = [x for x in arrays if x is not None]
    shape = np.broadcast_shapes(*(x.shape for x in given))
    return np.empty_like(max(given, key=np.size), dtype, shape=shape)


def _shared(work: Callable[..., object], arrays: Sequence[Block | None]) -> list[object]:
    """Cut large arrays alike, across their memory, and give each core its share."""
    largest = max([x for x in arrays if x is not None][::-1], key=np.size)
    if largest.size < WORTH_SHARING:
        return [work(*arrays)]
    shape = np.broadcast_shapes(*(x.shape for x in arrays if x is not None))
    strides = np.abs(np.broadcast_to(largest, shape).strides)
    axis = int(np.argmax(np.where(np.array(shape) > 1, strides, -1)))

    def shares(x: Block | None) -> Sequence[Block | None]:
        if x is None:
            return [None] * WORKERS
        return np.array_split(x if x.shape == shape else np.broadcast_to(x, shape), WORKERS, axis)

    return shared_map(lambda share: work(*share), list(zip(*map(shares, arrays), strict=True)))


def _are_small(arrays: Sequence[Block | None]) -> bool:
    sizes: list[int] = [x.size for x in arrays if x is not None]
    return max(sizes) <= CACHED_BLOCK


def _pieces(arrays: Sequence[Block | None], *written: Block) -> Iterator[list[Block]]:
    """Broadcast arrays together, and cut them alike in the order of memory. None stays None."""
    given = [x for x in arrays if x is not None]
    access: Any = [["readonly"]] * len(given) + [["writeonly"]] * len(written)
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    with np.nditer([*given, *written], flags, access, buffersize=CACHED_BLOCK) as blocks:
        for block in blocks:
            taken = iter(block if isinstance(block, tuple) else [block])
            yield [None if x is None else next(taken) for x in (*arrays, *written)]


def same_layout(strides: Sequence[int], itemsize: int, location: Location) -> bool:
    for length, ours, theirs in zip(location.shape, strides, location.strides, strict=True):
        if length != 1 and ours * location.dtype.itemsize != theirs * itemsize:
            return False
    return True


HOST_SPACE = Space()
MOVED_TO_HOST = Space(moved=True)
