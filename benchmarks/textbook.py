"""Thirty unstable formulas from numerical analysis texts, each as a user might write it.

`draw` makes arguments on which it fails, and `truth` is the same maths in mpmath.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
import torch
import torch.nn.functional as F


class Formula(NamedTuple):
    fn: Callable
    draw: Callable
    truth: Callable


FORMULAS = {}


def formula(draw, truth):
    def enter(fn):
        FORMULAS[fn.__name__] = Formula(fn, draw, truth)
        return fn

    return enter


def each(function):
    return np.vectorize(function, otypes=[object])


def powers(low, high, count=1, dtype="float64"):
    return lambda rng: [(10 ** rng.uniform(low, high, 6)).astype(dtype) for _ in range(count)]


def normal(scale, *shapes, offset=0.0, dtype="float32"):
    return lambda rng: [(offset + scale * rng.normal(size=x)).astype(dtype) for x in shapes]


def in_torch(draw):
    return lambda rng: [torch.from_numpy(x) for x in draw(rng)]


exp, log = each(mp.exp), each(mp.log)


@formula(powers(-15, -12), each(lambda r: 365 * mp.log(1 + r)))
def log_return(rate):
    factor = 1 + rate
    return 365 * np.log(factor)


@formula(powers(-15, -12), each(lambda x: (mp.exp(x) - 1) / x))
def relative_exponential(x):
    return (np.exp(x) - 1) / x


@formula(in_torch(powers(-8, -6, dtype="float32")), each(lambda t: 1 - mp.exp(-t / 2)))
def chance_of_failure(t):
    survival = (-t / 2).exp()
    return 1 - survival


@formula(powers(-9, -7), each(lambda x: (1 - mp.cos(x)) / x**2))
def versine_ratio(x):
    return (1 - np.cos(x)) / x**2


@formula(powers(13, 15), each(lambda x: mp.sqrt(x + 1) - mp.sqrt(x)))
def difference_of_roots(x):
    upper = np.sqrt(x + 1)
    lower = np.sqrt(x)
    return upper - lower


@formula(powers(-9, -7), each(lambda x: mp.sqrt(x * x + 1) - 1))
def root_minus_one(x):
    return (x * x + 1) ** 0.5 - 1


def _roots(a, b, c):
    return [(-b + sign * mp.sqrt(b * b - 4 * a * c)) / (2 * a) for sign in (1, -1)]


@formula(lambda rng: [1 + rng.random(), float(rng.choice([-1e8, 1e8])), 1 + rng.random()], _roots)
def quadratic(a, b, c):
    discriminant = b * b - 4 * a * c
    root = math.sqrt(discriminant)
    first = (-b + root) / (2 * a)
    second = (-b - root) / (2 * a)
    return first, second


@formula(powers(170, 200, 2), each(mp.hypot))
def distance(x, y):
    return np.sqrt(x**2 + y**2)


@formula(in_torch(powers(-28, -25, dtype="float32")), lambda x: mp.sqrt((x * x).sum()))
def length(x):
    return x.pow(2).sum().sqrt()


@formula(normal(30, (4, 5), offset=1000, dtype="float64"), lambda x: log(exp(x).sum(1)))
def log_partition(energies):
    weights = np.exp(energies)
    total = weights.sum(axis=1)
    return np.log(total)


@formula(normal(3, (4, 5), offset=200), lambda x: exp(x) / exp(x).sum(1, keepdims=True))
def softmax(scores):
    e = np.exp(scores)
    return e / np.sum(e, axis=-1, keepdims=True)


@formula(in_torch(normal(150, (4, 5))), lambda x: x - log(exp(x).sum(1, keepdims=True)))
def log_probabilities(x):
    x = F.softmax(x, dim=1)
    x = torch.log(x)
    return x


@formula(in_torch(normal(200, 12)), lambda x: log(1 + exp(x)))
def softplus(x):
    return torch.log(1 + torch.exp(x))


def _cross_entropy(z, y):
    return (y * log(1 + exp(-z)) + (1 - y) * log(1 + exp(z))).mean()


@formula(lambda rng: [60 * rng.normal(size=16), rng.integers(0, 2, 16) * 1.0], _cross_entropy)
def logistic_loss(z, y):
    p = 1 / (1 + np.exp(-z))
    return -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))


@formula(normal(200, 12), lambda x: 1 / (1 + exp(-x)))
def logistic(x):
    e = np.exp(x)
    return e / (1 + e)


@formula(normal(200, 12), each(mp.tanh))
def hyperbolic_tangent(x):
    up, down = np.exp(x), np.exp(-x)
    return (up - down) / (up + down)


@formula(powers(-14, -12), each(mp.sinh))
def hyperbolic_sine(x):
    return (np.exp(x) - np.exp(-x)) / 2


@formula(lambda rng: [-(10 ** rng.uniform(7, 9, 6))], each(mp.asinh))
def inverse_sinh(x):
    return np.log(x + np.sqrt(x**2 + 1))


@formula(lambda rng: [7.5 + rng.random()], lambda z: mp.erfc(z / mp.sqrt(2)) / 2)
def normal_tail(z):
    return 0.5 * (1 - math.erf(z / math.sqrt(2)))


@formula(normal(1, 200, offset=1e8, dtype="float64"), lambda x: ((x - x.mean()) ** 2).mean())
def variance(x):
    mean = x.mean()
    mean_of_squares = (x * x).mean()
    return mean_of_squares - mean * mean


@formula(normal(1, 200, offset=1e4), lambda x: mp.sqrt(((x - x.mean()) ** 2).sum() / 199))
def sample_deviation(x):
    n = len(x)
    total, squares = np.sum(x), np.sum(x**2)
    return np.sqrt((squares - total**2 / n) / (n - 1))


@formula(
    in_torch(normal(1, 200, 200, offset=1e8, dtype="float64")),
    lambda x, y: ((x - x.mean()) * (y - y.mean())).mean(),
)
def covariance(x, y):
    return (x * y).mean() - x.mean() * y.mean()


@formula(lambda rng: [rng.uniform(0.01, 0.1, 400)], lambda p: log(p).sum())
def log_likelihood(probabilities):
    likelihood = np.prod(probabilities)
    return np.log(likelihood)


@formula(normal(50, 300, offset=1000), lambda x: mp.exp(log(x).mean()))
def geometric_mean(x):
    return x.prod() ** (1 / x.size)


def _tiny_covariance(rng):
    x = rng.normal(size=(40, 200))
    return [(x @ x.T * 1e-5).astype("float32")]


@formula(_tiny_covariance, lambda c: mp.log(mp.det(mp.matrix(c.tolist()))))
def log_determinant(covariance):
    return np.log(np.linalg.det(covariance))


def _polynomial_fit(rng):
    t = np.sort(rng.uniform(1, 2, 30))
    return [np.vander(t, 7), rng.normal(size=30)]


@formula(_polynomial_fit, lambda a, b: list(mp.qr_solve(a.tolist(), b.tolist())[0]))
def least_squares(design, y):
    gram = design.T @ design
    return np.linalg.solve(gram, design.T @ y)


@formula(lambda rng: [1e-14 * (1 + rng.random()), 360], lambda r, n: ((1 + r) ** n - 1) / r)
def annuity(rate, periods):
    return ((1 + rate) ** periods - 1) / rate


@formula(lambda rng: [rng.uniform(0, 1, 5000).astype("float16")], lambda x: x.sum())
def running_total(values):
    total = np.float16(0)
    for value in values:
        total += value
    return total


@formula(powers(-7, -6), each(lambda x: (x - mp.sin(x)) / x**3))
def sine_remainder(x):
    return (x - np.sin(x)) / x**3


def _needle(rng):
    a = 100 + rng.random()
    return [np.float32(x) for x in (a, a - 1e-4, 3e-4)]


def _heron(a, b, c):
    return mp.sqrt((a + b + c) * (b + c - a) * (a + c - b) * (a + b - c)) / 4


@formula(_needle, _heron)
def triangle_area(a, b, c):
    s = (a + b + c) / 2
    return np.sqrt(s * (s - a) * (s - b) * (s - c))


def exactly(x):
    return x if isinstance(x, int) else np.vectorize(mp.mpf, [object])(np.asarray(x, "float64"))[()]


def digits_lost(formula, fn, seed):
    """Return the share of its dtype's digits that the worst element lacks."""
    args = formula.draw(np.random.default_rng(seed))
    got = np.asarray(fn(*args))
    with mp.workprec(2000):
        truth = np.ravel(np.array(formula.truth(*map(exactly, args)), object))
        typical = sorted(map(abs, truth))[(len(truth) - 1) // 2]
        pairs = zip(got.ravel().tolist(), truth, strict=True)
        errors = [float(abs(x - y) / max(abs(y), typical)) for x, y in pairs]
    unit = float(np.finfo(got.dtype).eps) / 2
    return 1 - np.log(np.clip(np.nan_to_num(errors, nan=1).max(), unit, 1)) / np.log(unit)
