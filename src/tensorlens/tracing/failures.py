"""The step at which watched code raised, read off the traceback."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FrameType, TracebackType
from typing import Any

from tensorlens.operations.calls import Call, Role, Site
from tensorlens.tracing.sites import Author, author_of, is_generated
from tensorlens.tracing.tracer import Tracer


@dataclass(frozen=True)
class Failure:
    error: BaseException
    name: str
    args: Sequence[Any]
    kwargs: dict[str, Any]
    again: Callable[..., Any] | None  # the step as a function, if it is safe to run on copies
    entries: list[TracebackType]  # the user's own frames, outermost first
    forward: Site | None = None  # the line that a failed backward step undoes
    layer: Failure | None = None  # the call of the library's own layer that it is a step of


def failure_of(tracer: Tracer, error: BaseException) -> Failure | None:
    """Return the innermost step that was heard of: a kernel, else a layer or the user's call."""
    entries, found, in_kernel = [], None, False
    layer: _Step | None = None
    entry = error.__traceback__
    while entry is not None:
        frame = entry.tb_frame
        author = author_of(frame.f_code.co_filename)
        if author is Author.USER and not in_kernel and not is_generated(frame):
            entries.append(entry)
            found, layer = _users_step(tracer, frame), None
        elif author is Author.TENSORLENS:
            kernel = _kernels_step(frame)
            called = None if kernel else _layers_step(frame)
            found, layer = kernel or called or found, called or layer
            # An array subclass's own dispatch is the user's code, and still part of the kernel.
            in_kernel = kernel is not None or (in_kernel and called is None)
        entry = entry.tb_next
    outer = Failure(error, *layer[:4], entries) if layer and layer is not found else None
    return found and Failure(error, *found[:4], entries, found[4], outer)


_Step = tuple[str, Sequence[Any], dict[str, Any], Callable[..., Any] | None, Site | None]


def _users_step(tracer: Tracer, frame: FrameType) -> _Step | None:
    plan = tracer.under_way.get(id(frame))
    if plan is None:
        return None
    run = plan.run
    owner = getattr(run.func, "__self__", None)
    is_method = getattr(owner, "shape", None) is not None and not callable(owner)
    is_pure = plan.call is not None and plan.call.role is Role.PURE
    name = getattr(run.func, "__name__", type(run.func).__name__)
    args = (owner, *run.args) if is_method else run.args
    return name, args, run.keywords, run.func if is_pure and not is_method else None, None


def _variable(frame: FrameType, name: str) -> Any:
    """A watcher keeps the step under way in a variable named `call`, or a layer's `record`."""
    code = frame.f_code
    return frame.f_locals.get(name) if name in code.co_varnames + code.co_cellvars else None


def _kernels_step(frame: FrameType) -> _Step | None:
    if not isinstance(step := _variable(frame, "call"), Call):
        return None
    again = step.func if step.role is Role.PURE else None
    return step.operator.name, step.args, step.kwargs, again, step.site if step.backward else None


def _layers_step(frame: FrameType) -> _Step | None:
    if (layer := _variable(frame, "record")) is None or "args" not in (found := frame.f_locals):
        return None
    return layer.kind, (*found["args"], *layer.weights().values()), found["kwargs"], None, None
