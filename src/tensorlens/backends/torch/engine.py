"""torch's part in audits and lineage."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensorlens.arrays import Block
from tensorlens.arrays.backend import Dialect, Engine, Intent, Trainer
from tensorlens.arrays.registry import is_a
from tensorlens.backends.torch import (
    private,
    repeating,
    rerun,
    schemas,
    spaces,
    storage,
    training,
    widening,
)
from tensorlens.backends.torch.callers import called_function
from tensorlens.backends.torch.operators import OPERATORS
from tensorlens.backends.torch.watcher import watcher_for
from tensorlens.core.faults import attempt
from tensorlens.operations.calls import Call
from tensorlens.operations.entry import Use

_METHODS = {
    "float64": "double", "float32": "float", "float16": "half", "bfloat16": "bfloat16",
    "int64": "long", "bool": "bool",
}  # fmt: skip
_INTENTS = {
    Intent.CONVERT: r"to|type|type_as|float|double|half|bfloat16|cfloat|cdouble|long|int|short|char"
    r"|byte|bool|cpu|cuda|xpu|[A-Z]\w+Tensor",
    Intent.DEFAULT: "Tensor|tensor|as_tensor|asarray",
    Intent.INHERIT: "new_tensor|new",
}

_WIDE = "dim=a, keepdim=k, dtype=torch.wide).to(torch.narrow)"
_DIALECT = Dialect(
    {"torch": "torch", "F": "torch.nn.functional"},
    {
        "sum(x, a, k)": "torch.sum(x, dim=a, keepdim=k)",
        "mean(x, a, k)": "torch.mean(x, dim=a, keepdim=k)",
        "max(x, a, k)": "torch.amax(x, dim=a, keepdim=k)",
        "softmax(x, None)": "torch.softmax(x.flatten(), 0).view_as(x)",
        "log_softmax(x, None)": "torch.log_softmax(x.flatten(), 0).view_as(x)",
        "logsumexp(x, None, k)": "torch.logsumexp(x.flatten(), 0)",
        "logsumexp(x, a, k)": "torch.logsumexp(x, a, keepdim=k)",
        "softplus(x)": "F.softplus(x, threshold=40)",  # the default, 20, drops float64's digits
        "log_sigmoid(x)": "F.logsigmoid(x)",
        "binary_cross_entropy_with_logits(x, y)": "F.binary_cross_entropy_with_logits(x, y)",
        "log_det(x)": "torch.linalg.slogdet(x)[1]",
        "lstsq(x, y)": "torch.linalg.lstsq(x, y, driver='gels').solution",
        "pinv(x)": "torch.linalg.pinv(x, rtol=0)",
        "solve(x, y)": "torch.linalg.solve(x, y)",
        "gathered(x)": "torch.stack(builtin.list(x))",
        "wide_sum(x, a, k)": f"torch.sum(x, {_WIDE}",
        "wide_mean(x, a, k)": f"torch.mean(x, {_WIDE}",
        "wide_cumsum(x, a)": "torch.cumsum(x, a, dtype=torch.wide).to(torch.narrow)",
    },
)


class TorchEngine(Engine):
    operators = OPERATORS
    called_function = staticmethod(called_function)
    watcher = staticmethod(watcher_for)
    model_type = torch.nn.Module
    intents = _INTENTS
    plumbing = private.PLUMBING
    read = staticmethod(spaces.read)
    owner_if_dense = staticmethod(storage.owner_if_dense)
    link_view = staticmethod(spaces.link_view)
    redo = staticmethod(rerun.redo)
    repeater = staticmethod(repeating.repeater)
    dialect = _DIALECT
    saved = staticmethod(training.saved)
    are_finite = staticmethod(training.are_finite)
    widened_layer = staticmethod(widening.widened_layer)
    widening_code = staticmethod(widening.widening_code)

    def extent(self, owner: torch.UntypedStorage) -> tuple[int, int]:
        return owner.data_ptr(), owner.nbytes()

    def on_floats(self, func: Any, floats: list[float], rest: Sequence[Any]) -> list[float] | None:
        is_kernel = isinstance(func, private.OpOverload)
        return func(torch.from_numpy(np.array(floats)), *rest).tolist() if is_kernel else None

    def trainer(self) -> Trainer:
        return training.TRAINER

    def is_generator(self, x: object) -> bool:
        return is_a(x, torch.Generator)

    def decomposes(self, call: Call) -> bool:
        return isinstance(call.func, private.OpOverload) and bool(
            private.decomposition_of(call.func)
        )

    def present(self, twin: Block, like: Tensor) -> Tensor:
        return torch.from_numpy(twin) if isinstance(twin, np.ndarray) else twin

    def copied(
        self, tensor: Tensor, memory: np.ndarray | None, offset: int, buffers: object
    ) -> object:
        if tensor.layout != torch.strided or tensor.is_nested:
            return tensor.detach().clone()
        if tensor.is_leaf and (memory is None or tensor.is_conj() or tensor.is_neg()):
            return None
        size = tensor.element_size()
        if memory is None or offset % size:
            twin = tensor.detach().clone()
        else:
            buffer = torch.from_numpy(memory).untyped_storage()
            twin = torch.empty(0, dtype=tensor.dtype)
            twin.set_(buffer, offset // size, tensor.shape, tensor.stride())
        if self.is_trained(tensor):
            twin = torch.nn.Parameter(twin, tensor.requires_grad)
        elif type(tensor) is not torch.Tensor and type(twin) is torch.Tensor:
            twin = twin.as_subclass(type(tensor))
        twin.requires_grad_(tensor.requires_grad)
        if tensor.is_leaf and tensor.grad is not None:
            twin.grad = tensor.grad.clone()
        return twin

    def is_trained(self, array: Tensor) -> bool:
        return isinstance(array, torch.nn.Parameter)

    def is_made_under_hook(self, array: Tensor) -> bool:
        return schemas.owns_memory(array)

    def random_state(self) -> list[Callable[[], object]]:
        calls: list[Callable[[], object]] = [partial(torch.set_rng_state, torch.get_rng_state())]
        if torch.cuda.is_initialized():
            calls.append(partial(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all()))
        if torch.backends.mps.is_available():
            calls.append(partial(torch.mps.set_rng_state, torch.mps.get_rng_state()))
        return calls

    def fills_nothing(self, call: Call, shape: tuple[int, ...]) -> bool:
        if (index := call.operand(Use.INDEX)) is not None:
            return not attempt(bool, index.any() if index.dtype == torch.bool else index.numel())
        return call.operator.name == "constant_pad_nd" and all(x <= 0 for x in call.args[1])

    def converted(self, array: Block, dtype: str, device: str | None = None) -> Tensor:
        tensor = array if isinstance(array, torch.Tensor) else torch.from_numpy(np.array(array))
        target = device or tensor.device, getattr(torch, dtype)
        return attempt(tensor.detach().to, *target, copy=True)

    def is_dtype(self, value: object) -> bool:
        return isinstance(value, torch.dtype)

    def conversion(self, dtype: str | None, device: str | None) -> str:
        cast = f".{_METHODS[dtype]}()" if dtype in _METHODS else f".to(torch.{dtype})"
        return (cast if dtype else "") + (f'.to("{device}")' if device else "")

    def reassignment(self, name: str, array: Block, method: str) -> str:
        if array.requires_grad and array.is_leaf and method != self.conversion("int64", None):
            method = f".detach(){method}.requires_grad_()"  # a converted leaf is no leaf
        return f"{name} = {name}{method}"
