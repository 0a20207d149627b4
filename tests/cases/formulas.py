"""Sound formulas, to be tried in every precision."""

import math

import torch
import torch.nn.functional as F

from tests.cases.common import normal
from tests.cases.kinds import FINE, Function


def _attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def _masked_by_the_lowest_float(q, k, v):
    mask = torch.full((32, 32), torch.finfo(q.dtype).min, dtype=q.dtype).triu(1)
    return (q @ k.mT / math.sqrt(q.shape[-1]) + mask).softmax(-1) @ v


def _layer_norm(x, *_):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt()


def _rotary(q, *_):
    angles = torch.arange(32)[:, None] * 1e4 ** (-torch.arange(32) / 32)
    pairs = torch.view_as_complex(q.float().reshape(4, 32, 32, 2))
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).type_as(q)


FORMULAS = {
    "fused_attention": _attention,
    "masked_by_the_lowest_float": _masked_by_the_lowest_float,
    "layer_norm_by_hand": _layer_norm,
    "rotary": _rotary,
    "log_softmax": lambda x, *_: (x * 5).log_softmax(-1),
    "leaky_by_where": lambda x, y, _: torch.where(x + y > 0, x + y, 0.1 * (x + y)),
    "relu_by_mask": lambda x, y, _: (x + y) * (x + y > 0),
    "sigmoid_by_hand": lambda x, *_: 1 / (1 + torch.exp(-x * 8)),
    "cosine": lambda x, y, _: F.cosine_similarity(x, y, dim=-1),
    "centred_sum_is_zero": lambda x, *_: (x - x.mean(-1, keepdim=True)).sum(-1),
    "softmax_sums_to_one": lambda x, *_: x.softmax(-1).sum(-1) - 1,
    "round_trip_is_zero": lambda x, *_: (x * 3.3 / 3.3 - x).square().mean().sqrt(),
    "sorted_values": lambda x, y, _: (x * y).sort(-1).values,
    "rounded_to_a_grid": lambda x, *_: torch.round(x / 0.3) * 0.3,
}


def formula_case(name, dtype):
    return Function(FORMULAS[name], tuple(normal(3, 4, 32, 64).to(getattr(torch, dtype))), FINE)
