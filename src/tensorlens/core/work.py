"""How long work tells how far it is.

Work reports to the current `Progress`, and a host listens. Work that a view must be able to stop
is a generator, which yields its fraction instead, and `finish` reports that in the same way.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar, cast

T = TypeVar("T")

# Yields the fraction done, and returns the answer.
Work: TypeAlias = Generator[float, None, T]

# Whether the caller only waits for the answer, so that work need not yield while it waits itself.
UNWATCHED: ContextVar[bool] = ContextVar("unwatched", default=False)


@dataclass(slots=True)
class Progress:
    """How far one stage has got. It takes up `share` of the whole work, from `start` on."""

    listener: Callable[[Progress], None] | None = None
    task: str = ""
    start: float = 0.0
    share: float = 1.0
    total: float = 0  # where it is unknown, as in an audit, `done` counts steps
    done: float = 0

    @property
    def fraction(self) -> float | None:
        return self.start + self.share * min(self.done / self.total, 1) if self.total else None

    def report(self, done: float, task: str = "") -> None:
        self.done, self.task = done, task or self.task
        if self.listener is not None:
            self.listener(self)

    def advance(self, amount: float) -> None:
        """Report what is done, before taking on `amount` more."""
        self.report(self.done)
        self.done += amount


_current: ContextVar[Progress | None] = ContextVar("progress", default=None)


def progress() -> Progress:
    return _current.get() or Progress()


@contextmanager
def stage(
    task: str = "",
    total: float = 0,
    start: float = 0.0,
    share: float = 1.0,
    listener: Callable[[Progress], None] | None = None,
) -> Iterator[Progress]:
    """Run a share of the current stage as one of its own, or with a `listener`, begin afresh."""
    outer = Progress(listener) if listener else progress()
    start, share = outer.start + outer.share * start, outer.share * share
    token = _current.set(inner := Progress(outer.listener, outer.task, start, share, total))
    try:
        if task:
            inner.report(0, task)
        yield inner
    finally:
        _current.reset(token)


def finish(work: Work[T]) -> T:
    token, own = UNWATCHED.set(True), replace(progress(), total=1)
    try:
        while True:
            own.report(next(work))
    except StopIteration as done:
        return cast(T, done.value)
    finally:
        UNWATCHED.reset(token)


def part(work: Work[T], start: float, stop: float) -> Work[T]:
    """Run work as the stretch from `start` to `stop` of some larger work."""
    try:
        while True:
            yield start + (stop - start) * next(work)
    except StopIteration as done:
        return cast(T, done.value)
    finally:
        work.close()
