"""Run one primitive by itself, and report it as a step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorlens.arrays.registry import has_engine, is_a
from tensorlens.backends.jax.idioms import is_draw, is_solver
from tensorlens.backends.jax.kernels import Kernel
from tensorlens.backends.jax.operators import OPERATORS
from tensorlens.backends.jax.places import Place
from tensorlens.backends.jax.scopes import Scopes
from tensorlens.backends.jax.training import Updates
from tensorlens.core.dtypes import host_dtype
from tensorlens.core.faults import Unsupported
from tensorlens.operations.calls import Call, Role
from tensorlens.operations.entry import UNKNOWN, Trait
from tensorlens.tracing.tracer import Tracer, host_operator

# With no operation of ours, but with the same meaning in float64.
_IN_FLOAT64 = frozenset(
    """reduce_precision regularized_incomplete_beta igamma_grad_a select_and_gather_add
    cholesky_update symmetric_product ragged_dot_general tridiagonal
    ormqr one_minus_square polynomial""".split()
)
_BIT_LEVEL = "it works on the bits of floats, or with a function of its own"
_OPAQUE = frozenset(
    "bitcast_convert_type nextafter reduce reduce_window select_and_scatter".split()
)
_DRAWS = frozenset("random_bits random_gamma rng_bit_generator rng_uniform".split())
_DATA = frozenset(
    """random_seed random_split random_fold_in random_wrap random_unwrap random_clone threefry2x32
    iota_2x32_shape platform_index empty empty2""".split()
)
_SHOWN = ("y", "axes", "axis", "window_strides", "padding", "window_dimensions", "rhs_dilation")
_OTHER_INTEGERS = "compiled, it gives other whole numbers than its steps do one by one"


class Steps:
    """Of one computation. `real` has the compiled call's own array for each result, or None."""

    def __init__(self, tracer: Tracer, scopes: Scopes, training: Updates) -> None:
        self._tracer, self._scopes, self._training = tracer, scopes, training
        self._closed: tuple[str, Place] | None = None  # the primitive that ended the steps
        self.count = 0  # of those reported

    def primitive(
        self, equation: Any, args: list[Any], place: Place, real: Sequence[Any], is_alone: bool
    ) -> list[Any]:
        kernel, name = Kernel.of(equation), equation.primitive.name
        operator = OPERATORS.get(_name_of(equation, place))
        is_known = operator.operation is not UNKNOWN or name in _IN_FLOAT64
        if equation.effects or not (is_known or name in _OPAQUE | _DRAWS | _DATA):
            self._closed = name, place
            raise Unsupported("tensorlens cannot see into it, nor safely run it again")
        is_run = is_alone and all(x is not None for x in real)
        results = list(real) if is_run else self._as_real(kernel.real(args), real)
        if name in _DATA or not all(map(_has_numbers, results)):
            return self.data(results)
        options = {key: x for key, x in equation.params.items() if key in _SHOWN}
        operands = [args] if operator.has(Trait.JOINS) else args
        call = Call(operator, kernel, operands, options, place.site)
        if name == "convert_element_type" and self._scopes.is_in_librarys_layer(place):
            given, made = (host_dtype(x[0].aval.dtype) for x in (equation.invars, equation.outvars))
            call.autocast = 0 < given.unit < made.unit and made.itemsize < 4  # mixed precision
        elif name == "reduce_sum" and not place.is_backward:
            self._scopes.note_sum()
        elif name in _DRAWS:
            call.role, call.args = Role.RANDOM, list(filter(_has_numbers, args))
        elif name in _OPAQUE:
            call.role, call.remark = Role.OPAQUE, _BIT_LEVEL
        # The derivative of a maximum goes by which operand equals it. At a tie either is right.
        is_mask = name == "eq" and "jvp" in place.transforms and _is_float(equation.invars[0].aval)
        self._report(call, place, kernel.in_order(results), is_mask)
        return results

    def run(self, equation: Any, args: list[Any], real: Sequence[Any]) -> list[Any]:
        """Run an equation with all that is in it, and report nothing."""
        is_run = all(x is not None for x in real)
        return list(real) if is_run else self._as_real(Kernel.of(equation).real(args), real)

    def whole(self, name: str, program: Any, place: Place) -> Callable[..., list[Any]] | None:
        """Return what reports a library's function as one step, if it is one of those."""
        if is_draw(program, name, place):
            return partial(self.draw, name)
        return partial(self.solver, name) if is_solver(program, name) else None

    def solver(self, name: str, args: list[Any], place: Place, results: list[Any]) -> list[Any]:
        """One step for a function of `jnp.linalg`, so that its condition number is known."""
        call = Call(OPERATORS.get(name), getattr(np.linalg, name), args, {}, place.site)
        self._report(call, place, results)
        return results

    def draw(self, name: str, args: list[Any], place: Place, results: list[Any]) -> list[Any]:
        """One step for a function of `jax.random`, whose arithmetic on bits means nothing."""
        if "threefry" in name or not all(map(_has_numbers, results)):
            return self.data(results)
        operands = list(filter(_has_numbers, args))
        self._report(
            Call(OPERATORS.get(name), None, operands, {}, place.site, Role.RANDOM), place, results
        )
        return results

    def data(self, results: list[Any]) -> list[Any]:
        return [self._tracer.admitted_number(each) for each in results]

    def on_host(
        self,
        name: str,
        shown: str,
        func: Callable[..., Any],
        args: Any,
        place: Place,
        dtype: Any = None,
    ) -> Any:
        """A step of a loop's own, which moves values."""
        result = np.array(func(*args), dtype, order="C")
        self._report(Call(host_operator(name, shown), func, args, {}, place.site), place, [result])
        return result

    def choice(self, name: str, value: Any, place: Place) -> Any:
        """Report a branch as if Python had taken it."""
        chosen = np.asarray(value).item()
        if hasattr(value, "shape"):
            call = Call(host_operator("item", name), _item, (value,), {}, place.site)
            self._tracer.report(call, chosen)
        return chosen

    def kept(self, value: Any, donated: Sequence[object], place: Place) -> Any:
        """Return a result in a form that outlives the donation of these arguments."""
        if has_engine(value) and any(value is each for each in donated):
            return self.on_host("copy", "jit", np.asarray, [value], place)
        return value

    def conclude(
        self, made: Sequence[Any] | str, real: list[Any], given: list[Any], place: Place, name: str
    ) -> None:
        """`made` has the results of the steps, or says why there are none."""
        if isinstance(made, str):
            name, place = self._closed or (name, place)
            self.unseen(name, given, real, place, made)
            return
        is_lone = name in ("stage", "convert_element_type")
        for value, result in zip(made, real, strict=True):
            self.link(value, result, place, "asarray" if is_lone else name.strip("_"))

    def link(self, value: Any, real: Any, place: Place, name: str) -> None:
        """Hand a twin on to the compiled call's own result, for which XLA may have fused steps."""
        if value is real or not _has_numbers(real):
            return
        is_same = _is_same(np.asarray(value).astype(real.dtype), real)
        if not is_same and not _is_float(real):
            self.unseen(f"compiled {name}", [value], [real], place, _OTHER_INTEGERS)
            return
        operator = OPERATORS.get(*("copy", name) if is_same else ("jit", f"compiled {name}"))
        call = Call(operator, np.asarray, (value,), {}, place.site)
        self._report(call, place, [real], self._training.is_gradient(value), is_copy=True)

    def unseen(
        self, name: str, args: list[Any], results: list[Any], place: Place, why: str
    ) -> None:
        operands, results = (list(filter(_has_numbers, each)) for each in (args, results))
        call = Call(OPERATORS.get("compiled", name), None, operands, {}, place.site, Role.OPAQUE)
        call.remark = why
        self._report(call, place, results)

    def _as_real(self, results: list[Any], real: Sequence[Any]) -> list[Any]:
        pairs = zip(results, real, strict=True)
        return [y if y is not None and _has_numbers(y) and _is_same(x, y) else x for x, y in pairs]

    def _report(
        self,
        call: Call,
        place: Place,
        results: list[Any],
        is_backward: bool = False,
        is_copy: bool = False,
    ) -> None:
        self.count += 1
        call.backward = place.is_backward or is_backward
        if call.backward:
            call.layer = self._scopes.label(place)
        self._tracer.report(call, results[0] if len(results) == 1 else results)
        self._training.note(call.args, results, place, is_copy)


def _name_of(equation: Any, place: Place) -> str:
    name: str = equation.primitive.name
    if name == "convert_element_type":
        return "astype" if place.converts_on_request else "promotion"
    return f"{name}vals" if name in ("svd", "eig") and len(equation.outvars) == 1 else name


def _item(x: Any) -> Any:
    return np.asarray(x).item()


def _has_numbers(x: object) -> bool:
    """Keys, tokens and references have none."""
    if has_engine(x):
        return bool(host_dtype(x.dtype).kind)  # type: ignore[attr-defined]
    return is_a(x, (int, float, complex, np.generic))


def _is_float(x: Any) -> bool:
    return isinstance(x.dtype, np.dtype) and host_dtype(x.dtype).format is not None


def _is_same(a: Any, b: Any) -> bool:
    return np.asarray(a).tobytes() == np.asarray(b).tobytes()
