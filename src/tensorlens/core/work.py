"""Long work as a generator, so that a view can show its progress and stop it between blocks."""

from __future__ import annotations

from collections.abc import Generator
from contextvars import ContextVar
from typing import TypeAlias, TypeVar

T = TypeVar("T")

# Yields the fraction done, and returns the answer.
Work: TypeAlias = Generator[float, None, T]

# Whether the caller only waits for the answer, so that work need not yield while it waits itself.
UNWATCHED: ContextVar[bool] = ContextVar("unwatched", default=False)


def finish(work: Work[T]) -> T:
    token = UNWATCHED.set(True)
    try:
        while True:
            next(work)
    except StopIteration as done:
        answer: T = done.value
        return answer
    finally:
        UNWATCHED.reset(token)


def part(work: Work[T], start: float, stop: float) -> Work[T]:
    """Run work as the stretch from `start` to `stop` of some larger work."""
    try:
        while True:
            yield start + (stop - start) * next(work)
    except StopIteration as done:
        answer: T = done.value
        return answer
    finally:
        work.close()
