"""One watched run: who listens, and which steps are under way."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from types import CodeType, FunctionType, MethodType
from typing import Any, Protocol
from weakref import ref

import numpy as np

from tensorlens.arrays import registry
from tensorlens.core.faults import Unsupported
from tensorlens.core.undo import Undo, pending, unwind
from tensorlens.operations.calls import Call, LayerCall, Listener, Site
from tensorlens.operations.operators import Operator
from tensorlens.operations.plans import Plan, Watcher
from tensorlens.tracing import methods
from tensorlens.tracing.reach import SAMPLE, peek, within
from tensorlens.tracing.sites import Author, author_of, author_of_class, installed_package

MOST_OBJECTS = 200_000


def host_operator(name: str, shown_as: str = "") -> Operator:
    """Return numpy's operator, which is also what Python's own functions are redone by."""
    return registry.engine(registry.HOST_LIBRARY).operators.get(name, shown_as)


class _Thread(threading.local):
    tracer: Tracer | None = None
    # For runs that start on this thread: a second listener, and who is told where they raised.
    guest: Listener | None = None
    on_failure: Callable[[Any], None] | None = None


current = _Thread()


class _Pause(threading.local):
    is_on = False


def _suspend() -> None:
    if current.tracer is not None:
        current.tracer.is_suspended = True


if hasattr(os, "register_at_fork"):  # nothing that a worker process finds could come back
    os.register_at_fork(after_in_child=_suspend)


def active() -> Tracer | None:
    tracer = current.tracer
    return None if tracer is None or tracer.pause.is_on or tracer.is_suspended else tracer


class Ledger(Protocol):
    """Where an audit keeps the values that it knows."""

    has_doubtful_scalars: bool

    @property
    def constant(self) -> Callable[[object], object]:
        """What gives None, unless it is given a Python float that is an input."""

    def admit(self, number: object) -> None:
        """Take a float or an array for an input, unless it is known."""

    def is_computed(self, number: object) -> bool:
        """Whether a step has made this float, or it is among the run's data."""

    def is_new(self, number: object) -> bool:
        """Whether this is a float, or an array of them, that has not been met."""

    def has_met(self, array: object) -> bool:
        """Whether it knows this array's buffer."""

    def is_doubtful(self, scalar: object) -> bool:
        """Whether it is ruined or unchecked, or its twin may be wrong."""

    def differ(self, a: object, b: object) -> bool:
        """Whether two equal scalars have different twins."""


class Ran:
    """The user's functions that have run, each with its instance if it is a method. All weakly."""

    def __init__(self) -> None:
        self._functions: dict[int, ref[FunctionType]] = {}
        self._owners: dict[int, ref[object]] = {}

    def note(self, function: Any, owner: object = None) -> None:
        if owner is None:
            self._functions[id(function)] = ref(function)
        elif type(owner).__weakrefoffset__:
            self._owners[id(function)] = ref(owner)

    def alive(self) -> list[tuple[FunctionType, object]]:
        found = ((x(), self._owners.get(key)) for key, x in self._functions.items())
        return [(function, owner and owner()) for function, owner in found if function]


