"""One watched run: who listens, and which steps are under way."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from tensorlens.arrays import registry
from tensorlens.operations.calls import Call, LayerCall, Listener
from tensorlens.operations.operators import Operator
from tensorlens.operations.plans import Plan, Watcher


def host_operator(name: str, shown_as: str = "") -> Operator:
    """Return numpy's operator, which is also what Python's own functions are redone by."""
    return registry.engine(registry.HOST_LIBRARY).operators.get(name, shown_as)


class _Thread(threading.local):
    tracer: Tracer | None = None
    # For runs that start on this thread: a second listener, and who is told where they raised.
    guest: Listener | None = None
    on_failure: Callable[[Any], None] | None = None


current = _Thread()


class Tracer:
    """The state of one watched run, on one thread."""

    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.host = registry.engine(registry.HOST_LIBRARY).watcher(self)
        self.watchers: list[Watcher] = []  # of the libraries with a hook of their own
        self.layers: list[LayerCall] = []
        # By the id of the frame that runs it: a frame has one step under way at most.
        self.under_way: dict[int, Plan] = {}
        # Types that unseen code has made from floats. Whatever comes out of them is unseen too.
        self.opaque_types: set[type] = set()
        self.own_packages: set[str] = set()  # installed packages to rewrite all the same
        self.paused = False
        self.needs_kernels = True  # False if a call may run unwatched to keep its exact result
        self._waiting = [name for name in registry.LIBRARIES if name != registry.HOST_LIBRARY]
        self._hooks = ExitStack()

    @contextmanager
    def watching(self) -> Iterator[None]:
        if current.tracer is not None:
            raise RuntimeError("tensorlens is already watching this code; audits cannot be nested.")
        current.tracer = self
        try:
            with self._hooks:
                self.attach_imported()
                yield
        finally:
            current.tracer = None
            self.under_way.clear()

    def attach_imported(self) -> None:
        """Attach each library's hook once the user has imported it."""
        for library in [name for name in self._waiting if sys.modules.get(name) is not None]:
            self._waiting.remove(library)
            if registry.backend(library).array_type:
                self.watchers.append(watcher := registry.engine(library).watcher(self))
                self._hooks.enter_context(watcher.attached())

    def watcher_of(self, values: Sequence[object]) -> Watcher | None:
        for watcher in self.watchers:
            if any(map(watcher.hears, values)):
                return watcher
        return None

    def recognise(self, result: Any) -> Any:
        for watcher in self.watchers:
            result = watcher.recognise(result)
        return result

    def before(self, call: Call) -> Any:
        if self.layers and not call.backward:
            call.layer = self.layers[-1].name
        return self.tell(self.listener.before, call)

    def after(self, call: Call, prepared: object, result: object) -> None:
        self.tell(self.listener.after, call, prepared, result)

    def report(self, call: Call, result: object) -> None:
        """Report a step that has already run and overwrote nothing."""
        self.after(call, self.before(call), result)

    def tell(self, hear: Callable[..., Any], *news: object) -> Any:
        """Call the listener, whose own array work is not part of the stream."""
        was_paused, self.paused = self.paused, True
        try:
            return hear(*news)
        finally:
            self.paused = was_paused

    def within_layer(self, layer: LayerCall, given: object, run: Callable[[], Any]) -> Any:
        """Run a layer's call, with its steps going by its name."""
        layer.is_outermost = not self.layers
        if self.layers:
            self.layers[-1].has_children = True
        self.tell(self.listener.layer_starts, layer, given)
        self.layers.append(layer)
        try:
            output = run()
        finally:
            self.layers.pop()
        self.tell(self.listener.layer_ends, layer, output)
        return output

    def begin(self, plan: Plan) -> None:
        if plan.call is not None:
            plan.call.written = plan.run
            plan.prepared = self.before(plan.call)

    def end(self, plan: Plan, result: Any) -> Any:
        if plan.handed_back is not None:
            result = plan.handed_back(result)
        if plan.call is not None:
            self.after(plan.call, plan.prepared, plan.result(result) if plan.result else result)
        return result

    def execute(self, plan: Plan) -> Any:
        """Run a step that has no frame of rewritten code to run in."""
        self.begin(plan)
        return self.end(plan, plan.run())
