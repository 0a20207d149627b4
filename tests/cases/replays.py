"""Larger steps, such as layers and their gradients, that the twin gets wrong as well."""

import math

import numpy as np
import scipy.special
import torch
import torch.nn.functional as F

from tests.cases.common import fine, normal
from tests.cases.kinds import FINE, Function

# They add up to 11, which float64 misses too.
TERMS = np.float32([3e21, 7, -3e21, 4])
ONES = np.ones(4, "float32")


def _cancels(fn, args, truth, source):
    return Function(fn, args, "unstable", truth, (source,), "cancellation")


def _ruined(fn, args, truth):
    """The culprit is on the function's one line."""
    causes = "cancellation conditioning absorption underflow"
    return Function(fn, args, "unstable", truth, ("lambda",), causes)


def a_sum_with_missing_values() -> Function:
    return _cancels(lambda x: np.nansum(x), (np.r_[TERMS, np.float32("nan")],), 11, "nansum")


def an_einsum() -> Function:
    args = np.diag(TERMS), ONES
    return _cancels(lambda a, b: np.einsum("ii,i", a, b), args, 11, "einsum")


def a_weighted_average() -> Function:
    return _cancels(lambda x, w: np.average(x, weights=w), (TERMS, ONES), 11 / 4, "average")


def a_moving_sum() -> Function:
    return _cancels(lambda x, w: np.convolve(x, w, "valid"), (TERMS, ONES), [11], "convolve")


def a_polynomial_at_a_whole_number() -> Function:
    return _ruined(lambda c: np.polyval(c, np.float32(1)), (TERMS,), 11)


def a_padded_convolution() -> Function:
    args = torch.tensor([[[3e21, 7, -3e21]]]), torch.ones(1, 1, 5)
    return _cancels(lambda x, w: F.conv1d(x, w, padding=2), args, [[[7, 7, 7]]], "conv1d")


def additions_at_one_index() -> Function:
    args = torch.tensor([1.0, 2]), torch.zeros(4, dtype=torch.long), torch.tensor(TERMS)
    return _cancels(lambda x, i, v: x.index_add(0, i, v), args, [12, 2], "index_add")


def a_sum_after_an_array_of_ones() -> Function:
    return _ruined(lambda x: (x * np.ones_like(x)).sum(), (TERMS,), 11)


def a_remainder_of_an_absorbed_term() -> Function:
    return _ruined(lambda x: (x + 2.0**70) % 8, (np.float32([5]),), [5])


def a_logit_of_a_saturated_sigmoid() -> Function:
    return _ruined(lambda x: torch.logit(x.sigmoid()), (torch.tensor([60.0]),), [60])


def a_logarithm_of_a_far_tail() -> Function:
    truth = [scipy.special.log_ndtr(-60.0)]
    return _ruined(lambda x: np.log(scipy.special.ndtr(x)), (np.float32([-60]),), truth)


def a_logarithm_of_a_softplus() -> Function:
    return _ruined(lambda x: F.softplus(x).log(), (torch.tensor([-800.0]),), [-800])


def a_logarithm_of_a_gelu() -> Function:
    truth = [math.log(45) + scipy.special.log_ndtr(-45.0)]
    return _ruined(lambda x: (-F.gelu(x)).log(), (torch.tensor([-45.0]),), truth)


def _gradient(fn, values, truth):
    x = torch.tensor(values, requires_grad=True)

    def gradient(x):
        return torch.autograd.grad(fn(x), x)[0]

    return _ruined(gradient, (x,), truth)


def the_gradient_of_a_saturated_tanh() -> Function:
    return _gradient(lambda x: x.tanh().sum(), [30.0], [math.cosh(30) ** -2])


def the_gradient_of_a_certain_class() -> Function:
    truth = [[-math.exp(-60), math.exp(-60)]]
    return _gradient(lambda x: F.cross_entropy(x, torch.tensor([0])), [[60.0, 0]], truth)


def a_gradient_at_a_kink() -> Function:
    """The sum rounds to zero, where the real run's side is as right as the other."""

    def gradient(x, y):
        return torch.autograd.grad((F.relu((x + y) - 1) + x).sum(), x)[0]

    return fine(gradient, torch.tensor([1.0, 2], requires_grad=True), torch.tensor([1e-10, 1]))


def a_solve_whose_pivots_grow() -> Function:
    a = np.eye(62, dtype="float32") - np.tri(62, k=-1, dtype="float32")
    a[:, -1] = 1
    return _ruined(lambda a, b: np.linalg.solve(a, b), (a, a.sum(1)), np.ones(62))


def a_determinant_below_every_range() -> Function:
    a = torch.eye(30) * 2.0**-40
    return _ruined(lambda a: torch.linalg.det(a).log(), (a,), -1200 * math.log(2))


def a_ruin_after_layers_too_large_to_replay() -> Function:
    def ruin(x, w):
        y = F.gelu(F.gelu(x @ w) @ w).sum(1)
        return (y + 1e25) - 1e25 + 1

    args = normal(4, 256), normal(256, 256, seed=1) / 16
    return Function(ruin, args, "unstable", None, ("1e25",), "absorption cancellation")


def a_logarithm_of_a_large_softmax() -> Function:
    x = normal(200, 800)
    x[7, 3] = 1000
    truth = -x.double().log_softmax(1)[:, 0].mean()
    return _ruined(lambda x: -x.softmax(1).log()[:, 0].mean(), (x,), truth)


def a_large_output_that_needs_the_last_precision() -> Function:
    return _ruined(lambda x: (np.cos(x) - 1) / x / x, (np.full(100_000, 1e-150),), None)


def a_causal_mask_in_float64() -> Function:
    def weights(scores):
        return (scores / 3).masked_fill(torch.ones(5, 5).triu(1).bool(), -math.inf).softmax(-1)

    return fine(weights, normal(5, 5).double())


def the_error_function_of_python() -> Function:
    return Function(
        lambda x: math.erf(x / 3) + math.erfc(1), (0.9,), FINE, math.erf(0.3) + math.erfc(1)
    )
