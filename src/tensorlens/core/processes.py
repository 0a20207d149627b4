"""Sharing many small jobs among copies of this process, where threads would queue for the GIL.

Forking is safe only in a process that is all ours, so nothing forks unless a host allows it.
"""

from __future__ import annotations

import copyreg
import gc
import itertools
import os
import pickle
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from tensorlens.core.threads import usable_cores

Key = TypeVar("Key")
Answer = TypeVar("Answer")

# Each holds a comparison's temporaries, and `diff` keeps within 300 MB.
MOST_PROCESSES = 4
# Jobs are dealt out in this many lots, each by one byte of a pipe that all processes read.
_TICKETS = 256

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


def in_processes(work: Callable[[Key], Answer], jobs: list[Key], count: int) -> dict[Key, Answer]:
    """Each process takes the next job when it is free, so list the dearest first.

    What a copy fails at in any way is left to the caller.
    """
    with ExitStack() as stack, _setting(IS_SHARING, True):
        try:
            tickets, dispenser = os.pipe()
        except OSError:
            return {}
        stack.callback(os.close, tickets)
        os.write(dispenser, bytes(range(_TICKETS)))
        os.close(dispenser)

        def answers() -> Iterator[tuple[Key, Answer]]:
            while ticket := os.read(tickets, 1):
                yield from ((job, work(job)) for job in jobs[ticket[0] :: _TICKETS])

        gc.freeze()  # a collection would write to, and so copy, every page of objects
        stack.callback(gc.unfreeze)
        theirs = []
        for _ in range(count - 1):
            with suppress(OSError):  # no process is to be had
                theirs.append(stack.enter_context(_forked(answers())))
        return dict(itertools.chain(answers(), *theirs))


@contextmanager
def _forked(answers: Iterator[Answer]) -> Iterator[Iterator[Answer]]:
    """They come in a file in memory: through a pipe, the two would take turns."""
    with open(os.memfd_create("tensorlens"), "w+b") as file:
        with warnings.catch_warnings():
            # The only other thread draws progress, and the copy never writes to its stream.
            warnings.simplefilter("ignore")
            if not (child := os.fork()):
                try:
                    pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
                    pickler.dispatch_table = copyreg.dispatch_table | {np.ndarray: _reduced}
                    for answer in answers:
                        pickler.dump(answer)
                    file.flush()
                finally:
                    os._exit(0)
        running = [child]

        def wait() -> None:
            with suppress(ChildProcessError):  # SIGCHLD may be ignored
                os.waitpid(child, 0)
            running.clear()

        def received() -> Iterator[Answer]:
            wait()
            file.seek(0)
            unpickler = pickle.Unpickler(file)
            with suppress(EOFError, pickle.UnpicklingError):
                while True:
                    yield unpickler.load()

        try:
            yield received()
        finally:
            if running:
                with suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)
                wait()


def _reduced(x: np.ndarray) -> Any:
    """An answer may have many arrays of one number, which numpy itself is slow to pickle."""
    if x.ndim or x.dtype.kind not in "biufc":
        return x.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    return np.ndarray, ((), x.dtype, bytearray(x.tobytes()))
