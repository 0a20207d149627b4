"""A call with its numbers taken out, so that it can be made again on other numbers.

Pickling reaches all that a library's objects hold, and so also shows whether the call is pure.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tensorlens.arrays import registry
from tensorlens.arrays.registry import is_a
from tensorlens.core.faults import Unsupported, attempt, tolerate
from tensorlens.tracing import purity
from tensorlens.tracing.sites import is_routine, package_of

MOST_NUMBERS = 100_000  # arrays and single floats
_PLAIN = frozenset({int, bool, bytes, type(None), list, tuple, set, frozenset, slice, range})
_SIDE_EFFECTS = ("verbose", "disp", "iprint", "show", "printmessg", "memory")
_WORKERS = ("n_jobs", "workers")
_NARROW: dict[Any, type] = {
    np.float16: np.float64,
    np.float32: np.float64,
    np.complex64: np.complex128,
}
_WIDER: dict[object, object] = {
    **_NARROW,
    **{narrow.__name__: wide.__name__ for narrow, wide in _NARROW.items()},
}


class Template(NamedTuple):
    pickled: bytes
    shared: list[Any]  # what is not copied: code, modules and dtypes

    def filled(self, numbers: Sequence[object], is_wide: bool) -> Any:
        """Return a new copy of the call. A wide one has float64 wherever a dtype is asked for."""

        def load(place: int) -> object:
            if place >= 0:
                return numbers[place]
            item = self.shared[~place]
            if is_wide and is_a(item, np.dtype):
                return np.result_type(item, np.float64)
            return _WIDER.get(item, item) if is_wide else item

        unpickler = pickle.Unpickler(io.BytesIO(self.pickled))
        setattr(unpickler, "persistent_load", load)  # noqa: B010
        return attempt(unpickler.load)


class Stencil(pickle.Pickler):
    """Cuts a call into its `numbers` and its `template`."""

    def __init__(self, call: object, is_operand: Callable[[float], bool]) -> None:
        """A Python float for which `is_operand` is false is a setting, and stays as it is."""
        super().__init__(file := io.BytesIO(), 4)  # for the next, pandas copies its views
        self.numbers: list[Any] = []
        self.has_most_iterations = False
        self._is_operand, self._places = is_operand, dict[int, int]()
        self._shared: list[Any] = []
        try:
            attempt(self.dump, call)
        except Unsupported:
            raise
        except Exception as error:
            tolerate(error)
            raise Unsupported("what it takes cannot be copied") from error
        self.template = Template(file.getvalue(), self._shared)

    def reducer_override(self, item: Any) -> Any:
        """A callback gets its own copy of all that it captures."""
        if not purity.is_users_function(item):
            return NotImplemented
        purity.require_plain(item, is_callback=True)
        state = dict(purity.captured_by(item)), item.__defaults__, item.__kwdefaults__, vars(item)
        return empty_function, (item.__code__,), state, None, None, fill_function

    def persistent_id(self, item: Any) -> int | None:
        kind = type(item)
        if kind in _PLAIN:
            return None
        if kind in (np.ndarray, np.memmap):
            return self._taken(item) if item.dtype != object or _is_text(item) else None
        if is_a(item, np.number) or (kind in (float, complex) and self._is_operand(item)):
            return self._taken(item)
        if kind is ModuleType:
            purity.require_known(item.__name__)
        is_dtype = (
            item in _WIDER if kind in (str, type) else is_a(item, np.dtype) and item.type in _NARROW
        )
        if (
            is_dtype
            or kind in (CodeType, ModuleType)
            or item is empty_function
            or item is fill_function
        ):
            return self._kept(item)
        if kind is dict:
            _require_quiet(item)
            self.has_most_iterations |= is_a(item.get("max_iter"), int)
        elif is_routine(item) or is_a(item, (MethodType, type)):
            if not purity.is_users_function(item):
                purity.require_pure(item)
            if is_routine(item) and not hasattr(item, "__code__") and not hasattr(item, "__self__"):
                return self._kept(item)
        elif not (purity.holds_data(package_of(item)) or registry.whole_library(package_of(item))):
            raise Unsupported(f"it takes a {kind.__name__}, which cannot be copied safely")
        return None

    def _kept(self, item: object) -> int:
        self._shared.append(item)
        return -len(self._shared)

    def _taken(self, number: object) -> int:
        if id(number) not in self._places:
            if len(self.numbers) == MOST_NUMBERS:
                raise Unsupported(f"it takes more than {MOST_NUMBERS:,} floats outside arrays")
            self._places[id(number)] = len(self.numbers)
            self.numbers.append(number)
        return self._places[id(number)]


def empty_function(code: CodeType) -> FunctionType:
    return FunctionType(code, {}, closure=tuple(CellType() for _ in code.co_freevars))


def fill_function(function: FunctionType, state: tuple[Any, ...]) -> None:
    captured, function.__defaults__, function.__kwdefaults__, attributes = state
    vars(function).update(attributes)
    function.__globals__.update(captured)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        cell.cell_contents = captured.get(name)


def _is_text(items: np.ndarray) -> bool:
    return all(type(x) is str or x is None or (type(x) is float and x != x) for x in items.flat)


def _require_quiet(options: dict[Any, Any]) -> None:
    for name in _SIDE_EFFECTS:
        value = options.get(name)
        if (is_a(value, int) and value > 0) or (is_a(value, str) and name == "memory"):  # type: ignore[operator]
            raise Unsupported(f"with {name}={value!r} it has side effects")
    for name in _WORKERS:
        if is_a(count := options.get(name), int) and count != 1:
            raise Unsupported(f"with {name}={count} it works on other threads or processes")
