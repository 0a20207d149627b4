"""JAX and flax. Each case imports them itself, since not every environment has them."""

import statistics

import numpy as np
import torch
from torch import nn

from tests.cases.kinds import Function, History, Runs


def one_pass_variance_in_jax() -> Function:
    import jax

    @jax.jit
    def variance(x):
        mean = x.mean()
        return (x * x).mean() - mean * mean

    x = (1e4 + np.random.default_rng(0).random(1000)).astype("float32")
    truth, line = statistics.pvariance(x.tolist()), ("- mean * mean",)
    return Function(variance, (jax.numpy.asarray(x),), "unstable", truth, line, "cancellation")


def jax_gradient_of_a_norm_at_zero() -> Function:
    """jax#3058: a spring of length zero makes the gradient of a smooth energy NaN."""
    import jax
    import jax.numpy as jnp

    def energy(points):
        lengths = jnp.linalg.norm(points[1:] - points[:-1], axis=1)
        return (lengths**2).sum()

    points = jnp.array([[0.0, 0.5], [1.0, 2.0], [1.0, 2.0], [3.0, 1.0]])
    causes = "domain singularity"
    return Function(jax.grad(energy), (points,), "undefined", None, ("linalg.norm",), causes)


def flax_port_keeps_its_default_epsilon() -> Runs:
    from flax import linen

    class Port(linen.Module):
        @linen.compact
        def __call__(self, x):
            x = linen.gelu(linen.Dense(16, name="first")(x), approximate=False)
            x = linen.Dense(16, name="second")(x)
            x = linen.LayerNorm(name="norm", use_bias=False, use_scale=False)(x)
            return linen.Dense(4, name="head")(x)

    torch.manual_seed(0)
    layers = nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 16), nn.LayerNorm(16), nn.Linear(16, 4)
    params = {
        name: {"kernel": layer.weight.detach().numpy().T, "bias": layer.bias.detach().numpy()}
        for name, layer in zip(("first", "second", "head"), layers[::2], strict=True)
    }

    def ported(x):
        return Port().apply({"params": params}, x.numpy())

    return Runs(nn.Sequential(*layers), ported, (torch.randn(5, 8),), "different", "norm")


def jax_image_with_and_without_jit() -> Runs:
    """jax#12833: a standardised image changes in its last digits when jit is switched off."""
    import jax

    def standardise(image):
        scaled = image / 255
        return (scaled - scaled.mean()) / scaled.std()

    def interpreted(image):
        with jax.disable_jit():
            return standardise(image)

    image = jax.numpy.asarray(np.random.default_rng(0).integers(0, 256, (48, 48, 3)), "float32")
    return Runs(jax.jit(standardise), interpreted, (image,), "rounding")


def jax_narrows_timestamps() -> History:
    import jax

    @jax.jit
    def halved(seconds):
        return (seconds - seconds[0]).astype("float16")

    def elapsed(seconds):
        return halved(seconds)

    dtypes = ["float64", "float32", "float16"]
    return History(elapsed, (1.7e9 + np.arange(3.0),), dtypes, "halved(seconds)")
