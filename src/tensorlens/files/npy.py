"""numpy's `.npy`: a header that numpy parses, and then the array's bytes."""

from __future__ import annotations

import io
import mmap
import re
import struct
import warnings
from collections.abc import Iterable

import numpy as np

from tensorlens.core.dtypes import numpy_dtype
from tensorlens.files.base import Contents, FileError, OpenFile, truncated
from tensorlens.files.mapping import array_at

MAGIC = b"\x93NUMPY"
# For each version: the field with the header's length, and the header's encoding.
_VERSIONS = {b"\1\0": ("<H", "latin1"), b"\2\0": ("<I", "latin1"), b"\3\0": ("<I", "utf8")}
_LONGEST_HEADER = 1 << 20
_LONGEST_PREFIX = 12
# numpy limits a header from 1.23.5 on, by default to less than a wide record needs.
_IS_LIMITED = np.lib.NumpyVersion(np.__version__) >= "1.23.5"
_LIMIT = {"max_header_size": _LONGEST_HEADER} if _IS_LIMITED else {}


def read(source: OpenFile) -> Contents:
    data, end = source.data, 0
    arrays: list[np.ndarray] = []
    # Each np.save to one open file appends an array. Reading only the first could hide a change.
    while data[end : end + len(MAGIC)] == MAGIC:
        array, end = array_within(data, end, len(data), "the array")
        arrays.append(array)
    if end < len(data):
        raise FileError(f"damaged: {len(data) - end:,} bytes follow the array that it describes")
    if len(arrays) == 1:
        return Contents("npy", arrays[0], raw_bytes_notes(arrays))
    numbered = {str(i): array for i, array in enumerate(arrays)}
    notes = (f"It holds {len(arrays):,} arrays one after another, here numbered from 0.",)
    return Contents("npy", numbered, notes + raw_bytes_notes(arrays))


def array_within(data: mmap.mmap, start: int, stop: int, what: str) -> tuple[np.ndarray, int]:
    """Return the array whose header is at `start`, and the offset of its end."""
    header, start = _header(data, start, stop, what)
    # The one float of a byte that numpy writes as such is e5m2, and numpy cannot read it back.
    header, is_e5m2 = re.subn(r"(?<='descr': ')[<|]f1(?=')", "|u1", header)
    try:
        # numpy has a public parser only for version 2, which differs from 3 by its encoding.
        ascii_header = header.encode("ascii", "backslashreplace")
        stream = io.BytesIO(struct.pack("<I", len(ascii_header)) + ascii_header)
        with warnings.catch_warnings(action="ignore"):  # that Python 2 wrote the file
            shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(stream, **_LIMIT)
    except Exception as error:
        reason = str(error).partition("\n")[0][:100]
        raise FileError(f"damaged: numpy cannot parse the header of {what} ({reason})") from None
    dtype = np.dtype(numpy_dtype("float8_e5m2")) if is_e5m2 else dtype
    if dtype.hasobject:
        raise FileError(f"{what} holds pickled Python objects, and loading those could run code")
    array = array_at(data, start, stop, shape, dtype, what, "F" if is_fortran else "C")
    return array, start + array.nbytes


def raw_bytes_notes(arrays: Iterable[np.ndarray]) -> tuple[str, ...]:
    if any(array.dtype.kind == "V" and array.dtype.names is None for array in arrays):
        return (
            "Its V dtype is raw bytes, which can only be equal or not. numpy saves bfloat16 and "
            "most float8s like that; safetensors keeps their dtype.",
        )
    return ()


def _header(data: mmap.mmap, start: int, stop: int, what: str) -> tuple[str, int]:
    if stop - start < _LONGEST_PREFIX:
        raise truncated(f"the header of {what}", _LONGEST_PREFIX, stop - start)
    version = data[start + len(MAGIC) : start + len(MAGIC) + 2]
    if version not in _VERSIONS:
        raise FileError(f"{what} is in the unknown npy version {version[0]}.{version[1]}")
    field, encoding = _VERSIONS[version]
    start += len(MAGIC) + 2
    (length,) = struct.unpack_from(field, data, start)
    start += struct.calcsize(field)
    if length > stop - start:
        raise truncated(f"the header of {what}", length, stop - start)
    if length > _LONGEST_HEADER:
        raise FileError(f"damaged: the header of {what} claims {length:,} bytes")
    return data[start : start + length].decode(encoding, "replace"), start + length
