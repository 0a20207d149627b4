"""More code that loses its digits, one case for each way in which a value can travel."""

import copy
import functools
import math
import operator
from fractions import Fraction

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from tests.cases.families import normal
from tests.cases.kinds import Function

CANCELS = (("mean_sq - mean * mean",), "cancellation")


def _readings(dtype="float32", offset=1e4):
    return (offset + np.random.default_rng(0).random(500)).astype(dtype)


def _variance(x):
    mean = x.mean()
    mean_sq = (x * x).mean()
    return mean_sq - mean * mean


def _variance_case(fn, x=None):
    x = _readings() if x is None else x
    return Function(fn, (x,), "unstable", np.asarray(x, "float64").var(), *CANCELS)


def through_python_floats():
    def variance(x):
        mean, mean_sq = x.mean().item(), float((x * x).mean())
        return mean_sq - mean * mean

    return _variance_case(variance, torch.from_numpy(_readings()))


def through_a_python_float_and_back_into_torch():
    def variance(x):
        mean_sq, mean = (x * x).mean().item(), x.mean()
        return mean_sq - mean * mean

    return _variance_case(variance, torch.from_numpy(_readings()))


def through_a_loop_over_elements():
    def variance(x):
        sums = np.zeros(2, "float32")
        for _, value in enumerate(x):
            sums[0] += value
            sums[1] += value * value
        mean, mean_sq = sums / len(x)
        return mean_sq - mean * mean

    return _variance_case(variance)


def through_builtins():
    def variance(x):
        mean = sum(x) / len(x)
        mean_sq = functools.reduce(operator.add, map(lambda v: v * v, x)) / len(x)  # noqa: C417
        return mean_sq - mean * mean

    return _variance_case(variance)


def through_a_list_of_scalars():
    def variance(x):
        mean, mean_sq = np.array([x.mean(), (x * x).mean()]).tolist()
        return mean_sq - mean * mean

    return _variance_case(variance)


def through_out_arguments():
    def variance(x):
        squares, mean_sq = np.empty_like(x), torch.empty(())
        np.multiply(x, x, out=squares)
        torch.mean(torch.from_numpy(squares), 0, out=mean_sq)
        mean = torch.as_tensor(x).mean()
        return mean_sq - mean * mean

    return _variance_case(variance)


class _Moments:
    def __init__(self, x):
        self.__mean = x.mean()
        self.mean_sq = (x * x).mean()

    @property
    def variance(self):
        mean, mean_sq = self.__mean, self.mean_sq
        return mean_sq - mean * mean


def through_a_class_and_its_property():
    return _variance_case(lambda x: _Moments(x).variance)


def through_decorators_and_partials():
    return _variance_case(functools.partial(torch.no_grad()(_variance)))


def through_a_generator():
    def moments(x):
        yield from (x.mean(), (x * x).mean())

    def variance(x):
        mean, mean_sq = moments(x)
        return mean_sq - mean * mean

    return _variance_case(variance)


def under_inference_mode():
    return _variance_case(torch.inference_mode()(_variance), torch.from_numpy(_readings()))


def clamped_at_zero_by_max():
    def spread(x):
        return max(_variance(x), 0.0)

    return _variance_case(spread)


def in_one_row_of_many():
    def variances(x):
        mean, mean_sq = x.mean(1), (x * x).mean(1)
        return mean_sq - mean * mean

    x = normal(200, 100)
    x[17] += 3000
    return Function(variances, (x,), "unstable", x.double().var(1, correction=0), *CANCELS)


def in_a_layer_among_layers():
    class Norm(nn.Module):
        def forward(self, x):
            mean, mean_sq = x.mean(-1, keepdim=True), (x * x).mean(-1, keepdim=True)
            variance = mean_sq - mean * mean
            return (x - mean) / (variance.abs() + 1e-5).sqrt()

    torch.manual_seed(0)
    net = nn.Sequential(nn.Identity(), Norm(), nn.Linear(64, 8), nn.Tanh())
    return Function(net, (normal(4, 64) + 2000,), "unstable", None, *CANCELS)


