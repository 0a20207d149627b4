"""What tensorlens needs from an array library: describe an array, and read a piece of it."""

from __future__ import annotations

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorlens.arrays.blocks import DEVICE_BLOCK, HOST_BLOCK, Index, block_indices, point
from tensorlens.arrays.memory import HOST, Region
from tensorlens.core.dtypes import Block as Block
from tensorlens.core.dtypes import Category, computable, dtype_name, kind_of, namespace, numpy_dtype
from tensorlens.core.faults import Unsupported
from tensorlens.core.formats import Shortened, home_of


class Unreadable(ValueError, Unsupported):
    """The array has no values to read."""


class _Unknown(int):
    def __repr__(self) -> str:
        return "?"


# The length of an axis that only computing would tell. It counts as 0, so that nothing is read.
UNKNOWN = _Unknown()


@dataclass(frozen=True)
class Badge:
    """A fact about an array, and the one sentence that explains it."""

    label: str
    explanation: str
    warning: bool = False


@dataclass(frozen=True)
class Description:
    """What is known of an array without reading one value."""

    library: str
    shape: tuple[int, ...]
    dtype: str  # as the library names it, without a prefix
    value_dtype: str  # of the values as read; differs from `dtype` for a quantized tensor
    itemsize: int
    device: str = HOST
    strides: tuple[int, ...] | None = None  # in bytes
    data_ptr: int | None = None
    offset: int | None = None  # bytes from the start of the buffer to the first element
    regions: tuple[Region, ...] = ()  # all the memory that it holds; several for a sparse array
    owner: bool | None = None  # False for a view; None where the library cannot tell
    writable: bool = True
    sparse: str | None = None  # the storage format, such as "csr"
    stored: int = 0  # how many entries a sparse array stores
    masked: bool = False  # some positions may hold no value: see Array.mask
    lazy: bool = False  # reading computes or loads whole chunks: go through them with lazy.py
    caveat: str | None = None  # a sentence on what it means beyond its values, which is not read
    unreadable: str | None = None  # the sentence that says why there are no values
    badges: tuple[Badge, ...] = ()  # facts that only this library has

    @classmethod
    def of(cls, library: str, shape: tuple[int, ...], dtype: np.dtype, **facts: Any) -> Description:
        """Describe an array whose values are read in the dtype that they are stored in."""
        name = dtype_name(dtype)
        return cls(library, shape, name, name, dtype.itemsize, **facts)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def kind(self) -> Category:
        return kind_of(self.value_dtype)


@dataclass(frozen=True)
class Entries:
    """What a sparse array stores, in stored order, duplicates and explicit zeros included."""

    coords: NDArray[np.int64]  # one row an axis
    values: np.ndarray
    block_shape: tuple[int, ...] | None = None


