"""The forum questions that tensorlens exists to answer, rebuilt with made-up data."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tests.cases.kinds import FINE, Alias, Function, History, Pair, Runs

# "Converting loses precision"


def from_numpy_only_prints_fewer_digits():
    features = np.random.default_rng(0).random((15, 28)) ** 8
    return Pair(features, torch.from_numpy(features), "identical")


def extra_digits_are_not_garbage():
    """torch prints 0.07154491543769836425781250 when asked to: that is the stored value."""
    weight = np.array([0.071544915], "float32")
    return Pair(weight, torch.from_numpy(weight), "identical")


def norms_differ_in_the_last_digit():
    weight = np.random.default_rng(1).normal(0, 0.07, (3, 3, 64, 64)).astype("float32")
    return Runs(np.linalg.norm, lambda w: torch.from_numpy(w).norm(), (weight,), FINE)


def _coordinates():
    return np.array([48.8566, 2.3522]) + np.random.default_rng(2).normal(0, 1e-4, (200, 2))


def coordinates_moved():
    values = _coordinates()
    return Pair(values, torch.Tensor(values), "cast")


def _offsets(values):
    points = torch.Tensor(values)
    centre = points.mean(0)
    return (points - centre).double()


def coordinates_moved_on_which_line():
    values = _coordinates()
    truth = values - values.mean(0)
    return Function(_offsets, (values,), "cast", truth, ("torch.Tensor(values)",), "narrowing")


def coordinates_went_through_float32():
    dtypes = ["float64", "float32", "float64"]
    return History(_offsets, (_coordinates(),), dtypes, "torch.Tensor(values)")


# "My port from Keras has the same weights, and drifts layer by layer"


class _SameConv(nn.Conv2d):
    """Keras's padding="same": only as much as the stride needs, and the odd cell at the end."""

    def forward(self, x):
        pads = []
        for size, stride in zip(x.shape[:1:-1], self.stride[::-1], strict=True):
            total = max((-(-size // stride) - 1) * stride + 3 - size, 0)
            pads += [total // 2, total - total // 2]
        return super().forward(F.pad(x, pads))


def _network(conv, **options):
    torch.manual_seed(0)
    widths = [1] + [16] * 3 + [32] * 3 + [64] * 3 + [128] * 3
    layers = []
    for i in range(12):
        layer = conv(widths[i], widths[i + 1], 3, (1, 3 if i % 3 == 2 else 1), **options)
        nn.init.kaiming_normal_(layer.weight)
        layers += [layer, nn.ReLU()]
    return nn.Sequential(*layers).eval()


def _spectrogram():
    return torch.randn(1, 1, 20, 81, generator=torch.Generator().manual_seed(1))


def port_pads_differently():
    """Shapes match, and so do each layer's mean and std, nearly. The values do not."""
    original, port = _network(_SameConv), _network(nn.Conv2d, padding=1)
    return Runs(original, port, (_spectrogram(),), "different", first_divergence="4")


def port_swaps_kernel_height_and_width():
    """A Keras kernel is (H, W, in, out), so ``.T`` fits torch's shape and is still wrong."""
    original, port = _network(_SameConv), _network(_SameConv)
    for layer in port[::2]:
        layer.weight.data = layer.weight.data.transpose(2, 3).contiguous()
    return Runs(original, port, (_spectrogram(),), "different", first_divergence="0")


def port_is_right():
    port = _network(_SameConv).to(memory_format=torch.channels_last)
    return Runs(_network(_SameConv), port, (_spectrogram(),), FINE)


# "matmul does not equal a batch of mm"


def _wide(columns, scale=1.0):
    return torch.randn(81, columns, generator=torch.Generator().manual_seed(0)) * scale


def _gram(x):
    return x @ x.t()


def _gram_batched(x):
    return (x.expand(2, -1, -1) @ x.t().expand(2, -1, -1))[0]


def _gram_numpy(x):
    return x.numpy() @ x.numpy().T


def mm_against_batched_matmul():
    """Recent versions of torch may give the same bits here."""
    return Runs(_gram, _gram_batched, (_wide(10**5),), FINE)


def mm_against_numpy_with_huge_differences():
    return Runs(_gram, _gram_numpy, (_wide(10**4, 1e4),), FINE)


def mm_against_numpy_from_the_results_alone():
    x = _wide(10**4, 1e4)
    return Pair(_gram(x), _gram_numpy(x), FINE)


# "mean(0) of constant channels differs by position"


def _constant_channels():
    """With this seed the effect shows on x86; with most it does not."""
    levels = torch.rand(256, 1, 1, generator=torch.Generator().manual_seed(12)) * 0.15
    return levels.expand(256, 9, 9).contiguous()


def mean_differs_by_position():
    x = _constant_channels()
    return Function(lambda x: x.mean(0), (x,), "rounding", x.double().mean(0))


def mean_against_numpy():
    x = _constant_channels()
    sides = (lambda x: x.mean(0), lambda x: x.numpy().mean(0))
    a, b = (np.abs(np.asarray(side(x)) - x.double().mean(0).numpy()).max() for side in sides)
    return Runs(*sides, (x,), FINE, closer="a" if a < b else "b" if b < a else "tie")


# "Is this a view or a copy?"


def slice_and_permuted_slice_are_one_view():
    x = torch.ones(2, 3, 4).transpose(0, 1)
    return Alias(x[:, 0], x.permute(1, 0, 2)[0], True)


def as_strided_does_not_copy():
    x = torch.ones(2, 3, 4).transpose(0, 1)
    return Alias(x[:, 1], torch.as_strided(x[:, 0], x.shape, x.stride()), True)


def unpacked_rows_have_one_buffer_and_no_common_byte():
    a, b, _ = torch.zeros(2, 3, 5, 4).permute(1, 2, 0, 3)
    return Alias(a, b, False)


def astype_copies_even_to_the_same_dtype():
    a = np.ones(3)
    return Alias(a, a.astype(float), False)


# "Which dtype does this run in?"


def _dot(weights, inputs):
    return np.dot(weights.astype("float32"), inputs.astype("float32"))


def dot_stays_in_float32():
    rng = np.random.default_rng(4)
    args = (rng.normal(size=(4, 3)), rng.normal(size=(3, 1)))
    return History(_dot, args, ["float64", "float32"], "astype")


def _add_bias(activations):
    bias = np.zeros(3)
    return activations + bias


def default_zeros_promote_to_float64():
    return History(_add_bias, (np.full(3, 0.1, "float32"),), ["float32", "float64"])
