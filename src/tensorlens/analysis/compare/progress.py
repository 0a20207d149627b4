"""How far a comparison has got, for a host that wants to show it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class _Meter:
    listener: Callable[[float, str], None]
    path: str = ""
    start: float = 0.0
    share: float = 1.0
    expected: int = 1
    read: int = 0


_meter: ContextVar[_Meter | None] = ContextVar("meter", default=None)


@contextmanager
def watched(listener: Callable[[float, str], None]) -> Iterator[None]:
    """Call `listener(fraction done, path)` before each block that a comparison reads."""
    token = _meter.set(_Meter(listener))
    try:
        yield
    finally:
        _meter.reset(token)


def begin_item(path: str, start: float, share: float) -> None:
    if meter := _meter.get():
        meter.path, meter.start, meter.share = path, start, share


def expect(values: int) -> None:
    """Say how many values the usual passes over a pair read. An explanation may take more."""
    if meter := _meter.get():
        meter.expected, meter.read = max(values, 1), 0


def advance(values: int) -> None:
    if meter := _meter.get():
        meter.listener(meter.start + meter.share * min(meter.read / meter.expected, 1), meter.path)
        meter.read += values