class Array(ABC):
    """One array of any library. No method changes it, or leaves a trace on it.

    An `Index` has one slice for each axis, with positive steps, so a piece keeps the rank.
    """

    takes_negative_steps = True  # in a slice that the user writes
    _is_snapshot = False

    def __init__(self, raw: Block, converted: str | None = None) -> None:
        self.raw = raw
        self.converted = converted  # a sentence, if `raw` was made from what the user passed

    @abstractmethod
    def describe(self) -> Description:
        """Describe the array as it is now, from metadata alone."""

    @abstractmethod
    def _slice(self, index: Index) -> Block:
        """Cut a piece on the array's own device, as a view where possible."""

    def to_host(self, block: Block) -> np.ndarray:
        """Return a block, or anything computed from blocks, as numpy with the same bits."""
        return np.asarray(block)

    def wait(self) -> None:  # noqa: B027
        """Let queued work on the array finish. An error of that work is raised, and only once."""

    def _computable(self, block: Block) -> Block:
        return computable(block)

    @property
    def on_host(self) -> bool:
        """Whether blocks are numpy arrays."""
        return True

    @property
    def has_float64(self) -> bool:
        """Whether the array's device computes in float64."""
        return True

    def shortenings(self) -> list[Shortened]:
        """Return the settings that now let the array's accelerator multiply in fewer bits."""
        return []

    @property
    def backing(self) -> Array:
        """The array that holds the values, where this one only labels them."""
        return self

    @cached_property
    def is_plain(self) -> bool:
        """Whether a piece is a numpy view of its memory, not a decoded copy."""
        if not self.on_host or self.info.data_ptr is None:
            return False
        corner = self.block(point((0,) * len(self.info.shape)))
        return bool(corner.ctypes.data == self.info.data_ptr)

    def mask(self, index: Index) -> NDArray[np.bool_] | None:
        """Return which positions of a piece hold no value; None unless `info.masked`."""
        return None

    def entries(self) -> Entries:
        """Return the stored entries; only where `info.sparse`."""
        raise TypeError(f"a dense {self.info.library} array has no sparse entries")

    def checksum(self, index: Index) -> int:
        """Return a number that changes when a piece's bits do, worked out on its own device."""
        block = self.to_host(self.block(index))
        # Variable-width strings keep their text outside the array.
        data = ascii(block.tolist()).encode() if block.dtype.kind == "T" else block.tobytes("A")
        return zlib.crc32(data)

    def constructor(self, literal: str, dtype: str) -> str:
        """Return Python that makes an array of this library from nested lists."""
        return f"np.array({literal}, dtype={_spelling(dtype)})"

    def bytes_constructor(self, hexadecimal: str, dtype: str) -> str:
        """Return Python that makes a flat array of this library from its bytes."""
        return f'np.frombuffer(bytearray.fromhex("{hexadecimal}"), {_spelling(dtype)})'

    def readings(self, index: tuple[int, ...]) -> dict[str, str]:
        """Return other readings of one element that only this library has, by their label."""
        return {}

    @cached_property
    def info(self) -> Description:
        """The description when first asked for. Use `again` to see a later change."""
        return self.describe()

    @property
    def block_size(self) -> int:
        return HOST_BLOCK if self.on_host else DEVICE_BLOCK

    def again(self) -> Array:
        """Return a new adapter of the same array, which describes it as it is now."""
        return self if self._is_snapshot else type(self)(self.raw, self.converted)

    def snapshot(self) -> Array:
        """Like `again`, for a task during which the array stays as it is.

        The adapter is its own `again`, so that what it has computed of a lazy array is reused.
        """
        array = self.again()
        array._is_snapshot = True
        return array

    def block(self, index: Index) -> Block:
        """Return a piece in its stored dtype, on its own device. It must not be written to."""
        if self.info.unreadable:
            raise Unreadable(self.info.unreadable)
        return self._slice(index)

    def numbers(self, index: Index) -> Block:
        """Return a piece in a dtype that its device computes with: float32 for bfloat16, say."""
        return self._computable(self.block(index))

    def widened(self, block: Block) -> Block:
        """Return numbers as float64 or complex128 (longdouble stays as it is).

        The result is on the host where the device has no float64. Integers beyond 2**53 round.
        """
        if not isinstance(block, np.ndarray) and not self.has_float64:
            block = self.to_host(block)
        if isinstance(block, np.ndarray):
            with np.errstate(invalid="ignore"):
                return block.astype(np.promote_types(block.dtype, "float64"), copy=False)
        xp = namespace(block)
        is_complex = xp.isdtype(block.dtype, "complex floating")
        return xp.astype(block, xp.complex128 if is_complex else xp.float64)

    def read(self, index: Index) -> np.ndarray:
        """Return a host copy of a piece with its exact bits. Only that piece leaves the device."""
        return np.array(self.to_host(self.block(index)), order="C")

    def element(self, position: tuple[int, ...]) -> np.ndarray:
        """Return one element as a 0-d host array."""
        return self.read(point(position)).reshape(())

    def indices(self, size: int | None = None) -> Iterator[Index]:
        """Cut the array into pieces of a size that suits its device, in the order of memory."""
        return block_indices(self.info.shape, size or self.block_size, self.info.strides)


def _spelling(dtype: str) -> str:
    if kind_of(dtype) == "other":
        return dtype if dtype.startswith(("[", "{")) else repr(dtype)
    known = numpy_dtype(dtype)
    if known is None or home_of(known) is np:
        return f'"{dtype}"'
    # An expression, so that it runs wherever it is pasted. Few have imported ml_dtypes by name.
    return f'__import__("ml_dtypes").{dtype}'
