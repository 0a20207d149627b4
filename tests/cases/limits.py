"""Code that the twin gets wrong as well, so that the two agree."""

import math
from fractions import Fraction

import numpy as np
import torch
import torch.nn.functional as F

from tests.cases.common import fine, normal
from tests.cases.kinds import FINE, Function


def _versine_ratio(x):
    drop = 1 - np.cos(x)
    return drop / x**2


def the_twin_cancels() -> Function:
    x = np.float32([1e-7])
    return Function(_versine_ratio, (x,), "unstable", [0.5], ("1 - np.cos(x)",), "cancellation")


def the_twin_of_float64_cancels() -> Function:
    x = np.array([1e-18])
    return Function(_versine_ratio, (x,), "unstable", [0.5], ("1 - np.cos(x)",), "cancellation")


def the_twin_of_a_python_float_cancels() -> Function:
    def ratio(x):
        drop = 1 - math.cos(x)
        return drop / x**2

    return Function(ratio, (1e-20,), "unstable", 0.5, ("1 - math.cos(x)",), "cancellation")


def _there_and_back(big, small):
    total = big + small
    return total - big + 5


def absorbed_in_a_large_array() -> Function:
    args = np.full(5000, 1e20, "float32"), np.ones(5000, "float32")
    return Function(_there_and_back, args, "unstable", [6] * 5000, ("big + small",), "absorption")


def absorbed_in_one_element_of_many() -> Function:
    big, small = np.ones((2, 20_000), "float32")
    big[12_345] = 1e20
    truth = small + 5
    return Function(_there_and_back, (big, small), "unstable", truth, ("big + s",), "absorption")


def absorbed_inside_a_sum() -> Function:
    x = np.float32([1e16, 1, -1e16])
    return Function(lambda x: x.sum(), (x,), "unstable", 1, ("x.sum()",), "cancellation")


def absorbed_inside_a_linear_layer() -> Function:
    args = torch.tensor([[1e17, 1, -1e17]]), torch.ones(2, 3), torch.ones(2) / 4
    truth = [[1.25, 1.25]]
    return Function(lambda *a: F.linear(*a), args, "unstable", truth, ("linear",), "cancellation")


def the_twin_saturates() -> Function:
    def loss(logits):
        rest = 1 - torch.sigmoid(logits)
        return -torch.log(rest)

    truth = [math.log1p(math.exp(40)), math.log1p(math.e)]
    args = (torch.tensor([40.0, 1.0]),)
    return Function(loss, args, "unstable", truth, ("torch.sigmoid(",), "cancellation")


def the_twin_underflows() -> Function:
    def length(x):
        squares = x * x
        return np.sqrt(squares.sum())

    x = np.array([3e-200, 4e-200])
    return Function(length, (x,), "unstable", 5e-200, ("x * x",), "underflow")


def the_twin_overflows() -> Function:
    def softmax(x):
        weights = np.exp(x)
        return weights / weights.sum()

    truth = [1 / (1 + math.e), math.e / (1 + math.e)]
    return Function(softmax, (np.array([800.0, 801]),), "unstable", truth, ("np.exp",), "overflow")


def the_twin_overflows_without_harm() -> Function:
    x = np.float32([-1000, 0.3, 1000])
    truth = [0, 1 / (1 + math.exp(-float(x[1]))), 1]
    return Function(lambda x: 1 / (1 + np.exp(-x)), (x,), FINE, truth)


def a_polynomial_is_no_converged_loop() -> Function:
    def seventh(x):
        return x**7 - 7 * x**6 + 21 * x**5 - 35 * x**4 + 35 * x**3 - 21 * x**2 + 7 * x - 1

    x = np.linspace(1.05, 1.1, 50, dtype="float32")
    truth = [float((Fraction(each) - 1) ** 7) for each in x.tolist()]
    return Function(seventh, (x,), "unstable", truth, ("x**7",), "cancellation")


def a_true_zero() -> Function:
    return fine(lambda x: np.sqrt(x) ** 2 - x, np.float32([0.3, 0.7, 1.9]))


def a_zero_as_its_literals_were_meant() -> Function:
    return fine(lambda x: x * 0.1 * 10 - x, np.linspace(1, 2, 9, dtype="float32"))


def the_residual_after_newtons_method() -> Function:
    def residual(a):
        x = a
        for _ in range(6):
            x = (x + a / x) / 2
        return x * x - a

    return fine(residual, np.float32([2, 3, 7]))


def a_loop_that_ends_when_nothing_changes() -> Function:
    def exponential(x):
        total, term, count, before = 1.0, 1.0, 0, 0.0
        while total != before:
            before, count = total, count + 1
            term *= x / count
            total += term
        return total

    return Function(exponential, (1.3,), FINE, math.exp(1.3))


def a_converged_series_leaves_no_residual() -> Function:
    def expm1(x):
        total, term = x * 0 + 1, x * 0 + 1
        for count in range(1, 9):
            term = term * x / count
            total = total + term
        return total - 1

    x = np.float32([1e-7])
    culprits = ("total + term", "total - 1")
    return Function(
        expm1, (x,), "unstable", [math.expm1(x[0])], culprits, "cancellation absorption"
    )


def an_underflow_is_no_noise() -> Function:
    def round_trip(x):
        small = np.exp(x)
        return np.log(small) - x

    return Function(round_trip, (np.float32(-103),), "unstable", None, ("np.exp",), "underflow")


def a_bound_that_python_itself_rounds_to_one() -> Function:
    def loss(p):
        p = np.clip(p, 1e-20, 1 - 1e-20)
        return -np.log(1 - p)

    args = (np.array([0.5, 1]),)
    truth = [math.log(2), 20 * math.log(10)]
    return Function(loss, args, "unstable", truth, ("np.clip",), "absorption")


def distances_by_the_gram_matrix() -> Function:
    def distances(x):
        norms = (x * x).sum(1)
        squares = norms[:, None] + norms - 2 * x @ x.T
        return np.sqrt(squares)

    x = normal(40, 20).numpy()
    truth = [[math.dist(a, b) for b in x.tolist()] for a in x.tolist()]
    return Function(distances, (x,), "unstable", truth, ("squares =",), "cancellation")


def a_product_that_underflows_beyond_the_reach_of_a_replay() -> Function:
    def log_likelihood(p):
        total = 1.0
        for _ in range(2500):
            total = total * p
        return np.log(total)

    return Function(log_likelihood, (0.1,), "unstable", None, ("total * p",), "underflow")


def literals_that_the_twin_adds_wrongly_too() -> Function:
    def total():
        terms = torch.tensor([1e16, 1, -1e16])
        return terms.sum()

    return Function(total, (), "unstable", 1, ("terms.sum",), "cancellation absorption")


def literals_that_add_up_to_zero_as_they_were_meant() -> Function:
    return fine(lambda: np.float32([0.1, 0.7, -0.8]).sum())


def a_share_of_the_rows_as_it_was_meant() -> Function:
    return fine(lambda x: x[: int(0.7 * len(x))].mean(0), normal(120, 3))


def gradients_of_confident_logits() -> Function:
    def step(x):
        logits = (50 * x).requires_grad_()
        F.cross_entropy(logits, torch.arange(120) % 5).backward()
        return logits.grad

    return fine(step, normal(120, 5))
