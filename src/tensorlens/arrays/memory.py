"""Where an array's bytes are. Strides and offsets are in bytes."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensorlens.arrays.blocks import Shape, Strides
from tensorlens.core.dtypes import DType

HOST = "cpu"
_all_from: Any = (ctypes.c_char * (sys.maxsize // 2)).from_address


@dataclass(frozen=True)
class Region:
    """Strided bytes and their allocation, as plain numbers that keep nothing alive."""

    space: str  # the device, then anything more that two addresses must share to be comparable
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int
    buffer_address: int
    buffer_size: int
    mapped: bool = False  # the buffer is a memory-mapped file
    part: str = ""  # what it holds, where an array has several: "indices", "mask"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def span(self) -> tuple[int, int]:
        """The lowest address touched, and the one after the highest."""
        low, high = reach(self.shape, self.strides, self.itemsize)
        return self.address + low, self.address + high

    @cached_property
    def period(self) -> int:
        """Every element lies a multiple of this from the first; 0 if there is only one."""
        return math.gcd(*(s for n, s in zip(self.shape, self.strides, strict=True) if n > 1))


@lru_cache(maxsize=1024)
def reach(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[int, int]:
    """Return the byte range that strided elements cover, counted from the first element."""
    if 0 in shape or not itemsize:
        return 0, 0
    low, high = 0, itemsize
    for axis, stride in enumerate(strides):
        if stride < 0:
            low += (shape[axis] - 1) * stride
        else:
            high += (shape[axis] - 1) * stride
    return low, high


@dataclass(slots=True)
class Location:
    """A strided array in its buffer, as `Backend.locate` finds it without reading a value."""

    owner: Any  # lives as long as the buffer, and takes a weak reference
    dtype: DType
    device: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    nbytes: int  # of the buffer
    address: int  # of the buffer; 0 where there is none to be had
    # The same, if other libraries can reach the buffer by it. With 0 it goes by its owner alone.
    start: int
    address_of: Callable[[Any], int] | None = None  # asks an owner whose buffer can move
    conjugated: bool = False  # memory holds the conjugates of the values
    negated: bool = False

    def region(self, space: str, mapped: bool = False, part: str = "") -> Region:
        first, layout = self.address + self.offset, (self.shape, self.strides, self.dtype.itemsize)
        return Region(space, first, *layout, self.address, self.nbytes, mapped, part)

    def fits_buffer(self) -> bool:
        """False once a storage has been freed or shrunk, when reading it would crash."""
        return self.offset + reach(self.shape, self.strides, self.dtype.itemsize)[1] <= self.nbytes

    def fills_buffer(self) -> bool:
        size = _dense_size(self.shape, self.strides, self.dtype.itemsize)
        return size == self.nbytes and not self.offset

    def shares_buffer(self, other: Location) -> bool:
        overlap = self.start < other.start + other.nbytes and other.start < self.start + self.nbytes
        return self.owner is other.owner or bool(self.start and other.start and overlap)


@lru_cache(maxsize=1024)
def _dense_size(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> int | None:
    """Return how many bytes the elements take, if they have neither gaps nor overlaps."""
    expected = itemsize
    for stride, length in sorted(zip(strides, shape, strict=True)):
        if length != 1:
            if stride != expected:
                return None
            expected *= length
    return expected


def host_view(
    address: int, dtype: np.dtype, shape: Shape, strides: Strides = None, keeper: object = None
) -> np.ndarray:
    """Look at a library's memory, leaving no trace on its owner.

    With a `keeper`, the view keeps that alive and is read-only.
    """
    if keeper is None and address and (strides is None or min(strides, default=0) >= 0):
        return np.ndarray(shape, dtype, _all_from(address), 0, strides)  # in a third of the time
    data, raw = (address, keeper is not None), f"|V{dtype.itemsize}"
    interface = {"version": 3, "data": data, "typestr": raw, "shape": shape, "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__=interface, keeper=keeper)).view(dtype)


def flat_memory(dtype: np.dtype, start: int, nbytes: int) -> np.ndarray:
    return host_view(start, dtype, (nbytes // dtype.itemsize,))
