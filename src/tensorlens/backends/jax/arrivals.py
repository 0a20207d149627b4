"""Turn what a computation takes from the host back into the user's data, and report the cast."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from tensorlens.arrays.registry import is_a, type_name
from tensorlens.backends.jax import private
from tensorlens.backends.jax.given import NUMBERS, Caller, Given, is_nested_list
from tensorlens.backends.jax.literals import LiteralFinder, report_constant
from tensorlens.backends.jax.operators import OPERATORS
from tensorlens.backends.jax.places import Place
from tensorlens.core.dtypes import host_dtype
from tensorlens.core.faults import Unsupported
from tensorlens.operations.calls import Call, Role, Site
from tensorlens.operations.operators import Operator
from tensorlens.tracing.reach import peek
from tensorlens.tracing.tracer import host_operator

_NARROWING = "jax_enable_x64=False"
_RIVALS = "JAX has narrowed it from one of several arrays, and has not kept which"
_Found = tuple[Site, Any]  # an array or a list, and where it was handed to JAX


class Arrivals:
    """For one computation."""

    def __init__(self, caller: Caller, given: Given) -> None:
        self._caller, self._given, self._tracer = caller, given, caller.tracer
        self._literals = LiteralFinder(caller, given)
        self._arrays: dict[int, tuple[Any, Any]] = {}  # which keeps each, and so its id

    def argument(self, value: Any, dtype: Any, place: Place) -> Any:
        return self._arrived(value, dtype, place, is_argument=True)

    def constant(self, value: Any, dtype: Any, place: Place) -> Any:
        """For a literal of a jaxpr, or a value that it has closed over."""
        return self._arrived(value, dtype, place, is_argument=False)

    def _arrived(self, value: Any, dtype: Any, place: Place, is_argument: bool) -> Any:
        if is_a(value, jax.Array) or not (isinstance(dtype, np.dtype) and host_dtype(dtype).kind):
            return value
        value = private.unwrapped(self._given.before_narrowing(value))
        if not is_a(value, (*NUMBERS, np.ndarray, np.generic)):
            raise Unsupported(f"it is given a {type_name(value)}, which tensorlens cannot read")
        if not np.shape(value):
            return self._literals.original(value, dtype, place, is_argument)
        if id(value) not in self._arrays:
            self._arrays[id(value)] = value, self._array(value, dtype, place, is_argument)
        return self._arrays[id(value)][1]

    def _array(self, value: np.ndarray, dtype: Any, place: Place, is_argument: bool) -> Any:
        """What is not reported is a stranger to the audit, and so unchecked."""
        tracer, site = self._tracer, place.site
        is_known = tracer.ledger is not None and tracer.ledger.has_met(value)
        found = [(site, value)] if is_known else self._originals(value, site)
        made = np.array(value, dtype)
        if not found and (not is_argument or self._makes_only_data()):
            report_constant(tracer, made, site)
        elif found and all(np.array_equal(x, found[0][1], equal_nan=True) for _, x in found[1:]):
            site, original = found[0]
            if is_a(original, np.ndarray) and original.dtype == dtype:
                return np.asarray(original)
            operator = self._conversion(original, dtype, place)
            tracer.report(Call(operator, np.asarray, (original,), {}, site), made)
        elif found:
            call = Call(OPERATORS.get("constant"), None, (), {}, site, Role.OPAQUE, remark=_RIVALS)
            tracer.report(call, made)
        return made

    def _originals(self, value: np.ndarray, site: Site) -> list[_Found]:
        """Return the array with this memory, or else the nearest that convert to these values."""
        for candidates in self._candidates(site):
            found = []
            for where, each in candidates:
                is_array = is_a(each, np.ndarray) and each.shape == value.shape
                if is_array and each.__array_interface__ == value.__array_interface__:
                    return [(where, each)]
                if (is_array or is_nested_list(each)) and _converts_to(each, value):
                    found.append((where, each))
            if found:
                return found
        return []

    def _candidates(self, site: Site) -> Iterator[Iterable[_Found]]:
        operands = self._caller.operands
        yield [(site, x) for x in (*operands, *peek(operands))]
        yield reversed(self._given.arrays)
        yield [(site, x) for x in self._caller.in_reach if is_a(x, np.ndarray)]

    def _conversion(self, original: Any, dtype: Any, place: Place) -> Operator:
        if not is_a(original, np.ndarray):
            return host_operator("asarray")
        plan = self._caller.plan
        given = [plan.run.func, *self._caller.operands] if plan else []
        asked = {getattr(x, "__name__", str(x)) for x in given if is_a(x, (type, np.dtype, str))}
        if dtype.name in asked and place.converts_on_request:
            return OPERATORS.get("astype")
        is_narrowed = jax.dtypes.canonicalize_dtype(original.dtype) == dtype
        return OPERATORS.get("promotion", _NARROWING * is_narrowed)

    def _makes_only_data(self) -> bool:
        """Whether a library has made an array for watched code, out of no float of the run's."""
        given = peek(self._caller.operands)
        floats = [x for x in given if is_a(x, (float, np.floating, np.ndarray))]
        is_seen = self._caller.plan is not None and not self._caller.is_blind
        return is_seen and all(map(self._caller.is_constant, floats))


def _converts_to(original: Any, value: np.ndarray) -> bool:
    try:
        source = np.asarray(original)
    except (ValueError, OverflowError):  # a ragged list
        return False
    kinds = host_dtype(source.dtype).kind, host_dtype(value.dtype).kind
    if source.shape != value.shape or not kinds[0] or kinds[0] == "c" != kinds[1]:
        return False
    return source.astype(value.dtype).tobytes() == value.tobytes()
