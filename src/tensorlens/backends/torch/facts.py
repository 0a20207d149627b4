"""What describes a tensor whatever its layout."""

from __future__ import annotations

import re
from collections.abc import Iterator

import torch

from tensorlens.arrays.base import (
    Array,
    Badge,
    Description,
)
from tensorlens.arrays.memory import HOST
from tensorlens.backends.torch import private
from tensorlens.backends.torch.storage import name_of, pointer, storage_of, why_no_values
from tensorlens.core.dtypes import kind_of


class TorchArray(Array):
    """What tensors of every layout have in common."""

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
    return Description(
        library="torch",
        shape=shape,
        dtype=dtype,
        value_dtype=value_dtype,
        itemsize=x.element_size(),
        device=str(x.device),
        unreadable=why_no_values(x),
        badges=tuple(badges),
    )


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
    if pointer(x) and private.is_copy_on_write(x):
        yield Badge("copy-on-write", "It gets a buffer of its own at the first write to it.")
    if x.is_mkldnn:
        yield Badge("mkldnn", "The layout is opaque, so the values are read from a dense copy.")
    if x.is_quantized:
        scale = "a scale and a zero point for each channel"
        if x.qscheme() == torch.per_tensor_affine:
            scale = f"scale {x.q_scale()!r} and zero point {x.q_zero_point()}"
        yield Badge(
            "quantized", f"Integers with {scale}, shown as the float32 that they stand for."
        )
    if x.device.type == HOST and (storage := storage_of(x)) is not None and storage.is_shared():
        yield Badge("process-shared", "The storage is in memory that other processes can write.")
