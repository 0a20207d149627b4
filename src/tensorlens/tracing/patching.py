"""Where a library has no hook, its entry points are replaced while any thread watches it.

That holds for the whole process. A thread that is not watched is passed on to the original.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial, wraps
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

    def install(self, tracer: Tracer, handlers: Handlers) -> None:
        tracer.undos.append(partial(self.send, tracer, {}))
        self.send(tracer, handlers)

    def send(self, tracer: Tracer, handlers: Handlers) -> None:
        """Send this tracer's calls to `handlers`; with none, to the originals."""
        with self._lock:
            self._handlers.pop(tracer, None)
            if handlers:
                self._handlers[tracer] = handlers
            for point in handlers.keys() - self._originals.keys():
                self._originals[point] = getattr(*point)
                setattr(*point, self._stand_in(point, self._originals[point]))
            if not self._handlers:
                for point, original in self._originals.items():
                    setattr(*point, original)
                self._originals.clear()

    def _stand_in(self, point: Point, original: Original) -> Original:
        is_bypassed, handlers = self._is_bypassed, self._handlers

        @wraps(original, updated=())
        def stand_in(*args: object, **kwargs: object) -> object:
            tracer = None if is_bypassed() else current.tracer
            if tracer is None or tracer.paused or point not in handlers.get(tracer, ()):
                return original(*args, **kwargs)
            return handlers[tracer][point](original, *args, **kwargs)

        return stand_in
