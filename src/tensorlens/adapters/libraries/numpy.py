"""numpy arrays, their subclasses and their scalars."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorlens.adapters.base import HOST, Array, Badge, Description, Region, reach
from tensorlens.adapters.blocks import Index
from tensorlens.adapters.registry import find, is_a
from tensorlens.formats.dtypes import kind_of, native


def adapt(x: Any) -> Array | None:
    return NumpyArray(x) if is_a(x, (np.ndarray, np.generic)) else None


def printout(values: NDArray[Any]) -> str:
    return repr(values)


class NumpyArray(Array):
    def describe(self) -> Description:
        values = np.asarray(self.raw)
        dtype = np.dtype((np.void, values.dtype)) if values.dtype.names else values.dtype
        name = dtype.name if kind_of(dtype.name) != "other" else str(dtype)
        if isinstance(self.raw, np.generic):
            scalar = Badge(
                "scalar", "A numpy scalar: one immutable value, with no buffer to share."
            )
            return Description("numpy", (), name, name, dtype.itemsize, badges=(scalar,))
        region = region_of(values)
        mask = self._mask()
        return Description(
            library="numpy",
            shape=values.shape,
            dtype=name,
            value_dtype=name,
            itemsize=dtype.itemsize,
            strides=values.strides,
            data_ptr=region.address,
            offset=region.address - region.buffer_address if values.size else None,
            regions=(region,) if mask is None else (region, region_of(mask, "mask")),
            owner=bool(self.raw.flags.owndata),
            writable=_writable(self.raw),
            masked=mask is not None,
            badges=tuple(self._badges(values, region)),
        )

    def _slice(self, index: Index) -> NDArray[Any]:
        piece = native(_cut(np.asarray(self.raw), index))
        piece.flags.writeable = False
        return piece

    def mask(self, index: Index) -> NDArray[np.bool_] | None:
        mask = self._mask()
        return None if mask is None else _all_fields(_cut(mask, index))

    def _mask(self) -> NDArray[Any] | None:
        mask = getattr(self.raw, "_mask", None) if type(self.raw) is not np.ndarray else None
        return mask if isinstance(mask, np.ndarray) and mask.shape == self.raw.shape else None

    def _badges(self, values: NDArray[Any], region: Region) -> Iterator[Badge]:
        if region.mapped:
            yield Badge("memory-mapped", "The bytes are mapped in, and loaded only when read.")
        if self._mask() is not None:
            yield Badge("masked", "Masked positions are shown as -- and left out of statistics.")
        elif type(self.raw) not in (np.ndarray, np.memmap):
            name = type(self.raw).__name__
            yield Badge(name, f"{name} is a subclass of ndarray; these are the stored values.")
        if not values.dtype.isnative:
            order = "big" if values.dtype.byteorder == ">" else "little"
            yield Badge(f"{order}-endian", "The bytes are in the opposite order to this machine's.")
        if not values.flags.aligned:
            yield Badge("unaligned", "Addresses are not multiples of the dtype's alignment.")


def _cut(values: Any, index: Index) -> NDArray[Any]:
    piece: NDArray[Any] = values[(*index, ...)]  # without the ellipsis, 0-d would give a scalar
    return piece


def _writable(values: NDArray[Any]) -> bool:
    # Reading flags.writeable warns on a result of broadcast_arrays; the raw flag does not.
    return bool(values.flags.num & 0x0400)


def _all_fields(mask: NDArray[Any]) -> NDArray[np.bool_]:
    """A record is masked when all its fields are."""
    if mask.dtype.names is None:
        return mask
    flags = np.ascontiguousarray(mask).view(bool).reshape(*mask.shape, mask.dtype.itemsize)
    return np.asarray(flags.all(axis=-1))


def region_of(values: NDArray[Any], part: str = "") -> Region:
    """Locate an array's bytes, and follow its bases to the allocation that it keeps alive."""
    address = _address(values)
    low, high = _span(values)
    mapped = False
    base: Any = values.base
    while base is not None:
        start = stop = 0
        owner, base = base, None
        if isinstance(owner, np.ndarray):
            (start, stop), base = _span(owner), owner.base
        elif isinstance(owner, memoryview):
            base = owner.obj
        elif (other := find(owner)) is not None:
            for region in other.info.regions[:1]:
                start, stop = region.buffer_address, region.buffer_address + region.buffer_size
        elif type(owner).__name__ == "DummyArray":  # what as_strided leaves between two arrays
            base = owner.base
        else:
            mapped = isinstance(owner, mmap.mmap)
            start, stop = _exported_span(owner)
        if start < stop and start <= address <= stop:
            low, high = start, stop
    return Region(
        HOST, address, values.shape, values.strides, values.itemsize, low, high - low, mapped, part
    )


def _address(values: NDArray[Any]) -> int:
    return int(values.ctypes.data or 0)


def _span(values: NDArray[Any]) -> tuple[int, int]:
    low, high = reach(values.shape, values.strides, values.itemsize)
    address = _address(values)
    return address + low, address + high


def _exported_span(owner: Any) -> tuple[int, int]:
    try:
        return _span(np.frombuffer(owner, "uint8"))
    except (TypeError, ValueError, BufferError):
        return 0, 0
