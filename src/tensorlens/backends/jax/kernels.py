"""One primitive with its parameters, run as it is or in 64 bits."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from string import ascii_letters
from typing import Any

import jax
import numpy as np
from jax import lax

from tensorlens.arrays.memory import HOST
from tensorlens.arrays.registry import is_a
from tensorlens.backends.jax import private
from tensorlens.core.dtypes import host_dtype
from tensorlens.core.faults import Unsupported, attempt
from tensorlens.core.trees import leaves

Params = dict[str, Any]
_Host = Callable[..., Any]  # takes the parameters, then the operands


def _broadcast(params: Params, x: np.ndarray) -> np.ndarray:
    shape = [1] * len(params["shape"])
    for axis, length in zip(params["broadcast_dimensions"], x.shape, strict=True):
        shape[axis] = length
    return np.broadcast_to(x.reshape(shape), params["shape"])


def _slice(params: Params, x: np.ndarray) -> Any:
    steps = params["strides"] or [1] * x.ndim
    return x[tuple(map(slice, params["start_indices"], params["limit_indices"], steps))]


def _iota(params: Params) -> np.ndarray:
    axis, shape = params["dimension"], params["shape"]
    counts = np.arange(shape[axis]).astype(params["dtype"])
    return _broadcast({"shape": shape, "broadcast_dimensions": [axis]}, counts)


def equation_of(params: Params, a_rank: int, b_rank: int) -> str:
    """Spell a `dot_general` for einsum."""
    (a_summed, b_summed), (a_batch, b_batch) = params["dimension_numbers"]
    a, b = list(ascii_letters[:a_rank]), list(ascii_letters[a_rank : a_rank + b_rank])
    for i, j in zip([*a_summed, *a_batch], [*b_summed, *b_batch], strict=True):
        b[j] = a[i]
    kept = [a[i] for i in a_batch] + [x for x in a + b if (x in a) != (x in b)]
    return f"{''.join(a)},{''.join(b)}->{''.join(kept)}"


def _plain(**functions: _Host) -> dict[str, _Host]:
    return {name: lambda _, *args, run=run: run(*args) for name, run in functions.items()}


# XLA compiles each primitive anew for each shape. These give the same bits without that.
_MOVES: dict[str, _Host] = {
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "iota": _iota,
    "reshape": lambda p, x: x.transpose(p["dimensions"] or range(x.ndim)).reshape(p["new_sizes"]),
    "transpose": lambda p, x: x.transpose(p["permutation"]),
    "squeeze": lambda p, x: x.squeeze(tuple(p["dimensions"])),
    "rev": lambda p, x: np.flip(x, tuple(p["dimensions"])),
    "concatenate": lambda p, *parts: np.concatenate(parts, p["dimension"]),
    "stack": lambda p, *parts: np.stack(parts, p["axis"]),
    "select_n": lambda _, at, *cases: np.select(
        [at == k for k in range(len(cases))], cases, cases[-1]
    ),
}
# So do these, unless a float is subnormal, which XLA flushes to zero.
_ARITHMETIC = _plain(
    add=np.add, add_any=np.add, sub=np.subtract, mul=np.multiply, neg=np.negative, abs=np.abs,
    max=np.maximum, min=np.minimum, square=np.square, lt=np.less, le=np.less_equal, eq=np.equal,
    gt=np.greater, ge=np.greater_equal, ne=np.not_equal,
    **{"and": np.bitwise_and, "or": np.bitwise_or, "not": np.invert},
)  # fmt: skip
_IEEE = _ARITHMETIC | _plain(div=np.divide, sqrt=np.sqrt)
_FOR_TWINS: dict[str, _Host] = _IEEE | _plain(
    rsqrt=lambda x: 1 / np.sqrt(x), exp=np.exp, expm1=np.expm1,
    log=np.log, log1p=np.log1p, sin=np.sin, cos=np.cos, tanh=np.tanh, pow=np.power,
    is_finite=np.isfinite,
) | {
    "integer_pow": lambda p, x: x ** p["y"],
    "reduce_sum": lambda p, x: x.sum(tuple(p["axes"])),
    "reduce_max": lambda p, x: x.max(tuple(p["axes"]), initial=-np.inf),
    "dot_general": lambda p, a, b: np.einsum(equation_of(p, a.ndim, b.ndim), a, b, optimize=True),
}  # fmt: skip
# Each has a jaxpr of the real dtype among its parameters, which its public function makes anew.
_SCATTERS = {
    "scatter": lax.scatter, "scatter-add": lax.scatter_add, "scatter-sub": lax.scatter_sub,
    "scatter-mul": lax.scatter_mul, "scatter-min": lax.scatter_min, "scatter-max": lax.scatter_max,
}  # fmt: skip
WIDE_DTYPES = frozenset({"float64", "complex128", "int64", "uint64"})
_DTYPE_PARAMS = ("dtype", "new_dtype", "preferred_element_type", "out_dtype")
# Where JAX gives the results in another order than the operation has them.
_SWAPPED = ("eigh", "svd")


@contextmanager
def _undisturbed(is_wide: bool) -> Iterator[None]:
    """Whatever the user has set, and without their checks, which are meant for their own code."""
    with ExitStack() as stack:
        stack.enter_context(private.at_top_level())
        stack.enter_context(jax.enable_x64(is_wide))
        stack.enter_context(jax.transfer_guard("allow"))
        for switch in (jax.debug_nans, jax.debug_infs, jax.disable_jit):
            stack.enter_context(switch(False))
        yield


def rerun_compiled(executable: Any, is_wide: bool, args: Sequence[Any]) -> Any:
    with jax.enable_x64(is_wide), jax.transfer_guard("allow"), jax.debug_nans(False):
        return private.run_compiled(executable, args)


def _kind(dtype: Any) -> str:
    return host_dtype(dtype).kind if isinstance(dtype, np.dtype) else ""


@dataclass(frozen=True, eq=False)
class Kernel:
    primitive: Any
    params: Params
    dtypes: Sequence[Any]  # of the real operands

    @classmethod
    def of(cls, equation: Any) -> Kernel:
        dtypes = [getattr(each.aval, "dtype", None) for each in equation.invars]
        return cls(equation.primitive, equation.params, dtypes)

    def in_order(self, results: list[Any]) -> list[Any]:
        is_swapped = self.primitive.name in _SWAPPED and len(results) > 1
        return [results[1], results[0], *results[2:]] if is_swapped else results

    def real(self, operands: Sequence[Any]) -> list[Any]:
        """Return what JAX makes of these operands when it runs this primitive by itself."""
        name, kinds = self.primitive.name, set(map(_kind, self.dtypes))
        args = [_as_operand(*pair) for pair in zip(operands, self.dtypes, strict=True)]
        on_host = _MOVES.get(name) or (_ARITHMETIC.get(name) if kinds <= {"b", "i"} else None)
        if on_host and "" not in kinds:
            return [_fresh(on_host, self.params, args)]
        if (on_host := _IEEE.get(name)) and all(map(_is_ordinary, args)):
            result = _fresh(on_host, self.params, args)
            if result.dtype == bool or _is_ordinary(result):
                return [result]
        given = [*self.dtypes, *(self.params.get(key) for key in _DTYPE_PARAMS)]
        is_wide = any(str(each) in WIDE_DTYPES for each in given)
        with _undisturbed(is_wide or jax.config.jax_enable_x64):
            return leaves(attempt(self.primitive.bind, *args, **self.params))

    def __call__(self, *operands: Any, **shown: object) -> Any:
        """Run it on twins, which may be wider integers too, and give arrays of numpy's."""
        name, args = self.primitive.name, self._alike(leaves(operands))
        params = self.params | {
            key: np.dtype(host_dtype(np.dtype(x)).wide)
            for key in _DTYPE_PARAMS
            if (x := self.params.get(key)) is not None
        }
        if name == "convert_element_type":
            return args[0].astype(params["new_dtype"])
        are_floats = all(x.dtype.kind == "f" for x in args)
        if on_host := _MOVES.get(name) or (_FOR_TWINS if are_floats else _ARITHMETIC).get(name):
            return _fresh(on_host, params, args)
        with _undisturbed(True):
            results = self.in_order([np.array(x) for x in leaves(self._by_jax(args, params))])
        return results if len(results) > 1 else results[0]

    def _by_jax(self, args: list[np.ndarray], params: Params) -> Any:
        name = self.primitive.name
        if name in _SCATTERS:
            options = {key: params[key] for key in ("unique_indices", "mode")}
            return attempt(_SCATTERS[name], *args, params["dimension_numbers"], **options)
        if name == "lu_pivots_to_permutation":
            args = [args[0].astype(self.dtypes[0])]
        if "jaxpr" in params:
            raise Unsupported(f"{name} is given a function of its own")
        params = params | dict.fromkeys(params.keys() & {"precision"})
        return attempt(self.primitive.bind, *args, **params)

    def _alike(self, twins: list[Any]) -> list[np.ndarray]:
        """A primitive promotes nothing, so operands of one dtype must stay so."""
        common: dict[Any, Any] = {}
        for twin, dtype in zip(twins, self.dtypes, strict=True):
            least = host_dtype(dtype).wide if host_dtype(dtype).format else dtype
            own = getattr(twin, "dtype", least)
            common[dtype] = np.result_type(common.get(dtype, least), own)
        return [np.asarray(x, common[dtype]) for x, dtype in zip(twins, self.dtypes, strict=True)]


def _as_operand(value: Any, dtype: Any) -> Any:
    if is_a(value, jax.Array) and (value.sharding.num_devices == 1 or not _kind(dtype)):
        return value
    with np.errstate(all="ignore"):
        return np.asarray(value).astype(dtype, copy=False)


def _is_ordinary(x: Any) -> bool:
    """Whether these are floats in host memory that XLA's CPU code treats as IEEE 754 says."""
    if x.dtype not in (np.float32, np.float64) or jax.default_backend() != HOST:
        return False
    size = np.abs(np.asarray(x))
    return bool(((size >= np.finfo(x.dtype).smallest_normal) | (size == 0)).all())


def _fresh(run: _Host, params: Params, args: Sequence[Any]) -> np.ndarray:
    """A view would be no step."""
    with np.errstate(all="ignore"):
        return np.array(attempt(run, params, *map(np.asarray, args)), order="C")
