"""The ways in which a value can travel. An audit must follow each, be the code sound or not."""

import copy
import functools
import math
import operator

import numpy as np
import scipy.special
import torch
import torch.nn.functional as F

from tests.cases.common import (
    fine,
    fine_as_in_float64,
    normal,
    readings,
    variance_case,
    variance_in_one_pass,
)
from tests.cases.kinds import FINE, Function


def through_python_floats() -> Function:
    def variance(x):
        mean, mean_sq = x.mean().item(), float((x * x).mean())
        return mean_sq - mean * mean

    return variance_case(variance, torch.from_numpy(readings()))


def through_a_python_float_and_back_into_torch() -> Function:
    def variance(x):
        mean_sq, mean = (x * x).mean().item(), x.mean()
        return mean_sq - mean * mean

    return variance_case(variance, torch.from_numpy(readings()))


def through_a_loop_over_elements() -> Function:
    def variance(x):
        sums = np.zeros(2, "float32")
        for _, value in enumerate(x):
            sums[0] += value
            sums[1] += value * value
        mean, mean_sq = sums / len(x)
        return mean_sq - mean * mean

    return variance_case(variance)


def through_builtins() -> Function:
    def variance(x):
        mean = sum(x) / len(x)
        mean_sq = functools.reduce(operator.add, map(lambda v: v * v, x)) / len(x)  # noqa: C417
        return mean_sq - mean * mean

    return variance_case(variance)


def through_a_list_of_scalars() -> Function:
    def variance(x):
        mean, mean_sq = np.array([x.mean(), (x * x).mean()]).tolist()
        return mean_sq - mean * mean

    return variance_case(variance)


def through_out_arguments() -> Function:
    def variance(x):
        squares, mean_sq = np.empty_like(x), torch.empty(())
        np.multiply(x, x, out=squares)
        torch.mean(torch.from_numpy(squares), 0, out=mean_sq)
        mean = torch.as_tensor(x).mean()
        return mean_sq - mean * mean

    return variance_case(variance)


def through_attributes_that_write() -> Function:
    def variance(x):
        moments = np.zeros(2, "complex64")
        moments.real = x.mean()
        moments.imag.flat[::1] = (x * x).mean()
        mean, mean_sq = moments.real.flat[0], copy.deepcopy(torch.tensor(moments.imag))[1]
        return mean_sq - mean * mean

    return variance_case(variance)


class _Moments:
    def __init__(self, x):
        self.__mean = x.mean()
        self.mean_sq = (x * x).mean()

    @property
    def variance(self):
        mean, mean_sq = self.__mean, self.mean_sq
        return mean_sq - mean * mean


def through_a_class_and_its_property() -> Function:
    return variance_case(lambda x: _Moments(x).variance)


def through_decorators_and_partials() -> Function:
    return variance_case(functools.partial(torch.no_grad()(variance_in_one_pass)))


def through_a_generator() -> Function:
    def moments(x):
        yield from (x.mean(), (x * x).mean())

    def variance(x):
        mean, mean_sq = moments(x)
        return mean_sq - mean * mean

    return variance_case(variance)


def under_inference_mode() -> Function:
    return variance_case(torch.inference_mode()(variance_in_one_pass), torch.from_numpy(readings()))


def _through_views(x):
    out = x.clone()
    out[::2].mul_(1.1)
    out.t()[0] += 0.3
    out.numpy()[1] /= 7
    return out.sum(0)


def in_place_through_views_and_numpy() -> Function:
    return fine_as_in_float64(_through_views, normal(6, 4))


def _noisy(x):
    torch.manual_seed(5)
    noise = torch.from_numpy(np.random.default_rng(5).normal(size=100).astype("float32"))
    return F.dropout(x, 0.5) * 1.1 + torch.randn(100) + noise


def random_numbers_are_inputs() -> Function:
    return Function(_noisy, (normal(100),), FINE)


def a_scipy_ufunc() -> Function:
    x = normal(50).numpy()
    return Function(
        lambda x: scipy.special.erf(x) * 2, (x,), FINE, scipy.special.erf(x.astype(float)) * 2
    )


def a_constant_from_the_math_module() -> Function:
    return fine(lambda x: x * math.atan(0.3) / math.sqrt(2 * math.pi), normal(10))


def a_window_function_is_a_constant() -> Function:
    return fine(lambda x: x * np.hanning(len(x)).astype("float32"), normal(32).numpy())


def many_numpy_idioms() -> Function:
    def work(x):
        y = np.pad(x * 1.1, 1, constant_values=0.3)[::-1]
        y[y < 0] *= 0.7
        y[[0, 1], [1, 2]] = 0.1, y.max()
        np.add.at(y, [1, 1], 0.2)
        np.add(y, 0.4, out=y, where=y > 1)
        y[1:] += y[:-1]
        y[0, 0], y[1, 1] = y[1, 1], y[0, 0]
        y.sort(axis=0)
        np.clip(y[0], -0.3, 0.6, y[3])
        y[4, 1:] = np.diff(y[2]) * y.item(5)
        np.fill_diagonal(y, 1.3)
        rows = [np.einsum("i,i", row, row) for row in y]
        return np.concatenate([np.convolve(y[0], y[1], "same"), np.cumsum(rows), y.ravel("F")])

    x = normal(5, 5).numpy()
    return Function(work, (x,), FINE, work(x.astype(float)))


def many_torch_idioms() -> Function:
    def work(x):
        y = F.pad(x * 1.1, (1, 1), value=0.3).flip(0)
        y[y < 0] *= 0.7
        y[0, 0], y[1] = 0.1, y[2].clone()
        y.index_add_(0, torch.tensor([1, 1]), y[:2] * 0.2).clamp_(max=1.9)
        y.data.t_().mul_(1.3)
        z = torch.fft.rfft(y).conj()
        z.imag.mul_(0.9)
        first, *_ = torch.cat([z.real, z.imag]).unbind()
        return torch.einsum("i,j->ij", first, y.topk(2).values.flatten()).cumsum(0)

    x = normal(5, 5)
    return Function(work, (x,), FINE, work(x.double()))
