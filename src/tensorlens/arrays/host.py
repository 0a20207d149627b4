"""Arrays in host memory: numpy's own, and all that we convert or compute into one."""

from __future__ import annotations

import ctypes
import inspect
import mmap
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorlens.arrays.base import Array, Badge, Block, Description
from tensorlens.arrays.blocks import Index
from tensorlens.arrays.memory import HOST, Location, Region, reach
from tensorlens.arrays.registry import is_a, locate
from tensorlens.core.dtypes import host_dtype, native

# numpy's own getters: a subclass may have put properties in their place.
_FLAGS, _BASE = (vars(np.ndarray)[name].__get__ for name in ("flags", "base"))
_pointer_at, _OBJECT_HEAD = ctypes.c_size_t.from_address, object.__basicsize__
_SCALAR = Badge("scalar", "A numpy scalar: one immutable value, with no buffer to share.")
MASKED = Badge("masked", "Masked positions are shown as -- and left out of statistics.")


class NumpyArray(Array):
    def describe(self) -> Description:
        values = np.asarray(self.raw)
        if is_a(self.raw, np.generic):
            return Description.of("numpy", (), values.dtype, badges=(_SCALAR,))
        region, mask, flags = region_of(values), self._mask(), _FLAGS(self.raw)
        is_plain = type(self.raw) is np.ndarray and values.dtype.isnative and not region.mapped
        return Description.of(
            "numpy",
            values.shape,
            values.dtype,
            strides=values.strides,
            data_ptr=region.address,
            offset=region.address - region.buffer_address if values.size else None,
            regions=(region,) if mask is None else (region, region_of(mask, "mask")),
            owner=flags.owndata,
            # Reading flags.writeable warns on a result of broadcast_arrays; the raw flag does not.
            writable=bool(flags.num & 0x0400),
            masked=mask is not None,
            badges=() if is_plain and flags.aligned else tuple(self._badges(values, region)),
        )

    def _slice(self, index: Index) -> np.ndarray:
        piece = native(piece_of(np.asarray(self.raw), index))
        piece.flags.writeable = False
        return piece

    def mask(self, index: Index) -> NDArray[np.bool_] | None:
        mask = self._mask()
        return None if mask is None else _all_fields(piece_of(mask, index))

    def _mask(self) -> np.ndarray | None:
        if type(self.raw) is np.ndarray:
            return None
        mask: Any = inspect.getattr_static(self.raw, "_mask", None)
        return mask if is_a(mask, np.ndarray) and mask.shape == np.asarray(self.raw).shape else None

    def _badges(self, values: np.ndarray, region: Region) -> Iterator[Badge]:
        if region.mapped:
            yield Badge("memory-mapped", "The bytes are mapped in, and loaded only when read.")
        if self._mask() is not None:
            yield MASKED
        elif type(self.raw) not in (np.ndarray, np.memmap):
            name = type(self.raw).__name__
            yield Badge(name, f"{name} is a subclass of ndarray; these are the stored values.")
        if not values.dtype.isnative:
            order = "big" if sys.byteorder == "little" else "little"
            what = "Some fields' bytes" if values.dtype.names else "The bytes"
            yield Badge(f"{order}-endian", f"{what} are in the opposite order to this machine's.")
        if not values.flags.aligned:
            yield Badge("unaligned", "Addresses are not multiples of the dtype's alignment.")


def piece_of(values: Block, index: Index) -> np.ndarray:
    piece: np.ndarray = values[(*index, ...)]  # without the ellipsis, 0-d would give a scalar
    return piece


def _all_fields(mask: np.ndarray) -> NDArray[np.bool_]:
    """A record is masked when all its fields are."""
    if mask.dtype.names is None:
        return mask
    flags = np.ascontiguousarray(mask).view(bool).reshape(*mask.shape, mask.dtype.itemsize)
    return np.asarray(flags.all(axis=-1))


def locate_on_host(values: np.ndarray) -> Location:
    if _BASE(values) is None and values.flags.forc:  # it is its whole buffer
        start, layout = address_of(values), (values.shape, values.strides, 0, values.nbytes)
        return Location(values, host_dtype(values.dtype), HOST, *layout, start, start)
    return _located(values)[0]


def _located(values: np.ndarray) -> tuple[Location, object]:
    """Follow an array's bases to its owner. Also return what lent that its memory, if anything."""
    root, lender, base = values, None, _BASE(values)
    foreign: Location | None = None
    while base is not None and foreign is None:
        owner, base = base, None
        if is_a(owner, np.ndarray):
            root, base = owner, _BASE(owner)
        elif type(owner) is memoryview:
            base = owner.obj
        elif type(owner).__name__ == "DummyArray":  # what as_strided leaves between two arrays
            base = owner.base
        elif (found := locate(owner)) and found.start:
            foreign = found
        else:
            lender = owner
    start, stop = (foreign.start, foreign.start + foreign.nbytes) if foreign else _span(root)
    owner, dtype = foreign.owner if foreign else root, host_dtype(values.dtype)
    layout = values.shape, values.strides, address_of(values) - start
    return Location(owner, dtype, HOST, *layout, stop - start, start, start), lender


def region_of(values: np.ndarray, part: str = "") -> Region:
    """Return an array's bytes, in the whole allocation that it keeps alive."""
    location, lender = _located(values)
    region = location.region(HOST, is_a(lender, mmap.mmap), part)
    start, stop = (0, 0) if lender is None else _exported_span(lender)
    if start < stop and start <= region.address <= stop:
        return replace(region, buffer_address=start, buffer_size=stop - start)
    return region


def address_of(values: np.ndarray) -> int:
    """Read it where C's `PyArray_DATA` does: `__array_interface__` takes ten times as long."""
    assert issubclass(type(values), np.ndarray)
    return _pointer_at(id(values) + _OBJECT_HEAD).value


def _span(values: np.ndarray) -> tuple[int, int]:
    values = np.asarray(values)
    low, high = reach(values.shape, values.strides, values.itemsize)
    address = address_of(values)
    return address + low, address + high


def _exported_span(owner: Any) -> tuple[int, int]:
    try:
        return _span(np.frombuffer(owner, "uint8"))
    except (TypeError, ValueError, BufferError):
        return 0, 0
