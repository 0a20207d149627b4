"""torch tensors on any device and in any layout, and torch modules."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from numpy.typing import NDArray

from tensorlens.arrays.base import Array
from tensorlens.arrays.registry import is_a
from tensorlens.backends.torch.layouts import MaskedTensor, NestedTensor, SparseTensor
from tensorlens.backends.torch.settings import settings as settings
from tensorlens.backends.torch.storage import name_of
from tensorlens.backends.torch.strided import Tensor


def adapt(x: Any) -> Array | None:
    if not is_a(x, torch.Tensor):
        return None
    with torch._C.DisableTorchFunction():
        if x.is_nested:
            return NestedTensor(x)
        if type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided:
            return Tensor(x)
        if is_a(x, torch.masked.MaskedTensor) and x._masked_data.layout == torch.strided:
            return MaskedTensor(x)
        return SparseTensor(x) if name_of(x.layout).startswith("sparse") else Tensor(x)


def members(x: Any) -> Iterator[tuple[str, object]] | None:
    """Yield a module's own tables, since `state_dict` runs hooks and leaves out some buffers."""
    if not is_a(x, torch.nn.Module):
        return None
    tables = itertools.chain(x._parameters.items(), x._buffers.items(), x._modules.items())
    return ((name, member) for name, member in tables if member is not None)


def printout(values: NDArray[Any]) -> str | None:
    dtype = getattr(torch, values.dtype.name, None)
    if not isinstance(dtype, torch.dtype) or (values.dtype.kind == "V" and "int" in str(dtype)):
        return None
    try:
        return repr(torch.frombuffer(bytearray(values.tobytes()), dtype=dtype))
    except (RuntimeError, NotImplementedError):
        return None
