"""A pass as a graph, run on the user's scheduler.

A task checks each chunk against the metadata, one summarises each box, and a tree merges those.
"""

from __future__ import annotations

import threading
import time
import uuid
import zlib
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import dask.array
import dask.base
import dask.local
import dask.threaded
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from tensorlens.arrays import adapt, find
from tensorlens.arrays.blocks import HOST_BLOCK, Index, block_indices, whole
from tensorlens.arrays.chunks import Job, Summaries, Values, cut_from, merged, values_of
from tensorlens.arrays.host import piece_of
from tensorlens.core.work import UNWATCHED, Work

FAN_IN = 8
Key = tuple[str, int]
Task = object  # a tuple of a function and its arguments, or a future

# The checksum of each chunk that was computed, by the number of its side and the corner of its box.
Digests = dict[tuple[int, tuple[int, ...]], int]
Outcome = tuple[Summaries, Digests]
POLL_SECONDS = 0.02
_LITERALS = (str, bytes, int, float, complex, bool, type(None))


def graph_of(
    arrays: Sequence[dask.array.Array], jobs: list[Job], sides: list[list[Task]]
) -> tuple[HighLevelGraph, Key, list[Key]]:
    """Return the optimised graph, the key of its outcome, and keys that mark its progress.

    Each side has a task for each job, which gives its values and any checksum of their chunk.
    """
    token = uuid.uuid4().hex
    tasks: dict[Key, Task] = {}

    def add(kind: str, task: Task) -> Key:
        key = (f"tensorlens-{kind}-{token}", len(tasks))
        tasks[key] = task
        return key

    level = [
        add("summarise", (partial(_summarise, job), *(add("cut", cut) for cut in cuts)))
        for job, *cuts in zip(jobs, *sides, strict=True)
    ]
    milestones = [] if UNWATCHED.get() else [add("done", (_done, key)) for key in level]
    while len(level) > 1:
        groups = (level[start : start + FAN_IN] for start in range(0, len(level), FAN_IN))
        level = [add("merge", (combined, *group)) for group in groups]
    graph = HighLevelGraph.from_collections(token, tasks, arrays)
    return dask.array.Array.__dask_optimize__(graph, level + milestones), level[0], milestones


def _summarise(job: Job, *sides: tuple[Values, int | None]) -> Outcome:
    corner = tuple(cut.start for cut in job.box)
    digests = {(side, corner): each for side, (_, each) in enumerate(sides) if each is not None}
    return job.run([values for values, _ in sides]), digests


def combined(*outcomes: Outcome) -> Outcome:
    digests = {place: digest for _, some in outcomes for place, digest in some.items()}
    return merged(*(summaries for summaries, _ in outcomes)), digests


def _done(_: Outcome) -> None:
    """A future of a summary would keep it in a worker's memory."""


class Scheduler:
    def __init__(self) -> None:
        self._get = dask.base.get_scheduler(cls=dask.array.Array)
        owner = getattr(self._get, "__self__", None)
        self._client: Any = owner if hasattr(owner, "scatter") else None

    @property
    def shares_memory(self) -> bool:
        return self._get in (dask.threaded.get, dask.local.get_sync)

    def send(self, pieces: list[object]) -> list[Task]:
        """Return graph entries for data in this process. A cluster's graph should hold no data."""
        if self._client and pieces:
            return list(self._client.scatter(pieces, hash=False))
        # In a partial, since dask would search a tuple for keys and tasks.
        return [(partial(lambda same: same, piece),) for piece in pieces]

    def run(self, graph: object, root: Key, milestones: list[Key]) -> Work[Outcome]:
        """Return the value of `root`. Progress is the share of the milestones that are done."""
        if UNWATCHED.get():
            return cast(Outcome, self._get(graph, [root])[0])
        watch = self._on_cluster if self._client else self._in_background
        return (yield from watch(graph, root, milestones))

    def _on_cluster(self, graph: object, root: Key, milestones: list[Key]) -> Work[Outcome]:
        result, *reached = futures = self._get(graph, [root, *milestones], sync=False)
        try:
            while not result.done():
                time.sleep(POLL_SECONDS)
                yield sum(future.done() for future in reached) / len(reached)
            return cast(Outcome, result.result())
        finally:
            # The scheduler drops the tasks that nobody wants any more, and keeps the user's own.
            for future in futures:
                future.release()

    def _in_background(self, graph: object, root: Key, milestones: list[Key]) -> Work[Outcome]:
        left, stopped = set(milestones), threading.Event()

        def before_task(*_: object) -> None:
            if stopped.is_set():
                raise CancelledError

        def after_task(key: Key, *_: object) -> None:
            left.discard(key)

        hooks = [(None, None, before_task, after_task, None)]
        thread = ThreadPoolExecutor(1)
        result = thread.submit(self._get, graph, [root, *milestones], callbacks=hooks)
        try:
            while wait([result], POLL_SECONDS).not_done:
                yield 1 - len(left) / len(milestones)
            return cast(Outcome, result.result()[0])
        finally:
            stopped.set()
            thread.shutdown(wait=False)


