"""Run a callable or a notebook cell under a listener."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any

from tensorlens.arrays import registry
from tensorlens.core.faults import Unsupported, attempt, tolerate
from tensorlens.core.trees import members_of, walk
from tensorlens.core.undo import Shelter, Undoing
from tensorlens.operations.calls import Listener, Site
from tensorlens.tracing import choices
from tensorlens.tracing.failures import Failure, failure_of
from tensorlens.tracing.listeners import join
from tensorlens.tracing.probe import PLANNER
from tensorlens.tracing.sites import Author, author_of, installed_package, site_of, user_frame
from tensorlens.tracing.tracer import Tracer, active, current
from tensorlens.tracing.whole_calls import Parts, WholeCall, parts_of

MOST_SOURCE_STEPS = 20_000


def run_watched(
    tracer: Tracer, fn: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Any, dict[int, Any]]:
    """Call `fn` once. Return its value, and by id the floats in it that go by another object."""
    with Shelter(), Watching(tracer):
        value = call_watched(tracer, fn, args, kwargs, is_first=True)
    floats = [x.value for x in walk([("", value)], members_of) if type(x.value) is float]
    return value, {id(each): tracer.recognise(each) for each in floats}


def call_watched(
    tracer: Tracer, fn: Any, args: Sequence[Any], kwargs: dict[str, Any], is_first: bool = False
) -> Any:
    """Call `fn` within a run. It is rewritten even if it comes from an installed package."""
    file = getattr(getattr(fn, "__code__", None), "co_filename", "")
    package = installed_package(file) or ""
    if author_of(file) is Author.THIRD_PARTY and not registry.whole_library(package):
        tracer.own_packages.add(package)
    if is_first:
        admit(tracer, [fn, args, kwargs])
    site = site_of(user_frame(sys._getframe()))
    return tracer.execute(PLANNER.call(tracer, site, fn, args, kwargs))


def call_as_watched(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """For a wrapper of ours around the user's code, which a run under way must still see."""
    tracer = active()
    return call_watched(tracer, fn, args, kwargs) if tracer else fn(*args, **kwargs)


def watch_source(whole: WholeCall, site: Site, numbers: Sequence[object]) -> Parts:
    """Run a compiled function's Python source, from within a listener."""
    tracer, run = whole.tracer, whole.in_python(numbers)
    if run.func in tracer.too_long:
        raise Unsupported("its source takes too many steps")
    try:
        tracer.pause.is_on, tracer.fuel = False, MOST_SOURCE_STEPS
        result = attempt(tracer.execute, PLANNER.call(tracer, site, run, (), {}))
    finally:
        tracer.too_long.update([run.func] * ((tracer.fuel or 0) < 0))
        tracer.pause.is_on, tracer.fuel = True, None
    return parts_of(result, run)


def admit(tracer: Tracer, roots: Sequence[object]) -> None:
    """Before anything runs, all that is in reach is input."""
    for cls in tracer.tell(tracer.admit, roots):
        PLANNER.meet(tracer, cls)


class Watching(Undoing):
    """The span of a run, or of a guest's visit to the run under way.

    It needs a `Shelter` around it. As a `contextmanager` it would put the whole traceback back.
    """

    def __init__(
        self,
        tracer: Tracer,
        guest: Listener | None = None,
        on_failure: Callable[[Failure], None] | None = None,
    ) -> None:
        self.is_outermost = tracer is not current.tracer
        self.tracer = tracer
        self._guest = guest or current.guest
        self._on_failure = on_failure or current.on_failure
        self._listener = tracer.listener

    def __enter__(self) -> None:
        if self.is_outermost and current.tracer is not None:
            raise RuntimeError("tensorlens is already watching this code; audits cannot be nested.")
        super().__enter__()
        if self.is_outermost:
            self.tracer.attach()
        if self._guest is not None:
            join(self.tracer, self._guest)

    def __exit__(self, *exception: Any) -> None:
        try:
            if exception[1] is not None:
                self.raised(exception[1])
            elif self.is_outermost:
                for plan in list(self.tracer.under_way.values()):
                    choices.raised(self.tracer, plan)
        finally:
            super().__exit__()

    def undo(self) -> None:
        self.tracer.listener = self._listener
        if self.is_outermost:
            self.tracer.detach()

    def raised(self, error: BaseException) -> None:
        """Report where the run raised, and take tensorlens out of the traceback."""
        tracer = self.tracer
        if self._on_failure is not None and isinstance(error, Exception):
            try:
                if failure := tracer.tell(failure_of, tracer, error):
                    tracer.tell(self._on_failure, failure)
            except Exception as ours:  # the user's own error must come through in any case
                tolerate(ours)
        error.__traceback__ = without_own_frames(error.__traceback__)


def without_own_frames(traceback: TracebackType | None) -> TracebackType | None:
    """Drop tensorlens's frames from a traceback, unless the error arose in one of them."""
    entries = []
    while traceback is not None:
        entries.append(traceback)
        traceback = traceback.tb_next
    ours = [author_of(x.tb_frame.f_code.co_filename) is Author.TENSORLENS for x in entries]
    dropped = {at for at, is_ours in enumerate(ours[:-1]) if is_ours}
    for at in list(dropped):
        for direction in (-1, 1):
            near = at + direction
            while 0 < near < len(entries) and _is_plumbing(entries[near]):
                dropped.add(near)
                near += direction
    kept = None
    for at, entry in reversed(list(enumerate(entries))):
        if at not in dropped:
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return kept


def _is_plumbing(entry: TracebackType) -> bool:
    """Whether a library runs this frame only to get into its hook, or out of it."""
    module = entry.tb_frame.f_globals.get("__name__")
    return any(module in engine.plumbing for engine in registry.engines())
