"""What the array view can ask for. js/views/array/data.ts declares the answers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import asdict

import numpy as np

from tensorlens.analysis.inspection.fit import fits
from tensorlens.analysis.inspection.histogram import histogram
from tensorlens.analysis.inspection.overview import extreme_within
from tensorlens.analysis.inspection.search import locate
from tensorlens.analysis.inspection.sparsity import sparsity
from tensorlens.analysis.inspection.statistics import statistics
from tensorlens.arrays import Array
from tensorlens.arrays.registry import printouts
from tensorlens.arrays.sparse import SparseArray
from tensorlens.core.dtypes import computable, kind_of
from tensorlens.core.formats import COMPLEX_PARTS, float_format
from tensorlens.core.text import Json, json_number, text
from tensorlens.core.work import Work
from tensorlens.results import window
from tensorlens.results.inspection.readings import bars, picture, stats_texts
from tensorlens.results.wording import shortened

Triples = list[list[int]]

MAX_CELLS = 1024  # along one side of a heatmap
MAX_ENTRIES = 1000  # of a sparse array, listed
MAX_ELEMENTS = 10_000


def _window(array: Array, ranges: Triples) -> Json:
    return window.window(array, window.parse_ranges(ranges, array.info.shape))


def _element(array: Array, index: list[int]) -> Json:
    window.parse_ranges([[i, 1, 1] for i in index], array.info.shape)
    value = array.element(tuple(index)).reshape(1)
    if array.info.kind == "other":
        return {"readings": {"in full": shortened(text(value), window.MAX_FULL_TEXT)}}
    prints = {f"{library} prints": shown for library, shown in printouts(value).items()}
    return {"readings": array.readings(tuple(index)) | prints}


def _copy(array: Array, ranges: Triples, keep: list[int]) -> Json:
    return {"code": snippet(array, window.parse_ranges(ranges, array.info.shape), keep)}


def _stats(array: Array) -> Work[Json]:
    return {"stats": stats_texts((yield from statistics(array)), array.info)}


def _locate(array: Array, what: str, after: list[int] | None = None) -> Work[Json]:
    found = yield from locate(array, what, None if after is None else tuple(after))
    return {"index": None if found is None else list(found)}


def _heatmap(
    array: Array, ranges: Triples, axes: list[int | None], size: list[int], log: bool
) -> Work[Json]:
    selection = window.parse_ranges(ranges, array.info.shape)
    cells = (min(size[0], MAX_CELLS), min(size[1], MAX_CELLS))
    found, cell, ends = yield from picture(array, selection, (axes[0], axes[1]), cells, log)
    return {
        "levels": window.to_base64(found.cells.tobytes()),
        "size": list(found.cells.shape),
        "cell": list(cell),
        "scale": "diverging" if found.diverging else "sequential",
        "ends": ends,
        "typical": found.typical,
    }


def _extreme(array: Array, ranges: Triples, highest: bool, log: bool) -> Work[Json]:
    box = window.parse_ranges(ranges, array.info.shape)
    found = yield from extreme_within(array, box, highest, log or array.info.kind == "complex")
    return {"index": found and list(found)}


def _histogram(array: Array, by_exponent: bool) -> Work[Json]:
    found = yield from histogram(array, by_exponent)
    return {"bars": []} if found is None else bars(found, array.info, by_exponent)


def _fit(array: Array) -> Work[Json]:
    found, total = yield from fits(array)
    rows = [
        vars(fit) | {key: json_number(n) for key, n in vars(fit).items() if key != "dtype"}
        for fit in found
    ]
    return {"fits": rows, "total": json_number(total)}


def _sparsity(array: SparseArray) -> Json:
    entries = array.entries()
    coords, values = entries.coords.T[:MAX_ENTRIES].tolist(), entries.values[:MAX_ENTRIES]
    listed = [
        {"index": index, "text": text(value, dtype=array.info.value_dtype)}
        for index, value in zip(coords, values, strict=True)
    ]
    return asdict(sparsity(array)) | {"entries": listed, "size": str(array.info.size)}


_ALL = _window, _element, _copy, _stats, _locate, _heatmap, _extreme, _histogram, _fit, _sparsity
ANSWERS: dict[str, Callable[..., Json | Work[Json]]] = {each.__name__[1:]: each for each in _ALL}


def snippet(array: Array, ranges: list[range], keep: list[int]) -> str:
    """Write a box as an array of the same library and dtype, with only the axes in `keep`."""
    if (size := math.prod(map(len, ranges))) > MAX_ELEMENTS:
        raise ValueError(f"{size:,} values are too many to copy; select at most {MAX_ELEMENTS:,}")
    values, mask = window.read(array, ranges)
    shape = tuple(len(ranges[axis]) for axis in keep)
    values, dtype = values.reshape(shape), array.info.value_dtype
    if _needs_bytes(values, dtype):
        code = array.bytes_constructor(window.stored_bytes(values, dtype).hex(), dtype)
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
