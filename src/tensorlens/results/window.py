"""A box of an array's elements: as raw bytes for the browser, and as a few lines of text."""

from __future__ import annotations

import base64
import math
import sys
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tensorlens.analysis.inspection.overview import PlaneAxes
from tensorlens.arrays import Array, Description
from tensorlens.arrays.blocks import ascending
from tensorlens.arrays.chunks import Values, cut_from
from tensorlens.arrays.sparse import SparseArray
from tensorlens.core.dtypes import computable, kind_of, numpy_dtype
from tensorlens.core.formats import COMPLEX_PARTS, bit_width, decodable_format
from tensorlens.core.text import NOTATIONS, Json, text
from tensorlens.results.wording import shortened

MAX_ELEMENTS = 1 << 16  # in one request
FIRST_BYTES = 12_000  # of values in the first view, which is saved with the notebook
FIRST_TEXTS = 64  # the same, for elements that travel as text
MAX_TEXT = 60  # characters of such an element in the grid
MAX_FULL_TEXT = 10_000  # and when it is opened
MASKED = "--"
# What js/formats/encoding.ts needs of a float format.
_ENCODING = ("signed", "exponent_bits", "explicit_one", "fraction_bits", "bias", "specials")


def parse_ranges(triples: list[list[int]], shape: tuple[int, ...]) -> list[range]:
    """Read a view's start, count and step for each axis."""
    ranges = [range(start, start + count * step, step) for start, count, step in triples]
    fits = len(ranges) == len(shape) and all(
        along and min(along[0], along[-1]) >= 0 and max(along[0], along[-1]) < length
        for along, length in zip(ranges, shape, strict=True)
    )
    if not fits:
        raise IndexError(f"the selection does not fit the shape {shape}")
    return ranges


def default_axes(shape: tuple[int, ...]) -> PlaneAxes:
    """Return the axes for rows and columns: the last two, passing over any of length 1."""
    if len(shape) < 2:
        return None, 0 if shape else None
    rows, columns = sorted(sorted(range(len(shape)), key=lambda a: (shape[a] > 1, a))[-2:])
    return rows, columns


def corner(shape: tuple[int, ...], rows: int, columns: int) -> list[range]:
    """Return the leading rows and columns of the first plane."""
    row_axis, column_axis = default_axes(shape)
    most = {row_axis: rows, column_axis: columns}
    return [range(min(length, most.get(axis, 1))) for axis, length in enumerate(shape)]


def first_ranges(info: Description) -> list[range]:
    room = FIRST_BYTES // max(info.itemsize, 4) if format_of(info) else FIRST_TEXTS
    if info.size <= room:
        return list(map(range, info.shape))
    row_axis, column_axis = default_axes(info.shape)
    if row_axis is None or column_axis is None:
        return corner(info.shape, 1, room)
    side = min(math.isqrt(room), 32)
    columns = min(info.shape[column_axis], max(side, side * side // info.shape[row_axis]))
    return corner(info.shape, min(side * side // columns, 4 * side), columns)


def format_of(info: Description) -> Json | None:
    """Describe the bits for js/formats, or return None if elements must travel as text."""
    return _format_of(info.value_dtype)


@lru_cache
def _format_of(value_dtype: str) -> Json | None:
    name, kind = COMPLEX_PARTS.get(value_dtype, value_dtype), kind_of(value_dtype)
    dtype, fmt = numpy_dtype(name), decodable_format(name)
    if kind == "other" or dtype is None or (kind_of(name) == "float" and not fmt):
        return None
    return {
        "name": name,
        "kind": kind_of(name),
        "parts": 2 if kind == "complex" else 1,
        "size": dtype.itemsize,
        "width": bit_width(name),
        "littleEndian": sys.byteorder == "little",
        "encoding": fmt and {field: getattr(fmt, field) for field in _ENCODING},
    }


def read(array: Array, ranges: list[range]) -> Values:
    """Return the values in the order of `ranges`, which may run backwards, and their mask."""
    index = tuple(map(ascending, ranges))
    order = tuple(slice(None, None, 1 if along.step > 0 else -1) for along in ranges)
    return cut_from((array.read(index), array.mask(index)), order)


def stored_bytes(values: np.ndarray, dtype: str) -> bytes:
    if dtype in COMPLEX_PARTS and values.dtype.name != dtype:  # complex32, read as complex64
        wide = computable(values)
        values = np.stack([wide.real, wide.imag], -1).astype(numpy_dtype(COMPLEX_PARTS[dtype]))
    return values.tobytes()


def window(array: Array, ranges: list[range]) -> Json:
    """Encode a box whose ranges run forwards."""
    if math.prod(map(len, ranges)) > MAX_ELEMENTS:
        raise ValueError(f"a window holds at most {MAX_ELEMENTS:,} elements")
    found: Json = {"ranges": [[along.start, len(along), along.step] for along in ranges]}
    if isinstance(array, SparseArray):
        found["unstored"] = to_base64(array.unstored(tuple(map(ascending, ranges))).tobytes())
    return found | encoded(*read(array, ranges), array.info)


def encoded(values: np.ndarray, mask: NDArray[np.bool_] | None, info: Description) -> Json:
    found: Json = {}
    if format_of(info):
        found["bytes"] = to_base64(stored_bytes(values, info.value_dtype))
    else:
        flat = values.reshape(-1, 1)
        texts = {n: [shortened(text(x, n), MAX_TEXT) for x in flat] for n in NOTATIONS}
        usual = texts["shortest"]
        found["texts"] = {"shortest": usual} | {n: t for n, t in texts.items() if t != usual}
    if mask is not None:
        found["masked"] = to_base64(mask.tobytes())
    return found


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def corner_shown(info: Description, rows: int, columns: int) -> list[range]:
    """Return what a preview holds. A single row may be twice as long."""
    return corner(info.shape, rows, columns if len(info.shape) > 1 else 2 * columns)


def preview(array: Array, rows: int, columns: int) -> tuple[str, list[list[str]]]:
    """Return the first plane's corner as text, with "…" where it goes on, and its index."""
    shape = array.info.shape
    row_axis, column_axis = default_axes(shape)
    ranges = corner_shown(array.info, rows, columns)
    values, mask = read(array, ranges)
    hidden = np.zeros(values.size, bool) if mask is None else mask.ravel()
    dtype = None if array.info.kind == "other" else array.info.value_dtype
    texts = [
        MASKED if masked else shortened(text(x, dtype=dtype), MAX_TEXT)
        for x, masked in zip(values.reshape(-1, 1), hidden, strict=True)
    ]
    width = 1 if column_axis is None else len(ranges[column_axis])
    more = ["…"] if column_axis is not None and width < shape[column_axis] else []
    grid = [texts[start : start + width] + more for start in range(0, len(texts), width)]
    if row_axis is not None and len(grid) < shape[row_axis]:
        grid.append(["…"] * len(grid[0]))
    index = ", ".join(":" if axis in (row_axis, column_axis) else "0" for axis in range(len(shape)))
    return f"[{index}]" if len(shape) > 2 else "", grid
