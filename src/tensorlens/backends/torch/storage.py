"""Where a tensor's bytes are, and whether they are there at all."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import torch

from tensorlens.arrays.memory import HOST, Location, Region, reach
from tensorlens.arrays.registry import is_a
from tensorlens.backends.torch import private
from tensorlens.core.dtypes import DType, named_dtype

PLAIN = (torch.Tensor, torch.nn.Parameter)


@contextmanager
def plainly() -> Iterator[None]:
    """Keep subclasses and autograd from seeing, or answering, what we ask."""
    with private.without_torch_function(), private.without_gradients():
        yield


def name_of(thing: object) -> str:
    return str(thing).removeprefix("torch.")


def why_no_values(x: torch.Tensor) -> str | None:
    if is_a(x, torch.nn.parameter.UninitializedTensorMixin):
        return "This lazy parameter has no shape or values until its module's first forward pass."
    if any(kind.__name__ == "FakeTensor" for kind in type(x).__mro__):
        return "A fake tensor has a shape and a dtype for tracing, but no values."
    if x.is_meta:
        return "A tensor on the meta device has a shape and a dtype, but no values."
    if private.is_transformed(x):
        return "This tensor is wrapped by a torch.func transform, which hides its values."
    return None


def storage_of(x: torch.Tensor) -> torch.UntypedStorage | None:
    try:
        return x.untyped_storage() if x.layout == torch.strided else None
    except (RuntimeError, NotImplementedError):
        return None


def pointer(x: torch.Tensor) -> int:
    """Return the first element's address, or 0.

    On MPS, and perhaps on other devices, `data_ptr` is a buffer's handle plus an offset. Handles
    lie closer together than their buffers are long.
    """
    return handle(x) if x.is_cpu or x.is_cuda or x.is_xpu else 0


def handle(x: torch.Tensor) -> int:
    """Return 0 where no memory is behind x. Plain `data_ptr` would copy a lazy clone."""
    if why_no_values(x):
        return 0
    try:
        address = int(getattr(x, "const_data_ptr", x.data_ptr)())
    except RuntimeError:
        return 0
    # With no allocation behind it, a view reports its bare offset.
    return 0 if address == x.storage_offset() * x.element_size() else address


@cache
def dtype_of(dtype: torch.dtype) -> DType:
    return named_dtype(name_of(dtype), dtype.itemsize)


def has_own_dispatch(x: torch.Tensor) -> bool:
    return type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def owner_if_dense(x: Any) -> object:
    try:
        is_dense = type(x) in PLAIN and x.is_cpu and x.is_contiguous() and not x.is_neg()
        return x.untyped_storage() if is_dense else None
    except (RuntimeError, NotImplementedError):  # it is not strided, or is inside a transform
        return None


def locate(x: torch.Tensor) -> Location | None:
    with private.without_torch_function():
        return locate_plainly(x)


def locate_plainly(x: torch.Tensor) -> Location | None:
    """The same, for a caller that has switched `__torch_function__` off."""
    is_subclass = type(x) not in PLAIN
    if is_subclass and torch.nn.parameter.is_lazy(x):
        return None
    if x.is_nested or (storage := storage_of(x)) is None:
        return None
    location = laid_out(x, storage, storage.nbytes())
    # Asking a copy-on-write storage for its address would make it copy.
    if x.is_cpu and not (is_subclass and has_own_dispatch(x)) and not private.is_copy_on_write(x):
        try:
            location.start = location.address = storage.data_ptr()
        except RuntimeError:  # inside a transform
            return None
        location.address_of = torch.UntypedStorage.data_ptr
    elif first := pointer(x):
        location.address = first - location.offset
    return location


def laid_out(x: torch.Tensor, owner: object, nbytes: int) -> Location:
    dtype, strides = _in_bytes(x.dtype, x.stride())
    offset, device = x.storage_offset() * dtype.itemsize, HOST if x.is_cpu else str(x.device)
    layout = dtype, device, tuple(x.shape), strides, offset, nbytes
    return Location(owner, *layout, 0, 0, None, x.is_conj(), x.is_neg())


@lru_cache(maxsize=1024)
def _in_bytes(dtype: torch.dtype, strides: tuple[int, ...]) -> tuple[DType, tuple[int, ...]]:
    return dtype_of(dtype), tuple(each * dtype.itemsize for each in strides)


def storage_problem(x: torch.Tensor) -> str | None:
    storage = storage_of(x)
    if storage is None or x.device.type in ("lazy", "xla") or is_packed(x):
        return None
    if private.is_zero_tensor(x) or not x.numel() or (private.is_wrapper(x) and not pointer(x)):
        return None
    needed = (x.storage_offset() + reach(x.shape, x.stride(), 1)[1]) * x.element_size()
    if storage.nbytes() >= needed:
        return None
    if not storage.nbytes():
        return "Its storage has been freed (resized to 0 bytes), so it has no values to read."
    return (
        f"Its storage was resized to {storage.nbytes():,} bytes, and its shape needs {needed:,}, "
        "so its values cannot be read."
    )


def why_hidden(x: torch.Tensor) -> str | None:
    """Asking a wrapper for its values would run its code, which may talk to other processes."""
    name = type(x).__name__
    if inner := _inner_tensors(x):
        return f"A {name} computes its values from inner tensors; inspect .{' or .'.join(inner)}."
    if x.device.type == HOST and x.numel() and not (pointer(x) or private.is_zero_tensor(x)):
        return f"This {name} has no memory of its own to read values from."
    return None


def _inner_tensors(x: torch.Tensor) -> dict[str, torch.Tensor]:
    """Return the tensors on its own device that a wrapper subclass, such as DTensor, is made of."""
    if not (private.is_wrapper(x) and hasattr(x, "__tensor_flatten__")):
        return {}
    parts = {name: getattr(x, name) for name in x.__tensor_flatten__()[0]}
    return {n: p for n, p in parts.items() if is_a(p, torch.Tensor) and p.device == x.device}


def is_packed(x: torch.Tensor) -> bool:
    return name_of(x.dtype) in ("quint4x2", "quint2x4")


def is_owner(x: torch.Tensor) -> bool | None:
    storage = storage_of(x)
    if private.is_view(x):
        return False
    if storage is None or not handle(x):
        return None
    if x.storage_offset() or x.numel() * x.element_size() < storage.nbytes():
        return False  # detach() and .data forget the base, but not the offset or the size
    # Memory borrowed from numpy or a file cannot be resized, nor can memory lent to numpy.
    return True if storage.resizable() else None


def regions_of(x: torch.Tensor) -> tuple[Region, ...]:
    if why_no_values(x):
        return ()
    if inner := _inner_tensors(x):
        return tuple(replace(r, part=name) for name in inner for r in regions_of(inner[name]))
    location = locate(x)
    if location is None or private.is_zero_tensor(x):
        return ()
    if storage_problem(x) or is_packed(x):
        rest = (max(location.nbytes - location.offset, 0),)
        whole = replace(location.region(location.device), shape=rest, strides=(1,), itemsize=1)
        return (whole,) if location.address else ()
    # Where no address is to be had, count from the start of this storage, in a space of its own.
    own_space = "" if location.address else f" storage {id(location.owner):#x}"
    return (location.region(location.device + own_space),)
