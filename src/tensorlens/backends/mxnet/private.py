"""Every use of MXNet's private interfaces. All were tried on 1.9.1, its last release.

An array's bytes are found in MXNet's own records, since the C API will not do. `MXNDArrayGetData`
rearranges an array that is in oneDNN's blocked layout, which changes the last bits of later
results, and no call tells which buffer a view belongs to. The structures are those of
`include/mxnet/ndarray.h`, which MXNet's retirement has frozen.
"""

from __future__ import annotations

import ctypes
import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, Structure, c_bool, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from typing import Any

import ml_dtypes
import mxnet as mx
import numpy as np
from mxnet import gluon
from mxnet.base import _LIB, NDArrayHandle, check_call
from mxnet.ndarray._internal import _imperative_invoke

C_API = _LIB
invoke = _imperative_invoke
# Where Python calls the engine, for a watcher to stand in: what holds a function, and its name.
INVOKE = (sys.modules["mxnet.ndarray.register"], "_imperative_invoke")
ALLOCATE = [
    (sys.modules[f"mxnet.{name}"], "_new_alloc_handle")
    for name in ("ndarray.ndarray", "numpy.multiarray")
]
DIRECT_CALLS = sys.modules["mxnet.ndarray.numpy._api_internal"]
FILL = (mx.nd.NDArray, "_sync_copyfrom")
CALL_GRAPH = (gluon.HybridBlock, "_call_cached_op")

_HAS_ONEDNN = mx.runtime.Features().is_enabled("MKLDNN")
_IS_BLOCKED = "_ZNK5mxnet7NDArray5Chunk8IsMKLDNNEv"  # NDArray::Chunk::IsMKLDNN() const


class Allocation(Structure):
    _fields_ = (("address", c_size_t), ("size", c_size_t), ("_context_and_ids", c_int * 4))


class _Shape(Structure):
    _fields_ = (
        ("rank", c_int),
        ("_capacity", c_int),
        ("short", c_int64 * 4),
        ("long", POINTER(c_int64)),
    )

    @property
    def size(self) -> int:
        lengths = self.short if self.rank <= len(self.short) else self.long
        return max(int(math.prod(lengths[: self.rank])), 0) if self.rank >= 0 else 0


class _EngineVariable(Structure):
    _fields_ = (("_methods", c_void_p), ("writes", c_size_t))


class _Count(Structure):
    _fields_ = (("_methods", c_void_p), ("holders", c_int))


class Chunk(Structure):
    """One buffer, shared by an array and its views. Valid while any of them lives."""

    _fields_ = (
        ("data", Allocation),
        ("indices", POINTER(Allocation)),
        ("_indices_end", c_void_p * 2),
        ("_onednn_memory", c_void_p * (2 if _HAS_ONEDNN else 0)),
        ("variable", POINTER(_EngineVariable)),
        ("is_borrowed", c_bool),
        ("_is_delayed", c_bool),
        ("_storage_type", c_int),
        ("_index_types", c_void_p * 3),
        ("_context", c_int * 2),
        ("shape", _Shape),
    )

    @property
    def is_blocked(self) -> bool:
        """Whether oneDNN keeps the elements in an order of its own."""
        return _HAS_ONEDNN and bool(_is_blocked()(ctypes.byref(self)))


class Record(Structure):
    """What an array's handle points to."""

    _fields_ = (
        ("key", c_size_t),  # the chunk's address; 0 for an array that has none
        ("count", POINTER(_Count)),
        ("_shape", _Shape),
        ("offset", c_size_t),
    )

    @property
    def chunk(self) -> Chunk:
        return Chunk.from_address(self.key)


@cache
def _is_blocked() -> Any:
    return ctypes.CFUNCTYPE(c_bool, c_void_p)((_IS_BLOCKED, _LIB))


def record_of(x: mx.nd.NDArray) -> Record:
    if not _is_known_build():
        raise RuntimeError(
            f"tensorlens cannot find its way in this build of MXNet {mx.__version__}. It needs "
            "the Linux wheel of 1.9: pip install mxnet==1.9.1"
        )
    return Record.from_address(x.handle.value)


@cache
def _is_known_build() -> bool:
    if not mx.__version__.startswith("1.9.") or (_HAS_ONEDNN and not hasattr(_LIB, _IS_BLOCKED)):
        return False
    values = np.zeros((3, 5), "float32")
    handle = NDArrayHandle()
    lent = mx.nd.from_numpy(values)
    check_call(_LIB.MXNDArrayAt(lent.handle, 2, ctypes.byref(handle)))
    row = mx.nd.NDArray(handle)
    record = Record.from_address(row.handle.value)
    chunk = record.chunk
    found = (record.offset, chunk.data.address, chunk.is_borrowed, chunk.shape.rank)
    return found == (40, values.ctypes.data, True, 2) and chunk.shape.size == 15