class Tracer:
    """The state of one watched run. A library may run a part of it on threads of its own."""

    def __init__(self, listener: Listener, ledger: Ledger | None = None) -> None:
        self.listener, self.ledger = listener, ledger
        self.host = registry.engine(registry.HOST_LIBRARY).watcher(self)
        self.watchers: list[Watcher] = []  # of the libraries with a hook of their own
        self.hooked: dict[object, Watcher] = {}  # by the types of an operator's operands
        self.layers: list[LayerCall] = []
        # By the id of the frame that runs it: a frame has one step under way at most.
        self.under_way: dict[int, Plan] = {}
        self.classes: dict[int, type] = {}  # those that have been met, by id
        self.tainted: set[object] = set()  # families of objects that unseen code has computed with
        self.lost_sight_of: set[object] = set()  # those of them that may hold unknown floats
        self.fuel: int | None = None  # steps left, while a compiled function's source runs
        self.too_long: set[object] = set()  # the sources that have run out of it
        self.writers: set[Site] = set()  # where numbers may have gone into text, bytes or a file
        self.written: deque[object] = deque(maxlen=SAMPLE)  # the latest floats that did
        self.texts: dict[int, object] = {}  # literal or there before, by id
        self.consoles = sys.stdout, sys.stderr
        self.started = time.time()
        self._codes: dict[int, CodeType] = {}  # whose literals and globals have been admitted
        self.ran = Ran()
        self.own_packages: set[str] = set()  # installed packages to rewrite all the same
        self._author_of_class = cache(author_of_class)
        self.is_suspended = False  # on every thread
        self.pause = _Pause()  # on one, whose work is for now not the user's
        self.lock = threading.RLock()  # a listener hears one thread at a time
        self.needs_kernels = True  # False if a call may run unwatched to keep its exact result
        self._waiting = [name for name in registry.LIBRARIES if name != registry.HOST_LIBRARY]
        self.undos: list[Undo] = []  # of what lasts as long as the run

    @property
    def paused(self) -> bool:
        return self.pause.is_on or self.is_suspended

    def attach(self) -> None:
        current.tracer = self
        self.undos.append(self.forget_classes)
        self.attach_imported()

    def detach(self) -> None:
        unwind(self.undos)
        if current.tracer is self:
            current.tracer = None
        self.under_way.clear()

    def attach_imported(self) -> None:
        """Attach each library's hook once the user has imported it."""
        for library in [name for name in self._waiting if sys.modules.get(name) is not None]:
            self._waiting.remove(library)
            if (backend := registry.backend(library)).array_type or backend.runs_programs:
                self.watchers.append(watcher := registry.engine(library).watcher(self))
                watcher.attach()

    def forget_classes(self) -> None:
        methods.swap_back(self)
        self.classes.clear()

    def is_users(self, item: Any) -> bool:
        """Whether this is the user's function, a wrapper of one, their class or its instance."""
        for _ in range(8):
            item = item.__func__ if type(item) is MethodType else item
            if type(item) not in (FunctionType, CodeType):
                module = str((item if registry.is_a(item, type) else type(item)).__module__)
                is_own = module.partition(".")[0] in self.own_packages
                return is_own or self._author_of_class(module) is Author.USER
            file = (item if type(item) is CodeType else item.__code__).co_filename
            if author_of(file) is Author.USER or installed_package(file) in self.own_packages:
                return True
            item = getattr(item, "__dict__", {}).get("__wrapped__")
        return False

    def admit(self, roots: Sequence[object], is_text_too: bool = True) -> list[type]:
        """Take all that is in reach of these objects for input. Return the classes among it."""
        if self.ledger is None:
            return []
        classes = []
        for item in within(roots, self.is_users, MOST_OBJECTS):
            if type(item) is CodeType:
                self._codes[id(item)] = item
            elif type(item) in (str, bytes):
                self.texts |= {id(item): item} if is_text_too else {}
            elif registry.is_a(item, type):
                classes.append(item)
            elif type(item) is not int:
                self.ledger.admit(item)
        return classes

    def admit_code(self, function: FunctionType, own: CodeType, watched: CodeType | None) -> None:
        """Admit a function's literals, and its globals if it was out of reach at the start."""
        if self.ledger and id(watched or own) not in self._codes:
            self.tell(self.admit, [watched, own if id(own) in self._codes else function])

    def admitted(self, data: Any) -> Any:
        self.tell(self.admit, [data], False)
        return data

    def admitted_number(self, item: Any) -> Any:
        if self.ledger is not None:
            self.tell(self.ledger.admit, item)
        return item

    def is_constant(self, number: object) -> bool:
        return self.ledger is None or self.ledger.constant(number) is not None

    def note_writing(self, site: Site, values: Sequence[object]) -> None:
        if self.ledger and (found := [x for x in peek(values) if type(x) not in (str, int, bool)]):
            self.writers.add(site)
            self.written += [x for x in found if registry.is_a(x, (float, np.floating))]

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
        if call.node or (self.layers and not call.backward):
            call.layer = call.node or self.layers[-1].name
        with self.lock:
            return self._unheard(self.listener.before, (call,))

    def after(self, call: Call, prepared: object, result: object) -> None:
        with self.lock:
            self._unheard(self.listener.after, (call, prepared, result))

    def report(self, call: Call, result: object) -> None:
        """Report a step that has already run and overwrote nothing."""
        self.after(call, self.before(call), result)

    def tell(self, hear: Callable[..., Any], *news: object) -> Any:
        """Call the listener, whose own array work is not part of the stream."""
        with self.lock:
            return self._unheard(hear, news)

    def unheard(self, work: Callable[..., Any], *args: object) -> Any:
        """Run a library's own work. It may wait for another thread, so it takes no lock."""
        return self._unheard(work, args)

    def _unheard(self, work: Callable[..., Any], args: tuple[object, ...]) -> Any:
        pause = self.pause
        was_paused, depth = pause.is_on, len(pending.undos)
        try:
            pause.is_on = True
            return work(*args)
        except BaseException:  # the user's code may catch an interrupt, and go on
            unwind(pending.undos, depth)
            raise
        finally:
            pause.is_on = was_paused

    def within_layer(
        self, layer: LayerCall, given: object, run: Callable[[], Any], is_heard: bool = True
    ) -> Any:
        """Run a layer's call, with its steps going by its name."""
        layer.is_outermost = not self.layers
        if is_heard:
            if self.layers:
                self.layers[-1].has_children = True
            self.tell(self.listener.layer_starts, layer, given)
        self.layers.append(layer)
        try:
            output = run()
        finally:
            self.layers.pop()
        if is_heard:
            self.tell(self.listener.layer_ends, layer, output)
        return output

    def begin(self, plan: Plan) -> None:
        if self.fuel is not None:
            self.fuel -= 1
            if self.fuel < 0:
                raise Unsupported("its source takes too many steps")
        if (call := plan.call) is not None:
            call.written = plan.run
            plan.prepared = self.before(call)

    def end(self, plan: Plan, result: Any) -> Any:
        if plan.handed_back is not None:
            result = plan.handed_back(result)
        if plan.call is not None:
            self.after(plan.call, plan.prepared, plan.result(result) if plan.result else result)
        return result

    def execute(self, plan: Plan) -> Any:
        """Run a step that has no frame of rewritten code to run in."""
        self.begin(plan)
        try:
            self.under_way[id(plan)] = plan
            return self.end(plan, plan.run())
        finally:
            self.under_way.pop(id(plan), None)
