"""A pass as a graph: a task for each box, and a tree of tasks that merges their summaries."""

from __future__ import annotations

import uuid
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import dask.array
from dask.highlevelgraph import HighLevelGraph

from tensorlens.arrays.chunks import Job, Summaries, Values, merged
from tensorlens.core.work import UNWATCHED

FAN_IN = 8

# The checksum of each chunk that was computed, by the number of its side and the corner of its box.
Digests = dict[tuple[int, tuple[int, ...]], int]
Outcome = tuple[Summaries, Digests]


class Graph:
    def __init__(self, collections: Sequence[Any]) -> None:
        self._collections = collections
        self._token = uuid.uuid4().hex
        self._tasks: dict[Hashable, Any] = {}
        self._summaries: list[Hashable] = []

    def add(self, kind: str, task: Any) -> Hashable:
        key = (f"tensorlens-{kind}-{self._token}", len(self._tasks))
        self._tasks[key] = task
        return key

    def add_job(self, job: Job, sides: list[Hashable]) -> None:
        """Each side is the key of its values and of their chunk's checksum, if there is one."""
        self._summaries.append(self.add("summarise", (partial(_summarise, job), *sides)))

    def finished(self) -> tuple[Any, Hashable, list[Hashable]]:
        """Return the optimised graph, the key of its outcome, and keys that mark its progress."""
        level = self._summaries
        milestones = [] if UNWATCHED.get() else [self.add("done", (_done, key)) for key in level]
        while len(level) > 1:
            groups = (level[start : start + FAN_IN] for start in range(0, len(level), FAN_IN))
            level = [self.add("merge", (combined, *group)) for group in groups]
        graph = HighLevelGraph.from_collections(self._token, self._tasks, self._collections)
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
