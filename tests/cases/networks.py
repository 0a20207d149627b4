"""Sound layers and networks, on which an audit must raise no alarm."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

from tests.cases import models
from tests.cases.common import (
    fine,
    fine_as_in_float64,
    normal,
)
from tests.cases.kinds import FINE, Function


def _attention(q, k, v):
    scores = q @ k.transpose(-1, -2) / 8
    future = torch.ones(32, 32, dtype=torch.bool).triu(1)
    return scores.masked_fill(future, -torch.inf).softmax(-1) @ v


def masked_attention() -> Function:
    return fine_as_in_float64(_attention, *normal(3, 4, 32, 64))


def masked_attention_in_bfloat16() -> Function:
    return fine_as_in_float64(_attention, *normal(3, 4, 32, 64).bfloat16())


def layer_norm_in_float16() -> Function:
    return fine_as_in_float64(lambda x: F.layer_norm(x, (256,)), normal(16, 256).half())


def transformer_layer() -> Function:
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).eval()
    return fine_as_in_float64(layer, normal(2, 10, 64))


def an_encoder_on_a_padded_batch() -> Function:
    torch.manual_seed(0)
    net = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    padding = torch.tensor([[False, False, True], [False, False, False]])

    @torch.no_grad()
    def encode(net, x):
        return net(x, src_key_padding_mask=padding)

    x = normal(2, 3, 8)
    return Function(encode, (net, x), FINE, encode(copy.deepcopy(net).double(), x.double()))


def _deep_network():
    torch.manual_seed(0)
    blocks = [nn.TransformerEncoderLayer(64, 4, 256, 0.0, batch_first=True) for _ in range(8)]
    return nn.Sequential(*blocks, nn.Linear(64, 100), nn.Softmax(-1))


def probabilities_of_a_deep_network() -> Function:
    return fine_as_in_float64(_deep_network(), normal(2, 16, 64))


def gradients_of_a_deep_network() -> Function:
    net = _deep_network()
    return Function(lambda x: net(x)[..., 0].log().mean().backward(), (normal(2, 16, 64),), FINE)


def a_healthy_network_under_autocast() -> Function:
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 10))
    return Function(torch.autocast("cpu", torch.bfloat16)(net.forward), (normal(8, 64),), FINE)


def a_model_under_inference_mode() -> Function:
    torch.manual_seed(0)
    net, x = models.transformer()
    truth = copy.deepcopy(net).double().eval()(x.double())
    return Function(torch.inference_mode()(net.eval().forward), (x,), FINE, truth)


def dropout_under_inference_mode() -> Function:
    def noisy(x):
        torch.manual_seed(0)
        with torch.inference_mode():
            return F.dropout(x * 1.1, 0.3).sum().item()

    return fine(noisy, normal(100).abs())
