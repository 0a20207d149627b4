"""One watched run: who listens, and which steps are under way."""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from tensorlens.operations.calls import Call, LayerCall, Listener, Site

# Libraries with a hook of their own. Each is attached once the user has imported it.
_WATCHERS = {name: f"tensorlens.backends.{name}.watcher" for name in ("torch", "mxnet")}


@dataclass(slots=True)
class Plan:
    """How to run one step of rewritten code, and what to report about it."""

    run: Callable[[], Any]
    operation: Call | None = None
    prepared: Any = None
    # The operation's result, given the step's; by default the same.
    result: Callable[[Any], Any] | None = None
    # What the user's code gets, given the step's result: an equal object at most.
    handed_back: Callable[[Any], Any] | None = None
    # Python data that a library with its own hook is about to swallow.
    scalars: Sequence[Any] = ()
    literal: Any = None


class Watcher(Protocol):
    """The tracer of a library that has a hook of its own."""

    def attached(self) -> Any:
        """Return a context manager that installs the hook."""

    def is_array(self, value: Any) -> bool: ...

    def plan_call(self, site: Site, func: Any, args: Any, kwargs: Any) -> Plan | None:
        """Return a plan if `func` is the library's."""

    def plan_operator(self, run: Callable[[], Any], name: str, operands: Any) -> Plan: ...

    def recognise(self, number: float) -> float:
        """Return the equal float that the listener heard of, if there is one."""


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
        self.watchers: list[Watcher] = []
        self.layers: list[LayerCall] = []
        # By the id of the frame that runs it: a frame has one step under way at most.
        self.under_way: dict[int, Plan] = {}
        # Types that unseen code has made from floats. Whatever comes out of them is unseen too.
        self.opaque_types: set[type] = set()
        self.own_packages: set[str] = set()  # installed packages to rewrite all the same
        self.paused = False
        self.needs_kernels = True  # False if a call may run unwatched to keep its exact result
        self._waiting = dict(_WATCHERS)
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
        for library in [name for name in self._waiting if name in sys.modules]:
            watcher = importlib.import_module(self._waiting.pop(library)).Watcher(self)
            self._hooks.enter_context(watcher.attached())
            self.watchers.append(watcher)

    def watcher_of(self, values: Sequence[Any]) -> Watcher | None:
        for watcher in self.watchers:
            if any(map(watcher.is_array, values)):
                return watcher
        return None

    def recognise(self, result: Any) -> Any:
        for watcher in self.watchers:
            result = watcher.recognise(result)
        return result

    def before(self, operation: Call) -> Any:
        if self.layers and not operation.backward:
            operation.layer = self.layers[-1].name
        return self.tell(self.listener.before, operation)

    def after(self, operation: Call, prepared: Any, result: Any) -> None:
        self.tell(self.listener.after, operation, prepared, result)

    def report(self, operation: Call, result: Any) -> None:
        """Report a step that has already run and overwrote nothing."""
        self.after(operation, self.before(operation), result)

    def tell(self, hear: Callable[..., Any], *news: Any) -> Any:
        """Call the listener, whose own array work is not part of the stream."""
        was_paused, self.paused = self.paused, True
        try:
            return hear(*news)
        finally:
            self.paused = was_paused

    def within_layer(self, layer: LayerCall, given: Any, run: Callable[[], Any]) -> Any:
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
        if plan.operation is not None:
            plan.operation.call = plan.run
            plan.prepared = self.before(plan.operation)

    def end(self, plan: Plan, result: Any) -> Any:
        if plan.handed_back is not None:
            result = plan.handed_back(result)
        if plan.operation is not None:
            self.after(
                plan.operation, plan.prepared, plan.result(result) if plan.result else result
            )
        return result

    def execute(self, plan: Plan) -> Any:
        """Run a step that has no frame of rewritten code to run in."""
        self.begin(plan)
        return self.end(plan, plan.run())
