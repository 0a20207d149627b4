"""One pass over lazy arrays, in which any number of reductions share each chunk."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from tensorlens.arrays.base import Array
from tensorlens.arrays.blocks import Index, ascending, inside_of, overlap, whole
from tensorlens.arrays.chunks import Reduction, Values, cut_from, plan, values_of
from tensorlens.arrays.lazy import lazy_of
from tensorlens.core.work import Work, finish

T = TypeVar("T")

# Where a box belongs in a window, and its values on each side.
_Patch = tuple[Index, list[Values]]


@dataclass
class _Request:
    reduction: Reduction[Any]
    answer: Any = None


_waiting: ContextVar[list[_Request] | None] = ContextVar("waiting", default=None)


def scan(
    arrays: Sequence[Array], reductions: Sequence[Reduction[Any]], keep: Sequence[Index] = ()
) -> Work[list[Any]]:
    """Return each reduction's result over arrays of one shape, of which one at least is lazy.

    The windows in `keep` are collected on the way, so that reading them later computes nothing.
    """
    shape = arrays[0].info.shape
    lazy = list(filter(None, map(lazy_of, arrays)))
    unheld = [array for array in lazy if not array.is_held]
    leaders = [array for array in unheld if array.scheduled] or (unheld or lazy)[:1]
    cuts = zip(*(array.edges for array in leaders), strict=True)
    edges = tuple(tuple(sorted(set().union(*along))) for along in cuts)
    windows = [Reduction(partial(_patch, shape, index), operator.add, index) for index in keep]
    found = yield from leaders[0].run(arrays, plan(edges, [*reductions, *windows]))
    for number, index in enumerate(keep, len(reductions)):
        for side, array in enumerate(arrays):
            if chunked := lazy_of(array):
                window = chunked.blank(index)
                for place, sides in found[number][1] if number in found else ():
                    for target, values in zip(window, sides[side], strict=True):
                        if target is not None:
                            target[(*place, ...)] = values
                chunked.keep(index, window)
    return [found[number][1] if number in found else None for number in range(len(reductions))]


def _patch(shape: tuple[int, ...], index: Index, box: Index, *pieces: Array) -> list[_Patch]:
    ranges = [range(length)[cut] for length, cut in zip(shape, index, strict=True)]
    place = tuple(map(overlap, ranges, box))
    inside = tuple(map(ascending, map(inside_of, ranges, box)))
    return [(place, [cut_from(values_of(piece, inside), (), copy=True) for piece in pieces])]


def prefetch(arrays: Sequence[Array], indices: Sequence[Index]) -> None:
    """Get windows that are about to be read, computing each chunk once. Others need nothing."""
    lazy = [x for x in map(lazy_of, arrays) if x and x.info.size and not x.info.unreadable]
    missing = [index for index in indices if not all(array.holds(index) for array in lazy)]
    if missing and (scheduled := [array for array in lazy if array.scheduled]):
        finish(scan(scheduled, [], missing))
    for array in lazy:
        for index in missing if not array.scheduled else ():
            array.keep(index)


def hold_whole(arrays: Sequence[Array]) -> None:
    """Compute small lazy arrays once, so that no later pass or window computes anything."""
    for shape in dict.fromkeys(array.info.shape for array in arrays):
        prefetch([array for array in arrays if array.info.shape == shape], [whole(shape)])
    for array in filter(None, map(lazy_of, arrays)):
        array.is_held = array.holds(whole(array.info.shape))


def reduced(array: Array, reduction: Reduction[T]) -> Work[T]:
    """Return one reduction's result over a lazy array that is not empty."""
    request = _Request(reduction)
    if (waiting := _waiting.get()) is None:
        [request.answer] = yield from scan([array], [reduction])
    else:
        waiting.append(request)
        yield 0.0
    answer: T = request.answer
    return answer


def together(array: Array, works: Sequence[Work[Any]]) -> list[Any]:
    """Finish several works on one array. If it is lazy, they share each pass over its chunks."""
    answers: dict[int, Any] = {}
    waiting: list[_Request] = []
    token = _waiting.set(waiting)
    try:
        while len(answers) < len(works):
            for number, work in enumerate(works):
                asked = len(waiting)
                try:
                    while number not in answers and len(waiting) == asked:
                        next(work)
                except StopIteration as done:
                    answers[number] = done.value
            found = finish(scan([array], [each.reduction for each in waiting])) if waiting else []
            for request, answer in zip(waiting, found, strict=True):
                request.answer = answer
            waiting.clear()
    finally:
        _waiting.reset(token)
    return [answers[number] for number in range(len(works))]
