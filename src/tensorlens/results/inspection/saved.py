"""What a page keeps of one array: all of it, or else its overview and its extremes."""

from __future__ import annotations

import math
from collections.abc import Generator
from typing import Any

from tensorlens.adapters import Array
from tensorlens.analysis.inspection.search import extremes
from tensorlens.analysis.inspection.statistics import Statistics
from tensorlens.results.base import Json
from tensorlens.results.inspection import window
from tensorlens.results.inspection.answers import ANSWERS
from tensorlens.results.inspection.readings import stats_texts
from tensorlens.results.inspection.snippets import spellings
from tensorlens.results.saving import Saved, Shelf
from tensorlens.work import finish

# Cells of an overview, down and across. Beside the others of a container it is smaller.
OVERVIEW = (160, 380)
SMALL_OVERVIEW = (64, 96)
FEWEST_CELLS = 32  # kept of an array's short side, however long the other
AROUND = 6  # rows and columns kept on each side of an extreme


def save_array(
    array: Array, view: Json, stats: Statistics | None, shelf: Shelf, small: bool
) -> Saved:
    # No workload, since nothing in a page is slow enough to wait for a click.
    saved = Saved(view | {"workload": 0, "stats": stats and stats_texts(stats, array.info)})
    if view["empty"]:
        return saved
    saved.values = shelf.put(array)
    saved.view["spellings"] = spellings(array)
    found = finish(extremes(array, stats)) if stats else {}
    for what, position in found.items():
        saved.answer("locate", {"index": position and list(position)}, what=what)
    if stats and array.info.size > 1:
        _keep(saved, array, "histogram", by_exponent=False)
        if view["sparse"]:
            _keep(saved, array, "sparsity")
    if saved.values is not None:
        if stats:
            _keep(saved, array, "histogram", by_exponent=True)
            _keep(saved, array, "fit")
        return saved
    near = (_around(position, array.info.shape) for position in found.values() if position)
    saved.view["more"] = [window.window(array, ranges) for ranges in near]
    kept = "the first values"
    if stats and view["format"]:
        _keep_overviews(saved, array, SMALL_OVERVIEW if small else OVERVIEW)
        kept += ", those around the extremes, the statistics and the overview"
    saved.leave_out(f"{shelf.refusal([array])} It keeps {kept}.")
    return saved


def _answer(array: Array, method: str, **params: Any) -> Json:
    answer = ANSWERS[method](array, **params)
    return finish(answer) if isinstance(answer, Generator) else answer


def _keep(saved: Saved, array: Array, method: str, **params: Any) -> None:
    saved.answer(method, _answer(array, method, **params), **params)


def _around(position: tuple[int, ...], shape: tuple[int, ...]) -> list[range]:
    shown = window.default_axes(shape)
    each_side = AROUND if len(shape) > 1 else AROUND**2
    reaches = (each_side * (axis in shown) for axis in range(len(shape)))
    return [
        range(max(i - reach, 0), min(i + reach + 1, length))
        for i, reach, length in zip(position, reaches, shape, strict=True)
    ]


def _keep_overviews(saved: Saved, array: Array, most: tuple[int, int]) -> None:
    """Keep the heatmaps that the view opens with: of the first plane, and of all at once."""
    shape = array.info.shape
    axes = window.default_axes(shape)
    sides = [1 if axis is None else shape[axis] for axis in axes]
    shrink = max(sides[0] / most[0], sides[1] / most[1], 1)
    size = [max(math.ceil(side / shrink), min(side, FEWEST_CELLS)) for side in sides]
    plane = [[0, length if axis in axes else 1, 1] for axis, length in enumerate(shape)]
    everything = [[0, length, 1] for length in shape]
    for ranges in [plane] if plane == everything else [plane, everything]:
        for log in (False, True) if saved.view["format"]["encoding"] else (False,):
            asked: Json = {"ranges": ranges, "axes": list(axes), "log": log}
            saved.answer("heatmap", _answer(array, "heatmap", size=size, **asked), **asked)
