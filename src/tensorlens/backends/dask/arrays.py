"""dask arrays. Their chunks are read where the scheduler computes them."""

from __future__ import annotations

import itertools
import math
import uuid
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import dask.array
import numpy as np

from tensorlens.arrays import UNKNOWN, Array, Badge, Block, Description
from tensorlens.arrays.blocks import Index, extent, relative
from tensorlens.arrays.chunks import Edges, Job, Summaries, Values, box_of, values_of
from tensorlens.arrays.lazy import LazyArray, Unsteady, scan
from tensorlens.backends.dask.graphs import Claim, Outcome, Scheduler, Task, combined, graph_of
from tensorlens.core.work import Work, finish, part

# Bytes of an array in this process that are copied or sent to the workers at a time.
ROUND_BYTES = 64 << 20

_UNKNOWN_SIZES = (
    "Its chunk sizes are unknown, so no value has a known position. x.compute_chunk_sizes() finds "
    "them, by computing every chunk."
)


class DaskArray(LazyArray):
    """It notices when a chunk that it has seen gives other values, and raises `Unsteady`."""

    scheduled = True

    def __init__(self, raw: dask.array.Array, converted: str | None = None) -> None:
        super().__init__(raw, converted)
        self._digests: dict[tuple[int, ...], int] = {}

    def describe(self) -> Description:
        x = self.raw
        shape = tuple(UNKNOWN if math.isnan(length) else int(length) for length in x.shape)
        is_known = not any(length is UNKNOWN for length in shape)
        largest = tuple(
            UNKNOWN if length is UNKNOWN else int(max(sizes))
            for length, sizes in zip(shape, x.chunks, strict=True)
        )
        # The name changes with each assignment to the array, and so does the fingerprint with it.
        lazy = f"Its values are computed on request, by the dask graph {str(x.name)[-200:]}."
        chunks = f"dask computes it in {x.npartitions:,} such pieces, or smaller ones."
        return Description.of(
            "dask",
            shape,
            self.dtype,
            lazy=True,
            badges=(Badge("lazy", lazy), Badge(f"chunks {largest} × {x.npartitions:,}", chunks)),  # noqa: RUF001
            masked=isinstance(x._meta, np.ma.MaskedArray),
            unreadable=None if is_known else _UNKNOWN_SIZES,
        )

    @cached_property
    def _graph(self) -> dask.array.Array:
        """The array as it was when first read: an assignment replaces the graph of the original."""
        x = self.raw
        return dask.array.Array(x.dask, x.name, x.chunks, meta=x._meta)

    @cached_property
    def edges(self) -> Edges:
        return tuple((0, *itertools.accumulate(map(int, sizes))) for sizes in self._graph.chunks)

    def transformed(self, change: Callable[[Block], Block]) -> Array:
        return DaskArray(change(self._graph))

    def _fetch(self, index: Index) -> Values:
        finish(scan([self], [], [index]))
        return self._kept.pop()[1]

    def run(self, arrays: Sequence[Array], jobs: list[Job]) -> Work[Summaries]:
        if self.is_held:
            return (yield from super().run(arrays, jobs))
        tasks = {
            side: array.backing
            for side, array in enumerate(arrays)
            if isinstance(array.backing, DaskArray) and not array.backing.is_held
        }
        local = {side: array for side, array in enumerate(arrays) if side not in tasks}
        scheduler, done = Scheduler(), 0
        copied = [a for a in local.values() if not (scheduler.shares_memory and a.is_plain)]
        total: Outcome = {}, {}
        for batch in _rounds(jobs, sum(array.info.itemsize for array in copied)):
            work = _run_round(scheduler, tasks, local, batch)
            outcome = yield from part(work, done / len(jobs), (done + len(batch)) / len(jobs))
            total, done = combined(total, outcome), done + len(batch)
        for (side, corner), digest in total[1].items():
            cell = tasks[side]._cell_at(corner)
            if tasks[side]._digests.setdefault(cell, digest) != digest:
                raise Unsteady(tasks[side], cell)
        return total[0]

    def _cell_at(self, position: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(bisect_right(e, i) - 1 for e, i in zip(self.edges, position, strict=True))

    def _task(self, box: Index) -> Task:
        """Return the task that cuts a box from its chunk."""
        cell = self._cell_at(tuple(cut.start for cut in box))
        chunk = box_of(self.edges, cell)
        claim = Claim(cell, extent(chunk), self.dtype, self.info.masked)
        return partial(claim.cut, relative(box, chunk)), (self._graph.name, *cell)


def _rounds(jobs: list[Job], itemsize: int) -> Iterator[list[Job]]:
    batch: list[Job] = []
    size = 0
    for job in jobs:
        batch.append(job)
        size += itemsize * math.prod(extent(job.box))
        if size >= ROUND_BYTES or job is jobs[-1]:
            yield batch
            batch, size = [], 0


def _run_round(
    scheduler: Scheduler, tasks: dict[int, DaskArray], local: dict[int, Array], jobs: list[Job]
) -> Work[Outcome]:
    arrays = [array._graph for array in tasks.values()]
    sides = {side: [array._task(job.box) for job in jobs] for side, array in tasks.items()}
    for side, array in local.items():
        sides[side] = scheduler.send([(values_of(array, job.box), None) for job in jobs])
    # This frame holds the futures of what was sent, which the cluster would otherwise drop.
    return (yield from scheduler.run(*graph_of(arrays, jobs, [sides[x] for x in sorted(sides)])))


def as_dask(array: LazyArray) -> DaskArray:
    """Return a dask array whose tasks read their own chunks from a store."""
    name, fresh = f"tensorlens-load-{uuid.uuid4().hex}", type(array)(array.raw)
    chunks = tuple(tuple(np.diff(along).tolist()) for along in array.edges)

    def load(box: Index) -> np.ndarray:
        return fresh._fetch(box)[0]

    tasks = {
        (name, *cell): (partial(load, box_of(array.edges, cell)),)
        for cell in np.ndindex(*map(len, chunks))
    }
    return DaskArray(dask.array.Array(tasks, name, chunks, array.dtype))
