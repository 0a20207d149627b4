"""torch tensors on any device and in any layout, and torch modules."""

from __future__ import annotations

import numpy as np
import torch

from tensorlens.arrays import Array, Block
from tensorlens.arrays.backend import Backend, Engine
from tensorlens.arrays.registry import is_a
from tensorlens.backends.torch import private, settings, storage
from tensorlens.backends.torch.layouts import MaskedTensor, NestedTensor, SparseTensor
from tensorlens.backends.torch.strided import StridedTensor
from tensorlens.core.trees import Items


class TorchBackend(Backend):
    packages = ("torch",)
    variables = settings.VARIABLES
    array_type = torch.Tensor
    locate = staticmethod(storage.locate)
    settings = staticmethod(settings.settings)

    def adapt(self, x: Block) -> Array | None:
        if not is_a(x, torch.Tensor):
            return None
        with private.without_torch_function():
            if x.is_nested:
                return NestedTensor(x)
            if type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided:
                return StridedTensor(x)
            is_masked = is_a(x, torch.masked.MaskedTensor)
            if is_masked and private.masked_parts(x)[0].layout == torch.strided:
                return MaskedTensor(x)
            return SparseTensor(x) if "sparse" in str(x.layout) else StridedTensor(x)

    def members(self, x: Block) -> Items | None:
        return private.module_members(x) if is_a(x, torch.nn.Module) else None

    def gradient(self, x: Block) -> object:
        if type(x) not in (torch.Tensor, torch.nn.Parameter):
            return None
        return x.grad if x.is_leaf or x.retains_grad else None  # asking any other warns

    def optimizer_state(self, x: Block) -> Items | None:
        state = vars(x).get("state") if is_a(x, torch.optim.Optimizer) else None
        return dict.items(state) if isinstance(state, dict) else None

    def printout(self, values: np.ndarray) -> str | None:
        dtype = getattr(torch, values.dtype.name, None)
        if not isinstance(dtype, torch.dtype) or (values.dtype.kind == "V" and "int" in str(dtype)):
            return None
        try:
            return repr(torch.frombuffer(bytearray(values.tobytes()), dtype=dtype))
        except (RuntimeError, NotImplementedError):
            return None

    def is_compiling(self) -> bool:
        return bool(torch.compiler.is_compiling())

    def engine(self) -> Engine:
        from tensorlens.backends.torch.engine import TorchEngine

        return TorchEngine()


BACKEND = TorchBackend()
