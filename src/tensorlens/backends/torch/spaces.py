"""A tensor's values as a twin sees them: in host memory, or on the tensor's device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from tensorlens.arrays import Block
from tensorlens.arrays.memory import Location, host_view
from tensorlens.arrays.spaces import MOVED_TO_HOST, Space, same_layout
from tensorlens.arrays.values import Value, on_host
from tensorlens.backends.torch import private
from tensorlens.backends.torch.storage import (
    PLAIN,
    dtype_of,
    has_own_dispatch,
    laid_out,
    locate,
    locate_plainly,
    name_of,
)
from tensorlens.backends.torch.strided import to_numpy
from tensorlens.core.dtypes import namespace, numpy_dtype
from tensorlens.core.trees import leaves
from tensorlens.operations.calls import Call

# A tensor subclass may give each view a storage of its own, which holds nothing. By that storage:
# where the view really lies.
_linked_views: WeakIdKeyDictionary = WeakIdKeyDictionary()


class DeviceSpace(Space):
    def __init__(self, example: Tensor) -> None:
        super().__init__()
        self.device = example.device
        self.xp = namespace(example)

    def dtype_name(self, array: Tensor) -> str:
        return name_of(array.dtype)

    def cast(self, array: Tensor, dtype: str, copy: bool = False) -> Tensor:
        return array.to(getattr(torch, dtype), copy=copy)

    def copy(self, array: Tensor) -> Tensor:
        return array.clone()

    def empty(self, count: int, like: Tensor) -> Tensor:
        return like.new_empty(count)

    def take(self, array: Tensor) -> Tensor:
        tensor = array if isinstance(array, Tensor) else torch.from_numpy(np.array(array))
        if tensor.device == self.device:
            return tensor
        if tensor.dtype == torch.float64 and tensor is not array and not tensor.ndim:
            return torch.full((), tensor.item(), dtype=tensor.dtype, device=self.device)  # no wait
        return tensor.to(self.device)

    def pick(self, array: Tensor, positions: np.ndarray) -> Tensor:
        index = array.new_empty(positions.shape, dtype=torch.int64)
        return array[index.copy_(torch.from_numpy(positions), non_blocking=True).unbind()]

    def slabs(self, shape: tuple[int, ...]) -> list[tuple[Any, int]]:
        return [(..., 0)]

    def fetch(self, figures: Sequence[Block]) -> list[float]:
        ours = [x.reshape(1).to(torch.float64) for x in figures if isinstance(x, Tensor)]
        joined = torch.cat(ours).cpu() if ours else torch.empty(0)
        # A wrapper may stay one on the host, and give up its values only one by one.
        found = map(float, ours) if has_own_dispatch(joined) else iter(joined.tolist())
        return [next(found) if isinstance(x, Tensor) else float(x) for x in figures]

    def may_have_any(self, flags: Tensor) -> bool:
        return True

    def blockwise(self, test: Callable[..., Block], *arrays: Block | None) -> Block:
        return test(*arrays)

    def any(self, test: Callable[..., Block], *arrays: Block | None) -> Block:
        return test(*arrays).any()

    def strided(self, store: Tensor, dtype: str, location: Location, offset: int) -> Tensor:
        if dtype != self.dtype_name(store):
            flat = store.as_strided((store.numel(),), (1,))
            if store.is_complex():
                store = torch.view_as_real(flat)
            else:
                store = torch.view_as_complex(flat.view(-1, 2))
        size = location.dtype.itemsize
        strides = [stride // size for stride in location.strides]
        return store.as_strided(location.shape, strides, offset // size)

    def laid_out_like(self, array: Tensor, location: Location) -> bool:
        return same_layout(array.stride(), 1, location) and not array.storage_offset()

    def may_overlap(self, array: Tensor, others: Sequence[Tensor]) -> bool:
        return True  # not every device has addresses, and a copy there is cheap


_spaces: dict[tuple[torch.device, type], Space] = {}


def _space(tensor: Tensor) -> Space:
    key = (tensor.device, type(tensor))
    if key not in _spaces:
        try:
            tensor.new_zeros(1).to(torch.float64).add(1)
            _spaces[key] = DeviceSpace(tensor)
        except (TypeError, RuntimeError):
            _spaces[key] = MOVED_TO_HOST
    return _spaces[key]


def read(source: Tensor) -> Value | None:
    with private.without_torch_function():
        is_subclass = type(source) not in PLAIN
        if (is_subclass and torch.nn.parameter.is_lazy(source)) or source.layout != torch.strided:
            return None
        has_values = not (source.is_meta or (is_subclass and hasattr(source, "fake_mode")))
        if not has_values or not dtype_of(source.dtype).kind or source.dtype == torch.complex32:
            return None
        # TransformerEncoder makes nested tensors of padded batches.
        x = packed(source) if source.is_nested else source
        if x.is_cpu and not (is_subclass and has_own_dispatch(x)):
            return _read_on_host(source, x)
        return _read_on_device(source, private.unwrapped(x))


def packed(nested: Tensor) -> Tensor:
    """Return the flat buffer that a nested tensor's rows lie in."""
    with private.without_gradients(), private.without_dispatch():
        return nested.values()


