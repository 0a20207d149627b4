"""torch tensors on any device and in any layout, and torch modules."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tensorlens.adapters.base import (
    HOST,
    Array,
    Badge,
    Block,
    Description,
    Entries,
    Region,
    reach,
)
from tensorlens.adapters.blocks import Index, shape_of
from tensorlens.adapters.registry import is_a
from tensorlens.adapters.sparse import SparseArray, spread
from tensorlens.formats.dtypes import computable, kind_of, numpy_dtype

_SPARSE_PARTS = {
    "coo": ("_values", "_indices"),
    "csr": ("values", "col_indices", "crow_indices"),
    "bsr": ("values", "col_indices", "crow_indices"),
    "csc": ("values", "row_indices", "ccol_indices"),
    "bsc": ("values", "row_indices", "ccol_indices"),
}


def adapt(x: Any) -> Array | None:
    if not is_a(x, torch.Tensor):
        return None
    with _plainly():
        if x.is_nested:
            return NestedTensor(x)
        return SparseTensor(x) if _name(x.layout).startswith("sparse") else Tensor(x)


def members(x: Any) -> Iterator[tuple[str, object]] | None:
    """Yield a module's own tables, since `state_dict` runs hooks and leaves out some buffers."""
    if not is_a(x, torch.nn.Module):
        return None
    tables = itertools.chain(x._parameters.items(), x._buffers.items(), x._modules.items())
    return ((name, member) for name, member in tables if member is not None)


def printout(values: NDArray[Any]) -> str | None:
    dtype = getattr(torch, values.dtype.name, None)
    if not isinstance(dtype, torch.dtype) or values.dtype.name in ("int4", "uint4"):
        return None
    try:
        return repr(torch.frombuffer(bytearray(values.tobytes()), dtype=dtype))
    except (RuntimeError, NotImplementedError):
        return None


@contextmanager
def _plainly() -> Iterator[None]:
    """Keep subclasses and autograd from seeing, or answering, what we ask."""
    with torch._C.DisableTorchFunction(), torch.no_grad():
        yield


def _name(thing: object) -> str:
    return str(thing).removeprefix("torch.")


def _plain_int(length: Any) -> int:
    """Read a traced length's example value; `int` would pin the trace to it."""
    return length if isinstance(length, int) else int(length.node.hint or 0)


class Tensor(Array):
    """A tensor with strides, or one that can be made into such a tensor piece by piece."""

    def describe(self) -> Description:
        with _plainly():
            x = self.raw
            if is_a(x, torch.nn.parameter.UninitializedTensorMixin):
                return _basics(x, (0,))
            info = _basics(x, tuple(map(_plain_int, x.shape)))
            if x.layout != torch.strided:
                return info
            regions = _regions(x)
            strides = tuple(_plain_int(step) * info.itemsize for step in x.stride())
            return replace(
                info,
                strides=strides,
                data_ptr=_pointer(x) or None,
                offset=_plain_int(x.storage_offset()) * info.itemsize,
                regions=regions,
                owner=_is_owner(x),
                unreadable=info.unreadable or _storage_problem(x),
            )

    @cached_property
    def on_host(self) -> bool:
        return self.info.device == HOST

    @property
    def has_float64(self) -> bool:
        return _has_float64(self.info.device)

    @cached_property
    def _strided(self) -> Any:
        return self.raw.to_dense() if self.raw.is_mkldnn else self.raw

    def _slice(self, index: Index) -> Block:
        with _plainly():
            x = self._strided
            # Again for each piece: the storage may have been freed since it was described.
            if problem := _storage_problem(x):
                raise ValueError(problem)
            piece = _dequantized(x, index) if x.is_quantized else x.detach()[index]
            return _to_numpy(piece) if self.on_host else piece.resolve_conj().resolve_neg()

    def to_host(self, block: Block) -> NDArray[Any]:
        with _plainly():
            return _to_numpy(block) if isinstance(block, torch.Tensor) else np.asarray(block)

    def _computable(self, block: Block) -> Block:
        if isinstance(block, np.ndarray):
            return computable(block)
        if block.dtype == torch.complex32:
            return block.to(torch.complex64)
        if block.is_floating_point() and block.element_size() < 4:
            return block.to(torch.float32)
        if _name(block.dtype) in ("uint16", "uint32", "uint64"):
            return self.to_host(block)  # torch stores these, and has hardly a kernel for them
        return block

    def checksum(self, index: Index) -> int:
        if self.on_host or self.raw.device.type == "lazy":  # which cannot reinterpret bits
            return super().checksum(index)
        with _plainly():
            block = self.block(index).contiguous().reshape(-1)
            word = {1: torch.int8, 2: torch.int16}.get(block.element_size(), torch.int32)
            words = block.view(word).to(torch.int64)
            # Weights that differ by position, so that swapping two values shows too.
            weights = torch.arange(1, len(words) + 1, device=block.device)
            return int((words * (weights * weights * 2 + 1)).sum())

    def constructor(self, literal: str, dtype: str) -> str:
        return f"torch.tensor({literal}, dtype=torch.{dtype})"

    def bytes_constructor(self, hexadecimal: str, dtype: str) -> str:
        return f'torch.frombuffer(bytearray.fromhex("{hexadecimal}"), dtype=torch.{dtype})'

    def readings(self, index: tuple[int, ...]) -> dict[str, str]:
        with _plainly():
            if not self.raw.is_quantized or _is_packed(self.raw):
                return {}
            return {"stored integer": str(self.raw[index].int_repr().item())}


