"""Sharing many small jobs among copies of this process, where threads would queue for the GIL.

Forking is safe only in a process that is all ours, so nothing forks unless a host allows it.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

from tensorlens.core.threads import usable_cores

Key = TypeVar("Key")
Answer = TypeVar("Answer")

# Each holds a comparison's temporaries, and `diff` keeps within 300 MB.
MOST_PROCESSES = 4

_may_fork: ContextVar[bool] = ContextVar("may_fork", default=False)
# Whether other processes have the other cores.
IS_SHARING: ContextVar[bool] = ContextVar("is_sharing", default=False)


@contextmanager
def _setting(variable: ContextVar[bool], value: bool) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def forking_allowed() -> Iterator[None]:
    """Only on Linux. On macOS, numpy's BLAS does not survive a fork."""
    with _setting(_may_fork, hasattr(os, "memfd_create")):
        yield


def process_count() -> int:
    return usable_cores(MOST_PROCESSES) if _may_fork.get() and not IS_SHARING.get() else 1


def shares_of(costs: Mapping[Key, int], count: int) -> list[list[Key]]:
    """Deal out jobs, the dearest first, each to the share that has least so far."""
    shares: list[list[Key]] = [[] for _ in range(count)]
    loads = [0] * count
    for key in sorted(costs, key=costs.__getitem__, reverse=True):
        least = loads.index(min(loads))
        shares[least].append(key)
        loads[least] += costs[key]
    return shares


def in_processes(
    work: Callable[[list[Key]], dict[Key, Answer]], shares: list[list[Key]]
) -> dict[Key, Answer]:
    """Do the first share here. What a copy fails at in any way is left to the caller."""
    with ExitStack() as stack, _setting(IS_SHARING, True):
        answers = []
        for share in shares[1:]:
            with suppress(OSError):  # no process is to be had
                answers.append(stack.enter_context(_forked(work, share)))
        found = work(shares[0])
        for answer in answers:
            found |= answer()
    return found


@contextmanager
def _forked(
    work: Callable[[list[Key]], dict[Key, Answer]], share: list[Key]
) -> Iterator[Callable[[], dict[Key, Answer]]]:
    """The answer comes in a file in memory: through a pipe, the two would take turns."""
    with open(os.memfd_create("tensorlens"), "w+b") as file:
        with warnings.catch_warnings():
            # The only other thread draws progress, and the copy never writes to its stream.
            warnings.simplefilter("ignore")
            if not (child := os.fork()):
                try:
                    gc.disable()  # a collection would write to, and so copy, every page of objects
                    pickle.dump(work(share), file, pickle.HIGHEST_PROTOCOL)
                    file.flush()
                finally:
                    os._exit(0)
        running = [child]

        def wait() -> None:
            with suppress(ChildProcessError):  # SIGCHLD may be ignored
                os.waitpid(child, 0)
            running.clear()

        def answer() -> dict[Key, Answer]:
            wait()
            file.seek(0)
            try:
                return dict(pickle.load(file))
            except (EOFError, pickle.UnpicklingError):
                return {}

        try:
            yield answer
        finally:
            if running:
                with suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)
                wait()
