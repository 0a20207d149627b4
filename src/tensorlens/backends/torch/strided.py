"""Ordinary tensors, on any device."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tensorlens.arrays.base import (
    Block,
    Description,
    Unreadable,
)
from tensorlens.arrays.blocks import Index
from tensorlens.arrays.memory import HOST, host_view
from tensorlens.arrays.registry import is_a
from tensorlens.backends.torch import private
from tensorlens.backends.torch.facts import TorchArray, basics, value_dtype_of
from tensorlens.backends.torch.ordinary import describe_ordinary
from tensorlens.backends.torch.storage import (
    is_owner,
    is_packed,
    name_of,
    plainly,
    pointer,
    regions_of,
    storage_problem,
    why_hidden,
)
from tensorlens.core.dtypes import computable, numpy_dtype


class StridedTensor(TorchArray):
    """A tensor with strides, or one that can be made into such a tensor piece by piece."""

    def describe(self) -> Description:
        return describe_ordinary(self.raw) or self._describe_any()

    def _describe_any(self) -> Description:
        with plainly():
            x = self.raw
            if is_a(x, torch.nn.parameter.UninitializedTensorMixin):
                return basics(x, (0,))
            info = basics(x, tuple(map(plain_int, x.shape)))
            if x.layout != torch.strided:
                return info
            regions = regions_of(x)
            strides = tuple(plain_int(step) * info.itemsize for step in x.stride())
            return replace(
                info,
                strides=None if is_packed(x) else strides,
                data_ptr=pointer(x) or None,
                offset=plain_int(x.storage_offset()) * info.itemsize,
                regions=regions,
                owner=is_owner(x),
                unreadable=info.unreadable or storage_problem(x) or why_hidden(x),
            )

    @cached_property
    def on_host(self) -> bool:
        return self.info.device == HOST

    @property
    def has_float64(self) -> bool:
        return _has_float64(self.info.device)

    @cached_property
    def _strided(self) -> Any:
        """The tensor in a form that can be sliced: a copy only where torch offers no other way."""
        x = self.raw
        if x.is_mkldnn:
            return x.to_dense()
        if x.is_quantized and (x.qscheme() != torch.per_tensor_affine or is_packed(x)):
            return x.dequantize()
        if private.is_wrapper(x) and pointer(x):
            with private.without_dispatch():
                return x.detach()
        return x

    def _slice(self, index: Index) -> Block:
        with plainly():
            x = self._strided
            # Again for each piece: the storage may have been freed since it was described.
            if problem := storage_problem(x):
                raise Unreadable(problem)
            piece = x[index].dequantize() if x.is_quantized else x.detach()[index]
            return to_numpy(piece) if self.on_host else piece.resolve_conj().resolve_neg()

    def to_host(self, block: Block) -> NDArray[Any]:
        if not isinstance(block, torch.Tensor):
            return np.asarray(block)
        with plainly():
            return to_numpy(block)

    def _computable(self, block: Block) -> Block:
        if isinstance(block, np.ndarray):
            return computable(block)
        if block.dtype == torch.complex32:
            return block.to(torch.complex64)
        if block.is_floating_point() and block.element_size() < 4:
            return block.to(torch.float32)
        if name_of(block.dtype) in ("uint16", "uint32", "uint64"):
            return self.to_host(block)  # torch stores these, and has hardly a kernel for them
        return block

    def checksum(self, index: Index) -> int:
        if self.on_host or self.raw.device.type == "lazy":  # which cannot reinterpret bits
            return super().checksum(index)
        with plainly():
            block = self.block(index).contiguous().reshape(-1)
            word = {1: torch.int8, 2: torch.int16}.get(block.element_size(), torch.int32)
            words = block.view(word).to(torch.int64)
            # Weights that differ by position, so that swapping two values shows too.
            weights = torch.arange(1, len(words) + 1, device=block.device)
            return int((words * (weights * weights * 2 + 1)).sum())

    def readings(self, index: tuple[int, ...]) -> dict[str, str]:
        with plainly():
            if not self.raw.is_quantized or is_packed(self.raw):
                return {}
            return {"stored integer": str(self.raw[index].int_repr().item())}


def plain_int(length: Any) -> int:
    """Read a traced length's example value; `int` would pin the trace to it."""
    return length if isinstance(length, int) else int(length.node.hint or 0)


@cache
def _has_float64(device: str) -> bool:
    try:
        torch.zeros(1, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return False
    return True


def to_numpy(x: torch.Tensor) -> NDArray[Any]:
    """Return a tensor's exact bits as a read-only array, without a copy if it is on the host."""
    x = x.detach().resolve_conj().resolve_neg().cpu()
    if x.dtype == torch.complex32 and numpy_dtype("complex32") is None:  # older ml_dtypes has none
        x = x.to(torch.complex64)
    dtype = np.dtype(numpy_dtype(value_dtype_of(x)))
    if not x.numel():
        return np.empty(tuple(x.shape), dtype)
    if private.is_zero_tensor(x):
        return np.zeros(tuple(x.shape), dtype)
    if not pointer(x):
        raise Unreadable(f"this {type(x).__name__} does not let its values be read")
    # `Tensor.numpy` would forbid resizing it for good.
    strides = tuple(step * x.element_size() for step in x.stride())
    return host_view(pointer(x), dtype, tuple(x.shape), strides, keeper=x)
