"""What a worker does with a chunk first: check it against the metadata, and take its checksum."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np

from tensorlens.arrays.blocks import HOST_BLOCK, Index, block_indices, whole
from tensorlens.arrays.chunks import Values, cut_from, values_of
from tensorlens.arrays.conversion import adapt
from tensorlens.arrays.host import piece_of
from tensorlens.arrays.registry import find

_LITERALS = (str, bytes, int, float, complex, bool, type(None))


@dataclass(frozen=True)
class Claim:
    """What the metadata says of one chunk. dask itself checks none of it."""

    cell: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    masked: bool

    def cut(self, index: Index, chunk: object) -> tuple[Values, int | None]:
        """Return a part of the chunk and, with the part at its corner, the checksum of it all."""
        values = self._checked(chunk)
        digest = None if any(cut.start for cut in index) else _digest(values)
        return cut_from(values, index, copy=index != whole(self.shape)), digest

    def _checked(self, chunk: object) -> Values:
        if chunk is np.ma.masked:  # a float64, whatever it stands for
            chunk = np.ma.MaskedArray(np.zeros((), self.dtype), True)
        elif self.dtype.kind == "O" and not self.shape and not isinstance(chunk, np.ndarray):
            chunk, item = np.empty((), object), chunk
            chunk[()] = item
        array = find(chunk) or adapt(np.asarray(chunk))
        if array.info.shape != self.shape:
            raise self._error(f"has the shape {array.info.shape}", self.shape, "chunks=")
        data, mask = values_of(array, whole(self.shape))
        if data.dtype != self.dtype:
            is_text = data.dtype.kind == self.dtype.kind and data.dtype.kind in "SU"
            if not (is_text and data.itemsize < self.dtype.itemsize):
                raise self._error(f"is {data.dtype}", self.dtype, "dtype=")
            data = data.astype(self.dtype)
        if self.masked:
            return data, np.zeros(self.shape, bool) if mask is None else mask
        if mask is not None and mask.any():
            raise self._error("has masked values", "a plain array", "meta=")
        return data, None

    def _error(self, found: str, claimed: object, option: str) -> ValueError:
        return ValueError(
            f"chunk {self.cell} of the dask array {found}, where its metadata says {claimed}. "
            f"Correct the {option} of the call that made it, such as map_blocks or from_delayed."
        )


def _digest(values: Values) -> int:
    data, mask = values
    digest = 0 if mask is None else zlib.crc32(mask.tobytes())
    for index in block_indices(data.shape, HOST_BLOCK):
        block = piece_of(data, index)
        digest = _of_block(block if mask is None else block[~mask[index]], digest)
    return digest


def _of_block(x: np.ndarray, digest: int) -> int:
    """Leave out what may differ between equal values: padding, and the addresses of objects."""
    if x.dtype.names:
        for name in x.dtype.names:
            digest = _of_block(x[name], digest)
        return digest
    if x.dtype.kind in "OT":
        items = [item if type(item) in _LITERALS else type(item) for item in x.ravel().tolist()]
        # Python refuses to write very long integers in decimal.
        shown = [hex(item) if type(item) is int else item for item in items]
        return zlib.crc32(ascii(shown).encode(), digest)
    if x.dtype.type in (np.longdouble, np.clongdouble):
        with np.errstate(all="ignore"):
            fraction, exponent = np.frexp([x.real, x.imag])
            high = fraction.astype(float)
            x = np.array([high, (fraction - high).astype(float), exponent])
    return zlib.crc32(x.tobytes(), digest)
