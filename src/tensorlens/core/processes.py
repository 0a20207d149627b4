"""Sharing many small jobs among copies of this process, where threads would queue for the GIL.

Forking is safe only in a process that is all ours, so nothing forks unless a host allows it.
"""

from __future__ import annotations

import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import BinaryIO, TypeVar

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
    """On macOS, numpy's BLAS does not survive a fork."""
    with _setting(_may_fork, sys.platform == "linux"):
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
        pipes = []
        for share in shares[1:]:
            with suppress(OSError):  # no process or pipe is to be had
                pipes.append(stack.enter_context(_forked(work, share)))
        found = work(shares[0])
        for pipe in pipes:
            with suppress(EOFError, pickle.UnpicklingError):
                found |= pickle.load(pipe)
    return found


@contextmanager
def _forked(work: Callable[[list[Key]], object], share: list[Key]) -> Iterator[BinaryIO]:
    reading, writing = os.pipe()
    with open(reading, "rb") as answers:
        with open(writing, "wb") as pipe, warnings.catch_warnings():
            # The only other thread draws progress, and the copy never writes to its stream.
            warnings.simplefilter("ignore")
            if not (child := os.fork()):
                try:
                    answers.close()  # or a copy whose parent has died would wait to write for ever
                    pipe.write(pickle.dumps(work(share), pickle.HIGHEST_PROTOCOL))
                    pipe.flush()
                finally:
                    os._exit(0)
        try:
            yield answers
        finally:
            with suppress(ProcessLookupError, ChildProcessError):  # SIGCHLD may be ignored
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
