"""MXNet's `.params`, as `mx.nd.save` writes it: a list of arrays, and then their names, if any."""

from __future__ import annotations

import mmap
import struct
from dataclasses import dataclass

import numpy as np

from tensorlens.arrays import Description, Entries
from tensorlens.arrays.host import region_of
from tensorlens.arrays.sparse import SparseArray, compressed_rows, spread
from tensorlens.core.dtypes import numpy_dtype
from tensorlens.files.base import Contents, FileError, OpenFile, quoted, truncated
from tensorlens.files.mapping import array_at

# Module checkpoints and `export` put these before the names that `save_parameters` uses.
ROLE_PREFIXES = ("arg:", "aux:")
MAGIC = struct.pack("<QQ", 0x112, 0)
# 1 has 64-bit lengths, 2 adds sparse storage, and 3 has numpy's 0-d and empty shapes.
_VERSIONS = {0xF993FAC8: 1, 0xF993FAC9: 2, 0xF993FACA: 3}
_DTYPES = (
    "float32 float64 float16 uint8 int32 int8 int64 bool int16 uint16 uint32 uint64 bfloat16"
).split()
# Each storage type's name, and how many arrays of indices follow its values.
_STORAGES = {0: ("dense", 0), 1: ("row_sparse", 1), 2: ("csr", 2)}
_MOST_AXES = 32
_SMALLEST_ENTRY = 4  # bytes


@dataclass(frozen=True)
class _Sparse:
    storage: str
    shape: tuple[int, ...]
    values: np.ndarray
    indices: tuple[np.ndarray, ...]  # the stored rows; or, for csr, row starts and columns


class SavedSparseArray(SparseArray):
    def describe(self) -> Description:
        x = self.raw
        regions = (region_of(x.values, "data"), *(region_of(i, "indices") for i in x.indices))
        facts = {"regions": regions, "sparse": x.storage, "stored": x.values.size}
        return Description.of("mxnet", x.shape, x.values.dtype, **facts)

    def entries(self) -> Entries:
        return self._of_rows(range(self.raw.shape[0]))

    def _of_rows(self, rows: range) -> Entries:
        x = self.raw
        if not x.values.size:
            return Entries(np.zeros((len(x.shape), 0), np.int64), x.values.reshape(-1))
        if x.storage == "csr":
            return compressed_rows(rows, x.indices[0], x.indices[1], x.values)
        held = (x.indices[0] >= rows.start) & (x.indices[0] < rows.stop)
        rank = len(x.shape)
        return spread(x.indices[0][None, held], x.values[held], list(range(1, rank)), rank)


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data, self.at = data, len(MAGIC)
        self.what = "its header"  # what is being read, for messages

    @property
    def left(self) -> int:
        return len(self.data) - self.at

    def take(self, size: int) -> bytes:
        if size > self.left:
            raise truncated(self.what, size, self.left)
        self.at += size
        return self.data[self.at - size : self.at]

    def number(self, code: str) -> int:
        return int(struct.unpack(f"<{code}", self.take(struct.calcsize(f"<{code}")))[0])

    def count(self) -> int:
        if (count := self.number("Q")) * _SMALLEST_ENTRY > self.left:
            raise FileError(f"truncated: it claims {count:,} entries in {self.left:,} bytes")
        return count

    def lengths(self, rank: int, code: str = "q") -> tuple[int, ...]:
        if not 0 <= rank <= _MOST_AXES:
            raise FileError(f"damaged: {self.what} claims {rank:,} axes")
        return tuple(self.number(code) for _ in range(rank))

    def shape(self) -> tuple[int, ...]:
        return self.lengths(self.number("i"))

    def dtype(self) -> np.dtype:
        if not 0 <= (flag := self.number("i")) < len(_DTYPES):
            raise FileError(f"{self.what} has the unknown dtype number {flag}")
        return np.dtype(numpy_dtype(_DTYPES[flag]))

    def array(self, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        array = array_at(self.data, self.at, len(self.data), shape, dtype, self.what)
        self.at += array.nbytes
        return array


def read(source: OpenFile) -> Contents:
    cursor, arrays = _Cursor(source.data), []
    for i in range(cursor.count()):
        cursor.what = f"array {i}"
        arrays.append(_array(cursor))
    cursor.what = "the list of names"
    encoded = (cursor.take(cursor.number("Q")) for _ in range(cursor.count()))
    names = [name.decode(errors="surrogateescape") for name in encoded]
    if cursor.left:
        raise FileError(f"damaged: {cursor.left:,} bytes follow its list of names")
    if names and not len(arrays) == len(names) == len(set(names)):
        distinct = len(set(names))
        raise FileError(f"damaged: it has {distinct:,} distinct names for {len(arrays):,} arrays")
    keys = names or map(str, range(len(arrays)))
    return Contents("MXNet params", dict(zip(keys, arrays, strict=True)))


def _array(cursor: _Cursor) -> np.ndarray | SavedSparseArray | None:
    """Read one array; None stands for one that was never given a shape."""
    first = cursor.number("I")
    version = _VERSIONS.get(first, 0)
    kind = cursor.number("i") if version >= 2 else 0
    if kind not in _STORAGES and kind != -1:
        raise FileError(f"{cursor.what} has the unknown storage type {kind}")
    storage, index_count = _STORAGES[max(kind, 0)]
    stored_shape = cursor.shape() if index_count else ()
    # The oldest files have no version: they begin with the rank.
    rank = cursor.number("i") if version else first
    if rank == (-1 if version == 3 else 0):
        return None
    shape = cursor.lengths(rank, "q" if version else "I")
    cursor.take(8)  # the device that it was on
    dtype = cursor.dtype()
    if not index_count:
        return cursor.array(dtype, shape)
    layouts = [(cursor.dtype(), cursor.shape()) for _ in range(index_count)]
    values = cursor.array(dtype, stored_shape)
    sparse = _Sparse(storage, shape, values, tuple(cursor.array(*each) for each in layouts))
    if not _is_sound(sparse):
        raise FileError(f"damaged: the indices of {cursor.what} do not fit {quoted(shape)}")
    return SavedSparseArray(sparse)


def _is_sound(x: _Sparse) -> bool:
    if min(x.shape, default=-1) < 0:
        return False
    if not x.values.size:
        return True
    if any(index.ndim != 1 or index.dtype.kind != "i" for index in x.indices):
        return False
    places = x.indices[-1]
    length = x.shape[0 if x.storage == "row_sparse" else -1]
    is_within = bool(places.size and places.min() >= 0 and places.max() < length)
    if x.storage == "row_sparse":
        return x.values.shape == (len(places), *x.shape[1:]) and is_within
    starts = x.indices[0]
    return bool(
        len(x.shape) == 2
        and x.values.shape == places.shape
        and len(starts) == x.shape[0] + 1
        and (starts[0], starts[-1]) == (0, len(places))
        and (starts[1:] >= starts[:-1]).all()
        and is_within
    )
