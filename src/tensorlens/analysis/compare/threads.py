"""Sharing the blocks of one pass among threads, which numpy lets run side by side."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

import numpy as np

from tensorlens.core.cores import usable_cores

T = TypeVar("T")
S = TypeVar("S")

# Each holds up to 26 MB of a block's temporaries, and a comparison keeps within 64 MB.
MOST_THREADS = 2


def thread_count() -> int:
    return usable_cores(MOST_THREADS)


def share(
    items: Iterator[T],
    summarise: Callable[[T], S],
    absorb: Callable[[S], bool],
    threads: int,
) -> bool:
    """Return whether `absorb` accepted every summary. It gets them one at a time, in any order."""
    lock, stopped = threading.Lock(), threading.Event()

    def work() -> None:
        try:
            while not stopped.is_set():
                with lock:
                    item = next(items, None)
                if item is None:
                    return
                with np.errstate(all="ignore"):  # before numpy 2, each thread has its own
                    summary = summarise(item)
                    with lock:
                        if not absorb(summary):
                            stopped.set()
        except BaseException:
            stopped.set()
            raise

    with ThreadPoolExecutor(threads - 1) as pool:
        helpers = [pool.submit(copy_context().run, work) for _ in range(threads - 1)]
        work()
        for helper in helpers:
            helper.result()
    return not stopped.is_set()