def buffer_size(x: mx.nd.NDArray) -> int:
    """Return the bytes that the elements of a dense array's buffer take, without any padding."""
    record, itemsize = record_of(x), dtype_of(x).itemsize
    return max(record.chunk.shape.size * itemsize, int(record.offset + x.size * itemsize))


def detached(handle: NDArrayHandle) -> mx.nd.NDArray:
    """Return a plain `mx.nd` array over the same bytes, which autograd knows nothing of."""
    copy = NDArrayHandle()
    check_call(_LIB.MXNDArrayDetach(handle, ctypes.byref(copy)))
    return mx.nd.NDArray(copy)


def is_on_host(x: mx.nd.NDArray) -> bool:
    return bool(x.ctx.device_type.startswith("cpu"))


def dtype_of(x: mx.nd.NDArray) -> np.dtype:
    """MXNet spells bfloat16 as a record with one field of that name."""
    dtype: np.dtype = np.dtype(x.dtype)
    return np.dtype(ml_dtypes.bfloat16) if dtype.names else dtype


def copy_to_host(x: mx.nd.NDArray) -> np.ndarray:
    """Return a dense array's values. Unlike `asnumpy` this is never watched, nor overridden."""
    values = np.empty(x.shape, dtype_of(x))
    if values.size:
        target = values.ctypes.data_as(c_void_p)
        check_call(_LIB.MXNDArraySyncCopyToCPU(x.handle, target, c_size_t(values.size)))
    return values


def from_host(values: np.ndarray, context: mx.Context, is_numpy: bool = False) -> mx.nd.NDArray:
    """Return a copy of numpy values as an array of `mx.nd` or `mx.np`, in their own dtype."""
    if values.dtype == ml_dtypes.bfloat16:
        values = values.view([("bfloat16", np.uint16)])
    with any_shape():
        array = mx.nd.empty(values.shape, context, values.dtype)
        if values.size:
            array._sync_copyfrom(values)
        return array.as_np_ndarray() if is_numpy else array


@contextmanager
def any_shape() -> Iterator[None]:
    """Allow no axes, and axes of length 0. `mx.np_shape` would log that it did."""
    was, ignored = c_int(), c_int()
    check_call(_LIB.MXSetIsNumpyShape(1, ctypes.byref(was)))
    try:
        yield
    finally:
        check_call(_LIB.MXSetIsNumpyShape(was, ctypes.byref(ignored)))


def kernel_name(handle: int) -> str:
    text = ctypes.c_char_p()
    check_call(_LIB.MXSymbolGetAtomicSymbolName(c_void_p(handle), ctypes.byref(text)))
    return (text.value or b"").decode()


def kernel_handle(name: str) -> int:
    handle = c_void_p()
    check_call(_LIB.NNGetOpHandle(name.encode(), ctypes.byref(handle)))
    return handle.value or 0


def copies_of(parameter: gluon.Parameter) -> list[mx.nd.NDArray]:
    """Return its values on each context; none before it is initialised."""
    return list(parameter._data or ())


def is_deferred(parameter: gluon.Parameter) -> bool:
    return bool(parameter._deferred_init)


def is_built(block: gluon.Block) -> bool:
    return "_children" in vars(block)


def children_of(block: gluon.Block) -> dict[str, gluon.Block]:
    return dict(vars(block).get("_children", {}))


def parameters_of(holder: gluon.Block | gluon.ParameterDict) -> dict[str, gluon.Parameter]:
    """Name a block's own parameters as `save_parameters` does."""
    named = dict(getattr(holder, "_reg_params", {}))
    # A SymbolBlock, and a block that only calls `params.get`, hold theirs in no attribute.
    known = set(map(id, named.values()))
    return named | {name: x for name, x in holder._params.items() if id(x) not in known}


def graph_of(block: gluon.HybridBlock) -> list[dict[str, Any]]:
    return list(json.loads(block._cached_graph[1].tojson())["nodes"])


@contextmanager
def unhybridized(block: gluon.Block) -> Iterator[None]:
    """Let a block and all within it run step by step, unseen by the user's hooks."""
    family: list[gluon.Block] = []
    block.apply(family.append)
    hidden = {"_active": False, "_forward_hooks": {}, "_forward_pre_hooks": {}}
    saved = [(each, {name: vars(each)[name] for name in hidden}) for each in family]
    try:
        for each in family:
            vars(each).update(hidden)
        yield
    finally:
        for each, attributes in saved:
            vars(each).update(attributes)
