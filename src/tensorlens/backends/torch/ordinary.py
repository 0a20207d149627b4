"""A quick description of the usual tensor, since the panel describes a thousand after each cell."""

from __future__ import annotations

from typing import Any

import torch

from tensorlens.arrays.base import Description, Region, reach
from tensorlens.backends.torch.facts import basics
from tensorlens.backends.torch.storage import plainly

# What tensors with the same type, dispatch keys, dtype, device and place in autograd have in
# common. The keys tell the layout and each special kind. None for a kind that is not ordinary.
_kinds: dict[tuple[object, ...], Description | None] = {}


def describe_ordinary(x: Any) -> Description | None:
    """Return what `Tensor.describe` would, or None if anything about x needs its care."""
    if type(x) not in (torch.Tensor, torch.nn.Parameter) or not hasattr(x, "const_data_ptr"):
        return None
    with torch._C.DisableTorchFunction():
        keys = torch._C._dispatch_keys(x).raw_repr()
        key = (type(x), keys, x.dtype, x.device, x.requires_grad, x.is_leaf)
        if not (_kinds[key] if key in _kinds else _is_ordinary_kind(x)):
            _kinds[key] = None
            return None
        try:
            storage, address = x.untyped_storage(), x.const_data_ptr()
        except RuntimeError:
            return None
        if torch._C._is_cow_tensor(x) or (x.is_cpu and storage.is_shared()):
            return None
        itemsize, shape, held = x.element_size(), tuple(x.shape), storage.nbytes()
        strides = tuple([step * itemsize for step in x.stride()])
        offset = x.storage_offset() * itemsize
        if address in (0, offset) or offset + reach(shape, strides, itemsize)[1] > held:
            return None
        is_view = x._is_view() or offset or x.numel() * itemsize < held
    if key not in _kinds:
        with plainly():
            _kinds[key] = basics(x, ())
    kind = _kinds[key]
    return kind and Description(
        library=kind.library,
        shape=shape,
        dtype=kind.dtype,
        value_dtype=kind.value_dtype,
        itemsize=itemsize,
        device=kind.device,
        strides=strides,
        data_ptr=address,
        offset=offset,
        regions=(Region(kind.device, address, shape, strides, itemsize, address - offset, held),),
        owner=False if is_view else storage.resizable() or None,
        badges=kind.badges,
    )


def _is_ordinary_kind(x: Any) -> bool:
    return x.layout == torch.strided and not (
        x.is_nested
        or x.is_quantized
        or x.device.type not in ("cpu", "cuda", "mps")
        or x._is_zerotensor()
        or torch._is_functional_tensor(x)
        or torch._C._functorch.is_functorch_wrapped_tensor(x)
    )
