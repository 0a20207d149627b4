"""MXNet arrays on any context and in any storage, and Gluon's parameters and blocks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

import mxnet as mx
from mxnet import gluon

from tensorlens.arrays.backend import Backend, Engine
from tensorlens.arrays.base import Array
from tensorlens.arrays.registry import is_a
from tensorlens.backends.mxnet import private, storage
from tensorlens.backends.mxnet.arrays import DenseArray, SparseNDArray, UnreadyParameter
from tensorlens.core.trees import Items

_LAYER_NAMES = {
    "dense": "linear", "swish": "activation",
    "globalavgpool": "adaptiveavgpool", "globalmaxpool": "adaptivemaxpool",
}  # fmt: skip


class MXNetBackend(Backend):
    packages = ("mxnet",)
    variables = ("MXNET_SAFE_ACCUMULATION", "MXNET_ENGINE_TYPE", "MXNET_MKLDNN_ENABLED")
    layer_names = _LAYER_NAMES
    array_type = mx.nd.NDArray
    locate = staticmethod(storage.locate)

    def adapt(self, x: object) -> Array | None:
        if is_a(x, gluon.Parameter):
            copies = private.copies_of(x)
            return self.adapt(copies[0]) if copies else UnreadyParameter(x)
        if is_a(x, mx.nd.sparse.BaseSparseNDArray):
            return SparseNDArray(x)
        return DenseArray(x) if is_a(x, mx.nd.NDArray) else None

    def members(self, x: object) -> Items | None:
        return _members(x) if is_a(x, (gluon.Block, gluon.ParameterDict)) else None

    def gradient(self, x: object) -> object:
        return cast(mx.nd.NDArray, x).grad if type(x) is mx.nd.NDArray else None

    def engine(self) -> Engine:
        from tensorlens.backends.mxnet.engine import MXNetEngine

        return MXNetEngine()


def _members(holder: gluon.Block | gluon.ParameterDict) -> Iterator[tuple[str, object]]:
    for name, parameter in private.parameters_of(holder).items():
        first, *copies = private.copies_of(parameter) or [parameter]
        yield name, first
        yield from ((f"{name}@{each.ctx}", each) for each in copies)
    yield from private.children_of(holder).items()


BACKEND = MXNetBackend()
