"""JAX's arrays and pytrees, as inspect, compare, memory and the panel see them."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import core, linen, nnx

import tensorlens as tl
from tensorlens.arrays import adapt, named_leaves, whole
from tensorlens.arrays.containers import arrays_within


def test_importing_tensorlens_loads_neither_jax_nor_flax():
    code = "import sys, tensorlens; assert not {'jax', 'flax'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "int32", "bool"])
def test_an_array_is_jaxs_with_its_address_and_its_bits(dtype):
    values = (np.arange(6.0).reshape(2, 3) / 0.7).astype(jnp.dtype(dtype))
    x = jnp.asarray(values)
    array = adapt(x)
    info = array.info
    assert (info.library, info.dtype, info.device, array.converted) == ("jax", dtype, "cpu", None)
    assert (info.data_ptr, info.strides) == (x.unsafe_buffer_pointer(), values.strides)
    assert array.read(whole(x.shape)).tobytes() == values.tobytes()
    assert tl.compare(x, values).verdict == "identical"


def test_an_array_shares_memory_with_numpys_view_of_it_and_with_no_copy():
    x = jnp.ones(4)
    assert tl.shares_memory(x, np.asarray(x)[1:])
    assert not tl.shares_memory(x, np.array(x))
    assert "jax" not in tl.memory({"copy": np.array(x)}).summary


def test_an_array_that_was_looked_at_can_be_donated_and_then_says_so():
    x = jnp.ones(4) + 1
    assert "2.0" in tl.inspect(x).summary
    jax.jit(jnp.negative, donate_argnums=0)(x)
    assert x.is_deleted()
    assert "donated" in tl.inspect(x).summary
    assert tl.compare(x, np.ones(4)).verdict == "undecided"


def test_keys_are_shown_as_their_words():
    keys = jax.random.split(jax.random.key(0))
    assert adapt(keys).info.dtype == "key<fry>"
    assert np.array_equal(adapt(keys).read(whole((2, 2))), jax.random.key_data(keys))
    assert tl.compare(keys[0], keys[1]).verdict == "different"


def test_a_tracer_has_a_shape_and_no_values():
    said = []
    jax.eval_shape(lambda x: said.append(tl.inspect(x).summary), np.ones((2, 3), "float32"))
    assert "float32 (2, 3)" in said[0] and "tracer" in said[0]


@jax.tree_util.register_pytree_node_class
class Particle:
    def __init__(self, position):
        self.position, self.label = position, "a"

    def tree_flatten(self):
        raise AssertionError("looking runs none of the user's code")

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


def test_pytrees_and_flax_models_are_containers():
    x = jnp.ones((2, 2))
    variables = {"params": {"kernel": x, "bias": x[0]}}
    model = nnx.Sequential(nnx.Linear(2, 2, rngs=nnx.Rngs(0)), nnx.relu)
    of_linen, of_nnx = {"params.kernel", "params.bias"}, {"layers.0.kernel", "layers.0.bias"}
    for container, paths in [
        (Particle(x), {"position"}),
        (core.freeze(variables), of_linen),
        (linen.Dense(2).bind(variables), of_linen),
        (model, of_nnx),
        (nnx.state(model), of_nnx),
    ]:
        assert named_leaves(container).keys() == paths
        assert len(arrays_within("x", container, 100)[0]) == len(paths)
    assert tl.compare(model, nnx.state(model)).verdict == "identical"
