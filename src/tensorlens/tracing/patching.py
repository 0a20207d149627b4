"""MXNet has no hook, so its few entry points are replaced while any thread watches it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from tensorlens.tracing.tracer import Tracer, current

Point = tuple[Any, str]  # what holds a function, and its name there
Handlers = dict[Point, Callable[..., Any]]  # each is given the original, then the arguments

_handlers: dict[Tracer, Handlers] = {}
_originals: dict[Point, Any] = {}
_lock = threading.Lock()


def _stand_in(point: Point, original: Any) -> Any:
    @wraps(original, updated=())
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        tracer = current.tracer
        if tracer is None or tracer.paused or tracer not in _handlers:
            return original(*args, **kwargs)
        return _handlers[tracer][point](original, *args, **kwargs)

    return stand_in


@contextmanager
def intercepted(tracer: Tracer, handlers: Handlers) -> Iterator[None]:
    with _lock:
        for point in handlers.keys() - _originals.keys():
            _originals[point] = getattr(*point)
            setattr(*point, _stand_in(point, _originals[point]))
        _handlers[tracer] = handlers
    try:
        yield
    finally:
        with _lock:
            del _handlers[tracer]
            while _originals and not _handlers:
                point, original = _originals.popitem()
                setattr(*point, original)
