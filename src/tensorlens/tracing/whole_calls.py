"""A pure call into a library that cannot be watched, which an audit checks by making it again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cache, cached_property, partial
from itertools import islice
from types import BuiltinFunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from tensorlens.arrays import registry
from tensorlens.arrays.registry import is_a
from tensorlens.core.faults import Unsupported, attempt
from tensorlens.core.trees import Field, Items, leaves, stored_members, walk
from tensorlens.core.undo import Undoing
from tensorlens.operations.calls import Call, Role, Site
from tensorlens.operations.entry import UNKNOWN, Operation
from tensorlens.operations.operators import Operator
from tensorlens.tracing.purity import holds_data, require_no_effects, require_pure
from tensorlens.tracing.reach import peek
from tensorlens.tracing.sites import family_of, is_routine, package_of
from tensorlens.tracing.templates import Stencil, Template
from tensorlens.tracing.tracer import Tracer

MOST_PARTS = 8192
_METHODS = (MethodType, BuiltinFunctionType)
_NESTED = (list, tuple, dict)
_FLOATS = (float, complex, np.inexact)


class _Attribute(Field):
    """The key of something that an object keeps for itself."""


class Part(NamedTuple):
    """An array, a number or a label that a call has returned, or left in its arguments."""

    value: Any
    is_returned: bool
    is_attribute: bool


Parts = dict[tuple[str, int], Part]  # by path, and how often that has come before


def library_of(run: partial[Any]) -> str | None:
    """Return the library that does a call's work: `np.log` of a Series is the Series' own."""
    owner = getattr(run.func, "__self__", None) if is_a(run.func, _METHODS) else None
    hands_on = holds_data(package_of(run.func)) or is_a(owner, np.ndarray)
    given = peek([run.args, run.keywords], 3) if hands_on and not is_a(run.func, MethodType) else ()
    packages = map(package_of, [run.func, owner, *given])
    return next((name for name in packages if registry.whole_library(name)), None)


@cache
def _operator(name: str, operation: Operation) -> Operator:
    return Operator(name, registry.HOST_LIBRARY, operation, UNKNOWN.operands)


class Repetition(NamedTuple):
    """Makes a call again, on other numbers. It can be sent to another process."""

    template: Template
    random_state: Any
    compiled: Any  # the function, unless the template has it

    def __call__(self, numbers: Sequence[object], is_wide: bool, through: Any = attempt) -> Parts:
        """`through` is given the work, and may do it in its own way."""
        func, args, kwargs = self.template.filled(numbers, is_wide)
        run = partial(func or self.compiled, *args, **kwargs)
        with Undoing(partial(np.random.set_state, np.random.get_state())):
            np.random.set_state(self.random_state)
            return parts_of(through(run), run)


class WholeCall:
    """Make this before the real call, whose arguments and random state it then has."""

    def __init__(self, tracer: Tracer, library: str, run: partial[Any]) -> None:
        self.tracer, self.backend, self._run = tracer, registry.backend(library), run
        self.source = self.backend.python_source(run.func)
        if self.source is None:
            require_pure(run.func if hasattr(run.func, "__name__") else type(run.func))
            self.backend.require_pure_arguments(run)
        else:
            require_no_effects([self.source], arrays_are_frozen=True)
        call = (None if self.source else run.func, run.args, run.keywords)
        self._given = {id(each) for each in peek(call[1:])}
        holders = _parts_and_holders(call)
        self._columns = [x for each in holders for _, x in registry.columns(each) or ()]
        self.families = set(map(family_of, holders))
        self._has_seen_all = self.families.isdisjoint(tracer.lost_sight_of)
        stencil = Stencil(call, self._is_operand)
        self.numbers, self._template = stencil.numbers, stencil.template
        self._random_state = np.random.get_state()
        self.is_unary = is_a(run.func, np.ufunc) and len(run.args) == 1
        self.matrix = self.backend.matrix_of(run)
        module = str(getattr(run.func, "__module__", ""))
        self.is_iterative = stencil.has_most_iterations or self.backend.iterates(module)
        self.operation = self.backend.operation_of(module, str(getattr(run.func, "__name__", "")))

    def as_call(self, name: str, site: Site) -> Call:
        call = Call(_operator(name, self.operation), self, self.numbers, {}, site, Role.WHOLE)
        call.remark = "it keeps some of its results where they cannot be followed"
        return call

    def is_given(self, number: object) -> bool:
        """Whether it is an argument itself, and not something that an argument holds."""
        return id(number) in self._given

    def is_data(self, number: Any) -> bool:
        """Whether it is an argument, or holds a column of one. Other integers are codes."""
        return self.is_given(number) or any(np.may_share_memory(number, x) for x in self._columns)

    def _is_operand(self, number: float) -> bool:
        """An object's other floats are its defaults, unless unseen code can have left them."""
        ledger = self.tracer.ledger
        assert ledger is not None
        return self.is_given(number) or ledger.is_computed(number) or not self._has_seen_all

    def parts(self, result: object) -> Parts:
        """Return all that the real call can have made."""
        try:
            return parts_of(result, self._run)
        except Unsupported:
            self.tracer.lost_sight_of.update(self.families, map(family_of, [result, *peek(result)]))
            raise

    @cached_property
    def again(self) -> Repetition:
        compiled = self.source and self.backend.recompiled(self._run.func)
        return Repetition(self._template, self._random_state, compiled)

    def in_python(self, numbers: Sequence[object]) -> partial[Any]:
        """Return the call of a compiled function's source."""
        assert self.source is not None
        _, args, kwargs = self._template.filled(numbers, False)
        return partial(self.source, *args, **kwargs)


