"""torch's part in the twin."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from tensorlens.adapters.base import namespace, reach
from tensorlens.analysis.twin import torch_substitutes
from tensorlens.analysis.twin.numpy_twin import flat_memory
from tensorlens.analysis.twin.places import (
    HOST,
    MOVED_TO_HOST,
    Number,
    Place,
    host_view,
    number_of,
    same_layout,
)
from tensorlens.analysis.twin.redo import Redo
from tensorlens.precision import Double, torch_rules
from tensorlens.tracing.operation import Operation
from tensorlens.tracing.trees import leaves, map_leaves

_CPU = torch.device("cpu")
# A tensor subclass may give each view a storage of its own, which holds nothing. By that storage:
# the one that it stands for, and the view's true shape, strides and offset.
_linked_views: Any = WeakIdKeyDictionary()


@cache
def _number(dtype: torch.dtype) -> Number | None:
    name = str(dtype).removeprefix("torch.")
    return None if name == "complex32" else number_of(name, dtype.itemsize)


@cache
def _numpy_dtype(name: str) -> Any:
    return np.dtype(getattr(ml_dtypes, name, name))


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

    def strided(self, store: Any, dtype: str, place: Place, offset: int) -> Any:
        if dtype != self.dtype_name(store):
            flat = store.as_strided((store.numel(),), (1,))
            is_complex = store.is_complex()
            store = (
                torch.view_as_real(flat) if is_complex else torch.view_as_complex(flat.view(-1, 2))
            )
        size = place.number.itemsize
        return store.as_strided(place.shape, [s // size for s in place.strides], offset // size)

    def laid_out_like(self, array: Any, place: Place) -> bool:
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


def locate(tensor: Any) -> Place | None:
    with torch._C.DisableTorchFunctionSubclass():
        if torch.nn.parameter.is_lazy(tensor) or tensor.layout != torch.strided:
            return None
        number = _number(tensor.dtype)
        if number is None or tensor.is_meta or hasattr(tensor, "fake_mode"):
            return None
        if tensor.is_nested:  # as TransformerEncoder makes of padded batches
            tensor = _packed(tensor)
        if tensor.is_cpu and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
            place = _locate_on_host(tensor, number)
        else:
            place = _locate_on_device(tensor, number)
        if place is not None and (tensor.is_conj() or tensor.is_neg()):
            place.conjugated, place.negated = tensor.is_conj(), tensor.is_neg()
            if place.space is HOST:
                place.values = np.conj(place.values) if place.conjugated else -place.values
        return place


def _packed(nested: Any) -> Any:
    """Return the flat buffer that a nested tensor's rows lie in."""
    with torch.no_grad(), torch._C._DisableTorchDispatch():
        return nested.values()


def _repacked(twin: Any, real: Any) -> Any:
    if not (isinstance(real, torch.Tensor) and real.is_nested and isinstance(twin, torch.Tensor)):
        return twin
    layout = real._nested_tensor_size(), real._nested_tensor_strides()
    return torch._nested_view_from_buffer(twin, *layout, real._nested_tensor_storage_offsets())


def _locate_on_host(tensor: Any, number: Number) -> Place | None:
    try:
        storage = tensor.untyped_storage()
        start, nbytes = storage.data_ptr(), storage.nbytes()
    except (RuntimeError, NotImplementedError):  # inside vmap or another transform
        return None
    size, shape = number.itemsize, tuple(tensor.shape)
    strides = tuple([stride * size for stride in tensor.stride()])
    offset, dtype = tensor.storage_offset() * size, _numpy_dtype(number.name)
    if 0 in shape:
        values = np.empty(shape, dtype)
    elif (
        tensor.numel() * size + offset > nbytes and reach(shape, strides, size)[1] + offset > nbytes
    ):
        return None  # its storage was freed or shrunk, and reading it would crash
    else:
        values = host_view(start + offset, dtype, shape, strides)
    whole = partial(flat_memory, dtype)
    return Place(storage, HOST, number, shape, strides, offset, start, nbytes, values, whole)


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


