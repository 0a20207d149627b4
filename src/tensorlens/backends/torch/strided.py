"""Ordinary tensors on any device, and what describes a tensor whatever its layout."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch

from tensorlens.arrays.base import Array, Badge, Block, Description, Unreadable
from tensorlens.arrays.blocks import Index
from tensorlens.arrays.memory import HOST, host_view
from tensorlens.arrays.registry import is_a
from tensorlens.backends.torch import private, products, storage
from tensorlens.backends.torch.storage import is_packed, name_of, plainly, pointer, why_no_values
from tensorlens.core.dtypes import computable, kind_of, numpy_dtype
from tensorlens.core.formats import Shortened

# What tensors with the same type, dispatch keys, dtype, device and place in autograd have in
# common. The keys tell the layout and each special kind. None for a kind that is not ordinary.
_kinds: dict[tuple[object, ...], Description | None] = {}


class TorchArray(Array):
    """What tensors of every layout have in common."""

    takes_negative_steps = False

    def constructor(self, literal: str, dtype: str) -> str:
        return f"torch.tensor({literal}, dtype=torch.{dtype})"

    def bytes_constructor(self, hexadecimal: str, dtype: str) -> str:
        return f'torch.frombuffer(bytearray.fromhex("{hexadecimal}"), dtype=torch.{dtype})'


def basics(x: torch.Tensor, shape: tuple[int, ...]) -> Description:
    dtype, value_dtype = name_of(x.dtype), value_dtype_of(x)
    badges = list(_badges(x))
    if value_dtype != dtype and not x.is_quantized:
        explanation = f"{dtype} packs its values, so the stored bits are shown as {value_dtype}."
        badges.append(Badge("raw bits", explanation))
    info = Description("torch", shape, dtype, value_dtype, x.element_size(), str(x.device))
    return replace(info, unreadable=why_no_values(x), badges=tuple(badges))


def value_dtype_of(x: torch.Tensor) -> str:
    name = "float32" if x.is_quantized else name_of(x.dtype)
    # torch's int4 and its like are only names: what their byte holds is up to the user.
    known = kind_of(name) != "other" and not re.fullmatch(r"u?int[1-7]", name)
    return name if known else f"uint{8 * x.element_size()}"


def _badges(x: torch.Tensor) -> Iterator[Badge]:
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
    if storage.handle(x) and private.is_copy_on_write(x):
        yield Badge("copy-on-write", "It gets a buffer of its own at the first write to it.")
    if x.is_mkldnn:
        yield Badge("mkldnn", "The layout is opaque, so the values are read from a dense copy.")
    if x.is_quantized:
        scale = "a scale and a zero point for each channel"
        if x.qscheme() == torch.per_tensor_affine:
            scale = f"scale {x.q_scale()!r} and zero point {x.q_zero_point()}"
        meaning = f"Integers with {scale}, shown as the float32 that they stand for."
        yield Badge("quantized", meaning)
    if x.device.type == HOST and (held := storage.storage_of(x)) is not None and held.is_shared():
        yield Badge("process-shared", "The storage is in memory that other processes can write.")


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
            regions = storage.regions_of(x)
            strides = tuple(plain_int(step) * info.itemsize for step in x.stride())
            return replace(
                info,
                strides=None if is_packed(x) else strides,
                data_ptr=pointer(x) or None,
                offset=plain_int(x.storage_offset()) * info.itemsize,
                regions=regions,
                owner=storage.is_owner(x),
                unreadable=info.unreadable or storage.storage_problem(x) or storage.why_hidden(x),
            )

    @cached_property
    def on_host(self) -> bool:
        return self.info.device == HOST

    @property
    def has_float64(self) -> bool:
        return _has_float64(self.info.device)

    def shortenings(self) -> list[Shortened]:
        found = (products.shortened(family, self.raw) for family in ("conv", "matmul"))
        return [] if self.on_host else [each for each in found if each]

    @cached_property
    def _strided(self) -> torch.Tensor:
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
            if problem := storage.storage_problem(x):
                raise Unreadable(problem)
            piece = x[index].dequantize() if x.is_quantized else x.detach()[index]
            return to_numpy(piece) if self.on_host else piece.resolve_conj().resolve_neg()

    def to_host(self, block: Block) -> np.ndarray:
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


def to_numpy(x: torch.Tensor) -> np.ndarray:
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


def describe_ordinary(x: torch.Tensor) -> Description | None:
    """Describe the usual tensor quickly, for the panel's thousand; None if x needs more care."""
    if type(x) not in (torch.Tensor, torch.nn.Parameter):
        return None
    with private.without_torch_function():
        keys = private.dispatch_keys(x).raw_repr()
        key = (type(x), keys, x.dtype, x.device, x.requires_grad, x.is_leaf)
        if not (_kinds[key] if key in _kinds else _is_ordinary_kind(x)):
            _kinds[key] = None
            return None
        at = storage.locate(x)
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
