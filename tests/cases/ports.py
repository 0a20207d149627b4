"""Two implementations that are meant to agree.

The first three are the question "My port from Keras has the same weights, and drifts layer by
layer".
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tests.cases.common import normal
from tests.cases.kinds import FINE, Runs


def _network(conv, **options):
    torch.manual_seed(0)
    widths = [1] + [16] * 3 + [32] * 3 + [64] * 3 + [128] * 3
    layers = []
    for i in range(12):
        layer = conv(widths[i], widths[i + 1], 3, (1, 3 if i % 3 == 2 else 1), **options)
        nn.init.kaiming_normal_(layer.weight)
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers).eval()


class _SameConv(nn.Conv2d):
    """Keras's padding="same": only as much as the stride needs, and the odd cell at the end."""

    def forward(self, x):
        pads = []
        for size, stride in zip(x.shape[:1:-1], self.stride[::-1], strict=True):
            total = max((-(-size // stride) - 1) * stride + 3 - size, 0)
            pads += [total // 2, total - total // 2]
        return super().forward(F.pad(x, pads))


def _spectrogram():
    return torch.randn(1, 1, 20, 81, generator=torch.Generator().manual_seed(1))


def port_pads_differently() -> Runs:
    """Shapes match, and so do each layer's mean and std, nearly. The values do not."""
    original, port = _network(_SameConv), _network(nn.Conv2d, padding=1)
    return Runs(original, port, (_spectrogram(),), "different", first_divergence="4")


def port_swaps_kernel_height_and_width() -> Runs:
    """A Keras kernel is (H, W, in, out), so ``.T`` fits torch's shape and is still wrong."""
    original, port = _network(_SameConv), _network(_SameConv)
    for layer in port[::2]:
        layer.weight.data = layer.weight.data.transpose(2, 3).contiguous()
    return Runs(original, port, (_spectrogram(),), "different", first_divergence="0")


def port_is_right() -> Runs:
    port = _network(_SameConv).to(memory_format=torch.channels_last)
    return Runs(_network(_SameConv), port, (_spectrogram(),), FINE)


def std_divides_by_n_or_n_minus_one() -> Runs:
    """pytorch/pytorch#1082. With a million values the gap is a few ulps, and still not rounding."""
    return Runs(lambda x: x.numpy().std(), lambda x: x.std(), (normal(10**6),), "different")


def gelu_and_its_tanh_approximation() -> Runs:
    return Runs(F.gelu, lambda x: F.gelu(x, approximate="tanh"), (normal(1000),), "different")


def loss_broadcasts_a_column_against_a_row() -> Runs:
    """pytorch/pytorch#19699"""
    args = (normal(32, 1), normal(32, seed=1))
    return Runs(
        lambda p, t: ((p - t) ** 2).mean(),
        lambda p, t: ((p[:, 0] - t) ** 2).mean(),
        args,
        "different",
    )


def one_side_works_in_place() -> Runs:
    return Runs(lambda x: x.mul_(1.1), lambda x: x * 1.1, (normal(100),), "identical")


def a_network_with_dropout_against_itself() -> Runs:
    net = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout())
    return Runs(net, net, (normal(4, 8),), "identical")


def two_sources_of_noise() -> Runs:
    rng = np.random.default_rng(0)
    return Runs(
        lambda x: x + torch.randn(100),
        lambda x: x.numpy() + rng.standard_normal(100, "float32"),
        (normal(100),),
        "undecided",
    )