@dataclass(frozen=True)
class Claim:
    """What the metadata says of one chunk. dask itself checks none of it."""

    cell: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    masked: bool

    def cut(self, index: Index, chunk: object) -> tuple[Values, int | None]:
        """Return a part of the chunk and, with the part at its corner, the checksum of it all."""
        values = self._checked(chunk)
        digest = None if any(cut.start for cut in index) else _digest(values)
        return cut_from(values, index, copy=index != whole(self.shape)), digest

    def _checked(self, chunk: object) -> Values:
        if chunk is np.ma.masked:  # a float64, whatever it stands for
            chunk = np.ma.MaskedArray(np.zeros((), self.dtype), True)
        elif self.dtype.kind == "O" and not self.shape and not isinstance(chunk, np.ndarray):
            chunk, item = np.empty((), object), chunk
            chunk[()] = item
        array = find(chunk) or adapt(np.asarray(chunk))
        if array.info.shape != self.shape:
            raise self._error(f"has the shape {array.info.shape}", self.shape, "chunks=")
        data, mask = values_of(array, whole(self.shape))
        if data.dtype != self.dtype:
            is_text = data.dtype.kind == self.dtype.kind and data.dtype.kind in "SU"
            if not (is_text and data.itemsize < self.dtype.itemsize):
                raise self._error(f"is {data.dtype}", self.dtype, "dtype=")
            data = data.astype(self.dtype)
        if self.masked:
            return data, np.zeros(self.shape, bool) if mask is None else mask
        if mask is not None and mask.any():
            raise self._error("has masked values", "a plain array", "meta=")
        return data, None

    def _error(self, found: str, claimed: object, option: str) -> ValueError:
        return ValueError(
            f"chunk {self.cell} of the dask array {found}, where its metadata says {claimed}. "
            f"Correct the {option} of the call that made it, such as map_blocks or from_delayed."
        )


def _digest(values: Values) -> int:
    data, mask = values
    digest = 0 if mask is None else zlib.crc32(mask.tobytes())
    for index in block_indices(data.shape, HOST_BLOCK):
        block = piece_of(data, index)
        digest = _of_block(block if mask is None else block[~mask[index]], digest)
    return digest


def _of_block(x: np.ndarray, digest: int) -> int:
    """Leave out what may differ between equal values: padding, and the addresses of objects."""
    if x.dtype.names:
        for name in x.dtype.names:
            digest = _of_block(x[name], digest)
        return digest
    if x.dtype.kind in "OT":
        items = [item if type(item) in _LITERALS else type(item) for item in x.ravel().tolist()]
        # Python refuses to write very long integers in decimal.
        shown = [hex(item) if type(item) is int else item for item in items]
        return zlib.crc32(ascii(shown).encode(), digest)
    if x.dtype.type in (np.longdouble, np.clongdouble):
        with np.errstate(all="ignore"):
            fraction, exponent = np.frexp([x.real, x.imag])
            high = fraction.astype(float)
            x = np.array([high, (fraction - high).astype(float), exponent])
    return zlib.crc32(x.tobytes(), digest)
