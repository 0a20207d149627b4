"""JAX's part in audits and lineage."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensorlens.arrays import Block
from tensorlens.arrays.backend import Dialect, Engine, Intent, Rerun
from tensorlens.arrays.registry import is_a
from tensorlens.arrays.spaces import HOST_SPACE
from tensorlens.arrays.values import Value
from tensorlens.backends.jax import arrays, private, training
from tensorlens.backends.jax.kernels import WIDE_DTYPES, Kernel
from tensorlens.backends.jax.models import unboxed
from tensorlens.backends.jax.operators import OPERATORS
from tensorlens.backends.jax.watcher import JaxWatcher
from tensorlens.core.dtypes import numpy_dtype
from tensorlens.core.faults import attempt
from tensorlens.operations.calls import Call

_X64 = ' JAX has 64-bit dtypes only after jax.config.update("jax_enable_x64", True).'
_SAFE_OPERAND = ": replace the operand with jnp.where. Under grad, masking the result is too late."
_IN_JAX = {
    "(torch.amp.GradScaler)": "(multiply it by 1024, and divide the gradients by that)",
    "rearranging these steps.": "rearranging these steps, with jax.lax.optimization_barrier.",
    "as autocast does": "as flax's param_dtype and dtype do",
    "out of this step.": f"out of this step{_SAFE_OPERAND}",
    "away from that point.": f"away from that point{_SAFE_OPERAND}",
}

_DIALECT = Dialect(
    {"jnp": "jax.numpy", "jax": "jax", "special": "jax.scipy.special"},
    {
        "softmax(x, a)": "jax.nn.softmax(x, a)",
        "log_softmax(x, a)": "jax.nn.log_softmax(x, a)",
        "logsumexp(x, a, k)": "jax.nn.logsumexp(x, axis=a, keepdims=k)",
        **{f"{name}(x)": f"jax.nn.{name}(x)" for name in ("softplus", "sigmoid", "log_sigmoid")},
        "erfc(x)": "special.erfc(x)",
        "lgamma(x)": "special.gammaln(x)",
        "log_det(x)": "jnp.linalg.slogdet(x)[1]",
        "lstsq(x, y)": "jnp.linalg.lstsq(x, y, rcond=0)[0]",
        "solve(x, y)": "jnp.linalg.solve(x, y)",
        "gathered(x)": "jnp.asarray(x)",
        "wide_sum(x, a, k)": "jnp.sum(x, axis=a, keepdims=k, dtype=jnp.wide).astype(jnp.narrow)",
        "wide_cumsum(x, a)": "jnp.cumsum(x, axis=a, dtype=jnp.wide).astype(jnp.narrow)",
    },
)
_RETRACING = jax.make_user_context()


def _all_finite(arrays: Sequence[jax.Array]) -> jax.Array:
    return jnp.stack([jnp.isfinite(each).all() for each in arrays]).all()


_are_finite = jax.jit(_all_finite)


class JaxEngine(Engine):
    operators = OPERATORS
    watcher = JaxWatcher
    intents = {Intent.CONVERT: "astype"}  # noqa: RUF012
    dialect = _DIALECT

    def slot_of(self, x: object) -> str:
        return private.value_slot(x) if unboxed(x) is not x else ""

    def are_finite(self, arrays: Sequence[Block]) -> bool:
        groups: dict[object, list[jax.Array]] = {}  # one program cannot mix their devices
        for each in (x for x in arrays if not x.is_deleted()):
            device, *others = devices = frozenset(each.sharding.device_set)
            if others or device.platform != "cpu":
                groups.setdefault(devices, []).append(each)
            elif not np.isfinite(np.asarray(each)).all():  # quicker than to start a program
                return False
        return all([_are_finite(group) for group in groups.values()])  # noqa: C419

    def retracing(self, key: int) -> AbstractContextManager[object]:
        context: AbstractContextManager[object] = _RETRACING(key)
        return context

    def read(self, array: jax.Array) -> Value | None:
        """Twins lie on the host, where float64 needs no switch."""
        at = arrays.locate(array)
        if at is None or not at.dtype.kind or arrays.why_no_values(array):
            return None
        values = np.asarray(array)
        return Value(array, at.dtype, HOST_SPACE, values, at, lambda *_: values.reshape(-1))

    def redo(self, rerun: Rerun) -> Any:
        call = rerun.call
        if rerun.in_double_words:
            return call.operator.redo(call.func, rerun.args, {})
        return attempt(call.func, *rerun.args)

    def repeater(
        self, call: Call, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Callable[[], object]:
        run = call.func.real if isinstance(call.func, Kernel) else call.func
        return lambda: run(args)[0]

    def is_trained(self, array: jax.Array) -> bool:
        return training.is_updated(array)

    def is_made_under_hook(self, array: jax.Array) -> bool:
        return False

    def converted(self, array: Block, dtype: str, device: str | None = None) -> np.ndarray:
        return attempt(np.asarray(array).astype, numpy_dtype(dtype))

    def is_dtype(self, value: object) -> bool:
        return is_a(value, type(jnp.float32))

    def advice(self, words: str, dtypes: Sequence[str]) -> str:
        for usual, ours in _IN_JAX.items():
            words = words.replace(usual, ours)
        is_wider = "float64" in words or not WIDE_DTYPES.isdisjoint(dtypes)
        is_wider |= "wider dtype here" in words and not dtypes  # that of Python's floats
        is_wider |= "wider integer type" in words and any("32" in each for each in dtypes)
        return words + _X64 * (is_wider and not jax.config.jax_enable_x64)
