"""Run by `test_ports.py`, with Keras on JAX and two CPU devices."""

import jax
import keras
import numpy as np

import tensorlens as tl
from tensorlens.arrays import adapt, whole

x = np.random.default_rng(0).normal(size=(2, 4)).astype("float32")


def model(epsilon):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    norm = layers.BatchNormalization(epsilon=epsilon, name="norm")
    dense = [layers.Dense(4, name=name) for name in ("first", "second", "last")]
    return keras.Sequential([keras.Input((4,)), *dense[:2], norm, dense[2]])


original, other = model(1e-3), model(1e-5)
assert tl.compare_runs(original, jax.jit(model(1e-3)), x).ok
for run in (other, jax.jit(other), lambda x: other.predict(x, verbose=0)):
    runs = tl.compare_runs(original, run, x)
    assert (runs.verdict, runs.first_divergence.name_b) == ("different", "norm"), runs.summary
    assert [layer.name_b for layer in runs.layers] == ["first", "second", "norm", "last"]
    assert "0.001 in a, and 1e-05 in b" in runs.summary, runs.summary

mesh = jax.sharding.Mesh(jax.devices(), "rows")
sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.P("rows")))
array = adapt(sharded)
assert (array.info.device, len(array.info.regions)) == ("2 cpu devices", 2)
assert np.array_equal(array.read(whole(x.shape)), x)
assert adapt(jax.device_put(x, jax.devices()[1])).info.device == "cpu:1"
audit = tl.audit(jax.jit(lambda x: (x * 0.1).sum(0)), sharded)
assert audit.verdict == "rounding", audit.summary
np.testing.assert_allclose(audit.reference, (x.astype(float) * 0.1).sum(0), 1e-14)
