"""Where an array lies in its buffer, and the kind of array that its twin is made of.

In host memory every twin is an ndarray, whichever library owns the real values. That is how a
value keeps its twin when it crosses between libraries.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from tensorlens.core.formats import COMPLEX_PARTS, FloatFormat, float_format
from tensorlens.core.threads import WORKERS, WORTH_SHARING, shared_map


class DType(NamedTuple):
    """A numeric dtype."""

    name: str
    kind: str  # "b", "i", "f" or "c"
    itemsize: int
    format: FloatFormat | None

    @property
    def unit(self) -> float:
        return self.format.unit if self.format else 0.0

    @property
    def part(self) -> str:
        """The dtype that a buffer of these is made of."""
        return COMPLEX_PARTS.get(self.name, self.name)

    def is_wider_than(self, other: DType) -> bool:
        """Whether a cast to the float format `other` can lose something."""
        if self.format is None:
            return self.kind == "i" and 2.0 ** (-8 * self.itemsize) < other.unit
        leaves_range = other.format is not None and self.format.largest > other.format.largest
        return self.unit < other.unit or leaves_range or self.kind == "c" != other.kind

    @property
    def wide(self) -> str:
        if self.name in ("uint64", "bool"):
            return self.name
        return {"i": "int64", "f": "float64", "c": "complex128"}[self.kind]


@cache
def number_of(name: str, itemsize: int) -> DType | None:
    if limits := float_format(name):
        return DType(name, "c" if name in COMPLEX_PARTS else "f", itemsize, limits)
    if name == "bool" or name.startswith(("int", "uint")):
        return DType(name, "b" if name == "bool" else "i", itemsize, None)
    return None


BOOL = DType("bool", "b", 1, None)
FLOAT64 = DType("float64", "f", 8, float_format("float64"))
COMPLEX128 = DType("complex128", "c", 16, FLOAT64.format)


class Space(Protocol):
    """The arrays that twins are made of, on one device."""

    xp: Any
    moved: bool  # the real values lie on a device without float64, and their twins on the host

    def dtype_name(self, array: Any) -> str: ...

    def cast(self, array: Any, dtype: str, copy: bool = False) -> Any: ...

    def copy(self, array: Any) -> Any: ...

    def empty(self, count: int, like: Any) -> Any: ...

    def take(self, array: Any) -> Any:
        """Return any twin array as one of this space."""

    def strided(self, store: Any, dtype: str, place: Location, offset: int) -> Any:
        """View the twin of a whole buffer as `place` views the buffer, `offset` bytes in."""

    def laid_out_like(self, array: Any, place: Location) -> bool: ...

    def may_overlap(self, array: Any, others: Sequence[Any]) -> bool: ...


@dataclass(slots=True)
class Location:
    """A real array, located. Strides and offsets are in bytes."""

    owner: Any  # lives as long as the buffer, and takes a weak reference
    space: Space
    number: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    start: int  # the buffer's address; 0 off the host, where buffers go by their owner alone
    nbytes: int
    values: Any  # the real values, in the space's kind of array
    whole: Any  # given a start and a length in bytes, returns that much of the buffer, flat
    conjugated: bool = False
    negated: bool = False

    def fills_buffer(self) -> bool:
        expected = self.number.itemsize
        for stride, length in sorted(zip(self.strides, self.shape, strict=True)):
            if length != 1:
                if stride != expected:
                    return False
                expected *= length
        return expected == self.nbytes and not self.offset


class HostSpace:
    xp: Any = np

    def __init__(self, moved: bool = False) -> None:
        self.moved = moved

    def dtype_name(self, array: Any) -> str:
        return _name(array.dtype)

    def cast(self, array: Any, dtype: str, copy: bool = False) -> Any:
        if array.size < WORTH_SHARING or (array.dtype == dtype and not copy):
            return array.astype(dtype, copy=copy)
        result = np.empty_like(array, dtype)
        axis = int(np.argmax(np.where(np.array(array.shape) > 1, result.strides, 0)))
        pieces = (np.array_split(each, WORKERS, axis) for each in (result, array))
        shared_map(
            lambda pair: np.copyto(pair[0], pair[1], "unsafe"), list(zip(*pieces, strict=True))
        )
        return result

    def copy(self, array: Any) -> Any:
        return array.copy(order="K")

    def empty(self, count: int, like: Any) -> Any:
        return np.empty(count, like.dtype)

    def take(self, array: Any) -> Any:
        return np.asarray(array.cpu() if hasattr(array, "cpu") else array)

    def strided(self, store: Any, dtype: str, place: Location, offset: int) -> Any:
        size, real_size = np.dtype(dtype).itemsize, place.number.itemsize
        strides = [stride * size // real_size for stride in place.strides]
        return np.ndarray(place.shape, dtype, store.ravel("K"), offset * size // real_size, strides)

    def laid_out_like(self, array: Any, place: Location) -> bool:
        return array.flags.writeable and same_layout(array.strides, array.itemsize, place)

    def may_overlap(self, array: Any, others: Sequence[Any]) -> bool:
        return any(isinstance(x, np.ndarray) and np.may_share_memory(array, x) for x in others)


def same_layout(strides: Sequence[int], itemsize: int, place: Location) -> bool:
    return all(
        length == 1 or ours * place.number.itemsize == theirs * itemsize
        for length, ours, theirs in zip(place.shape, strides, place.strides, strict=True)
    )


@cache
def _name(dtype: Any) -> str:
    return str(dtype.name)


@cache
def number_of_dtype(dtype: Any) -> DType | None:
    return number_of(dtype.name, dtype.itemsize)


class _Memory:
    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


def host_view(address: int, dtype: Any, shape: Any, strides: Any = None) -> Any:
    """Look at memory that something else keeps alive, leaving no trace on its owner."""
    raw = f"|V{dtype.itemsize}"
    interface = {"data": (address, False), "typestr": raw, "shape": shape, "strides": strides}
    return np.asarray(_Memory(interface | {"version": 3})).view(dtype)


HOST = HostSpace()
MOVED_TO_HOST = HostSpace(moved=True)
