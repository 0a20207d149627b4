"""Running a graph on the scheduler that the user has set up, with progress and a way to stop."""

from __future__ import annotations

import threading
import time
from collections.abc import Hashable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from typing import Any

import dask.array
import dask.base
import dask.local
import dask.threaded

from tensorlens.core.work import UNWATCHED, Work

POLL_SECONDS = 0.02


class Scheduler:
    def __init__(self) -> None:
        self._get = dask.base.get_scheduler(cls=dask.array.Array)
        owner = getattr(self._get, "__self__", None)
        self._client: Any = owner if hasattr(owner, "scatter") else None

    @property
    def shares_memory(self) -> bool:
        return self._get in (dask.threaded.get, dask.local.get_sync)

    def send(self, pieces: list[Any]) -> list[Any]:
        """Return graph entries for data in this process. A cluster's graph should hold no data."""
        if self._client and pieces:
            return list(self._client.scatter(pieces, hash=False))
        return [(_Constant(piece),) for piece in pieces]

    def run(self, graph: Any, root: Hashable, milestones: list[Hashable]) -> Work[Any]:
        """Return the value of `root`. Progress is the share of the milestones that are done."""
        if UNWATCHED.get():
            return self._get(graph, [root])[0]
        watch = self._on_cluster if self._client else self._in_background
        return (yield from watch(graph, root, milestones))

    def _on_cluster(self, graph: Any, root: Hashable, milestones: list[Hashable]) -> Work[Any]:
        result, *reached = futures = self._get(graph, [root, *milestones], sync=False)
        try:
            while not result.done():
                time.sleep(POLL_SECONDS)
                yield sum(future.done() for future in reached) / len(reached)
            return result.result()
        finally:
            # The scheduler drops the tasks that nobody wants any more, and keeps the user's own.
            for future in futures:
                future.release()

    def _in_background(self, graph: Any, root: Hashable, milestones: list[Hashable]) -> Work[Any]:
        left, stopped = set(milestones), threading.Event()

        def before_task(*_: object) -> None:
            if stopped.is_set():
                raise CancelledError

        def after_task(key: Hashable, *_: object) -> None:
            left.discard(key)

        hooks = [(None, None, before_task, after_task, None)]
        thread = ThreadPoolExecutor(1)
        result = thread.submit(self._get, graph, [root, *milestones], callbacks=hooks)
        try:
            while wait([result], POLL_SECONDS).not_done:
                yield 1 - len(left) / len(milestones)
            return result.result()[0]
        finally:
            stopped.set()
            thread.shutdown(wait=False)


class _Constant:
    """Hides a value from dask, which would search a tuple for keys and tasks."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __call__(self) -> Any:
        return self._value
