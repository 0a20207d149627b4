"""Code that subtracts nearly equal numbers, and code that does so without harm."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tests.cases.common import (
    CANCELS,
    fine_as_in_float64,
    normal,
    readings,
    variance_case,
    variance_in_one_pass,
)
from tests.cases.kinds import FINE, Function, Runs


def _exact_variance(x):
    values = [Fraction(v) for v in x.tolist()]
    mean = sum(values) / len(values)
    return float(sum((v - mean) ** 2 for v in values) / len(values))


def one_pass_variance() -> Function:
    """metatensor/metatensor#902"""
    x = torch.from_numpy(readings(1000, 1e4, "float32"))
    line = ("mean_sq - mean * mean",)
    return Function(
        variance_in_one_pass, (x,), "unstable", _exact_variance(x), line, "cancellation"
    )


def one_pass_variance_in_float64() -> Function:
    x = readings(1000, 1.7e9, "float64")
    line = ("mean_sq - mean * mean",)
    return Function(
        variance_in_one_pass, (x,), "unstable", _exact_variance(x), line, "cancellation"
    )


def one_pass_against_two_pass() -> Runs:
    x = readings(1000, 1e4, "float32")
    return Runs(
        variance_in_one_pass, lambda x: ((x - x.mean()) ** 2).mean(), (x,), "unstable", closer="b"
    )


def _normalise(x):
    unused = torch.exp(x * 1000)  # noqa: F841
    spread = torch.sqrt(variance_in_one_pass(x).abs() + 1e-3)
    return x / spread


def culprit_in_a_helper_behind_a_harmless_overflow() -> Function:
    x = torch.from_numpy(readings(1000, 1e4, "float32"))
    truth = x.double() / math.sqrt(_exact_variance(x) + 1e-3)
    return Function(_normalise, (x,), "unstable", truth, ("mean_sq - mean * mean",), "cancellation")


def _std(x):
    return np.sqrt(np.abs(variance_in_one_pass(x)))


def noise_in_a_zero_variance_goes_under_a_root() -> Function:
    x = np.full(1000, 300.1, "float32")
    return Function(_std, (x,), "unstable", None, ("mean_sq - mean * mean",), "cancellation")


def clamped_at_zero_by_max() -> Function:
    def spread(x):
        return max(variance_in_one_pass(x), 0.0)

    return variance_case(spread)


def in_one_row_of_many() -> Function:
    def variances(x):
        mean, mean_sq = x.mean(1), (x * x).mean(1)
        return mean_sq - mean * mean

    x = normal(200, 100)
    x[17] += 3000
    return Function(variances, (x,), "unstable", x.double().var(1, correction=0), *CANCELS)


def in_a_layer_among_layers() -> Function:
    class Norm(nn.Module):
        def forward(self, x):
            mean, mean_sq = x.mean(-1, keepdim=True), (x * x).mean(-1, keepdim=True)
            variance = mean_sq - mean * mean
            return (x - mean) / (variance.abs() + 1e-5).sqrt()

    torch.manual_seed(0)
    net = nn.Sequential(nn.Identity(), Norm(), nn.Linear(64, 8), nn.Tanh())
    return Function(net, (normal(4, 64) + 2000,), "unstable", None, *CANCELS)


def _small_root(a, b, c):
    root = torch.sqrt(b * b - 4 * a * c)
    return (-b + root) / (2 * a)


def quadratic_formula_in_float64() -> Function:
    with mpmath.workprec(200):
        truth = [float((-mpmath.mpf(1e8) + mpmath.sqrt(mpmath.mpf(1e8) ** 2 - 4)) / 2)]
    args = tuple(torch.tensor([v], dtype=torch.float64) for v in (1.0, 1e8, 1.0))
    return Function(_small_root, args, "unstable", truth, ("-b + root",), "cancellation")


