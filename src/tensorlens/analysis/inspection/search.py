"""Finding a position: the minimum, the maximum, or the next NaN or infinity."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tensorlens.analysis.inspection.statistics import Statistics, statistics
from tensorlens.analysis.inspection.values import distinct_shape, like, ordered
from tensorlens.arrays import Array, Block, Index, block_indices, namespace
from tensorlens.arrays.blocks import Position, Shape, inside_of, unravel
from tensorlens.arrays.chunks import Reduction
from tensorlens.arrays.lazy import reduced
from tensorlens.arrays.sparse import SparseArray
from tensorlens.core.dtypes import computable
from tensorlens.core.formats import Real
from tensorlens.core.work import Work, finish, part

Predicate = Callable[[Block], Block]
# What to look for, and the position after which to start.
Search = tuple[Predicate, Position | None]
Places = dict[str, Position | None]
_Found = list[Position | None]

_SPECIALS: dict[str, Predicate] = {
    "nan": lambda x: namespace(x).isnan(x),
    "inf": lambda x: namespace(x).isinf(x),
}


def locate(array: Array, what: str, after: Position | None = None) -> Work[Position | None]:
    """Find the first finite "min" or "max", or the next "nan" or "inf" after a position.

    Order is row-major, and wraps round at the end.
    """
    if what not in _SPECIALS:
        target = getattr((yield from part(statistics(array), 0, 0.7)), what)
        if target is None:
            return None
        return (yield from part(_firsts(array, [(partial(_equals, target), None)]), 0.7, 1))[0]
    test = _SPECIALS[what]
    if array.info.lazy:
        first, following = yield from _firsts(array, [(test, None), (test, after)])
        return first if following is None else following
    first = yield from _first(array, test, None)
    if first is None or after is None or first > after:
        return first
    return (yield from _first(array, test, after)) or first


def extremes(array: Array, stats: Statistics) -> Work[Places]:
    """Find the first "min", "max", "nan" and "inf" of an array whose statistics are known."""
    ends = {"min": stats.min, "max": stats.max}
    tests: dict[str, Predicate] = {
        what: partial(_equals, value) for what, value in ends.items() if value is not None
    }
    tests |= {what: test for what, test in _SPECIALS.items() if getattr(stats, what)}
    found = yield from _firsts(array, [(test, None) for test in tests.values()])
    return dict.fromkeys([*ends, *_SPECIALS]) | dict(zip(tests, found, strict=True))


def _equals(value: Real, x: Block) -> Block:
    return x == like(x, value)


def _firsts(array: Array, searches: list[Search]) -> Work[_Found]:
    if array.info.lazy and searches and array.info.size:
        reduction = Reduction(partial(_in_chunk, array.info.shape, searches), _earliest)
        return (yield from reduced(array, reduction))
    found = []
    for test, after in searches:
        found.append((yield from _first(array, test, after)))
    return found


def _in_chunk(shape: Shape, searches: list[Search], box: Index, chunk: Array) -> _Found:
    found = []
    for test, after in searches:
        boxes = [list(map(inside_of, each, box)) for each in _boxes_after(after, shape)]
        at = finish(_first_within(chunk, test, boxes))
        found.append(at and tuple(cut.start + i for cut, i in zip(box, at, strict=True)))
    return found


def _earliest(a: _Found, b: _Found) -> _Found:
    pairs = zip(a, b, strict=True)
    return [min((at for at in pair if at is not None), default=None) for pair in pairs]


def _first(array: Array, test: Predicate, after: Position | None) -> Work[Position | None]:
    if isinstance(array, SparseArray):
        return _first_entry(array, test, after)
    # The very first match always lies at the start of each broadcast axis.
    shape = distinct_shape(array.info) if after is None else array.info.shape
    return (yield from _first_within(array, test, _boxes_after(after, shape)))


def _first_within(array: Array, test: Predicate, boxes: list[list[range]]) -> Work[Position | None]:
    done, total = 0, sum(math.prod(map(len, box)) for box in boxes)
    for box in boxes:
        for inner in block_indices(tuple(map(len, box)), array.block_size):
            cuts = [along[cut] for along, cut in zip(box, inner, strict=True)]
            index = tuple(slice(cut.start, cut.stop) for cut in cuts)
            matches = test(ordered(array.numbers(index)))
            if (mask := array.mask(index)) is not None:
                matches = matches & ~mask
            xp = namespace(matches)
            if bool(xp.any(matches)):
                at = int(xp.argmax(ordered(xp.reshape(matches, (-1,)))))
                within = unravel(at, tuple(map(len, cuts)))
                return tuple(cut[i] for cut, i in zip(cuts, within, strict=True))
            done += math.prod(map(len, cuts))
            yield done / total
    return None


def _boxes_after(after: Position | None, shape: tuple[int, ...]) -> list[list[range]]:
    """Cut what follows a position into boxes: the rest of its row, of its plane, and so on."""
    if after is None:
        return [list(map(range, shape))]
    return [
        [
            *(range(i, i + 1) for i in after[:axis]),
            range(after[axis] + 1, shape[axis]),
            *map(range, shape[axis + 1 :]),
        ]
        for axis in reversed(range(len(shape)))
    ]


def _first_entry(array: SparseArray, test: Predicate, after: Position | None) -> Position | None:
    coords, values = array.summed.coords, ordered(computable(array.summed.values))
    matches = (tuple(coords[:, i].tolist()) for i in np.flatnonzero(test(values)))
    found = next((position for position in matches if after is None or position > after), None)
    if len(values) < array.info.size and test(np.zeros(1, values.dtype))[0]:
        # Entries are in order, so the first gap is where one is not at its own rank's position.
        expected = np.array(unravel(np.arange(len(values)), array.info.shape), np.int64)
        gaps = np.flatnonzero((coords != expected.reshape(coords.shape)).any(axis=0))
        gap = unravel(int(gaps[0]) if gaps.size else len(values), array.info.shape)
        return gap if found is None else min(found, gap)
    return found
