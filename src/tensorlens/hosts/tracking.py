"""Recording dtype history while the user's code runs."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from tensorlens.analysis.lineage.tracker import TRACKER
from tensorlens.arrays import type_name
from tensorlens.arrays.registry import imported
from tensorlens.core.undo import Shelter
from tensorlens.hosts.progress import showing_progress
from tensorlens.results.lineage.notes import explain
from tensorlens.tracing.listeners import accompanied
from tensorlens.tracing.run import Watching, call_watched
from tensorlens.tracing.sites import is_array_library
from tensorlens.tracing.tracer import Tracer, current

P = ParamSpec("P")
R = TypeVar("R")


def tracked(fn: Callable[P, R]) -> Callable[P, R]:
    if not callable(fn):
        raise TypeError(
            f"track takes a function or a model, not {type_name(fn)}. "
            "Write y = tl.track(fn)(x), and then tl.lineage(y)."
        )
    if isinstance(fn, type) and not is_array_library(fn.__module__):
        raise TypeError(
            f"track would turn the class {fn.__name__} into a function. "
            "Track an instance, or decorate a method such as forward."
        )

    imported()  # a compiler could not trace the loading of a backend

    def call(*args: P.args, **kwargs: P.kwargs) -> Any:
        __tracebackhide__ = True
        if is_being_compiled() or (current.tracer is not None and current.tracer.paused):
            return fn(*args, **kwargs)
        with Shelter(), (span := tracking()):
            return call_watched(span.tracer, fn, args, kwargs)

    def generator(*args: P.args, **kwargs: P.kwargs) -> Generator[object, object, object]:
        return (yield from _resumed(call(*args, **kwargs)))

    async def coroutine(*args: P.args, **kwargs: P.kwargs) -> object:
        return await _resumed(call(*args, **kwargs))

    async def async_generator(*args: P.args, **kwargs: P.kwargs) -> AsyncGenerator[object, object]:
        inner = call(*args, **kwargs)
        step = inner.asend(None)
        while True:
            try:
                item = await _resumed(step)
            except StopAsyncIteration:
                return
            try:
                step = inner.asend((yield item))
            except BaseException as error:
                step = inner.athrow(error)

    kinds: list[tuple[Callable[[object], bool], Any]] = [
        (inspect.isgeneratorfunction, generator),
        (inspect.iscoroutinefunction, coroutine),
        (inspect.isasyncgenfunction, async_generator),
    ]
    wrapper: Callable[P, R] = next((x for is_kind, x in kinds if is_kind(fn)), call)
    functools.update_wrapper(wrapper, fn, updated=())
    return wrapper


def tracking() -> Watching:
    """Record meanwhile: in a run of its own, or in the one under way."""
    if (tracer := current.tracer) is None:
        tracer = Tracer(TRACKER)
        tracer.needs_kernels = False
    return Watching(tracer, TRACKER, explain)


@contextmanager
def auditing(record: bool = False) -> Iterator[None]:
    """Show audits' progress and explain their errors. Record them if asked or if tracking."""
    with showing_progress(), accompanied(TRACKER, record, explain):
        yield


def is_being_compiled() -> bool:
    return any(backend.is_compiling() for backend in imported().values())


@types.coroutine
def _resumed(inner: Any) -> Generator[object, object, object]:
    """Drive a generator or a coroutine, recording while it runs and not while it waits."""
    resume, sent = inner.send, None
    while True:
        try:
            with Shelter(), tracking():
                # Not through a variable, which would keep the item alive while it waits.
                items = [resume(sent)]
        except StopIteration as done:
            return done.value
        try:
            resume, sent = inner.send, None
            sent = yield items.pop()
        except BaseException as error:
            resume, sent = inner.throw, error
