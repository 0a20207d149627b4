"""Where a library has no hook, its entry points are replaced while any thread watches it.

That holds for the whole process. A thread that is not watched is passed on to the original.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from tensorlens.tracing.tracer import Tracer, current

Original = Callable[..., Any]
Point = tuple[object, str]  # what holds a function, and its name there
Handlers = dict[Point, Original]  # each is given the original, then the arguments


class Patches:
    """One library's. While `is_bypassed()`, a stand-in looks at no state of ours."""

    def __init__(self, is_bypassed: Callable[[], bool] = lambda: False) -> None:
        self._is_bypassed = is_bypassed
        self._handlers: dict[Tracer, Handlers] = {}
        self._originals: dict[Point, Original] = {}
        self._lock = threading.Lock()

    @contextmanager
    def sent_to(self, tracer: Tracer, handlers: Handlers) -> Iterator[None]:
        """Send this tracer's calls to `handlers` for a while; with none, to the originals."""
        previous = self._set(tracer, handlers)
        try:
            yield
        finally:
            self._set(tracer, previous)

    def _set(self, tracer: Tracer, handlers: Handlers) -> Handlers:
        with self._lock:
            previous = self._handlers.pop(tracer, {})
            if handlers:
                self._handlers[tracer] = handlers
            for point in handlers.keys() - self._originals.keys():
                self._originals[point] = getattr(*point)
                setattr(*point, self._stand_in(point, self._originals[point]))
            while self._originals and not self._handlers:
                point, original = self._originals.popitem()
                setattr(*point, original)
        return previous

    def _stand_in(self, point: Point, original: Original) -> Original:
        is_bypassed, handlers = self._is_bypassed, self._handlers

        @wraps(original, updated=())
        def stand_in(*args: object, **kwargs: object) -> object:
            tracer = None if is_bypassed() else current.tracer
            if tracer is None or tracer.paused or tracer not in handlers:
                return original(*args, **kwargs)
            return handlers[tracer][point](original, *args, **kwargs)

        return stand_in
