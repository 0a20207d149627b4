"""JAX: its arrays, pytrees and flax models, and all that it computes, compiled or not."""

from __future__ import annotations

import jax

from tensorlens.arrays import Array, Block
from tensorlens.arrays.backend import Backend, Engine
from tensorlens.arrays.registry import is_a
from tensorlens.backends.jax import arrays, models, private

_LAYER_NAMES = {
    "dense": "linear", "densegeneral": "linear", "lineargeneral": "linear", "embed": "embedding",
    "multiheaddotproductattention": "multiheadattention", "selfattention": "multiheadattention",
}  # fmt: skip
_SETTINGS = ("jax_enable_x64", "jax_default_matmul_precision", "jax_disable_jit")


class JaxBackend(Backend):
    packages = ("jax", "jaxlib", "flax", "optax", "chex", "opt_einsum")
    variables = ("XLA_FLAGS", "JAX_PLATFORMS")
    layer_names = _LAYER_NAMES
    array_type = private.ArrayImpl
    locate = staticmethod(arrays.locate)
    members = staticmethod(models.members)

    def adapt(self, x: Block) -> Array | None:
        x = models.unboxed(x)
        if is_a(x, private.ArrayImpl):
            return arrays.JaxArray(x)
        if is_a(x, jax.core.Tracer):
            return arrays.TracedArray(x)
        is_keys = is_a(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
        return arrays.KeyArray(x) if is_keys else None

    def settings(self) -> dict[str, str]:
        return {name: str(getattr(jax.config, name)) for name in _SETTINGS}

    def engine(self) -> Engine:
        from tensorlens.backends.jax.engine import JaxEngine

        return JaxEngine()


BACKEND = JaxBackend()