def distances_by_the_gram_matrix():
    def distances(x):
        norms = (x * x).sum(1)
        squared = norms[:, None] + norms[None] - 2 * x @ x.T
        return np.sqrt(np.maximum(squared, 0))

    x = normal(30, 3).numpy() + 1000
    return Function(distances, (x,), "unstable", None, ("squared =",), "cancellation")


def a_finite_difference_with_too_small_a_step():
    def slope(x):
        rise = np.sin(x + 1e-6) - np.sin(x)
        return rise / 1e-6

    x = np.linspace(1, 2, 20, dtype="float32")
    return Function(slope, (x,), "unstable", None, ("rise =",), "cancellation absorption")


def one_minus_cosine_in_float64():
    def versine(x):
        return (1 - np.cos(x)) / x**2

    return Function(
        versine, (np.array([1e-7, 3e-8]),), "unstable", [0.5] * 2, ("1 - np.cos",), "cancellation"
    )


def python_floats_alone():
    def gap(x):
        return math.sqrt(x + 1) - math.sqrt(x)

    return Function(gap, (1e15,), "unstable", 0.5 / math.sqrt(1e15), ("math.sqrt",), "cancellation")


def a_term_that_float64_drops_too():
    def restored(big, small):
        total = big + small
        return total - big

    args = (np.full(3, 1e20, "float32"), np.ones(3, "float32"))
    return Function(restored, args, "unstable", np.ones(3), ("total",), "absorption cancellation")


def a_cosine_that_float64_rounds_to_one_too():
    def versine(x):
        return 1 - np.cos(x)

    x = np.array([1e-9], "float32")
    return Function(
        versine, (x,), "unstable", x.astype(float) ** 2 / 2, ("1 - np.cos",), "cancellation"
    )


def a_rate_of_which_float64_keeps_one_digit():
    x = torch.tensor([1e-15, 3e-15])
    truth = torch.log1p(x.double())
    return Function(
        lambda x: (1 + x).log(), (x,), "unstable", truth, ("1 + x",), "absorption cancellation"
    )


def a_counter_that_stalls_in_float16():
    def count(step):
        total = torch.zeros((), dtype=torch.float16)
        for _ in range(3000):
            total += step
        return total

    step = torch.ones((), dtype=torch.float16)
    return Function(count, (step,), "unstable", 3000, ("total += step",), "absorption")


def a_clock_that_drifts():
    def clock(tick):
        time = np.float32(0)
        for _ in range(50_000):
            time = time + tick
        return time

    tick = np.float32(0.1)
    truth = float(Fraction(float(tick)) * 50_000)
    return Function(clock, (tick,), "unstable", truth, ("time + tick",), "accumulation")


def a_running_sum_in_float16():
    x = np.full(5000, 0.1, "float16")
    truth = np.cumsum(x.astype(float))
    return Function(
        lambda x: np.cumsum(x), (x,), "unstable", truth, ("cumsum",), "accumulation absorption"
    )


def a_sum_whose_terms_cancel():
    x = np.array([1e8, 1.5, -1e8], "float32")
    return Function(lambda x: x.sum(), (x,), "unstable", 1.5, ("x.sum()",), "cancellation")


def an_ill_conditioned_system():
    hilbert = 1 / (torch.arange(8.0)[:, None] + torch.arange(8.0) + 1)
    solve = lambda a: torch.linalg.solve(a, torch.ones(8))  # noqa: E731
    return Function(solve, (hilbert,), "unstable", None, ("linalg.solve",), "cancellation")


def squares_that_overflow_in_float16():
    def rms_norm(x):
        squares = x.pow(2)
        return x * torch.rsqrt(squares.mean(-1, keepdim=True) + 1e-6)

    return Function(
        rms_norm, ((normal(4, 32) * 300).half(),), "unstable", None, ("x.pow(2)",), "overflow"
    )


def an_overflow_inside_a_kernel():
    x = np.full(4, 1e30, "float32")
    return Function(lambda x: np.linalg.norm(x), (x,), "unstable", 2e30, ("norm",), "overflow")


def an_underflow_inside_a_kernel():
    x = np.full(4, 1e-30, "float32")
    return Function(lambda x: np.linalg.norm(x), (x,), "unstable", 2e-30, ("norm",), "underflow")


