"""What the array view can ask for. js/views/array/data.ts declares the answers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict

from tensorlens.analysis.inspection.fit import fits
from tensorlens.analysis.inspection.histogram import histogram
from tensorlens.analysis.inspection.search import locate
from tensorlens.analysis.inspection.sparsity import sparsity
from tensorlens.analysis.inspection.statistics import statistics
from tensorlens.arrays import Array
from tensorlens.arrays.registry import printouts
from tensorlens.arrays.sparse import SparseArray
from tensorlens.core.text import Json, json_number, text
from tensorlens.core.work import Work
from tensorlens.results.inspection.readings import bars, picture, stats_texts
from tensorlens.results.inspection.snippets import snippet
from tensorlens.results.window import MAX_FULL_TEXT, parse_ranges, to_base64, window
from tensorlens.results.wording import shortened

Triples = list[list[int]]

MAX_CELLS = 1024  # along one side of a heatmap
MAX_ENTRIES = 1000  # of a sparse array, listed


def _window(array: Array, ranges: Triples) -> Json:
    return window(array, parse_ranges(ranges, array.info.shape))


def _element(array: Array, index: list[int]) -> Json:
    parse_ranges([[i, 1, 1] for i in index], array.info.shape)
    value = array.element(tuple(index)).reshape(1)
    if array.info.kind == "other":
        return {"readings": {"in full": shortened(text(value), MAX_FULL_TEXT)}}
    prints = {f"{library} prints": shown for library, shown in printouts(value).items()}
    return {"readings": array.readings(tuple(index)) | prints}


def _copy(array: Array, ranges: Triples, keep: list[int]) -> Json:
    return {"code": snippet(array, parse_ranges(ranges, array.info.shape), keep)}


def _stats(array: Array) -> Work[Json]:
    return {"stats": stats_texts((yield from statistics(array)), array.info)}


def _locate(array: Array, what: str, after: list[int] | None = None) -> Work[Json]:
    found = yield from locate(array, what, None if after is None else tuple(after))
    return {"index": None if found is None else list(found)}


def _heatmap(
    array: Array, ranges: Triples, axes: list[int | None], size: list[int], log: bool
) -> Work[Json]:
    selection = parse_ranges(ranges, array.info.shape)
    cells = (min(size[0], MAX_CELLS), min(size[1], MAX_CELLS))
    found, cell, ends = yield from picture(array, selection, (axes[0], axes[1]), cells, log)
    return {
        "levels": to_base64(found.cells.tobytes()),
        "size": list(found.cells.shape),
        "cell": list(cell),
        "scale": "diverging" if found.diverging else "sequential",
        "ends": ends,
    }


def _histogram(array: Array, by_exponent: bool) -> Work[Json]:
    found = yield from histogram(array, by_exponent)
    return {"bars": []} if found is None else bars(found, array.info, by_exponent)


def _fit(array: Array) -> Work[Json]:
    found, total = yield from fits(array)
    rows = [{key: json_number(n) for key, n in asdict(fit).items()} for fit in found]
    return {"fits": rows, "total": json_number(total)}


def _sparsity(array: SparseArray) -> Json:
    entries = array.entries()
    coords, values = entries.coords.T[:MAX_ENTRIES].tolist(), entries.values[:MAX_ENTRIES]
    listed = [
        {"index": index, "text": text(value, dtype=array.info.value_dtype)}
        for index, value in zip(coords, values, strict=True)
    ]
    return asdict(sparsity(array)) | {"entries": listed, "size": str(array.info.size)}


_ALL = _window, _element, _copy, _stats, _locate, _heatmap, _histogram, _fit, _sparsity
ANSWERS: dict[str, Callable[..., Json | Work[Json]]] = {each.__name__[1:]: each for each in _ALL}
