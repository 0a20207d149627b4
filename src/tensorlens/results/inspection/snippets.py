"""Values as Python source that reads back to the same bits."""

from __future__ import annotations

import math

import numpy as np

from tensorlens.arrays import Array
from tensorlens.core.dtypes import computable, kind_of
from tensorlens.core.formats import COMPLEX_PARTS, float_format
from tensorlens.core.text import text
from tensorlens.results.window import read, stored_bytes

MAX_ELEMENTS = 10_000


def snippet(array: Array, ranges: list[range], keep: list[int]) -> str:
    """Write a box as an array of the same library and dtype, with only the axes in `keep`."""
    if (size := math.prod(map(len, ranges))) > MAX_ELEMENTS:
        raise ValueError(f"{size:,} values are too many to copy; select at most {MAX_ELEMENTS:,}")
    values, mask = read(array, ranges)
    shape = tuple(len(ranges[axis]) for axis in keep)
    values, dtype = values.reshape(shape), array.info.value_dtype
    if _needs_bytes(values, dtype):
        code = array.bytes_constructor(stored_bytes(values, dtype).hex(), dtype)
        code += f".reshape({shape})" if len(shape) != 1 else ""
    else:
        code = array.constructor(_literal(values, dtype), dtype)
    if mask is not None and mask.any():
        return f"np.ma.array({code}, mask={mask.reshape(shape).tolist()})"
    return code


def spellings(array: Array) -> dict[str, str | None]:
    """Return how a page writes values, with "\0" in their place: as literals, and as bytes."""
    dtype, limits = array.info.value_dtype, float_format(array.info.value_dtype)
    is_plain = not limits or (limits.precision <= 53 and dtype != "complex32")
    literal = array.constructor("\0", dtype) if is_plain else None
    return {"literal": literal, "bytes": array.bytes_constructor("\0", dtype)}


def _needs_bytes(values: np.ndarray, dtype: str) -> bool:
    """Whether no literal says it: a NaN's payload or sign, a record, a date, a wide complex."""
    kind, limits = kind_of(dtype), float_format(dtype)
    if kind == "other":
        return values.dtype.kind not in "OSUT" and not values.dtype.hasobject
    if limits is None:
        return False
    if kind == "complex" and (limits.precision > 53 or limits.precision < 24):
        return True
    parts = [values.real, values.imag] if kind == "complex" else [values]
    with np.errstate(invalid="ignore"):
        nans = np.concatenate([part[np.isnan(computable(part))] for part in parts])
    # Libraries disagree on the bits of a plain NaN in the formats below 32 bits.
    plain = text(np.nan, "bits", dtype=limits.name) if nans.size and limits.precision >= 24 else ""
    return any(text(nan, "bits") != plain for nan in nans)


def _literal(values: np.ndarray, dtype: str) -> str:
    if values.ndim:
        rows = (_literal(values[i, ...], dtype) for i in range(len(values)))
        return "[" + (", " if values.ndim == 1 else ",\n ").join(rows) + "]"
    kind = kind_of(dtype)
    if kind == "other":
        item = values.item()
        return hex(item) if type(item) is int and item.bit_length() > 4096 else repr(item)
    if kind == "complex":
        parts = (_literal(part, COMPLEX_PARTS[dtype]) for part in (values.real, values.imag))
        return "complex({}, {})".format(*parts)
    written, limits = text(values), float_format(dtype)
    if limits and limits.precision > 53:
        return f'np.longdouble("{written}")'
    return f'float("{written}")' if written.lstrip("-") in ("nan", "inf") else written
