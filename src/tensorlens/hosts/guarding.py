"""The function that `tl.guard` returns."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from tensorlens.analysis.guard.incident import Guard
from tensorlens.hosts.tracking import auditing, is_being_compiled
from tensorlens.results.audit.guarded import audit_of
from tensorlens.tracing.run import call_as_watched
from tensorlens.tracing.tracer import current


def guarded(fn: Callable[..., Any]) -> Callable[..., Any]:
    kinds = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    if isinstance(fn, type) or any(is_kind(fn) for is_kind in kinds):
        raise TypeError(
            "guard needs a call that does one step and returns, not a class, a generator or a "
            "coroutine. Put the step in a function of its own, and guard that."
        )
    guard = Guard(fn, auditing)

    def call(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if is_being_compiled() or current.tracer is not None:  # an audit sees it all anyway
            return call_as_watched(fn, args, kwargs)
        result, incident = guard.call(args, kwargs)
        if incident is None:
            return result
        audit = audit_of(incident)
        error = FloatingPointError(audit.summary)
        vars(error).update(call=incident.call, audit=audit)
        raise error

    return functools.update_wrapper(call, fn, updated=())
