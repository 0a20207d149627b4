"""Where a tensor lies, on the host or on a device."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from tensorlens.arrays.base import namespace, reach
from tensorlens.arrays.memory import (
    HOST,
    MOVED_TO_HOST,
    DType,
    Location,
    host_view,
    number_of,
    same_layout,
)
from tensorlens.backends.numpy.engine import flat_memory
from tensorlens.core.dtypes import numpy_dtype
from tensorlens.core.trees import leaves
from tensorlens.operations.calls import Call

# A tensor subclass may give each view a storage of its own, which holds nothing. By that storage:
# the one that it stands for, and the view's true shape, strides and offset.
_linked_views: Any = WeakIdKeyDictionary()


@cache
def number_of_dtype(dtype: torch.dtype) -> DType | None:
    name = str(dtype).removeprefix("torch.")
    return None if name == "complex32" else number_of(name, dtype.itemsize)


class DeviceSpace:
    moved = False

    def __init__(self, example: torch.Tensor) -> None:
        self.device = example.device
        self.xp = namespace(example)

    def dtype_name(self, array: Any) -> str:
        return str(array.dtype).removeprefix("torch.")

    def cast(self, array: Any, dtype: str, copy: bool = False) -> Any:
        return array.to(getattr(torch, dtype), copy=copy)

    def copy(self, array: Any) -> Any:
        return array.clone()

    def empty(self, count: int, like: Any) -> Any:
        return like.new_empty(count)

    def take(self, array: Any) -> Any:
        tensor = array if isinstance(array, torch.Tensor) else torch.from_numpy(np.array(array))
        return tensor if tensor.device == self.device else tensor.to(self.device)

    def strided(self, store: Any, dtype: str, place: Location, offset: int) -> Any:
        if dtype != self.dtype_name(store):
            flat = store.as_strided((store.numel(),), (1,))
            is_complex = store.is_complex()
            store = (
                torch.view_as_real(flat) if is_complex else torch.view_as_complex(flat.view(-1, 2))
            )
        size = place.number.itemsize
        return store.as_strided(place.shape, [s // size for s in place.strides], offset // size)

    def laid_out_like(self, array: Any, place: Location) -> bool:
        return same_layout(array.stride(), 1, place) and not array.storage_offset()

    def may_overlap(self, array: Any, others: Sequence[Any]) -> bool:
        return True  # not every device has addresses, and a copy there is cheap


_spaces: dict[tuple[torch.device, type], Any] = {}


def _space(tensor: torch.Tensor) -> Any:
    key = (tensor.device, type(tensor))
    if key not in _spaces:
        try:
            tensor.new_zeros(1).to(torch.float64).add(1)
            _spaces[key] = DeviceSpace(tensor)
        except (TypeError, RuntimeError):
            _spaces[key] = MOVED_TO_HOST
    return _spaces[key]


def locate(tensor: Any) -> Location | None:
    with torch._C.DisableTorchFunctionSubclass():
        if torch.nn.parameter.is_lazy(tensor) or tensor.layout != torch.strided:
            return None
        number = number_of_dtype(tensor.dtype)
        if number is None or tensor.is_meta or hasattr(tensor, "fake_mode"):
            return None
        if tensor.is_nested:  # as TransformerEncoder makes of padded batches
            tensor = packed(tensor)
        if tensor.is_cpu and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
            place = _locate_on_host(tensor, number)
        else:
            place = _locate_on_device(tensor, number)
        if place is not None and (tensor.is_conj() or tensor.is_neg()):
            place.conjugated, place.negated = tensor.is_conj(), tensor.is_neg()
            if place.space is HOST:
                place.values = np.conj(place.values) if place.conjugated else -place.values
        return place


def packed(nested: Any) -> Any:
    """Return the flat buffer that a nested tensor's rows lie in."""
    with torch.no_grad(), torch._C._DisableTorchDispatch():
        return nested.values()


def _locate_on_host(tensor: Any, number: DType) -> Location | None:
    try:
        storage = tensor.untyped_storage()
        start, nbytes = storage.data_ptr(), storage.nbytes()
    except (RuntimeError, NotImplementedError):  # inside vmap or another transform
        return None
    size, shape = number.itemsize, tuple(tensor.shape)
    strides = tuple([stride * size for stride in tensor.stride()])
    offset, dtype = tensor.storage_offset() * size, np.dtype(numpy_dtype(number.name))
    if 0 in shape:
        values = np.empty(shape, dtype)
    elif (
        tensor.numel() * size + offset > nbytes and reach(shape, strides, size)[1] + offset > nbytes
    ):
        return None  # its storage was freed or shrunk, and reading it would crash
    else:
        values = host_view(start + offset, dtype, shape, strides)
    whole = partial(flat_memory, dtype)
    return Location(storage, HOST, number, shape, strides, offset, start, nbytes, values, whole)


def _geometry(tensor: Any) -> tuple[Any, int, tuple[int, ...], int]:
    """Return the owner of a device tensor's buffer, its size in bytes, and strides and offset."""
    own_size = tensor.numel() * tensor.element_size()
    if not torch._C._has_storage(tensor):
        return tensor, own_size, tensor.stride(), 0
    storage = tensor.untyped_storage()
    linked: tuple[Any, int, tuple[int, ...], int] | None = _linked_views.get(storage)
    return linked or (
        storage,
        storage.nbytes() or own_size,
        tensor.stride(),
        tensor.storage_offset(),
    )


def _locate_on_device(tensor: Any, number: DType) -> Location | None:
    # A device that records a graph wraps its tensors, and the dispatcher sees only what is inside.
    if torch._is_functional_tensor(tensor):
        torch._sync(tensor)
        tensor = torch._from_functional_tensor(tensor)
    owner, nbytes, strides, offset = _geometry(tensor)
    plain = tensor.detach() if tensor.requires_grad else tensor
    if owner is tensor:
        plain = torch._to_functional_tensor(plain)
    size, space = number.itemsize, _space(plain)

    def readable(array: Any) -> Any:
        return _to_numpy(array.cpu()) if space.moved else array

    def whole(start: int, nbytes: int) -> Any:
        return readable(plain.as_strided((nbytes // size,), (1,), 0))

    strides = tuple(stride * size for stride in strides)
    shape = tuple(tensor.shape)
    return Location(
        owner, space, number, shape, strides, offset * size, 0, nbytes, readable(plain), whole
    )


def _to_numpy(tensor: Any) -> Any:
    place = locate(tensor)
    assert place is not None
    return place.values.copy()


def link_view(operation: Call, result: Any) -> None:
    base = operation.args[0]
    if (
        not isinstance(base, torch.Tensor)
        or type(base).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    ):
        return
    if base.layout != torch.strided or base.is_nested:
        return
    owner, nbytes, strides, offset = _geometry(base)
    strangers = [each for each in leaves(result) if _geometry(each)[0] is not owner]
    if not strangers:
        return
    model = torch.empty(nbytes // base.element_size(), dtype=base.dtype, device="meta")
    views = operation.func(
        model.as_strided(base.shape, strides, offset), *operation.args[1:], **operation.kwargs
    )
    for real, view in zip(leaves(result), leaves(views), strict=True):
        _linked_views[real.untyped_storage()] = (
            owner,
            nbytes,
            view.stride(),
            view.storage_offset(),
        )
