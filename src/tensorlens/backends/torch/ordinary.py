"""A quick description of the usual tensor, since the panel describes a thousand after each cell."""

from __future__ import annotations

import torch

from tensorlens.arrays.base import Description
from tensorlens.backends.torch import private
from tensorlens.backends.torch.facts import basics
from tensorlens.backends.torch.storage import locate, plainly

# What tensors with the same type, dispatch keys, dtype, device and place in autograd have in
# common. The keys tell the layout and each special kind. None for a kind that is not ordinary.
_kinds: dict[tuple[object, ...], Description | None] = {}


def describe_ordinary(x: torch.Tensor) -> Description | None:
    """Return what `Tensor.describe` would, or None if anything about x needs its care."""
    if type(x) not in (torch.Tensor, torch.nn.Parameter):
        return None
    with private.without_torch_function():
        keys = private.dispatch_keys(x).raw_repr()
        key = (type(x), keys, x.dtype, x.device, x.requires_grad, x.is_leaf)
        if not (_kinds[key] if key in _kinds else _is_ordinary_kind(x)):
            _kinds[key] = None
            return None
        at = locate(x)
        if at is None or not at.address or 0 in at.shape or not at.fits_buffer():
            return None
        if private.is_copy_on_write(x) or (x.is_cpu and at.owner.is_shared()):
            return None
        is_view = private.is_view(x) or at.offset or x.numel() * at.dtype.itemsize < at.nbytes
    if key not in _kinds:
        with plainly():
            _kinds[key] = basics(x, ())
    kind = _kinds[key]
    return kind and Description(
        library=kind.library,
        shape=at.shape,
        dtype=kind.dtype,
        value_dtype=kind.value_dtype,
        itemsize=kind.itemsize,
        device=kind.device,
        strides=at.strides,
        data_ptr=at.address + at.offset,
        offset=at.offset,
        regions=(at.region(kind.device),),
        owner=False if is_view else at.owner.resizable() or None,
        badges=kind.badges,
    )


def _is_ordinary_kind(x: torch.Tensor) -> bool:
    return x.layout == torch.strided and not (
        x.is_nested
        or x.is_quantized
        or x.device.type not in ("cpu", "cuda", "mps")
        or private.is_zero_tensor(x)
        or private.is_functional(x)
        or private.is_transformed(x)
    )
