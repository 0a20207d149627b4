"""GGUF, read with the `gguf` package. Quantized tensors are decoded a few rows at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tensorlens.arrays import Array, Badge, Block, Description, Index
from tensorlens.arrays.lazy import StoredArray
from tensorlens.core.dtypes import numpy_dtype
from tensorlens.files.base import Contents, FileError, OpenFile, library, quoted, unread_notes
from tensorlens.files.mapping import array_at

MAGIC = b"GGUF"


class QuantizedBlocks:
    """A tensor in quantized blocks. Indexing it, or `np.asarray`, gives float32."""

    dtype = np.dtype("float32")

    def __init__(self, stored: np.ndarray, shape: tuple[int, ...], kind: Any) -> None:
        self.stored, self.shape, self.kind = stored, shape, kind

    def __getitem__(self, index: Index) -> np.ndarray:
        packed = np.ascontiguousarray(self.stored[index[:-1]])
        values: np.ndarray = library("gguf", "gguf").dequantize(packed, self.kind)
        return values[..., index[-1]]


class DequantizedArray(StoredArray):
    raw: QuantizedBlocks

    @property
    def shape(self) -> tuple[int, ...]:
        return self.raw.shape

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return (1,) * (len(self.shape) - 1) + self.shape[-1:]

    def describe(self) -> Description:
        name = self.raw.kind.name
        badge = Badge(name, f"It is stored in {name} blocks, and shown as the float32 they give.")
        return replace(self._described("gguf"), dtype=name, badges=(badge,))

    def _load(self, index: Index) -> Block:
        return self.raw[index]

    def transformed(self, change: Callable[[Block], Block]) -> Array | None:
        return None

    def __array__(self, dtype: Any = None, copy: object = None) -> np.ndarray:
        return np.asarray(self.raw[(slice(None),) * len(self.shape)], dtype)

    def __repr__(self) -> str:
        return f"<{self.raw.kind.name} array of shape {self.shape}>"


def read(source: OpenFile) -> Contents:
    gguf = library("gguf", "gguf")
    try:
        reader = gguf.GGUFReader(source.stream)
    except (ValueError, IndexError, KeyError, OverflowError, MemoryError) as error:
        raise FileError(f"truncated or damaged: gguf cannot read it ({str(error)[:150]})") from None
    items: dict[str, object] = {}
    unread = {}
    for tensor in reader.tensors:
        name, kind, held = tensor.name, tensor.tensor_type, tensor.data
        shape, start = tuple(map(int, tensor.shape[::-1])), int(tensor.data_offset)
        stored = array_at(
            source.data, start, len(source.data), held.shape, held.dtype, quoted(name)
        )
        if held.dtype != np.uint8:
            items[name] = stored
        elif kind.name == "BF16":
            items[name] = stored.view(np.dtype(numpy_dtype("bfloat16")))
        elif reader.byte_order == "I" and _can_decode(gguf, kind):
            items[name] = DequantizedArray(QuantizedBlocks(stored, shape, kind))
        else:
            unread[name] = f"{kind.name}, which gguf cannot decode"
    fields = (x for x in reader.fields.values() if len(x.types) == 1 and x.name[:5] != "GGUF.")
    metadata = {each.name: str(each.contents()) for each in fields}
    return Contents("GGUF", items, unread_notes(unread), metadata)


def _can_decode(gguf: Any, kind: Any) -> bool:
    try:
        gguf.dequantize(np.zeros(gguf.GGML_QUANT_SIZES[kind][1], "uint8"), kind)
    except NotImplementedError:
        return False
    return True