def _read_on_host(source: Tensor, x: Tensor) -> Value | None:
    at = locate_plainly(x)
    if at is not None and at.address and not at.start:
        at.owner.data_ptr()  # a copy-on-write buffer moves now, and not from under its twin
        at = locate(x)
    if at is None or not (0 in at.shape or (at.start and at.fits_buffer())):
        return None
    dtype = np.dtype(numpy_dtype(at.dtype.name))
    if 0 in at.shape:
        return on_host(source, at, np.empty(at.shape, dtype))
    value = on_host(source, at, host_view(at.start + at.offset, dtype, at.shape, at.strides))
    if at.conjugated or at.negated:
        value.real = np.conj(value.real) if at.conjugated else -value.real
    return value


def _locate_on_device(x: Tensor) -> Location:
    own_size = x.numel() * x.element_size()
    if (at := locate(x) if private.has_storage(x) else None) is None:
        return replace(laid_out(x, x, own_size), offset=0)
    if linked := _linked_views.get(at.owner):
        at.owner, at.nbytes, layout = linked
        if layout:
            at.strides = tuple(stride * at.dtype.itemsize for stride in layout[0])
            at.offset = layout[1] * at.dtype.itemsize
    at.nbytes = at.nbytes or own_size
    return at


def _read_on_device(source: Tensor, x: Tensor) -> Value:
    at, plain = _locate_on_device(x), x.detach() if x.requires_grad else x
    if at.owner is x:
        plain = private.wrapped(plain)
    space = _space(plain)

    def readable(array: Tensor) -> Block:
        return to_numpy(array).copy(order="K") if space.moved else array

    def whole(start: int, nbytes: int) -> Block:
        return readable(plain.as_strided((nbytes // at.dtype.itemsize,), (1,), 0))

    return Value(source, at.dtype, space, readable(plain), at, whole)


def link_view(call: Call, result: object) -> None:
    base = call.args[0]
    if not isinstance(base, Tensor) or not has_own_dispatch(base):
        return
    if base.layout != torch.strided or base.is_nested:
        return
    at, size = _locate_on_device(base), base.element_size()
    if all(_locate_on_device(each).owner is at.owner for each in leaves(result)):
        return
    model = torch.empty(at.nbytes // size, dtype=base.dtype, device="meta")
    model = model.as_strided(base.shape, [each // size for each in at.strides], at.offset // size)
    views = call.func(model, *call.args[1:], **call.kwargs)
    for real, view in zip(leaves(result), leaves(views), strict=True):
        layout = view.stride(), view.storage_offset()
        # Later views may share this storage, and then only their own strides tell them apart.
        is_told = layout == (real.stride(), real.storage_offset())
        _linked_views[real.untyped_storage()] = (at.owner, at.nbytes, None if is_told else layout)