class SparseTensor(SparseArray):
    def describe(self) -> Description:
        with _plainly():
            x = self.raw
            info = _basics(x, tuple(x.shape))
            parts = () if info.unreadable else self._parts()
            regions = tuple(region for part in parts for region in _regions(part))
            stored = parts[0].numel() if parts else 0
            return replace(info, regions=regions, sparse=self._format, stored=stored)

    @property
    def _format(self) -> str:
        return _name(self.raw.layout).removeprefix("sparse_")

    def _parts(self) -> list[Any]:
        return [getattr(self.raw, part)().detach() for part in _SPARSE_PARTS[self._format]]

    def entries(self) -> Entries:
        with _plainly():
            values, *indices = map(_to_numpy, self._parts())
            rank, dense, kind = self.raw.dim(), self.raw.dense_dim(), self._format
        dense_axes = list(range(rank - dense, rank))
        if kind == "coo":
            return spread(indices[0], values, dense_axes, rank)
        plain, compressed = indices
        batch_rank = plain.ndim - 1
        values = values.reshape(plain.size, *values.shape[plain.ndim :])
        counts = np.diff(compressed)
        *batches, lines = (np.repeat(i, counts.ravel()) for i in np.indices(counts.shape))
        rows, columns = (lines, plain.ravel()) if kind[2] == "r" else (plain.ravel(), lines)
        if kind[0] == "c":
            return spread(np.array([*batches, rows, columns]), values, dense_axes, rank)
        height, width = values.shape[1:3]
        corners = np.array([*batches, rows * height, columns * width])
        entries = spread(corners, values, [batch_rank, batch_rank + 1, *dense_axes], rank)
        return replace(entries, block_shape=(height, width))


