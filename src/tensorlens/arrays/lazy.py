"""Arrays whose values exist only once they are computed or loaded, a chunk at a time."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorlens.arrays.base import Array, Badge, Description
from tensorlens.arrays.blocks import Index, block_shape, shape_of
from tensorlens.arrays.chunks import (
    Edges,
    Job,
    Summaries,
    Values,
    box_of,
    cut_from,
    merged,
    values_of,
)
from tensorlens.core.dtypes import dtype_name, native
from tensorlens.core.work import Work

# Values that are read from a file at a time, unless one chunk has more.
READ_SIZE = 1 << 21

_Ranges = tuple[range, ...]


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

    def __init__(self, raw: Any, converted: str | None = None) -> None:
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
            total = merged(total, job.run([values_of(array, job.box) for array in arrays]))
        return total

    @abstractmethod
    def transformed(self, change: Callable[[Any], object]) -> Array | None:
        """Return what numpy code that moves elements makes of it, still lazy; None if it cannot."""

    @cached_property
    def dtype(self) -> np.dtype[Any]:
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

    def _slice(self, index: Index) -> NDArray[Any]:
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
                return cut_from(values, tuple(cuts))
        return None

    def _described(
        self, library: str, shape: tuple[int, ...], *badges: Badge, **facts: Any
    ) -> Description:
        name = dtype_name(self.dtype)
        return Description(
            library, shape, name, name, self.dtype.itemsize, lazy=True, badges=badges, **facts
        )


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
    def _load(self, index: Index) -> Any: ...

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

    def _badges(self) -> Iterator[Badge]:
        yield Badge("lazy", "Its values stay in their store, and only what is shown is read.")
        if self.chunk_shape:
            yield Badge(f"chunks {self.chunk_shape}", "The store reads this much at a time.")
