"""What a page keeps of one array: all of it, or else its overview and its extremes."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field

from tensorlens.analysis.inspection.fit import targets
from tensorlens.analysis.inspection.search import Places, extremes, locate
from tensorlens.analysis.inspection.statistics import Statistics, has_exact_squares, statistics
from tensorlens.analysis.inspection.values import has_numbers, workload
from tensorlens.arrays import Array, Description
from tensorlens.arrays.blocks import Position, Shape, ascending
from tensorlens.arrays.lazy import prefetch, together
from tensorlens.core.formats import float_format
from tensorlens.core.text import Json
from tensorlens.core.work import Work, finish
from tensorlens.results import window
from tensorlens.results.inspection.answers import ANSWERS, spellings
from tensorlens.results.inspection.readings import stats_texts
from tensorlens.results.saving import EmbeddedArrays, Saved

# Cells of an overview, down and across. Beside the others of a container it is smaller.
OVERVIEW = (160, 380)
SMALL_OVERVIEW = (64, 96)
FEWEST_CELLS = 32  # kept of an array's short side, however long the other
AROUND = 6  # rows and columns kept on each side of an extreme
MOST_SPECIALS = 8  # NaNs whose places are kept, and as many infinities
MOST_SURVEYED = 1 << 18  # values that a page goes through at a click, with no wait to speak of


@dataclass(frozen=True)
class _SavedRequest:
    method: str
    params: Json = field(default_factory=dict)  # by which the page finds the answer
    chosen: Json = field(default_factory=dict)  # what the page answers with, whatever is asked


def save_array(
    array: Array, view: Json, known: Statistics | None, embedded: EmbeddedArrays, small: bool
) -> Saved:
    """A lazy array is gone through twice, since all the requests share each pass."""
    # No workload, since nothing in a page is slow enough to wait for a click.
    saved = Saved(view | {"workload": 0, "revision": 0, "complete": True})
    if view["empty"]:
        return saved
    saved.values = embedded.put(array)
    saved.view["spellings"] = spellings(array)
    is_surveyed = saved.values is not None and _page_can_survey(array.info)
    if not (is_surveyed and small):
        saved.view["window"] = window.window(array, window.first_ranges(array.info))
    if is_surveyed:
        saved.view["survey"] = {"casts": targets(array.info)}
        if not small or not has_exact_squares(array.info):
            saved.view["stats"] = stats_texts(known or finish(statistics(array)), array.info)
        return saved
    found: Places = {}
    if has_numbers(array.info):
        requests = list(_requests(array, view, saved.values is not None, small))
        works = [_survey(array, known), *(_answer(array, each) for each in requests)]
        (stats, found), *answers = together(array, works)
        saved.view["stats"] = stats_texts(stats, array.info)
        for what, position in found.items():
            saved.answer("locate", {"index": position and list(position)}, what=what)
        for request, answer in zip(requests, answers, strict=True):
            saved.answer(request.method, answer, **request.params)
    if saved.values is None:
        positions = [position for position in found.values() if position]
        for what in ("nan", "inf"):
            if (first := found.get(what)) and (count := getattr(stats, what)) > 1:
                # One more search would compute all of a lazy array again.
                most = 1 if small or array.info.lazy else min(count, MOST_SPECIALS)
                places = _following(array, what, first, most)
                saved.answer(
                    "places", {"places": list(map(list, places)), "count": count}, what=what
                )
                positions += places[1:]
        near = [_around(position, array.info.shape) for position in positions]
        prefetch([array], [tuple(map(ascending, ranges)) for ranges in near])
        saved.view["more"] = [window.window(array, ranges) for ranges in near]
        kept = "the first values"
        if found and view["format"]:
            kept += ", those around the extremes, the statistics and the overview"
        saved.leave_out(f"{embedded.refusal([array])} It keeps {kept}.")
    return saved


def _page_can_survey(info: Description) -> bool:
    """Whether js/saved/ finds the histograms, extremes and casts exactly, from the values."""
    fmt = float_format(info.value_dtype)
    is_real = info.kind != "complex" and window.format_of(info) is not None
    # A double must hold each float. With no fraction, a tie has no even side to round to.
    is_double = fmt is None or 0 < fmt.fraction_bits <= 52
    is_all_stored = not info.sparse and workload(info) == info.size
    return is_real and is_double and is_all_stored and info.size <= MOST_SURVEYED


def _following(array: Array, what: str, first: Position, most: int) -> list[Position]:
    places = [first]
    while len(places) < most and (place := finish(locate(array, what, places[-1]))):
        places.append(place)
    return places


def _survey(array: Array, known: Statistics | None) -> Work[tuple[Statistics, Places]]:
    stats = known or (yield from statistics(array))
    return stats, (yield from extremes(array, stats))


def _requests(array: Array, view: Json, is_whole: bool, small: bool) -> Iterator[_SavedRequest]:
    if array.info.size > 1:
        yield _SavedRequest("histogram", {"by_exponent": False})
        if view["sparse"]:
            yield _SavedRequest("sparsity")
    if is_whole:
        yield _SavedRequest("histogram", {"by_exponent": True})
        yield _SavedRequest("fit")
    elif view["format"]:
        most = SMALL_OVERVIEW if small else OVERVIEW
        yield from _overviews(array.info.shape, most, bool(view["format"]["encoding"]))


def _answer(array: Array, request: _SavedRequest) -> Work[Json]:
    answer = ANSWERS[request.method](array, **request.params, **request.chosen)
    return (yield from answer) if isinstance(answer, Generator) else answer


def _around(position: tuple[int, ...], shape: tuple[int, ...]) -> list[range]:
    shown = window.default_axes(shape)
    each_side = AROUND if len(shape) > 1 else AROUND**2
    reaches = (each_side * (axis in shown) for axis in range(len(shape)))
    return [
        range(max(i - reach, 0), min(i + reach + 1, length))
        for i, reach, length in zip(position, reaches, shape, strict=True)
    ]


def _overviews(shape: Shape, most: tuple[int, int], is_float: bool) -> Iterator[_SavedRequest]:
    """Ask for the heatmaps that the view opens with: of the first plane, and of all at once."""
    axes = window.default_axes(shape)
    sides = [1 if axis is None else shape[axis] for axis in axes]
    shrink = max(sides[0] / most[0], sides[1] / most[1], 1)
    size = [max(math.ceil(side / shrink), min(side, FEWEST_CELLS)) for side in sides]
    plane = [[0, length if axis in axes else 1, 1] for axis, length in enumerate(shape)]
    everything = [[0, length, 1] for length in shape]
    for ranges in [plane] if plane == everything else [plane, everything]:
        for log in (False, True) if is_float else (False,):
            asked: Json = {"ranges": ranges, "axes": list(axes), "log": log}
            yield _SavedRequest("heatmap", asked, {"size": size})
