"""torch's part in lineage."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import torch

from tensorlens.analysis.lineage.libraries import Held
from tensorlens.arrays.memory import HOST, MOVED_TO_HOST, DType, Location, number_of

_METHODS = {
    "float64": "double", "float32": "float", "float16": "half", "bfloat16": "bfloat16",
    "int64": "long", "bool": "bool",
}  # fmt: skip


@cache
def _number(dtype: torch.dtype) -> DType | None:
    return number_of(str(dtype).removeprefix("torch."), dtype.itemsize)


def hold(tensor: Any) -> Held | None:
    """Unlike the twin's `locate` this reads no value, so nothing leaves a device."""
    with torch._C.DisableTorchFunctionSubclass():
        if torch.nn.parameter.is_lazy(tensor) or tensor.layout != torch.strided or tensor.is_nested:
            return None
        if (number := _number(tensor.dtype)) is None:
            return None
        is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        try:
            storage = tensor.untyped_storage()
            # Asking a copy-on-write tensor for its address would make it copy.
            has_address = tensor.is_cpu and is_plain and not torch._C._is_cow_tensor(tensor)
            start, nbytes = storage.data_ptr() if has_address else 0, storage.nbytes()
        except (RuntimeError, NotImplementedError):  # inside vmap or another transform
            return None
        size, space = number.itemsize, HOST if has_address else MOVED_TO_HOST
        strides = tuple([stride * size for stride in tensor.stride()])
        shape, offset = tuple(tensor.shape), tensor.storage_offset() * size
        place = Location(storage, space, number, shape, strides, offset, start, nbytes, None, None)
        return Held(tensor, number, str(tensor.device), place)


def converted(array: Any, dtype: str, device: str | None = None) -> Any:
    tensor = array if isinstance(array, torch.Tensor) else torch.from_numpy(np.array(array))
    return tensor.detach().to(device or tensor.device, getattr(torch, dtype), copy=True)


def is_dtype(value: Any) -> bool:
    return isinstance(value, torch.dtype)


def conversion(dtype: str | None, device: str | None) -> str:
    cast = f".{_METHODS[dtype]}()" if dtype in _METHODS else f".to(torch.{dtype})" if dtype else ""
    return cast + (f'.to("{device}")' if device else "")


def reassignment(name: str, array: Any, method: str) -> str:
    if array.requires_grad and array.is_leaf and method != conversion("int64", None):
        method = f".detach(){method}.requires_grad_()"  # a converted leaf is no leaf
    return f"{name} = {name}{method}"


def model_conversion(name: str, dtype: str | None, device: str | None) -> str:
    return name + conversion(dtype, device)  # in place


def weights_of(model: Any) -> list[Any]:
    return [*model.parameters(), *model.buffers()] if isinstance(model, torch.nn.Module) else []