def an_overflow_beyond_float64_too():
    def softmax(x):
        weights = np.exp(x)
        return weights / weights.sum()

    return Function(softmax, (np.array([1000.0, 1.0]),), "unstable", None, ("np.exp",), "overflow")


def a_product_of_probabilities():
    def log_likelihood(p):
        likelihood = np.prod(p)
        return np.log(likelihood)

    return Function(
        log_likelihood, (np.full(200, 0.3, "float32"),), "unstable", None, ("np.prod",), "underflow"
    )


def a_product_that_underflows_in_float64():
    case = a_product_of_probabilities()
    case.args = (np.full(2000, 0.3),)
    return case


def an_epsilon_that_float16_cannot_hold():
    def normalise(x):
        length = x.abs().sum(-1, keepdim=True) + 1e-12
        return x / length

    x = torch.zeros(2, 4, dtype=torch.float16)
    x[0] = 1
    return Function(normalise, (x,), "unstable", None, ("1e-12",), "underflow")


def a_sigmoid_that_saturates():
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


def int32_wraps():
    x = np.array([50_000, 3], "int32")
    return Function(lambda x: x * x, (x,), "unstable", [25e8, 9], ("x * x",), "wraparound")


def int64_wraps():
    x = torch.arange(1, 26)
    truth = float(math.factorial(25))
    return Function(lambda x: x.prod(), (x,), "unstable", truth, ("x.prod()",), "wraparound")


def integers_wrap_inside_a_composite_function():
    def fibonacci(step):
        return np.linalg.matrix_power(step, 60)[0, 1]

    step = np.array([[1, 1], [1, 0]], "int32")
    return Function(fibonacci, (step,), "unstable", 1548008755920, ("matrix_power",), "wraparound")


def an_alternating_series():
    def exponential(x):
        total = term = 1.0
        for k in range(1, 120):
            term *= x / k
            total += term
        return total

    truth = math.exp(-30)
    return Function(exponential, (-30.0,), "unstable", truth, ("total += term",), "cancellation")


def a_cancellation_that_only_a_division_brings_out():
    def slope(x):
        rise = np.exp(x) - 1
        return rise / x

    x = np.array([1, 0.1, 1e-3, 1e-8], "float32")
    truth = np.expm1(x.astype(float)) / x
    return Function(slope, (x,), "unstable", truth, ("np.exp(x) - 1",), "cancellation")


def a_sweep_of_ever_smaller_steps_is_no_convergence():
    def slopes(x):
        for step in 10 ** -np.arange(1, 8, dtype="float32"):
            rise = np.sin(x + step) - np.sin(x)
        return rise / step

    x = np.linspace(1, 1.4, 5, dtype="float32")
    return Function(slopes, (x,), "unstable", None, ("rise =",), "cancellation absorption")


def through_attributes_that_write():
    def variance(x):
        moments = np.zeros(2, "complex64")
        moments.real = x.mean()
        moments.imag.flat[::1] = (x * x).mean()
        mean, mean_sq = moments.real.flat[0], copy.deepcopy(torch.tensor(moments.imag))[1]
        return mean_sq - mean * mean

    return _variance_case(variance)


def uint8_wraps_in_place():
    def brighten(image):
        image = image.clone()
        image += 100
        return image.float().mean()

    image = torch.tensor([10, 200], dtype=torch.uint8)
    return Function(brighten, (image,), "unstable", 205, ("image += 100",), "wraparound")


def a_float_too_large_for_uint8():
    x = np.array([0.5, 1.2], "float32")
    return Function(
        lambda x: (x * 256).astype("uint8"), (x,), "unstable", [128, 307], ("astype",), "wraparound"
    )


def ids_through_float32():
    def shifted(ids):
        floats = ids.float()
        return (floats + 1).long()

    ids = torch.tensor([2**24 + 1, 2**30 + 7])
    return Function(shifted, (ids,), "cast", ids + 1, ("ids.float()",), "narrowing")


def ids_through_float64():
    def shifted(ids):
        return (ids + 1.0).astype("int64")

    return Function(shifted, (np.array([2**60 + 1]),), "cast", None, ("ids + 1.0",), "narrowing")


