"""Finding a position: the minimum, the maximum, or the next NaN or infinity."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlens.adapters import Array, Block, block_indices, namespace
from tensorlens.adapters.sparse import SparseArray
from tensorlens.analysis.inspection.statistics import Statistics, statistics
from tensorlens.analysis.inspection.values import distinct_shape, like, ordered
from tensorlens.formats.dtypes import computable
from tensorlens.work import Work, part

Position = tuple[int, ...]
Test = Callable[[Block], Block]

_SPECIALS: dict[str, Test] = {
    "nan": lambda x: namespace(x).isnan(x),
    "inf": lambda x: namespace(x).isinf(x),
}


def locate(array: Array, what: str, after: Position | None = None) -> Work[Position | None]:
    """Find the first finite "min" or "max", or the next "nan" or "inf" after a position.

    Order is row-major, and wraps round at the end.
    """
    if what in _SPECIALS:
        first = yield from _first(array, _SPECIALS[what], None)
        if first is None or after is None or first > after:
            return first
        return (yield from _first(array, _SPECIALS[what], after)) or first
    target = getattr((yield from part(statistics(array), 0, 0.7)), what)
    return (yield from part(_first_of(array, target), 0.7, 1))


def extremes(array: Array, stats: Statistics) -> Work[dict[str, Position | None]]:
    """Find the first "min", "max", "nan" and "inf" of an array whose statistics are known."""
    found = {}
    for what in ("min", "max"):
        found[what] = yield from _first_of(array, getattr(stats, what))
    for what, test in _SPECIALS.items():
        found[what] = (yield from _first(array, test, None)) if getattr(stats, what) else None
    return found


def _first_of(array: Array, value: Any) -> Work[Position | None]:
    if value is None:
        return None
    return (yield from _first(array, lambda x: x == like(x, value), None))


def _first(array: Array, test: Test, after: Position | None) -> Work[Position | None]:
    if isinstance(array, SparseArray):
        return _first_entry(array, test, after)
    # The very first match always lies at the start of each broadcast axis.
    shape = distinct_shape(array.info) if after is None else array.info.shape
    total = math.prod(shape)
    skip = 0 if after is None else _flat(after, shape) + 1
    for box in _boxes_after(after, shape):
        for inner in block_indices(tuple(map(len, box)), array.block_size):
            cuts = [along[cut] for along, cut in zip(box, inner, strict=True)]
            index = tuple(slice(cut.start, cut.stop) for cut in cuts)
            matches = test(ordered(array.numbers(index)))
            if (mask := array.mask(index)) is not None:
                matches = matches & ~mask
            xp = namespace(matches)
            if bool(xp.any(matches)):
                at = int(xp.argmax(ordered(xp.reshape(matches, (-1,)))))
                within = _unflat(at, tuple(map(len, cuts)))
                return tuple(cut[i] for cut, i in zip(cuts, within, strict=True))
            skip += math.prod(map(len, cuts))
            yield skip / total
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


def _first_entry(array: SparseArray, test: Test, after: Position | None) -> Position | None:
    coords, values = array.summed.coords, ordered(computable(array.summed.values))
    matches = (tuple(coords[:, i].tolist()) for i in np.flatnonzero(test(values)))
    found = next((position for position in matches if after is None or position > after), None)
    if len(values) < array.info.size and test(np.zeros(1, values.dtype))[0]:
        # Entries are in order, so the first gap is where one is not at its own rank's position.
        expected = np.array(_unflat(np.arange(len(values)), array.info.shape), np.int64)
        gaps = np.flatnonzero((coords != expected.reshape(coords.shape)).any(axis=0))
        gap = _unflat(int(gaps[0]) if gaps.size else len(values), array.info.shape)
        return gap if found is None else min(found, gap)
    return found


def _flat(position: Position, shape: tuple[int, ...]) -> int:
    return sum(i * math.prod(shape[axis + 1 :]) for axis, i in enumerate(position))


def _unflat(flat: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """Like `np.unravel_index`, which refuses a shape of more than 2**63 elements."""
    position = []
    for length in reversed(shape):
        flat, i = divmod(flat, length)
        position.append(i)
    return tuple(reversed(position))
