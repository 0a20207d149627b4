"""Code that loses its digits. Each names the public report that it is modelled on, if any."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import torch

from tests.cases.kinds import Function, Runs


def _variance(x):
    mean = x.mean()
    mean_sq = (x * x).mean()
    return mean_sq - mean * mean


def _readings(offset, dtype):
    return (offset + np.random.default_rng(0).random(1000)).astype(dtype)


def _exact_variance(x):
    values = [Fraction(v) for v in x.tolist()]
    mean = sum(values) / len(values)
    return float(sum((v - mean) ** 2 for v in values) / len(values))


def one_pass_variance():
    """metatensor/metatensor#902"""
    x = torch.from_numpy(_readings(1e4, "float32"))
    line = ("mean_sq - mean * mean",)
    return Function(_variance, (x,), "unstable", _exact_variance(x), line, "cancellation")


def one_pass_variance_in_float64():
    x = _readings(1.7e9, "float64")
    line = ("mean_sq - mean * mean",)
    return Function(_variance, (x,), "unstable", _exact_variance(x), line, "cancellation")


def one_pass_against_two_pass():
    x = _readings(1e4, "float32")
    return Runs(_variance, lambda x: ((x - x.mean()) ** 2).mean(), (x,), "unstable", closer="b")


def _log_probabilities(logits):
    probabilities = torch.softmax(logits, -1)
    return torch.log(probabilities)


def log_of_softmax():
    """allenai/allennlp#2797"""
    logits = torch.tensor([[0.0, 60.0, 130.0]])
    truth = torch.log_softmax(logits.double(), -1)
    return Function(_log_probabilities, (logits,), "unstable", truth, ("softmax(",), "underflow")


def _log_sum_exp(scores):
    weights = np.exp(scores)
    return np.log(weights.sum())


def exp_overflows():
    scores = np.array([88.0, 91.5, 90.25], "float32")
    truth = np.logaddexp.reduce(scores.astype("float64"))
    return Function(_log_sum_exp, (scores,), "unstable", truth, ("np.exp(scores)",), "overflow")


def _column_means(pixels):
    scaled = pixels / 255
    return scaled.mean(axis=0)


def mean_over_the_slow_axis():
    """numpy/numpy#29772"""
    pixels = np.full((4_000_000, 3), 201, "float32")
    truth, causes = np.full(3, 201 / 255), "accumulation absorption"
    return Function(_column_means, (pixels,), "unstable", truth, ("mean(axis=0)",), causes)


def _psnr(image, restored):
    error = image - restored
    mse = np.mean(error**2)
    return 10 * np.log10(255**2 / mse)


def psnr_of_uint8_images():
    """open-mmlab/mmagic#288"""
    image, restored = np.random.default_rng(0).integers(0, 256, (2, 32, 32), dtype="uint8")
    truth = _psnr(image.astype(float), restored.astype(float))
    lines = ("image - restored", "error**2")
    return Function(_psnr, (image, restored), "unstable", truth, lines, "wraparound")


def _next_ids(ids, steps):
    advanced = ids + steps
    return advanced.astype("uint64")


def uint64_plus_int64_is_float64():
    """numpy/numpy#8333"""
    args = (np.array([2**60 + 1, 2**60 + 3], "uint64"), np.array([1, 1], "int64"))
    return Function(_next_ids, args, "cast", None, ("ids + steps",), "narrowing")


def _spectrum(signal):
    out = np.zeros(signal.shape)
    out[:] = np.fft.fft(signal)
    return np.abs(out)


def complex_into_a_real_buffer():
    """MagriLab/KolSol#30"""
    signal = np.random.default_rng(0).normal(size=16).astype("float32")
    return Function(_spectrum, (signal,), "cast", None, ("out[:] =",), "narrowing")


def _small_root(a, b, c):
    root = torch.sqrt(b * b - 4 * a * c)
    return (-b + root) / (2 * a)


def quadratic_formula_in_float64():
    with mpmath.workprec(200):
        truth = [float((-mpmath.mpf(1e8) + mpmath.sqrt(mpmath.mpf(1e8) ** 2 - 4)) / 2)]
    args = tuple(torch.tensor([v], dtype=torch.float64) for v in (1.0, 1e8, 1.0))
    return Function(_small_root, args, "unstable", truth, ("-b + root",), "cancellation")


def _growth(rate):
    factor = 1 + rate
    return np.log(factor)


def log_of_one_plus_a_little():
    rate = np.array([1e-9, 3e-8], "float32")
    truth = [math.log1p(r) for r in rate.tolist()]
    lines, causes = ("1 + rate", "np.log(factor)"), "absorption cancellation"
    return Function(_growth, (rate,), "unstable", truth, lines, causes)


def _normalise(x):
    unused = torch.exp(x * 1000)  # noqa: F841
    spread = torch.sqrt(_variance(x).abs() + 1e-3)
    return x / spread


def culprit_in_a_helper_behind_a_harmless_overflow():
    x = torch.from_numpy(_readings(1e4, "float32"))
    truth = x.double() / math.sqrt(_exact_variance(x) + 1e-3)
    return Function(_normalise, (x,), "unstable", truth, ("mean_sq - mean * mean",), "cancellation")


def _std(x):
    return np.sqrt(np.abs(_variance(x)))


def noise_in_a_zero_variance_goes_under_a_root():
    x = np.full(1000, 300.1, "float32")
    return Function(_std, (x,), "unstable", None, ("mean_sq - mean * mean",), "cancellation")


def _loss_and_gradient(weight, x):
    hidden = x * weight
    scaled = hidden * 1e-4
    loss = scaled.float().mean() * 1e-3 + 1
    loss.backward()
    return loss.item()


def the_loss_is_right_and_every_gradient_is_zero():
    weight = torch.ones(8, dtype=torch.float16, requires_grad=True)
    x = torch.linspace(1, 2, 8).half()
    return Function(_loss_and_gradient, (weight, x), "unstable", None, ("scaled",), "underflow")


def _descend(weight, gradient):
    start = weight.clone()
    weight -= 1e-3 * gradient
    return weight - start


def an_update_too_small_for_bfloat16():
    weight, gradient = torch.linspace(1, 2, 8).bfloat16(), torch.ones(8, dtype=torch.bfloat16)
    lines, causes = ("weight -= 1e-3", "weight - start"), "absorption cancellation"
    return Function(_descend, (weight, gradient), "unstable", None, lines, causes)


class _Elapsed(torch.nn.Module):
    def forward(self, timestamps):
        seconds = torch.Tensor(timestamps)
        return seconds - seconds[0]


def a_cast_inside_forward():
    timestamps = 1.7e9 + np.arange(10.0)
    model, line = torch.nn.Sequential(_Elapsed()), ("torch.Tensor(timestamps)",)
    return Function(model, (timestamps,), "cast", np.arange(10.0), line, "narrowing")
