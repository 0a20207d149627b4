"""What a guard adds to a training step, beside torch's anomaly detection."""

import statistics
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import torch
from measuring import seconds
from torch import nn

import tensorlens as tl

TARGET = 1.1


def ratios(plain, *others, rounds=100):
    """They take turns, and each is set against the plain step of its own round."""
    times = [[seconds(each) for each in (plain, *others)] for _ in range(rounds + 3)][3:]
    return [statistics.median(x[at] / x[0] for x in times) for at in range(1, len(times[0]))]


def transformer():
    layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    return nn.TransformerEncoder(layer, 4), torch.randn(8, 32, 128)


def convolutions():
    blocks = ((nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()) for _ in range(8))
    return nn.Sequential(*(x for block in blocks for x in block)), torch.randn(16, 16, 32, 32)


def tiny():
    return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3)), torch.randn(8, 6)


def in_torch(make):
    model, batch = make()
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)

    def step():
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    def with_anomaly_detection():
        with torch.autograd.detect_anomaly():
            step()

    return ratios(step, tl.guard(step), with_anomaly_detection)


def in_numpy():
    generator = np.random.default_rng(0)
    x, first, second = (generator.normal(size=x) / 30 for x in ((512, 784), (784, 256), (256, 10)))

    def step():
        hidden = np.tanh(x @ first)
        error = hidden @ second - 1
        first[:] -= 1e-4 * x.T @ (error @ second.T * (1 - hidden**2))
        second[:] -= 1e-4 * hidden.T @ error
        return (error**2).mean()

    return ratios(step, tl.guard(step))


def in_jax(rows):
    weights, x = [jnp.eye(256) / 2] * 6, jnp.ones((rows, 256))

    def loss(weights):
        y = x
        for each in weights:
            y = jnp.tanh(y @ each)
        return (y**2).mean()

    step = jax.jit(lambda w: jax.tree.map(lambda a, b: a - 1e-4 * b, w, jax.grad(loss)(w)))
    guarded = tl.guard(step)
    return ratios(*(lambda f=f: jax.block_until_ready(f(weights)) for f in (step, guarded)))


def main():
    warnings.simplefilter("ignore")
    found = {
        f"torch, {make.__name__}": in_torch(make) for make in (transformer, convolutions, tiny)
    }
    found |= {"numpy": in_numpy(), "JAX, 512 rows": in_jax(512), "JAX, 4096 rows": in_jax(4096)}
    for name, (guard, *anomaly) in found.items():
        print(f"{name:22} guard {guard:.2f}", *(f" detect_anomaly {x:.2f}" for x in anomaly))
    return any(x[0] > TARGET for name, x in found.items() if "tiny" not in name)


if __name__ == "__main__":
    sys.exit(main())