def a_round_trip_through_half():
    return Function(
        lambda x: x.half().float() * 2, (normal(50),), "cast", None, ("half",), "narrowing"
    )


def a_list_of_floats_becomes_float32():
    def elapsed(times):
        seconds = torch.tensor(times)
        return seconds - seconds[0]

    times = [1.7e9 + i for i in range(5)]
    return Function(elapsed, (times,), "cast", np.arange(5), ("torch.tensor",), "narrowing")


def a_float32_constant_in_float64_code():
    def scaled(x):
        third = torch.tensor(1 / 3)
        return x * third

    return Function(scaled, (normal(9).double(),), "cast", None, ("torch.tensor",), "narrowing")


def assigned_into_a_narrow_tensor():
    def buffered(x):
        buffer = torch.zeros(10, dtype=torch.float16)
        buffer[:5] = x
        return buffer

    return Function(buffered, (normal(5),), "cast", None, ("buffer[:5] = x",), "narrowing")


def torch_drops_an_imaginary_part():
    def power(x):
        spectrum = torch.fft.fft(x).to(torch.float32)
        return spectrum.abs()

    x = normal(16)
    return Function(power, (x,), "cast", torch.fft.fft(x.double()).abs(), (".to(",), "narrowing")


def autocast_on_data_far_from_zero():
    def differences(x, weight):
        with torch.autocast("cpu", torch.bfloat16):
            return x @ weight

    args = (1000 + normal(20, 2), torch.tensor([[1.0], [-1.0]]))
    return Function(differences, args, "cast", None, ("x @ weight",), "narrowing")


def a_floor_that_flips():
    def bins(x):
        return np.floor(x * 10)

    return Function(
        bins, (np.array([0.7, 0.25], "float32"),), "unstable", [6, 2], ("floor",), "discontinuity"
    )


def an_argmax_that_flips():
    def best(x):
        shifted = x + 100
        return shifted.argmax()

    return Function(
        best, (torch.tensor([1.0, 1.000001]),), "unstable", 1, ("argmax",), "discontinuity"
    )


def a_comparison_that_flips():
    def above(x):
        moved = x + 1e-9
        return moved > x

    return Function(
        above, (np.ones(3, "float32"),), "unstable", [1] * 3, ("moved > x",), "discontinuity"
    )


def a_branch_that_flips():
    def chosen(x):
        if x[0] + x[1] > x[0]:
            return x * 2
        return x * 4

    x = torch.tensor([1.0, 1e-9])
    return Function(chosen, (x,), "unstable", x * 4, ("if x[0]",), "discontinuity")


def a_mask_that_flips_changes_a_shape():
    def kept(x):
        return x[x + 1 > 1].mean()

    x = np.array([1e-9, 2, 3], "float32")
    return Function(kept, (x,), "unstable", None, ("x + 1 > 1",), "discontinuity")


def _training(dtype, rate, scale=1.0, clears=False):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 1)).to(dtype)
    optimizer = torch.optim.SGD(net.parameters(), rate)

    def step(x, y):
        loss = F.mse_loss(net(x).float(), y) * scale
        loss.backward()
        optimizer.step()
        if clears:
            optimizer.zero_grad()
        return loss.item()

    return step, (normal(64, 16).to(dtype), normal(64, 1, seed=1))


def updates_that_vanish_into_bfloat16_weights():
    return Function(
        *_training(torch.bfloat16, 1e-4), "unstable", None, ("optimizer.step()",), "absorption"
    )


def float16_gradients_that_underflow_and_are_cleared():
    step, args = _training(torch.float16, 1e3, 1e-6, clears=True)
    return Function(step, args, "unstable", None, ("mse_loss",), "underflow")


def a_functional_update_that_vanishes():
    def step(weight, x):
        (gradient,) = torch.autograd.grad((x * weight).sum(), weight)
        return weight.detach() - 1e-4 * gradient

    args = (torch.linspace(1, 2, 50).bfloat16().requires_grad_(), normal(50).bfloat16())
    return Function(step, args, "unstable", None, ("1e-4 * gradient",), "absorption")
