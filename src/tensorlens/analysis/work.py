"""Long work as a generator, so that a view can show its progress and stop it between blocks."""

from __future__ import annotations

from collections.abc import Generator
from typing import TypeAlias, TypeVar

T = TypeVar("T")

# Yields the fraction done, and returns the answer.
Work: TypeAlias = Generator[float, None, T]


def finish(work: Work[T]) -> T:
    try:
        while True:
            next(work)
    except StopIteration as done:
        answer: T = done.value
        return answer


def part(work: Work[T], start: float, stop: float) -> Work[T]:
    """Run work as the stretch from `start` to `stop` of some larger work."""
    try:
        while True:
            yield start + (stop - start) * next(work)
    except StopIteration as done:
        answer: T = done.value
        return answer
