"""MXNet arrays on any context and in any storage, and Gluon's parameters and blocks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import mxnet as mx

from tensorlens.arrays.base import Array
from tensorlens.arrays.registry import is_a
from tensorlens.backends.mxnet.arrays import DenseArray, SparseNDArray, UnreadyParameter


def adapt(x: Any) -> Array | None:
    if is_a(x, mx.gluon.Parameter):
        return adapt(x._data[0]) if x._data else UnreadyParameter(x)
    if is_a(x, mx.nd.sparse.BaseSparseNDArray):
        return SparseNDArray(x)
    return DenseArray(x) if is_a(x, mx.nd.NDArray) else None


def members(x: Any) -> Iterator[tuple[str, object]] | None:
    """Name a block's parameters as `save_parameters` does, which is also as torch would."""
    if is_a(x, mx.gluon.ParameterDict):
        return _parameters(x._params)
    return _block_members(x) if is_a(x, mx.gluon.Block) else None


def _block_members(block: Any) -> Iterator[tuple[str, object]]:
    yield from _parameters(block._reg_params)
    # A SymbolBlock, and a block that only calls `params.get`, hold theirs in no attribute.
    named = set(map(id, block._reg_params.values()))
    yield from _parameters({k: x for k, x in block._params.items() if id(x) not in named})
    yield from block._children.items()


def _parameters(table: dict[str, Any]) -> Iterator[tuple[str, object]]:
    for name, parameter in table.items():
        first, *copies = parameter._data or [parameter]
        yield name, first
        yield from ((f"{name}@{each.ctx}", each) for each in copies)
