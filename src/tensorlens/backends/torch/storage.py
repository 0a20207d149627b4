"""Where a tensor's bytes are, and whether they are there at all."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from tensorlens.arrays.base import (
    HOST,
    Region,
    reach,
)
from tensorlens.arrays.registry import is_a


@contextmanager
def plainly() -> Iterator[None]:
    """Keep subclasses and autograd from seeing, or answering, what we ask."""
    with torch._C.DisableTorchFunction(), torch.no_grad():
        yield


def name_of(thing: object) -> str:
    return str(thing).removeprefix("torch.")


def why_no_values(x: Any) -> str | None:
    if is_a(x, torch.nn.parameter.UninitializedTensorMixin):
        return "This lazy parameter has no shape or values until its module's first forward pass."
    if any(kind.__name__ == "FakeTensor" for kind in type(x).__mro__):
        return "A fake tensor has a shape and a dtype for tracing, but no values."
    if x.is_meta:
        return "A tensor on the meta device has a shape and a dtype, but no values."
    if torch._C._functorch.is_functorch_wrapped_tensor(x):
        return "This tensor is wrapped by a torch.func transform, which hides its values."
    return None


def storage_of(x: Any) -> Any:
    try:
        return x.untyped_storage() if x.layout == torch.strided else None
    except (RuntimeError, NotImplementedError):
        return None


def pointer(x: Any) -> int:
    """Return the first element's address, or 0. Plain `data_ptr` would copy a lazy clone."""
    if why_no_values(x):
        return 0
    try:
        address = int(getattr(x, "const_data_ptr", x.data_ptr)())
    except RuntimeError:
        return 0
    # With no allocation behind it, a view reports its bare offset.
    return 0 if address == x.storage_offset() * x.element_size() else address


def storage_problem(x: Any) -> str | None:
    storage = storage_of(x)
    if storage is None or x.device.type in ("lazy", "xla") or is_packed(x):
        return None
    if x._is_zerotensor() or not x.numel() or (is_wrapper(x) and not pointer(x)):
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


def why_hidden(x: Any) -> str | None:
    """Asking a wrapper for its values would run its code, which may talk to other processes."""
    name = type(x).__name__
    if inner := _inner_tensors(x):
        return f"A {name} computes its values from inner tensors; inspect .{' or .'.join(inner)}."
    if x.device.type == HOST and x.numel() and not (pointer(x) or x._is_zerotensor()):
        return f"This {name} has no memory of its own to read values from."
    return None


def is_wrapper(x: Any) -> bool:
    return bool(torch._C._dispatch_keys(x).has(torch._C.DispatchKey.Python))


def _inner_tensors(x: Any) -> dict[str, Any]:
    """Return the tensors on its own device that a wrapper subclass, such as DTensor, is made of."""
    names = x.__tensor_flatten__()[0] if is_wrapper(x) and hasattr(x, "__tensor_flatten__") else ()
    parts = {name: getattr(x, name) for name in names}
    return {n: p for n, p in parts.items() if is_a(p, torch.Tensor) and p.device == x.device}


def is_packed(x: Any) -> bool:
    return name_of(x.dtype) in ("quint4x2", "quint2x4")


def is_owner(x: Any) -> bool | None:
    storage = storage_of(x)
    if x._is_view():
        return False
    if storage is None or not pointer(x):
        return None
    if x.storage_offset() or x.numel() * x.element_size() < storage.nbytes():
        return False  # detach() and .data forget the base, but not the offset or the size
    # Memory borrowed from numpy or a file cannot be resized, nor can memory lent to numpy.
    return True if storage.resizable() else None


def regions_of(x: Any) -> tuple[Region, ...]:
    if why_no_values(x):
        return ()
    if inner := _inner_tensors(x):
        return tuple(
            replace(r, part=name) for name, part in inner.items() for r in regions_of(part)
        )
    storage = storage_of(x)
    if storage is None or x._is_zerotensor():
        return ()
    itemsize = x.element_size()
    offset = x.storage_offset() * itemsize
    space, address = str(x.device), pointer(x)
    shape, strides = tuple(x.shape), tuple(step * itemsize for step in x.stride())
    if storage_problem(x) or is_packed(x):
        if not address:
            return ()
        shape, strides, itemsize = (max(storage.nbytes() - offset, 0),), (1,), 1
    elif not address:
        # No address is to be had, so count from the start of this storage, in a space of its own.
        space, address = f"{space} storage {storage._cdata:#x}", offset
    return (Region(space, address, shape, strides, itemsize, address - offset, storage.nbytes()),)
