"""Floats that overflow or underflow and integers that wrap, with harm and without."""

import math

import numpy as np
import torch

from tests.cases.common import fine, fine_as_in_float64, normal
from tests.cases.kinds import Function


def _log_sum_exp(scores):
    weights = np.exp(scores)
    return np.log(weights.sum())


def exp_overflows() -> Function:
    scores = np.array([88.0, 91.5, 90.25], "float32")
    truth = np.logaddexp.reduce(scores.astype("float64"))
    return Function(_log_sum_exp, (scores,), "unstable", truth, ("np.exp(scores)",), "overflow")


def squares_that_overflow_in_float16() -> Function:
    def rms_norm(x):
        squares = x.pow(2)
        return x * torch.rsqrt(squares.mean(-1, keepdim=True) + 1e-6)

    return Function(
        rms_norm, ((normal(4, 32) * 300).half(),), "unstable", None, ("x.pow(2)",), "overflow"
    )


def an_overflow_inside_a_kernel() -> Function:
    x = np.full(4, 1e30, "float32")
    return Function(lambda x: np.linalg.norm(x), (x,), "unstable", 2e30, ("norm",), "overflow")


def an_overflow_beyond_float64_too() -> Function:
    def softmax(x):
        weights = np.exp(x)
        return weights / weights.sum()

    return Function(softmax, (np.array([1000.0, 1.0]),), "unstable", None, ("np.exp",), "overflow")


def an_overflow_that_is_masked() -> Function:
    def softplus(x):
        return np.where(x > 20, x, np.log1p(np.exp(x)))

    return fine(softplus, np.array([-3.0, 0.5, 100.0], "float32"))


def a_nan_that_is_meant() -> Function:
    return fine(lambda x: np.nanmean(np.log(x)), np.array([-1.0, 2.0, 3.0], "float32"))


def _log_probabilities(logits):
    probabilities = torch.softmax(logits, -1)
    return torch.log(probabilities)


def log_of_softmax() -> Function:
    """allenai/allennlp#2797"""
    logits = torch.tensor([[0.0, 60.0, 130.0]])
    truth = torch.log_softmax(logits.double(), -1)
    return Function(_log_probabilities, (logits,), "unstable", truth, ("softmax(",), "underflow")


def an_underflow_inside_a_kernel() -> Function:
    x = np.full(4, 1e-30, "float32")
    return Function(lambda x: np.linalg.norm(x), (x,), "unstable", 2e-30, ("norm",), "underflow")


def a_product_of_probabilities() -> Function:
    def log_likelihood(p):
        likelihood = np.prod(p)
        return np.log(likelihood)

    return Function(
        log_likelihood, (np.full(200, 0.3, "float32"),), "unstable", None, ("np.prod",), "underflow"
    )


def a_product_that_underflows_in_float64() -> Function:
    case = a_product_of_probabilities()
    case.args = (np.full(2000, 0.3),)
    return case


def an_epsilon_that_float16_cannot_hold() -> Function:
    def normalise(x):
        length = x.abs().sum(-1, keepdim=True) + 1e-12
        return x / length

    x = torch.zeros(2, 4, dtype=torch.float16)
    x[0] = 1
    return Function(normalise, (x,), "unstable", None, ("1e-12",), "underflow")


def _softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def softmax_whose_tail_underflows_harmlessly() -> Function:
    return fine_as_in_float64(_softmax, normal(8, 500).numpy() * 30)


def _psnr(image, restored):
    error = image - restored
    mse = np.mean(error**2)
    return 10 * np.log10(255**2 / mse)


def psnr_of_uint8_images() -> Function:
    """open-mmlab/mmagic#288"""
    image, restored = np.random.default_rng(0).integers(0, 256, (2, 32, 32), dtype="uint8")
    truth = _psnr(image.astype(float), restored.astype(float))
    lines = ("image - restored", "error**2")
    return Function(_psnr, (image, restored), "unstable", truth, lines, "wraparound")


def int32_wraps() -> Function:
    x = np.array([50_000, 3], "int32")
    return Function(lambda x: x * x, (x,), "unstable", [25e8, 9], ("x * x",), "wraparound")


def int64_wraps() -> Function:
    x = torch.arange(1, 26)
    truth = float(math.factorial(25))
    return Function(lambda x: x.prod(), (x,), "unstable", truth, ("x.prod()",), "wraparound")


def integers_wrap_inside_a_composite_function() -> Function:
    def fibonacci(step):
        return np.linalg.matrix_power(step, 60)[0, 1]

    step = np.array([[1, 1], [1, 0]], "int32")
    return Function(fibonacci, (step,), "unstable", 1548008755920, ("matrix_power",), "wraparound")


def uint8_wraps_in_place() -> Function:
    def brighten(image):
        image = image.clone()
        image += 100
        return image.float().mean()

    image = torch.tensor([10, 200], dtype=torch.uint8)
    return Function(brighten, (image,), "unstable", 205, ("image += 100",), "wraparound")


def a_float_too_large_for_uint8() -> Function:
    x = np.array([0.5, 1.2], "float32")
    return Function(
        lambda x: (x * 256).astype("uint8"), (x,), "unstable", [128, 307], ("astype",), "wraparound"
    )


def a_hash_that_wraps_on_purpose() -> Function:
    x = np.arange(200, dtype="uint8")
    return Function(lambda x: ((x * 31) & 0xFF) ^ ~x, (x,), "identical")
