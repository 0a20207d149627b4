"""Run a callable or a notebook cell under a listener."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any

from tensorlens.tracing.operation import Listener
from tensorlens.tracing.probe import PLANNER
from tensorlens.tracing.sites import Author, author_of, installed_package, site_of, user_frame
from tensorlens.tracing.tracer import Tracer
from tensorlens.tracing.trees import leaves


def run_watched(listener: Listener, fn: Any, args: Any, kwargs: Any) -> tuple[Any, dict[int, Any]]:
    """Call `fn` once. Return its value, and by id the floats in it that go by another object."""
    tracer = Tracer(listener)
    file = getattr(getattr(fn, "__code__", None), "co_filename", "")
    if author_of(file) is Author.THIRD_PARTY:
        tracer.own_packages.add(installed_package(file) or "")
    site = site_of(user_frame(sys._getframe()))
    with watching(tracer):
        value = tracer.execute(PLANNER.call(tracer, site, fn, args, kwargs))
    floats = [each for each in leaves(value) if type(each) is float]
    return value, {id(each): tracer.recognise(each) for each in floats}


@contextmanager
def watching(tracer: Tracer) -> Iterator[None]:
    try:
        with tracer.watching():
            yield
    except BaseException as error:
        error.__traceback__ = without_own_frames(error.__traceback__)
        raise


def without_own_frames(traceback: TracebackType | None) -> TracebackType | None:
    """Drop tensorlens's frames from a traceback, unless the error arose in one of them."""
    entries = []
    while traceback is not None:
        entries.append(traceback)
        traceback = traceback.tb_next
    kept = None
    for entry in reversed(entries):
        ours = author_of(entry.tb_frame.f_code.co_filename) is Author.TENSORLENS
        if kept is None or not ours:
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return kept
