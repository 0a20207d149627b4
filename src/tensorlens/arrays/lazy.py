"""Arrays that are computed or loaded a chunk at a time, and passes in which work shares a chunk."""

from __future__ import annotations

import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

import tensorlens.arrays.chunks as chunks
from tensorlens.arrays.base import Array, Badge, Block, Description
from tensorlens.arrays.blocks import Index, block_shape, shape_of, whole
from tensorlens.arrays.chunks import Edges, Job, Reduction, Summaries, Values, box_of, values_of
from tensorlens.core.dtypes import native
from tensorlens.core.work import Work, finish

# Values that are read from a file at a time, unless one chunk has more.
READ_SIZE = 1 << 21

_Ranges = tuple[range, ...]
T = TypeVar("T")


class Unsteady(ValueError):
    """A chunk gave other values when it was computed again."""

    def __init__(self, array: LazyArray, chunk: tuple[int, ...]) -> None:
        super().__init__(
            f"Its chunk {chunk} gave other values when it was computed again, so no figure would "
            "hold. Fix the values first, with .persist() or by storing them."
        )
        self.array = array


class LazyArray(Array):
    """The adapter keeps the windows that it was told to, and the last one. The array keeps none."""

    scheduled = False  # its chunks are tasks, which `run` gives to a scheduler

    def __init__(self, raw: Block, converted: str | None = None) -> None:
        super().__init__(raw, converted)
        self.is_held = False  # one kept window is all of it, and passes go over that
        self._kept: list[tuple[_Ranges, Values]] = []
        self._last: list[tuple[_Ranges, Values]] = []

    @property
    @abstractmethod
    def edges(self) -> Edges:
        """The boxes in which it is best read."""

    @abstractmethod
    def _fetch(self, index: Index) -> Values:
        """Compute or load a window that is not empty, from only the chunks that it touches."""

    def run(self, arrays: Sequence[Array], jobs: list[Job]) -> Work[Summaries]:
        """Do the jobs on arrays of one shape, of which this is one."""
        total: Summaries = {}
        for done, job in enumerate(jobs):
            yield done / len(jobs)
            total = chunks.merged(total, job.run([values_of(array, job.box) for array in arrays]))
        return total

    @abstractmethod
    def transformed(self, change: Callable[[Block], Block]) -> Array | None:
        """Return what numpy code that moves elements makes of it, still lazy; None if it cannot."""

    @cached_property
    def dtype(self) -> np.dtype:
        return native(np.empty(0, self.raw.dtype)).dtype

    def holds(self, index: Index) -> bool:
        return self._look_up(index, self._kept) is not None

    def keep(self, index: Index, values: Values | None = None) -> None:
        self._kept.append((self._ranges(index), values or self._window(index)))

    def blank(self, index: Index) -> Values:
        shape = shape_of(index, self.info.shape)
        return np.empty(shape, self.dtype), np.zeros(shape, bool) if self.info.masked else None

    def indices(self, size: int | None = None) -> Iterator[Index]:
        """Cut it into its chunks: anything smaller would compute each many times."""
        cells = np.ndindex(*(len(along) - 1 for along in self.edges))
        return (box_of(self.edges, cell) for cell in cells)

    def mask(self, index: Index) -> NDArray[np.bool_] | None:
        return self._window(index)[1] if self.info.masked else None

    def _slice(self, index: Index) -> np.ndarray:
        return self._window(index)[0]

    def _window(self, index: Index) -> Values:
        if not all(self._ranges(index)):
            return self.blank(index)
        if found := self._look_up(index, self._kept + self._last):
            return found
        self._last = [(self._ranges(index), self._fetch(index))]
        return self._last[0][1]

    def _ranges(self, index: Index) -> _Ranges:
        return tuple(range(n)[cut] for n, cut in zip(self.info.shape, index, strict=True))

    def _look_up(self, index: Index, windows: list[tuple[_Ranges, Values]]) -> Values | None:
        wanted = self._ranges(index)
        for held, values in windows:
            cuts = [cut for cut in map(_place_within, wanted, held) if cut]
            if len(cuts) == len(wanted):
                return chunks.cut_from(values, tuple(cuts))
        return None


def lazy_of(array: Array) -> LazyArray | None:
    """Return what gives an array's chunks, where `info.lazy`."""
    return array.backing if isinstance(array.backing, LazyArray) else None


def _place_within(wanted: range, held: range) -> slice | None:
    step = held.step if len(wanted) == 1 else wanted.step
    if not wanted or wanted[0] not in held or wanted[-1] not in held or step % held.step:
        return None
    return slice(held.index(wanted[0]), held.index(wanted[-1]) + 1, step // held.step)


class StoredArray(LazyArray):
    """An array in a file or a store, which this process reads."""

    @property
    @abstractmethod
    def chunk_shape(self) -> tuple[int, ...] | None:
        """What the store reads at a time, if it has chunks."""

    @abstractmethod
    def _load(self, index: Index) -> Block: ...

    @cached_property
    def edges(self) -> Edges:
        shape = self.info.shape
        chunk = self.chunk_shape or (1,) * len(shape)
        counts = tuple(-(-length // side) for length, side in zip(shape, chunk, strict=True))
        group = block_shape(counts, max(READ_SIZE // math.prod(chunk), 1))
        axes = zip(shape, chunk, group, strict=True)
        return tuple((*range(0, length, side * many), length) for length, side, many in axes)

    def _fetch(self, index: Index) -> Values:
        dtype = self.dtype
        values = native(np.asarray(self._load(index), dtype if dtype.kind in "OSTU" else None))
        if values.dtype != dtype:
            raise ValueError(f"the store gave {values.dtype}, where its metadata says {dtype}")
        return values, None

    def _described(self, library: str) -> Description:
        badges = [Badge("lazy", "Its values stay in their store, and only what is shown is read.")]
        if self.chunk_shape:
            badges += [Badge(f"chunks {self.chunk_shape}", "The store reads this much at a time.")]
        shape = tuple(map(int, self.raw.shape))
        return Description.of(library, shape, self.dtype, lazy=True, badges=tuple(badges))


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
    windows = [
        Reduction(partial(chunks.patch, shape, index), operator.add, index) for index in keep
    ]
    found = yield from leaders[0].run(arrays, chunks.plan(edges, [*reductions, *windows]))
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
    return cast(T, request.answer)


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