class NestedTensor(Array):
    """Rows of different lengths, seen as the box that holds them all, with the rest masked."""

    @cached_property
    def _rows(self) -> list[Tensor]:
        with _plainly(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return [Tensor(row) for row in self.raw.unbind()]

    def describe(self) -> Description:
        shapes = [row.info.shape for row in self._rows]
        lengths = [(min(along), max(along)) for along in zip(*shapes, strict=True)]
        ragged = [f"axis {i} has {a} to {b}" for i, (a, b) in enumerate(lengths, 1) if a != b]
        nested = Badge(
            "nested",
            f"The rows differ in length ({'; '.join(ragged)}), so the shape is the box that holds "
            "them all and positions past a row's end are shown as --."
            if ragged
            else "A nested tensor whose rows happen to have one shape.",
        )
        with _plainly():
            info = _basics(self.raw, (len(shapes), *(longest for _, longest in lengths)))
        regions = tuple(region for row in self._rows for region in row.info.regions)
        return replace(info, regions=regions, masked=True, badges=(nested, *info.badges))

    def _slice(self, index: Index) -> NDArray[Any]:
        piece = np.zeros(shape_of(index, self.info.shape), numpy_dtype(self.info.value_dtype))
        for place, row in self._places(index):
            piece[place] = row.read(index[1:])
        return piece

    def mask(self, index: Index) -> NDArray[np.bool_]:
        missing = np.ones(shape_of(index, self.info.shape), bool)
        for place, _ in self._places(index):
            missing[place] = False
        return missing

    def _places(self, index: Index) -> Iterator[tuple[tuple[Any, ...], Tensor]]:
        for i, row in enumerate(self._rows[index[0]]):
            yield (i, *map(slice, shape_of(index[1:], row.info.shape))), row


def _basics(x: Any, shape: tuple[int, ...]) -> Description:
    dtype, value_dtype = _name(x.dtype), _value_dtype(x)
    badges = list(_badges(x))
    if value_dtype != dtype and not x.is_quantized:
        badges.append(Badge("raw bits", f"{dtype} packs or hides its values, so the stored bits "
                            f"are shown as {value_dtype}."))  # fmt: skip
    return Description(
        library="torch",
        shape=shape,
        dtype=dtype,
        value_dtype=value_dtype,
        itemsize=x.element_size(),
        device=str(x.device),
        unreadable=_why_no_values(x),
        badges=tuple(badges),
    )


def _value_dtype(x: Any) -> str:
    name = "float32" if x.is_quantized else _name(x.dtype)
    return name if kind_of(name) != "other" else f"uint{8 * x.element_size()}"


def _why_no_values(x: Any) -> str | None:
    if is_a(x, torch.nn.parameter.UninitializedTensorMixin):
        return "This lazy parameter has no shape or values until its module's first forward pass."
    if any(kind.__name__ == "FakeTensor" for kind in type(x).__mro__):
        return "A fake tensor has a shape and a dtype for tracing, but no values."
    if x.is_meta:
        return "A tensor on the meta device has a shape and a dtype, but no values."
    if torch._C._functorch.is_functorch_wrapped_tensor(x):
        return "This tensor is wrapped by a torch.func transform, which hides its values."
    return None


def _badges(x: Any) -> Iterator[Badge]:
    if x.requires_grad:
        origin = "it is a leaf" if x.is_leaf else "it was computed from one that does"
        yield Badge("requires_grad", f"Autograd records operations on this tensor; {origin}.")
    if type(x) is not torch.Tensor and not x.is_nested:
        name = type(x).__name__
        yield Badge(name, f"Its type is {name}, a subclass of torch.Tensor.")
    if x.is_inference():
        yield Badge("inference", "Made under inference_mode, so autograd can never use it.")
    if x.is_conj():
        yield Badge("conjugate view", "Memory holds the conjugates of the values shown.")
    if x.is_neg():
        yield Badge("negative view", "Memory holds the negatives of the values shown.")
    if x.is_mkldnn:
        yield Badge("mkldnn", "The layout is opaque, so the values are read from a dense copy.")
    if x.is_quantized:
        scale = "a scale and a zero point for each channel"
        if x.qscheme() == torch.per_tensor_affine:
            scale = f"scale {x.q_scale()!r} and zero point {x.q_zero_point()}"
        yield Badge(
            "quantized", f"Integers with {scale}, shown as the float32 that they stand for."
        )
    if x.device.type == HOST and (storage := _storage(x)) is not None and storage.is_shared():
        yield Badge("process-shared", "The storage is in memory that other processes can write.")


def _storage(x: Any) -> Any:
    try:
        return x.untyped_storage() if x.layout == torch.strided else None
    except (RuntimeError, NotImplementedError):
        return None


def _pointer(x: Any) -> int:
    """Return the first element's address, or 0. Plain `data_ptr` would copy a lazy clone."""
    if _why_no_values(x):
        return 0
    try:
        address = int(getattr(x, "const_data_ptr", x.data_ptr)())
    except RuntimeError:
        return 0
    # With no allocation behind it, a view reports its bare offset.
    return 0 if address == x.storage_offset() * x.element_size() else address


def _storage_problem(x: Any) -> str | None:
    storage = _storage(x)
    if storage is None or _is_wrapper(x) or x.device.type in ("lazy", "xla") or _is_packed(x):
        return None
    if x._is_zerotensor() or not x.numel():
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


def _is_wrapper(x: Any) -> bool:
    return bool(torch._C._dispatch_keys(x).has(torch._C.DispatchKey.Python))


def _is_packed(x: Any) -> bool:
    return _name(x.dtype) in ("quint4x2", "quint2x4")


def _is_owner(x: Any) -> bool | None:
    storage = _storage(x)
    if x._is_view():
        return False
    if storage is None or not _pointer(x):
        return None
    if x.storage_offset() or x.numel() * x.element_size() < storage.nbytes():
        return False  # detach() and .data forget the base, but not the offset or the size
    # Memory borrowed from numpy or a file cannot be resized, nor can memory lent to numpy.
    return True if storage.resizable() else None


def _regions(x: Any) -> tuple[Region, ...]:
    if _why_no_values(x):
        return ()
    if _is_wrapper(x) and hasattr(x, "__tensor_flatten__"):
        inner = (getattr(x, name) for name in x.__tensor_flatten__()[0])
        return tuple(r for part in inner if is_a(part, torch.Tensor) for r in _regions(part))
    storage = _storage(x)
    if storage is None or x._is_zerotensor():
        return ()
    itemsize = x.element_size()
    offset = x.storage_offset() * itemsize
    space, address = str(x.device), _pointer(x)
    shape, strides = tuple(x.shape), tuple(step * itemsize for step in x.stride())
    if _storage_problem(x) or _is_packed(x):
        if not address:
            return ()
        shape, strides, itemsize = (max(storage.nbytes() - offset, 0),), (1,), 1
    elif not address:
        # No address is to be had, so count from the start of this storage, in a space of its own.
        space, address = f"{space} storage {storage._cdata:#x}", offset
    return (Region(space, address, shape, strides, itemsize, address - offset, storage.nbytes()),)


@cache
def _has_float64(device: str) -> bool:
    try:
        torch.zeros(1, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return False
    return True


def _dequantized(x: Any, index: Index) -> Any:
    sliceable = x.qscheme() == torch.per_tensor_affine and not _is_packed(x)
    return x[index].dequantize() if sliceable else x.dequantize()[index]


class _Lent:
    """Lends a tensor's memory to numpy. `Tensor.numpy` would forbid resizing it for good."""

    def __init__(self, x: Any) -> None:
        self.tensor = x
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(x.shape),
            "strides": tuple(step * x.element_size() for step in x.stride()),
            "typestr": f"|V{x.element_size()}",
            "data": (_pointer(x), True),
        }


def _to_numpy(x: Any) -> NDArray[Any]:
    """Return a tensor's exact bits as a read-only array, without a copy if it is on the host."""
    x = x.detach().resolve_conj().resolve_neg().cpu()
    if x.dtype == torch.complex32 and numpy_dtype("complex32") is None:  # older ml_dtypes has none
        x = x.to(torch.complex64)
    dtype = np.dtype(numpy_dtype(_value_dtype(x)))
    if not x.numel():
        return np.empty(tuple(x.shape), dtype)
    if _is_wrapper(x) or not _pointer(x):
        return np.array(_unwrapped(x), object).astype(dtype).reshape(tuple(x.shape))
    return np.asarray(_Lent(x)).view(dtype)


def _unwrapped(x: Any) -> list[Any]:
    """Ask a wrapper subclass for its values one by one, the only way that all of them answer."""
    return [value.item() for value in x.reshape(-1).unbind()]
