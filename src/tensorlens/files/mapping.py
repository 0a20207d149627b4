"""Arrays over mapped bytes, so that a file of any size takes no memory of the process's own."""

from __future__ import annotations

import math
import mmap
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, Literal

import numpy as np
from numpy.typing import NDArray

from tensorlens.core.dtypes import numpy_dtype
from tensorlens.files.base import FileError, quoted, truncated

CHUNK = 1 << 22  # bytes that are copied or checked at a time

_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def mapped(stream: IO[bytes]) -> mmap.mmap:
    data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    _mappings.add(data)
    return data


def release_pages() -> None:
    """Take the pages read so far out of the resident set. They come back when they are read."""
    if hasattr(mmap, "MADV_DONTNEED"):
        for data in _mappings:
            with suppress(OSError):  # only advice, which locked pages refuse
                data.madvise(mmap.MADV_DONTNEED)


def spooled(chunks: Iterable[bytes], size: int) -> mmap.mmap:
    """Map `size` bytes that have to be decoded first, by way of a temporary file with no name."""
    if size > (free := shutil.disk_usage(tempfile.gettempdir()).free):
        raise FileError(
            f"unpacking it takes {size:,} bytes, and the temporary folder has {free:,} free. "
            "Set TMPDIR to a larger one"
        )
    with tempfile.TemporaryFile() as scratch:
        scratch.writelines(chunks)
        scratch.flush()
        return mapped(scratch)


def array_at(
    data: mmap.mmap,
    start: int,
    stop: int,
    shape: tuple[int, ...],
    dtype: np.dtype,
    what: str,
    order: Literal["C", "F"] = "C",
) -> np.ndarray:
    """View the array that begins at `start` and must end by `stop`."""
    if any(length < 0 for length in shape):
        raise FileError(f"damaged: {what} has the shape {quoted(shape)}")
    needed, held = math.prod(shape) * dtype.itemsize, max(min(stop, len(data)) - start, 0)
    if needed > held:
        raise truncated(what, needed, held)
    try:
        return np.ndarray(shape, dtype, data, start, order=order)
    except (ValueError, TypeError, OverflowError):
        raise FileError(f"damaged: no array can have the shape {quoted(shape)} of {what}") from None


def unpacked_float4(packed: NDArray[np.uint8], shape: tuple[int, ...]) -> np.ndarray:
    """Files pack two to a byte, with the first value in the low half."""
    if (dtype := numpy_dtype("float4_e2m1fn")) is None:
        raise FileError("it holds float4, which needs ml_dtypes 0.5 or later")
    flat = packed.reshape(-1)
    pieces = (flat[at : at + CHUNK] for at in range(0, len(flat), CHUNK))
    chunks = (np.stack([piece & 15, piece >> 4], axis=1).tobytes() for piece in pieces)
    return decoded(chunks, shape, dtype)


def decoded(chunks: Iterable[bytes], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    # Each mapping holds a file open, and a checkpoint may have thousands of small tensors.
    return np.ndarray(shape, dtype, spooled(chunks, size) if size > CHUNK else b"".join(chunks))
