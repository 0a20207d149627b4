"""A small transformer in torch against its ports to flax, and Keras on JAX."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
import torch
import torch.nn.functional as F
from flax import linen, nnx
from torch import nn

import tensorlens as tl

WIDTH, HEADS, WORDS = 8, 2, 8
TOKENS = torch.tensor([[3, 1, 4, 1, 5]])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.query, self.key, self.value, self.out, self.up = (
            nn.Linear(WIDTH, WIDTH) for _ in range(5)
        )

    def forward(self, x):
        h = self.norm1(x)
        parts = (
            f(h).unflatten(-1, (HEADS, -1)).transpose(1, 2)
            for f in (self.query, self.key, self.value)
        )
        x = x + self.out(F.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2))
        return x + F.gelu(self.up(self.norm2(x)))


class LinenBlock(linen.Module):
    epsilon: float

    @linen.compact
    def __call__(self, x):
        h = linen.LayerNorm(1e-5, name="norm1")(x)
        x = x + linen.MultiHeadDotProductAttention(HEADS, name="attention")(h)
        h = linen.LayerNorm(self.epsilon, name="norm2")(x)
        return x + linen.gelu(linen.Dense(WIDTH, name="up")(h), approximate=False)


class LinenPort(linen.Module):
    epsilon: float

    @linen.compact
    def __call__(self, tokens):
        x = linen.Embed(WORDS, WIDTH, name="embed")(tokens)
        return LinenBlock(self.epsilon, name="second")(LinenBlock(1e-5, name="first")(x))


class NnxBlock(nnx.Module):
    def __init__(self, epsilon, rngs):
        self.norm1 = nnx.LayerNorm(WIDTH, epsilon=1e-5, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(HEADS, WIDTH, decode=False, rngs=rngs)
        self.norm2 = nnx.LayerNorm(WIDTH, epsilon=epsilon, rngs=rngs)
        self.up = nnx.Linear(WIDTH, WIDTH, rngs=rngs)

    def __call__(self, x):
        x = x + self.attention(self.norm1(x))
        return x + nnx.gelu(self.up(self.norm2(x)), approximate=False)


class NnxPort(nnx.Module):
    def __init__(self, epsilon):
        rngs = nnx.Rngs(0)
        self.embed = nnx.Embed(WORDS, WIDTH, rngs=rngs)
        self.first, self.second = NnxBlock(1e-5, rngs), NnxBlock(epsilon, rngs)

    def __call__(self, tokens):
        x = self.embed(tokens)
        for block in (self.first, self.second):
            x = block(x)
        return x


@pytest.fixture(scope="module")
def original():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(WORDS, WIDTH), Block(), Block()).requires_grad_(False)


def params_of(model):
    def dense(layer, kernel=(WIDTH, WIDTH), bias=(WIDTH,)):
        return {"kernel": layer.weight.T.reshape(kernel), "bias": layer.bias.reshape(bias)}

    def block(layer):
        split = {
            x: dense(getattr(layer, x), (WIDTH, HEADS, -1), (HEADS, -1))
            for x in ("query", "key", "value")
        }
        found = {
            "attention": split | {"out": dense(layer.out, (HEADS, -1, WIDTH))},
            "up": dense(layer.up),
        }
        norms = {"norm1": layer.norm1, "norm2": layer.norm2}
        return found | {name: {"scale": x.weight, "bias": x.bias} for name, x in norms.items()}

    tree = {
        "embed": {"embedding": model[0].weight},
        "first": block(model[1]),
        "second": block(model[2]),
    }
    return jax.tree.map(lambda x: jnp.array(x.numpy()), tree)


def port(way, params, epsilon=1e-5):
    if way.startswith("linen"):
        model, apply = {"params": params}, LinenPort(epsilon).apply
        apply = jax.jit(apply) if "jit" in way else apply
    else:
        model = nnx.eval_shape(lambda: NnxPort(epsilon))
        nnx.update(model, params)
        apply = nnx.jit(lambda model, x: model(x)) if "jit" in way else lambda model, x: model(x)
    apply(model, TOKENS.numpy())  # so that it was traced before anyone watched
    return lambda tokens: apply(model, tokens.numpy())


@pytest.mark.parametrize("way", ["linen", "nnx jit"])
def test_a_faithful_port_differs_by_rounding(original, way):
    runs = tl.compare_runs(original, port(way, params_of(original)), TOKENS)
    assert runs.verdict == "rounding", runs.summary
    assert ("2.key", "second.attention.key") in [(x.name_a, x.name_b) for x in runs.layers]


@pytest.mark.parametrize("way", ["linen jit", "nnx"])
def test_another_epsilon_is_found_at_its_layer(original, way):
    runs = tl.compare_runs(original, port(way, params_of(original), 1e-6), TOKENS)
    layer = runs.first_divergence
    assert (runs.verdict, layer.name_a, layer.name_b) == ("different", "2.norm2", "second.norm2")
    assert "1e-05" in runs.summary and "1e-06" in runs.summary


def test_a_kernel_that_was_not_transposed_is_found(original):
    params = params_of(original)
    params["first"]["up"]["kernel"] = params["first"]["up"]["kernel"].T
    runs = tl.compare_runs(original, port("linen", params), TOKENS)
    assert runs.first_divergence.name_b == "first.up" and "transpose" in runs.summary, runs.summary


class Normed(linen.Module):
    is_training: bool = False

    @linen.compact
    def __call__(self, x):
        x = linen.relu(linen.BatchNorm(not self.is_training, name="norm")(x))
        return linen.Dense(WIDTH, name="last")(x if self.is_training else x[:, ::-1])


@pytest.mark.parametrize(
    ("is_training", "name", "reason"),
    [(True, "norm", "use_running_average=True"), (False, "last", "inputs differ already")],
)
def test_a_compiled_port_in_training_or_in_another_order_is_told_so(is_training, name, reason):
    torch.manual_seed(0)
    model = nn.Sequential(nn.BatchNorm1d(WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)).eval()
    ones, last = jnp.ones(WIDTH), model[2].requires_grad_(False)
    dense = {"kernel": last.weight.numpy().T, "bias": last.bias.numpy()}
    variables = {
        "params": {"norm": {"scale": ones + 0, "bias": ones - 1}, "last": dense},
        "batch_stats": {"norm": {"mean": ones * 0, "var": ones}},
    }
    ported = jax.jit(lambda x: Normed(is_training).apply(variables, x, mutable=True)[0])
    runs = tl.compare_runs(model, lambda x: ported(x.numpy()), torch.randn(5, WIDTH))
    assert runs.first_divergence.name_b == name and reason in runs.summary, runs.summary


def test_a_compiled_gradient_names_its_modules_in_both_passes():
    class Head(linen.Module):
        @linen.compact
        def __call__(self, x):
            return linen.Dense(WIDTH, name="last")(x).sum()

    params = {
        "params": {"last": {"kernel": jnp.full((WIDTH, WIDTH), 0.1), "bias": jnp.ones(WIDTH)}}
    }
    audit = tl.audit(jax.jit(jax.grad(Head().apply)), params, jnp.full((1, 5, WIDTH), 0.3))
    phases = {x.phase for x in audit.steps if (x.op, x.module) == ("dot_general", "last")}
    assert (audit.verdict, phases) == ("rounding", {"forward", "backward"})


def test_a_layers_own_mixed_precision_is_no_harmful_cast():
    params = {"params": {"kernel": jnp.full((WIDTH, WIDTH), 0.1), "bias": jnp.ones(WIDTH)}}
    layer, x = linen.Dense(WIDTH, dtype="bfloat16"), jnp.full((1, 5, WIDTH), 0.3)
    assert tl.audit(layer.apply, params, x).verdict == "rounding"
    assert tl.audit(lambda x: x.astype("bfloat16"), x).verdict == "cast"


def test_keras_on_jax_and_arrays_on_two_devices():
    """Both are chosen before JAX and Keras start."""
    switches = {"KERAS_BACKEND": "jax", "JAX_NUM_CPU_DEVICES": "2"}
    script = Path(__file__).with_name("other_process.py")
    done = subprocess.run(
        [sys.executable, script], env=os.environ | switches, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