def _members(item: Any) -> Items | None:
    if type(item) is np.ndarray and item.dtype == object and not _holds_only_labels(item):
        return enumerate(item.flat)
    stored = stored_members(item)
    backend = registry.whole_library(package_of(item))
    if backend is None or is_a(item, type) or is_routine(item) or backend.python_source(item):
        return stored
    if (parts := backend.parts(item)) is not None:
        return parts
    counts = [id(x) for _, x in backend.columns(item) or () if x.dtype.kind in "iu"]  # can wrap
    held = (((Field if id(x) in counts else _Attribute)(name), x) for name, x in _attributes(item))
    return [*(stored or ()), *held]


def _attributes(item: object) -> list[tuple[str, Any]]:
    state: Any = object.__getstate__(item)
    spaces = filter(None, state if type(state) is tuple else [state])
    return [pair for space in spaces for pair in space.items()]


def _holds_only_labels(items: np.ndarray) -> bool:
    held = (x for each in items.flat for x in (leaves(each) if type(each) in _NESTED else [each]))
    return not any(is_a(x, np.ndarray) or (is_a(x, _FLOATS) and x == x) for x in held)


def _parts_and_holders(call: tuple[Any, ...]) -> list[Any]:
    roots = [getattr(call[0], "__self__", call[0]), *peek(call[1:])]
    nodes = walk(enumerate(roots), _members, nearest_first=True)
    found = (node.value for node in islice(nodes, MOST_PARTS))
    return [each for each in found if registry.whole_library(package_of(each))]


def parts_of(result: object, run: partial[Any] | None = None) -> Parts:
    given = (
        [getattr(run.func, "__self__", run.func), *run.args, *run.keywords.values()] if run else []
    )
    changeable = [x if is_a(x, np.ndarray) or _members_are_held(x) else None for x in given]
    found: Parts = {}
    seen: Counter[str] = Counter()
    for count, node in enumerate(walk([("", [result, *changeable])], _members)):
        if count > MOST_PARTS:
            raise Unsupported(f"it gives more than {MOST_PARTS:,} separate values")
        if node.is_leaf and node.value is not None:
            line, path = node.line(), node.path
            seen[path] += 1
            is_attribute = any(type(each.key) is _Attribute for each in line)
            found[path, seen[path]] = Part(node.value, line[1].key == 0, is_attribute)
    return found


def _members_are_held(item: object) -> bool:
    return registry.whole_library(package_of(item)) is not None and not is_a(item, type)
