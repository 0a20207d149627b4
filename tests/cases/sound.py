"""Good code, on which an audit must raise no alarm."""

import copy
from fractions import Fraction

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tests.cases.kinds import FINE, Function


def _normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def _case(fn, *args):
    wide = [a.double() if torch.is_tensor(a) else a.astype("float64") for a in args]
    twin = copy.deepcopy(fn).double() if isinstance(fn, nn.Module) else fn
    return Function(fn, args, FINE, twin(*wide))


def _softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def softmax_whose_tail_underflows_harmlessly():
    return _case(_softmax, _normal(8, 500).numpy() * 30)


def _attention(q, k, v):
    scores = q @ k.transpose(-1, -2) / 8
    future = torch.ones(32, 32, dtype=torch.bool).triu(1)
    return scores.masked_fill(future, -torch.inf).softmax(-1) @ v


def masked_attention():
    return _case(_attention, *_normal(3, 4, 32, 64))


def masked_attention_in_bfloat16():
    return _case(_attention, *_normal(3, 4, 32, 64).bfloat16())


def layer_norm_in_float16():
    return _case(lambda x: F.layer_norm(x, (256,)), _normal(16, 256).half())


def transformer_layer():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).eval()
    return _case(layer, _normal(2, 10, 64))


def long_matmul_with_some_entries_near_zero():
    return _case(torch.matmul, _normal(64, 20_000), _normal(20_000, 64, seed=1))


def _residual(matrix, target):
    solution = np.linalg.solve(matrix, target)
    return matrix @ solution - target


def residual_that_ought_to_be_zero():
    matrix = (_normal(20, 20) + 10 * torch.eye(20)).numpy()
    return Function(_residual, (matrix, _normal(20, seed=1).numpy()), FINE)


def _through_views(x):
    out = x.clone()
    out[::2].mul_(1.1)
    out.t()[0] += 0.3
    out.numpy()[1] /= 7
    return out.sum(0)


def in_place_through_views_and_numpy():
    return _case(_through_views, _normal(6, 4))


def _gradient(weight, x):
    weight = weight.clone().requires_grad_()
    torch.tanh(x @ weight).square().mean().backward()
    return weight.grad


def backward_pass():
    return _case(_gradient, _normal(16, 4) / 4, _normal(32, 16, seed=1))


def _noisy(x):
    torch.manual_seed(5)
    noise = torch.from_numpy(np.random.default_rng(5).normal(size=100).astype("float32"))
    return F.dropout(x, 0.5) * 1.1 + torch.randn(100) + noise


def random_numbers_are_inputs():
    return Function(_noisy, (_normal(100),), FINE)


def linspace_misses_zero():
    """pytorch/pytorch#94809"""
    return Function(lambda: torch.linspace(-0.7, 0.7, 15), (), FINE, np.linspace(-0.7, 0.7, 15))


def float64_matmul():
    a, b = _normal(2, 40, 40).double() / 3
    exact = np.vectorize(Fraction, otypes=[object])
    return Function(torch.matmul, (a, b), "rounding", exact(a) @ exact(b))


def two_pass_variance_far_from_zero():
    return _case(lambda x: ((x - x.mean()) ** 2).mean(), _normal(1000) + 1e4)


def _gram_of_q(matrix):
    q, _ = torch.linalg.qr(matrix)
    return q.T @ q


def mostly_zeros_by_orthogonality():
    return Function(_gram_of_q, (_normal(30, 30),), FINE, np.eye(30))


def singular_vectors_may_change_sign():
    return Function(lambda m: np.linalg.svd(m)[0], (_normal(12, 12).numpy(),), FINE)


def _deep_network():
    torch.manual_seed(0)
    blocks = [nn.TransformerEncoderLayer(64, 4, 256, 0.0, batch_first=True) for _ in range(8)]
    return nn.Sequential(*blocks, nn.Linear(64, 100), nn.Softmax(-1))


def probabilities_of_a_deep_network():
    return _case(_deep_network(), _normal(2, 16, 64))


def gradients_of_a_deep_network():
    net = _deep_network()
    return Function(lambda x: net(x)[..., 0].log().mean().backward(), (_normal(2, 16, 64),), FINE)


def a_healthy_network_under_autocast():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 10))
    return Function(torch.autocast("cpu", torch.bfloat16)(net.forward), (_normal(8, 64),), FINE)


def _rms_norm(x):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def widened_and_cast_back():
    return Function(_rms_norm, (_normal(4, 64).bfloat16(),), FINE)
