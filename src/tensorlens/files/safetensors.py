"""`.safetensors`: a JSON header, and then the tensors' bytes with no gap.

The `safetensors` package copies each tensor, and needs torch for bfloat16 and float8.
"""

from __future__ import annotations

import json
import math
import mmap
from collections import Counter
from dataclasses import dataclass

import numpy as np

from tensorlens.core.dtypes import numpy_dtype
from tensorlens.files.base import Contents, FileError, OpenFile, quoted, truncated
from tensorlens.files.mapping import array_at, unpacked_float4

_LENGTH_BYTES = 8
_LONGEST_HEADER = 100_000_000  # the format's own limit
_DTYPES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}


@dataclass(frozen=True)
class _TensorHeader:
    name: str
    dtype: str
    shape: tuple[int, ...]
    start: int  # counted from the end of the header
    stop: int


def starts_like(head: bytes, by_name: bool) -> bool:
    """The format has no magic number, only a modest length and then a JSON object."""
    is_modest = not any(head[4:_LENGTH_BYTES])
    return head[_LENGTH_BYTES:].lstrip().startswith(b"{") and (is_modest or by_name)


def read(source: OpenFile) -> Contents:
    header, offset = _header(source.data)
    metadata = header.pop("__metadata__", None)
    metadata = {} if metadata is None else metadata
    if not isinstance(metadata, dict) or not all(type(v) is str for v in metadata.values()):
        raise FileError("damaged: its __metadata__ is not a map of strings")
    entries = [_entry(name, fields) for name, fields in header.items()]
    _check_coverage(entries, len(source.data) - offset)
    arrays = {entry.name: _array(entry, source.data, offset) for entry in entries}
    notes = []
    if any(entry.dtype.startswith("F6_") for entry in entries):
        notes.append("Its float6 tensors are read as their packed bytes, not as numbers.")
    # `save_model` records each tied name that it drops, with the one that it keeps.
    ties = {name: kept for name, kept in metadata.items() if kept in arrays and name not in arrays}
    metadata = {key: value for key, value in metadata.items() if key not in ties}
    return Contents("safetensors", arrays, tuple(notes), metadata, ties)


def _header(data: mmap.mmap) -> tuple[dict[str, object], int]:
    length = int.from_bytes(data[:_LENGTH_BYTES], "little")
    end = _LENGTH_BYTES + length
    if end > len(data):
        raise truncated("its header", length, len(data) - _LENGTH_BYTES)
    if length > _LONGEST_HEADER:
        raise FileError(f"damaged: its header has {length:,} bytes, and the limit is 100 MB")
    try:
        return json.loads(data[_LENGTH_BYTES:end].decode(), object_pairs_hook=_unique), end
    except (ValueError, RecursionError) as error:
        raise FileError(f"damaged: its header is not valid JSON ({error})") from None


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(found := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise FileError(f"damaged: its header has the duplicate key {quoted(name)}")
    return found


def _entry(name: str, fields: object) -> _TensorHeader:
    match fields:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [start, stop]} if all(
            type(n) is int and 0 <= n < 2**64 for n in (*shape, start, stop)
        ):
            entry = _TensorHeader(name, dtype, tuple(shape), start, stop)
        case _:
            raise FileError(f"damaged: {quoted(name)} lacks a valid dtype, shape or data_offsets")
    bits = _PACKED_BITS.get(dtype) or 8 * _dtype(entry).itemsize
    if math.prod(shape) * bits != 8 * (stop - start):
        raise FileError(
            f"damaged: {quoted(name)} is {dtype} of shape {quoted(entry.shape)}, which does not "
            f"fit its offsets {start:,} to {stop:,}"
        )
    return entry


def _dtype(entry: _TensorHeader) -> np.dtype:
    if entry.dtype not in _DTYPES:
        raise FileError(f"{quoted(entry.name)} has the unknown dtype {quoted(entry.dtype)}")
    if (dtype := numpy_dtype(_DTYPES[entry.dtype])) is None:
        raise FileError(f"it holds {entry.dtype}, which needs ml_dtypes 0.5 or later")
    return dtype


def _check_coverage(entries: list[_TensorHeader], held: int) -> None:
    end, last = 0, ""
    for entry in sorted(entries, key=lambda entry: (entry.start, entry.stop)):
        if entry.start < end:
            raise FileError(f"damaged: {quoted(last)} and {quoted(entry.name)} overlap")
        if entry.start > end:
            gap = f"{entry.start - end:,} bytes before {quoted(entry.name)}"
            raise FileError(f"damaged: {gap} belong to no tensor")
        end, last = entry.stop, entry.name
    if end > held:
        raise truncated("its tensor data", end, held)
    if end < held:
        raise FileError(f"damaged: {held - end:,} bytes at its end belong to no tensor")


def _array(entry: _TensorHeader, data: mmap.mmap, offset: int) -> np.ndarray:
    start, stop, what = offset + entry.start, offset + entry.stop, quoted(entry.name)
    if entry.dtype not in _PACKED_BITS:
        return array_at(data, start, stop, entry.shape, _dtype(entry), what)
    packed = array_at(data, start, stop, (stop - start,), np.dtype("uint8"), what)
    # The format does not say in which order six-bit values are packed.
    return unpacked_float4(packed, entry.shape) if entry.dtype == "F4" else packed