def _locate_on_device(tensor: Any, number: Number) -> Place | None:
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
    return Place(
        owner, space, number, shape, strides, offset * size, 0, nbytes, readable(plain), whole
    )


def _to_numpy(tensor: Any) -> Any:
    place = locate(tensor)
    assert place is not None
    return place.values.copy()


def link_view(operation: Operation, result: Any) -> None:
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


def redo(request: Redo, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    operation = request.operation
    func, on_host = operation.func, request.space.xp is np

    def as_argument(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return torch.from_numpy(value if value.flags.writeable else value.copy())
        if isinstance(value, Double):
            return value.map(
                lambda word: as_argument(np.asarray(word) if np.isscalar(word) else word)
            )
        if isinstance(value, torch.dtype) and (number := _number(value)):
            return getattr(torch, number.wide)
        return _CPU if on_host and isinstance(value, torch.device) else value

    args, kwargs = map_leaves(as_argument, (args, kwargs))
    args = [_repacked(*pair) for pair in zip(args, operation.args, strict=True)]
    if request.wants_floats and not request.has_floats:
        args, kwargs = _without_default_dtype(func, args, kwargs, request.double)
    # TF32 and the like apply to float32 only, and autocast leaves float64 alone.
    with torch.no_grad():
        if request.double:
            result = torch_rules.redo(func, args, kwargs)
        else:
            result = torch_substitutes.run(request, args, kwargs)
    if getattr(result, "is_nested", False):
        result = _packed(result)
    return map_leaves(_as_host_array, result) if on_host else result


def _without_default_dtype(func: Any, args: Any, kwargs: Any, double: bool) -> tuple[Any, Any]:
    """With no float among its operands, an operation would fall back on the default dtype."""
    arguments = getattr(getattr(func, "_schema", None), "arguments", ())
    if any(each.name == "dtype" and each.kwarg_only for each in arguments):
        return args, kwargs | {"dtype": kwargs.get("dtype") or torch.float64}
    conditions = {"condition", "mask"}
    widened = [
        value.double()
        if isinstance(value, torch.Tensor) and argument.name not in conditions and not double
        else value
        for value, argument in zip(args, arguments, strict=False)
    ]
    return widened or args, kwargs


def _as_host_array(value: Any) -> Any:
    if isinstance(value, Double):
        return value.map(_as_host_array)
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        if value.is_conj() or value.is_neg():
            value = value.resolve_conj().resolve_neg()
        return value.numpy()
    return value


def present(twin: Any) -> Any:
    return torch.from_numpy(twin) if isinstance(twin, np.ndarray) else twin


def copied(tensor: Any, memory: Any, offset: int) -> Any:
    if tensor.layout != torch.strided or tensor.is_nested:
        return tensor.detach().clone()
    if tensor.is_leaf and (memory is None or tensor.is_conj() or tensor.is_neg()):
        return None
    size = tensor.element_size()
    if memory is None or offset % size:
        twin = tensor.detach().clone()
    else:
        storage = torch.from_numpy(memory).untyped_storage()
        twin = torch.empty(0, dtype=tensor.dtype).set_(
            storage, offset // size, tensor.shape, tensor.stride()
        )
    if is_trained(tensor):
        twin = torch.nn.Parameter(twin, tensor.requires_grad)
    elif type(tensor) is not torch.Tensor and type(twin) is torch.Tensor:
        twin = twin.as_subclass(type(tensor))
    twin.requires_grad_(tensor.requires_grad)
    if tensor.is_leaf and tensor.grad is not None:
        twin.grad = tensor.grad.clone()
    return twin


def is_trained(array: Any) -> bool:
    return isinstance(array, torch.nn.Parameter)


def gradient_of(leaf: Any) -> Any:
    return leaf.grad
