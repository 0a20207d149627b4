"""A second listener, which can run alone or join a run that another listener watches."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tensorlens.core.undo import Undoing
from tensorlens.operations.calls import Call, LayerCall, Listener
from tensorlens.tracing.tracer import Tracer, current


class Both:
    """Two listeners as one."""

    def __init__(self, first: Listener, second: Listener) -> None:
        self.first, self.second = first, second

    def before(self, call: Call) -> Any:
        return self.first.before(call), self.second.before(call)

    def after(self, call: Call, prepared: Any, result: Any) -> None:
        self.first.after(call, prepared[0], result)
        self.second.after(call, prepared[1], result)

    def gradient(self, leaf: Any, gradient: Any) -> None:
        self.first.gradient(leaf, gradient)
        self.second.gradient(leaf, gradient)

    def program_ran(self, program: Call, results: list[Any], steps: int) -> None:
        self.first.program_ran(program, results, steps)
        self.second.program_ran(program, results, steps)

    def layer_starts(self, call: LayerCall, args: Any) -> None:
        self.first.layer_starts(call, args)
        self.second.layer_starts(call, args)

    def layer_ends(self, call: LayerCall, output: Any) -> None:
        self.first.layer_ends(call, output)
        self.second.layer_ends(call, output)


def join(tracer: Tracer, guest: Listener) -> None:
    """Let `guest` hear a run that is under way, unless it does already."""
    host = tracer.listener
    if host is not guest and not (isinstance(host, Both) and host.second is guest):
        tracer.listener = Both(host, guest)


@contextmanager
def accompanied(
    guest: Listener, invited: bool, on_failure: Callable[[Any], None]
) -> Iterator[None]:
    """Give the runs that start meanwhile a failure handler, and the guest if it is `invited`.

    A run that the guest was hearing alone steps aside, and the guest follows into the new ones.
    """
    outer, before = current.tracer, (current.guest, current.on_failure)
    was_suspended = outer is not None and outer.is_suspended

    def restore() -> None:
        current.tracer, (current.guest, current.on_failure) = outer, before
        if outer is not None:
            outer.is_suspended = was_suspended

    with Undoing(restore):
        if outer is not None and outer.listener is guest:
            outer.is_suspended, current.tracer, invited = True, None, True
        current.guest, current.on_failure = guest if invited else None, on_failure
        yield
