"""Dense and sparse arrays, of `mx.nd` and of `mx.np`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import mxnet as mx
import numpy as np

from tensorlens.arrays.base import Array, Badge, Description, Entries
from tensorlens.arrays.blocks import Index, shape_of
from tensorlens.arrays.host import piece_of
from tensorlens.arrays.memory import HOST, Region, host_view
from tensorlens.arrays.registry import is_a
from tensorlens.arrays.sparse import SparseArray, compressed_rows, spread
from tensorlens.backends.mxnet import private
from tensorlens.backends.mxnet.private import copy_to_host, dtype_of, is_on_host, record_of
from tensorlens.backends.mxnet.storage import device_of, laid_out

_INDEX_PARTS = {"csr": ("indptr", "indices"), "row_sparse": ("indices",)}


class MXNetArray(Array):
    def wait(self) -> None:
        if record_of(self.raw).key:
            self.raw.wait_to_read()

    def constructor(self, literal: str, dtype: str) -> str:
        return self._from_numpy(super().constructor(literal, dtype), dtype)

    def bytes_constructor(self, hexadecimal: str, dtype: str) -> str:
        return self._from_numpy(super().bytes_constructor(hexadecimal, dtype), dtype)

    def _from_numpy(self, values: str, dtype: str) -> str:
        if dtype == "bfloat16":  # which MXNet cannot be given directly
            return values
        module = "np" if is_a(self.raw, mx.np.ndarray) else "nd"
        return f'mx.{module}.array({values}, dtype="{dtype}")'

    def _basics(self) -> Description:
        x, badges = self.raw, tuple(self._badges())
        facts = {"device": device_of(x), "writable": x.writable, "badges": badges}
        return Description.of("mxnet", tuple(x.shape), dtype_of(x), **facts)

    def _badges(self) -> Iterator[Badge]:
        x = self.raw
        if is_a(x, mx.np.ndarray):
            yield Badge("mx.np", "An mx.np array, which promotes mixed dtypes as mx.nd does not.")
        if x.grad is not None:
            yield Badge("requires_grad", "It has a gradient attached, which backward writes to.")
        if record_of(x).chunk.is_blocked:
            why = "Memory is in oneDNN's own order, so values are read from a copy."
            yield Badge("oneDNN", why)

    def _space(self) -> str:
        """All CPU contexts are the same memory."""
        return HOST if is_on_host(self.raw) else device_of(self.raw)


class DenseArray(MXNetArray):
    def describe(self) -> Description:
        record = record_of(self.raw)
        if not record.key:
            why = "This NDArray is an empty handle, with no shape or values."
            return Description.of("mxnet", (0,), np.dtype("float32"), unreadable=why)
        info, chunk, at = self._basics(), record.chunk, laid_out(self.raw)
        if not info.size:
            return replace(info, strides=at.strides)
        # The engine allocates a result only when it gets to the operation.
        space = self._space() if at.address else f"{self._space()} buffer {record.key:#x}"
        is_part = chunk.is_borrowed or info.size * info.itemsize < at.nbytes
        return replace(
            info,
            strides=None if chunk.is_blocked else at.strides,
            data_ptr=at.address + at.offset if at.address else None,
            offset=at.offset,
            regions=(at.region(space),),
            # Of two arrays over one whole buffer, MXNet takes neither for the original.
            owner=False if is_part else None,
        )

    def _slice(self, index: Index) -> np.ndarray:
        x, shape = self.raw, self.info.shape
        if 0 in shape_of(index, shape):
            return np.empty(shape_of(index, shape), dtype_of(x))
        self.wait()
        record = record_of(x)
        if not is_on_host(x) and shape:
            return _fetched(x, index)
        address = record.chunk.data.address
        if is_on_host(x) and address and not record.chunk.is_blocked:  # `asnumpy` would copy
            return piece_of(host_view(address + record.offset, dtype_of(x), shape, keeper=x), index)
        return piece_of(self._copy, index)

    @cached_property
    def _copy(self) -> np.ndarray:
        return copy_to_host(self.raw)


def _fetched(x: mx.nd.NDArray, index: Index) -> np.ndarray:
    """Cut a piece on its device, and bring only that to the host."""
    cuts = [cut.indices(length) for cut, length in zip(index, x.shape, strict=True)]
    with mx.autograd.pause():
        return copy_to_host(mx.nd.slice(private.detached(x.handle), *zip(*cuts, strict=True)))


class SparseNDArray(MXNetArray, SparseArray):
    def describe(self) -> Description:
        info, chunk = self._basics(), record_of(self.raw).chunk
        stored = chunk.shape.size if chunk.data.address else 0
        names = _INDEX_PARTS[self.raw.stype]
        parts = {"data": chunk.data} | {name: chunk.indices[at] for at, name in enumerate(names)}
        regions = tuple(
            Region(self._space(), x.address, (x.size,), (1,), 1, x.address, x.size, part=name)
            for name, x in parts.items()
            if x.address
        )
        return replace(info, regions=regions, sparse=self.raw.stype, stored=stored)

    def entries(self) -> Entries:
        x, rank = self.raw, len(self.info.shape)
        self.wait()
        if not self.again().info.stored:
            return Entries(np.empty((rank, 0), np.int64), np.empty(0, dtype_of(x)))
        values, indices = copy_to_host(x.data), copy_to_host(x.indices)
        if x.stype == "csr":
            return compressed_rows(range(x.shape[0]), copy_to_host(x.indptr), indices, values)
        return spread(indices[None], values, list(range(1, rank)), rank)


class UnreadyParameter(Array):
    def describe(self) -> Description:
        shape = tuple(max(length, 0) for length in self.raw.shape or (0,))
        is_deferred = private.is_deferred(self.raw)
        when = "its block's first call" if is_deferred else "initialize() is called"
        why = f"This parameter has no values until {when}."
        return Description.of("mxnet", shape, np.dtype(self.raw.dtype or "float32"), unreadable=why)

    def _slice(self, index: Index) -> np.ndarray:
        raise ValueError(self.info.unreadable)
