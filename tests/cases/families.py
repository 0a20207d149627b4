"""Sound models and formulas, to be tried in every precision."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from tests.cases.kinds import FINE, Function


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def convolutions():
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(16, 16, 3), nn.GroupNorm(4, 16), nn.SiLU(), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 10)), normal(8, 3, 16, 16)


def transformer():
    blocks = [nn.TransformerEncoderLayer(32, 4, 64, 0.1, "gelu", batch_first=True) for _ in "abc"]
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(256, 10)), normal(8, 8, 32)


def perceptron():
    layers = [nn.Linear(64, 128), nn.ReLU(), nn.LayerNorm(128), nn.Linear(128, 10)]
    return nn.Sequential(*layers), normal(8, 64)


class _Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 16, 2, bidirectional=True), nn.Linear(32, 10)

    def forward(self, x):
        return self.head(self.lstm(x)[0][-1])


def recurrent():
    return _Recurrent(), normal(12, 8, 8)


MODELS = [convolutions, transformer, perceptron, recurrent]
PRECISIONS = ["float32", "bfloat16", "float16", "autocast"]


def model_case(build, precision, task):
    """Return a case that predicts, takes gradients, or trains float32 weights."""
    torch.manual_seed(0)
    net, x = build()
    if precision != "autocast":
        net, x = net.to(getattr(torch, precision)), x.to(getattr(torch, precision))
    optimizer = {"sgd": torch.optim.SGD, "adam": torch.optim.AdamW}.get(task)
    optimizer = optimizer and optimizer(net.parameters(), 1e-2)

    def run(x):
        torch.manual_seed(1)
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "autocast"):
            logits = net.train(task != "predict")(x)
            if task == "predict":
                return logits.softmax(-1)
            loss = F.cross_entropy(logits, torch.arange(8))
        loss.backward()
        if optimizer:
            optimizer.step()
        return loss.item()

    return Function(run, (x,), FINE)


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
