"""numpy arrays, their subclasses and their scalars."""

from __future__ import annotations

import inspect
import mmap
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorlens.arrays.base import HOST, Array, Badge, Description, Region, reach
from tensorlens.arrays.blocks import Index
from tensorlens.arrays.registry import find, is_a
from tensorlens.core.dtypes import kind_of, native

# numpy's own getters: a subclass may have put properties in their place.
_FLAGS, _BASE = (vars(np.ndarray)[name].__get__ for name in ("flags", "base"))


def adapt(x: Any) -> Array | None:
    return NumpyArray(x) if is_a(x, (np.ndarray, np.generic)) else None


def printout(values: NDArray[Any]) -> str:
    return repr(values)


def settings() -> dict[str, str]:
    from threadpoolctl import threadpool_info

    pools = {
        " ".join(
            str(pool[key]) for key in ("internal_api", "version", "architecture") if pool.get(key)
        )
        + f": {pool['num_threads']}"
        for pool in threadpool_info()
    }
    return {"threads": "; ".join(sorted(pools))} if pools else {}


class NumpyArray(Array):
    def describe(self) -> Description:
        values = np.asarray(self.raw)
        dtype = values.dtype
        name = dtype_name(dtype)
        if is_a(self.raw, np.generic):
            scalar = Badge(
                "scalar", "A numpy scalar: one immutable value, with no buffer to share."
            )
            return Description("numpy", (), name, name, dtype.itemsize, badges=(scalar,))
        region = region_of(values)
        mask = self._mask()
        flags = _FLAGS(self.raw)
        is_plain = type(self.raw) is np.ndarray and dtype.isnative and not region.mapped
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
            owner=flags.owndata,
            # Reading flags.writeable warns on a result of broadcast_arrays; the raw flag does not.
            writable=bool(flags.num & 0x0400),
            masked=mask is not None,
            badges=() if is_plain and flags.aligned else tuple(self._badges(values, region)),
        )

    def _slice(self, index: Index) -> NDArray[Any]:
        piece = native(piece_of(np.asarray(self.raw), index))
        piece.flags.writeable = False
        return piece

    def mask(self, index: Index) -> NDArray[np.bool_] | None:
        mask = self._mask()
        return None if mask is None else _all_fields(piece_of(mask, index))

    def _mask(self) -> NDArray[Any] | None:
        if type(self.raw) is np.ndarray:
            return None
        mask: Any = inspect.getattr_static(self.raw, "_mask", None)
        return mask if is_a(mask, np.ndarray) and mask.shape == np.asarray(self.raw).shape else None

    def _badges(self, values: NDArray[Any], region: Region) -> Iterator[Badge]:
        if region.mapped:
            yield Badge("memory-mapped", "The bytes are mapped in, and loaded only when read.")
        if self._mask() is not None:
            yield Badge("masked", "Masked positions are shown as -- and left out of statistics.")
        elif type(self.raw) not in (np.ndarray, np.memmap):
            name = type(self.raw).__name__
            yield Badge(name, f"{name} is a subclass of ndarray; these are the stored values.")
        if not values.dtype.isnative:
            order = "big" if sys.byteorder == "little" else "little"
            what = "Some fields' bytes" if values.dtype.names else "The bytes"
            yield Badge(f"{order}-endian", f"{what} are in the opposite order to this machine's.")
        if not values.flags.aligned:
            yield Badge("unaligned", "Addresses are not multiples of the dtype's alignment.")


def piece_of(values: Any, index: Index) -> NDArray[Any]:
    piece: NDArray[Any] = values[(*index, ...)]  # without the ellipsis, 0-d would give a scalar
    return piece


def dtype_name(dtype: np.dtype[Any]) -> str:
    return _name_of_builtin(dtype) if dtype.isbuiltin else _name(dtype)


def _name(dtype: np.dtype[Any]) -> str:
    dtype = np.dtype((np.void, dtype)) if dtype.names else dtype
    return dtype.name if kind_of(dtype.name) != "other" else str(dtype)


_name_of_builtin = cache(_name)  # numpy works out a dtype's name in Python, at each use


def _all_fields(mask: NDArray[Any]) -> NDArray[np.bool_]:
    """A record is masked when all its fields are."""
    if mask.dtype.names is None:
        return mask
    flags = np.ascontiguousarray(mask).view(bool).reshape(*mask.shape, mask.dtype.itemsize)
    return np.asarray(flags.all(axis=-1))


def region_of(values: NDArray[Any], part: str = "") -> Region:
    """Locate an array's bytes, and follow its bases to the allocation that it keeps alive."""
    address = _address(values)
    low, high = reach(values.shape, values.strides, values.itemsize)
    low, high = address + low, address + high
    mapped = False
    base: Any = values.base
    while base is not None:
        start = stop = 0
        owner, base = base, None
        if is_a(owner, np.ndarray):
            (start, stop), base = _span(np.asarray(owner)), _BASE(owner)
        elif type(owner) is memoryview:
            base = owner.obj
        elif (other := find(owner)) is not None:
            for region in other.info.regions[:1]:
                start, stop = region.buffer_address, region.buffer_address + region.buffer_size
        elif type(owner).__name__ == "DummyArray":  # what as_strided leaves between two arrays
            base = owner.base
        else:
            mapped = is_a(owner, mmap.mmap)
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
