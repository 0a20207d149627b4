"""Spread numpy's single-threaded loops over the cores, as torch spreads the run being audited."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np


def usable_cores(most: int) -> int:
    """Return the cores that this process may use, or OMP_NUM_THREADS if that is set."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal():
        cores = int(asked)
    else:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return min(cores or os.cpu_count() or 1, most)


Item = TypeVar("Item")
Found = TypeVar("Found")

# Below this many elements a thread gains nothing: torch's own are still spinning on the cores.
WORTH_SHARING = 1 << 22
# More would only wait for memory, and for the interpreter's lock.
WORKERS = usable_cores(4)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process: threads do not survive a fork."""
    return ThreadPoolExecutor(WORKERS, "tensorlens")


def shared_map(work: Callable[[Item], Found], items: Sequence[Item]) -> list[Found]:
    def run(share: Sequence[Item]) -> list[Found]:
        with np.errstate(all="ignore"):
            return list(map(work, share))

    step = -(-len(items) // WORKERS)
    pool = _pool(os.getpid())
    others = [pool.submit(run, items[at : at + step]) for at in range(step, len(items), step)]
    try:
        return run(items[:step]) + [found for each in others for found in each.result()]
    finally:
        for each in others:  # they read memory that the caller may be about to free
            each.exception()
