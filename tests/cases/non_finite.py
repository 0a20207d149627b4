"""NaN and infinity: made by the maths, made by the dtype, hidden, and harmless."""

import math

import numpy as np
import torch

from tests.cases.common import fine, normal
from tests.cases.kinds import Function


def zero_over_zero() -> Function:
    x = np.array([0.0, 1.0])
    return Function(lambda x: np.sin(x) / x, (x,), "undefined", None, ("/ x",), "domain")


def a_nan_that_is_masked_out() -> Function:
    return fine(lambda x: np.where(x == 0, 1, np.sin(x) / x), np.array([0.0, 1.0]))


def a_nan_that_marks_a_missing_value() -> Function:
    return fine(lambda x: np.where(x > 0, x / 3, np.nan), np.array([0.0, 1.0]))


def a_nan_in_the_data() -> Function:
    return fine(lambda x: x / 3, np.array([np.nan, 1.0]))


def a_nan_made_beside_one_in_the_data() -> Function:
    def root(x):
        shifted = x - 2
        return np.sqrt(shifted)

    return Function(root, (np.array([np.nan, 1, 3]),), "undefined", None, ("sqrt",), "domain")


def the_logarithm_of_zero() -> Function:
    return fine(lambda x: np.log(x), np.array([0.0, 3.0]))


def a_row_that_is_masked_throughout() -> Function:
    def attend(scores):
        weights = scores.softmax(-1)
        return weights * 2

    scores = torch.tensor([[0.0, 1], [-math.inf, -math.inf]])
    return Function(attend, (scores,), "undefined", None, ("softmax",), "domain")


def root_of_a_silent_frame() -> Function:
    """pytorch_stoi#7: the loss is finite, and its gradient is NaN whenever a frame is silent."""

    def gradient(audio):
        power = audio.view(4, 8).square().sum(1)
        envelope = torch.sqrt(power)
        return torch.autograd.grad((envelope - 1).square().mean(), audio)[0]

    audio = normal(32)
    audio[8:16] = 0
    args = (audio.requires_grad_(),)
    return Function(gradient, args, "undefined", None, ("torch.sqrt(",), "singularity")


def an_infinite_gradient() -> Function:
    def gradient(x):
        angle = torch.acos(x)
        return torch.autograd.grad(angle.sum(), x)[0]

    x = torch.tensor([1.0, 0.5], requires_grad=True)
    return Function(gradient, (x,), "undefined", None, ("acos",), "singularity")


def overflow_hidden_by_a_clamp() -> Function:
    def projected(x, weight):
        hidden = x @ weight
        limit = torch.finfo(hidden.dtype).max - 1000
        return hidden.clamp(-limit, limit) / 1024

    args = (40 * normal(4, 64)).abs().half(), (60 * normal(64, 8, seed=1)).abs().half()
    return Function(projected, args, "unstable", None, ("x @ weight",), "overflow")


def _squares_made_finite(x):
    squares = x * x
    return np.nan_to_num(squares) / 100


def overflow_hidden_by_nan_to_num() -> Function:
    x = np.float16([300, 2])
    return Function(_squares_made_finite, (x,), "unstable", None, ("x * x",), "overflow")


def overflow_of_the_twin_hidden_by_nan_to_num() -> Function:
    x = np.array([1e200, 2])
    return Function(_squares_made_finite, (x,), "unstable", None, ("x * x",), "overflow")


def an_overflow_that_a_small_bound_makes_right() -> Function:
    return fine(lambda x: (x * x).clamp(0, 6), torch.tensor([300.0, 2.0]).half())


def a_loop_that_takes_the_twin_along() -> Function:
    def grow(x):
        for _ in range(100):
            x = x * 1e10
            x = x - x.mean()
        return x

    return Function(grow, (normal(5),), "unstable", None, ("x * 1e10",), "overflow")


def adams_epsilon_vanishes_in_float16() -> Function:
    """pytorch#8860: a half-precision model has NaN weights after its first Adam step."""

    def train(weight, x):
        weight = weight.clone().requires_grad_()
        optimizer = torch.optim.Adam([weight], lr=0.01)
        (x @ weight).square().mean().backward()
        optimizer.step()
        return weight.detach()

    weight, x = normal(6, seed=1).half(), normal(16, 6).half()
    x[:, 4] = 0
    gradient = 2 * x.double().T @ (x.double() @ weight.double()) / 16
    truth = weight.double() - 0.01 * gradient / (gradient.abs() + 1e-8)
    return Function(train, (weight, x), "unstable", truth, ("optimizer.step()",), "underflow")


def a_bound_that_rounds_to_one() -> Function:
    """keras#377: the loss is NaN for a confident prediction, although that was clipped."""

    def loss(probability, label):
        safe = probability.clamp(1e-10, 1 - 1e-10)
        terms = label * torch.log(safe) + (1 - label) * torch.log(1 - safe)
        return -terms.mean()

    args = torch.tensor([0.2, 0.9, 1.0, 0.6]), torch.tensor([0.0, 1.0, 1.0, 0.0])
    pairs = zip(*(each.tolist() for each in args), strict=True)
    truth = -math.fsum(math.log(min(p, 1 - 1e-10) if y else 1 - p) for p, y in pairs) / 4
    return Function(loss, args, "unstable", truth, (".clamp(",), "absorption")


def smoothing_by_fft_makes_a_variance_negative() -> Function:
    """SourceXtractorPlusPlus#165: the root of a smoothed, positive map holds NaN."""

    def noise(variance, kernel):
        spectrum = np.fft.rfft(variance) * np.fft.rfft(kernel, variance.size)
        smoothed = np.fft.irfft(spectrum, variance.size)
        return np.sqrt(smoothed)

    variance = np.random.default_rng(0).uniform(1e-3, 2e-3, 256).astype("float32")
    variance[100:103] = 3e6
    kernel = np.float32([1, 4, 6, 4, 1]) / 16
    shifted = (float(k) * np.roll(variance.astype(float), i) for i, k in enumerate(kernel))
    truth = np.sqrt(sum(shifted))
    return Function(noise, (variance, kernel), "unstable", truth, ("np.fft.",), "cancellation")


def a_nan_that_is_replaced_by_a_missing_value() -> Function:
    a, b = np.float32([1, 0]), np.float32([3, 0])
    return fine(lambda a, b: np.where(b != 0, a / b, np.nan), a, b)


def a_nan_that_is_dropped_beside_a_missing_value() -> Function:
    a, b = np.float32([1, 0, np.nan]), np.float32([3, 0, 2])
    return fine(lambda a, b: np.where(b != 0, a / b, 0), a, b)


def a_nan_that_is_kept_beside_a_missing_value() -> Function:
    def shares(a, b):
        ratio = a / b
        return np.where(a >= 0, ratio, np.nan)

    args = np.float32([-1, 0, np.nan]), np.float32([3, 0, 2])
    return Function(shares, args, "undefined", None, ("a / b",), "domain")


def a_masked_row_beside_a_missing_value() -> Function:
    x = torch.tensor([[np.nan, 1], [-np.inf, -np.inf]])
    return Function(lambda x: x.softmax(1), (x,), "undefined", None, ("softmax",), "domain")


def an_exact_infinity_made_finite() -> Function:
    return fine(lambda p: np.nan_to_num(np.log(p)), np.float32([0, 0.3, 0.7]))


def the_power_of_a_negative_base_has_no_derivative() -> Function:
    def total(x, p):
        (x**p).sum().backward()

    args = torch.tensor([1.0, -2]), torch.tensor(2.0, requires_grad=True)
    return Function(total, args, "undefined", None, ("x**p",), "domain")