def distances_by_the_gram_matrix() -> Function:
    def distances(x):
        norms = (x * x).sum(1)
        squared = norms[:, None] + norms[None] - 2 * x @ x.T
        return np.sqrt(np.maximum(squared, 0))

    x = normal(30, 3).numpy() + 1000
    return Function(distances, (x,), "unstable", None, ("squared =",), "cancellation")


def a_finite_difference_with_too_small_a_step() -> Function:
    def slope(x):
        rise = np.sin(x + 1e-6) - np.sin(x)
        return rise / 1e-6

    x = np.linspace(1, 2, 20, dtype="float32")
    return Function(slope, (x,), "unstable", None, ("rise =",), "cancellation absorption")


def a_sweep_of_ever_smaller_steps_is_no_convergence() -> Function:
    def slopes(x):
        for step in 10 ** -np.arange(1, 8, dtype="float32"):
            rise = np.sin(x + step) - np.sin(x)
        return rise / step

    x = np.linspace(1, 1.4, 5, dtype="float32")
    return Function(slopes, (x,), "unstable", None, ("rise =",), "cancellation absorption")


def one_minus_cosine_in_float64() -> Function:
    def versine(x):
        return (1 - np.cos(x)) / x**2

    return Function(
        versine, (np.array([1e-7, 3e-8]),), "unstable", [0.5] * 2, ("1 - np.cos",), "cancellation"
    )


def a_cosine_that_float64_rounds_to_one_too() -> Function:
    def versine(x):
        return 1 - np.cos(x)

    x = np.array([1e-9], "float32")
    return Function(
        versine, (x,), "unstable", x.astype(float) ** 2 / 2, ("1 - np.cos",), "cancellation"
    )


def python_floats_alone() -> Function:
    def gap(x):
        return math.sqrt(x + 1) - math.sqrt(x)

    return Function(gap, (1e15,), "unstable", 0.5 / math.sqrt(1e15), ("math.sqrt",), "cancellation")


def a_sum_whose_terms_cancel() -> Function:
    x = np.array([1e8, 1.5, -1e8], "float32")
    return Function(lambda x: x.sum(), (x,), "unstable", 1.5, ("x.sum()",), "cancellation")


def an_alternating_series() -> Function:
    def exponential(x):
        total = term = 1.0
        for k in range(1, 120):
            term *= x / k
            total += term
        return total

    truth = math.exp(-30)
    return Function(exponential, (-30.0,), "unstable", truth, ("total += term",), "cancellation")


def a_cancellation_that_only_a_division_brings_out() -> Function:
    def slope(x):
        rise = np.exp(x) - 1
        return rise / x

    x = np.array([1, 0.1, 1e-3, 1e-8], "float32")
    truth = np.expm1(x.astype(float)) / x
    return Function(slope, (x,), "unstable", truth, ("np.exp(x) - 1",), "cancellation")


def a_sigmoid_that_saturates() -> Function:
    def loss(logits):
        p = torch.sigmoid(logits)
        return -torch.log(1 - p)

    logits = torch.tensor([1.0, 20.0, 2.0])
    return Function(
        loss,
        (logits,),
        "unstable",
        F.softplus(logits.double(), threshold=50),
        ("1 - p",),
        "cancellation",
    )


def two_pass_variance_far_from_zero() -> Function:
    return fine_as_in_float64(lambda x: ((x - x.mean()) ** 2).mean(), normal(1000) + 1e4)


def linspace_misses_zero() -> Function:
    """pytorch/pytorch#94809"""
    return Function(lambda: torch.linspace(-0.7, 0.7, 15), (), FINE, np.linspace(-0.7, 0.7, 15))


def newton_until_it_settles() -> Function:
    def root(a):
        x, change = a, np.float32(1)
        while change > 1e-12:
            better = (x + a / x) / 2
            x, change = better, abs(better - x)
        return x

    return Function(root, (np.float32(2),), FINE, math.sqrt(2))
