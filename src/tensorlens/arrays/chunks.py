"""Work on an array chunk by chunk, in a form that can be sent to wherever the chunks are."""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from tensorlens.arrays.base import Array
from tensorlens.arrays.blocks import Index, Shape, ascending, inside_of, overlap
from tensorlens.arrays.host import NumpyArray, piece_of

T = TypeVar("T")

# For each axis, where its chunks begin, and then its length.
Edges = tuple[tuple[int, ...], ...]
# A box of values on the host, and which of them are masked.
Values = tuple[np.ndarray, NDArray[np.bool_] | None]
# Each reduction's summary of some chunks, by its number, with the function that merges two.
Summaries = dict[int, tuple[Callable[[Any, Any], Any], Any]]


@dataclass(frozen=True)
class Reduction(Generic[T]):
    """`summarise(box, *pieces)` gets one box of each array, as an `Array` in memory.

    Both functions may run in another process, so they must hold no array, and change no argument.
    """

    summarise: Callable[..., T]
    merge: Callable[[T, T], T]
    within: Index | None = None  # only the chunks that this touches are wanted


@dataclass(frozen=True)
class Job:
    """What is to be done with one box, which lies within one chunk of each array."""

    box: Index
    reductions: dict[int, Reduction[Any]]

    def run(self, sides: Sequence[Values]) -> Summaries:
        pieces = [NumpyArray(x if m is None else np.ma.MaskedArray(x, m)) for x, m in sides]
        with np.errstate(all="ignore"):
            return {
                number: (each.merge, each.summarise(self.box, *pieces))
                for number, each in self.reductions.items()
            }


def plan(edges: Edges, reductions: Sequence[Reduction[Any]]) -> list[Job]:
    """List the boxes that any of the reductions needs, in row-major order."""
    wanted: dict[tuple[int, ...], dict[int, Reduction[Any]]] = {}
    for number, reduction in enumerate(reductions):
        within = reduction.within or (slice(None),) * len(edges)
        for cell in itertools.product(*map(_touched, edges, within)):
            wanted.setdefault(cell, {})[number] = reduction
    return [Job(box_of(edges, cell), wanted[cell]) for cell in sorted(wanted)]


def _touched(edges: tuple[int, ...], cut: slice) -> Iterator[int]:
    rest = range(edges[-1])[cut]
    while rest:
        chunk = bisect_right(edges, rest[0]) - 1
        yield chunk
        rest = rest[len(range(rest.start, edges[chunk + 1], rest.step)) :]


def box_of(edges: Edges, cell: tuple[int, ...]) -> Index:
    return tuple(slice(along[i], along[i + 1]) for along, i in zip(edges, cell, strict=True))


def merged(*parts: Summaries) -> Summaries:
    total: Summaries = {}
    for number, (merge, value) in itertools.chain.from_iterable(map(dict.items, parts)):
        total[number] = merge, merge(total[number][1], value) if number in total else value
    return total


def values_of(array: Array, index: Index) -> Values:
    """Return a box of any array on the host, as a view where possible."""
    return array.to_host(array.block(index)), array.mask(index)


def cut_from(values: Values, index: Index, copy: bool = False) -> Values:
    """A copy lets the rest be freed."""
    data, mask = values
    data, mask = piece_of(data, index), None if mask is None else piece_of(mask, index)
    return (data.copy(), None if mask is None else mask.copy()) if copy else (data, mask)


def patch(
    shape: Shape, index: Index, box: Index, *pieces: Array
) -> list[tuple[Index, list[Values]]]:
    """Return where a box belongs in the window `index`, and its values there on each side."""
    ranges = [range(length)[cut] for length, cut in zip(shape, index, strict=True)]
    place = tuple(map(overlap, ranges, box))
    inside = tuple(map(ascending, map(inside_of, ranges, box)))
    return [(place, [cut_from(values_of(piece, inside), (), copy=True) for piece in pieces])]
