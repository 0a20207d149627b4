"""Long sums that drift, and small terms that large ones absorb."""

import math
from fractions import Fraction

import numpy as np
import torch

from tests.cases.kinds import FINE, Function, Runs


def _column_means(pixels):
    scaled = pixels / 255
    return scaled.mean(axis=0)


def mean_over_the_slow_axis() -> Function:
    """numpy/numpy#29772"""
    pixels = np.full((4_000_000, 3), 201, "float32")
    truth, causes = np.full(3, 201 / 255), "accumulation absorption"
    return Function(_column_means, (pixels,), "unstable", truth, ("mean(axis=0)",), causes)


def a_counter_that_stalls_in_float16() -> Function:
    def count(step):
        total = torch.zeros((), dtype=torch.float16)
        for _ in range(3000):
            total += step
        return total

    step = torch.ones((), dtype=torch.float16)
    return Function(count, (step,), "unstable", 3000, ("total += step",), "absorption")


def a_clock_that_drifts() -> Function:
    def clock(tick):
        time = np.float32(0)
        for _ in range(50_000):
            time = time + tick
        return time

    tick = np.float32(0.1)
    truth = float(Fraction(float(tick)) * 50_000)
    return Function(clock, (tick,), "unstable", truth, ("time + tick",), "accumulation")


def a_running_sum_in_float16() -> Function:
    x = np.full(5000, 0.1, "float16")
    truth = np.cumsum(x.astype(float))
    return Function(
        lambda x: np.cumsum(x), (x,), "unstable", truth, ("cumsum",), "accumulation absorption"
    )


def _growth(rate):
    factor = 1 + rate
    return np.log(factor)


def log_of_one_plus_a_little() -> Function:
    rate = np.array([1e-9, 3e-8], "float32")
    truth = [math.log1p(r) for r in rate.tolist()]
    lines, causes = ("1 + rate", "np.log(factor)"), "absorption cancellation"
    return Function(_growth, (rate,), "unstable", truth, lines, causes)


def a_rate_of_which_float64_keeps_one_digit() -> Function:
    x = torch.tensor([1e-15, 3e-15])
    truth = torch.log1p(x.double())
    return Function(
        lambda x: (1 + x).log(), (x,), "unstable", truth, ("1 + x",), "absorption cancellation"
    )


def a_term_that_float64_drops_too() -> Function:
    def restored(big, small):
        total = big + small
        return total - big

    args = (np.full(3, 1e20, "float32"), np.ones(3, "float32"))
    return Function(restored, args, "unstable", np.ones(3), ("total",), "absorption cancellation")


def compensated_summation() -> Function:
    def kahan(values):
        total = lost = np.float32(0)
        for value in values:
            term = value - lost
            grown = total + term
            lost = (grown - total) - term
            total = grown
        return total

    values = np.full(2000, 0.1, "float32")
    return Function(kahan, (values,), FINE, values.astype(float).sum())


def norms_differ_in_the_last_digit() -> Runs:
    weight = np.random.default_rng(1).normal(0, 0.07, (3, 3, 64, 64)).astype("float32")
    return Runs(np.linalg.norm, lambda w: torch.from_numpy(w).norm(), (weight,), FINE)


# "mean(0) of constant channels differs by position"


def _constant_channels():
    """With this seed the effect shows on x86; with most it does not."""
    levels = torch.rand(256, 1, 1, generator=torch.Generator().manual_seed(12)) * 0.15
    return levels.expand(256, 9, 9).contiguous()


def mean_differs_by_position() -> Function:
    x = _constant_channels()
    return Function(lambda x: x.mean(0), (x,), "rounding", x.double().mean(0))


def mean_against_numpy() -> Runs:
    x = _constant_channels()
    sides = (lambda x: x.mean(0), lambda x: x.numpy().mean(0))
    a, b = (np.abs(np.asarray(side(x)) - x.double().mean(0).numpy()).max() for side in sides)
    return Runs(*sides, (x,), FINE, closer="a" if a < b else "b" if b < a else "tie")


def ticks_that_are_lost_before_the_subtraction() -> Function:
    def clock(t):
        for _ in range(1000):
            t = t + np.float32(1e-3)
        return t - np.float32(1e5)

    truth = 1000 * float(np.float32(1e-3))
    return Function(clock, (np.float32(1e5),), "unstable", truth, ("t + np.f",), "absorption")
