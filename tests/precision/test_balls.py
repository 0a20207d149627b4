"""Every rule in ball arithmetic must enclose mpmath's value, and tightly."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from flint import ctx

from tensorlens.core.trees import leaves
from tensorlens.precision import contractions, layers, reductions, special
from tensorlens.precision.ball_rules import COMPOSITES, POINTWISE, RULES
from tensorlens.precision.balls import Data, Evaluation, as_balls, numbered

mp = mpmath.mp.clone()
mp.prec = 1500
BITS = 400

UNARY = {
    name: getattr(mp, name.replace("arc", "a"))
    for name in "sqrt exp expm1 log log10 log1p sin cos tan sinh cosh tanh erf erfc floor ceil "
    "sigmoid arcsin arccos arctan arcsinh arctanh".split()
} | {
    "negative": lambda x: -x,
    "positive": lambda x: x,
    "absolute": abs,
    "relu": lambda x: max(x, 0),
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "exp2": lambda x: mp.power(2, x),
    "log2": lambda x: mp.log(x, 2),
    "deg2rad": mp.radians,
    "rad2deg": mp.degrees,
    "arccosh": mp.acosh,
    "erfinv": lambda x: mp.erfinv(x) if abs(x) < 1 else 1j * x,
    "logit": lambda x: mp.log(x / (1 - x)),
    "lgamma": lambda x: mp.log(abs(mp.gamma(x))) if x % 1 else 1j * x,
    "normal_cdf": mp.ncdf,
    "normal_pdf": mp.npdf,
    "trunc": lambda x: mp.mpf(int(x)),
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "frac": lambda x: x - int(x),
}
OTHERS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "power": lambda a, b: a**b,
    "logaddexp": lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
    "hypot": lambda a, b: mp.hypot(a, b),
    "arctan2": lambda a, b: mp.atan2(a, b),
    "maximum": lambda a, b: max(a, b),
    "minimum": lambda a, b: min(a, b),
    "xlogy": lambda a, b: a * mp.log(b),
    "floor_divide": lambda a, b: mp.floor(a / b),
    "trunc_divide": lambda a, b: mp.mpf(int(a / b)),
    "remainder": lambda a, b: a % b,
    "fmod": lambda a, b: a - b * int(a / b),
    "lerp": lambda a, b, t: (1 - t) * a + t * b,
}
POINTS = [1e-30, 0.3, -0.7, 2.5, -41.0]

exact = np.frompyfunc(mp.mpf, 1, 1)
exp, log = np.frompyfunc(mp.exp, 1, 1), np.frompyfunc(mp.log, 1, 1)
X = np.random.default_rng(0).normal(size=(2, 3, 4))
E = exact(X)
SQUARES = X[..., :3]
MATRICES = [mp.matrix(each.tolist()) for each in SQUARES]
INVERSES = np.array([(each**-1).tolist() for each in MATRICES])


def _added_at(positions):
    sums = E[0, 0].copy()
    np.add.at(sums, positions, E[1, :, 0])
    return sums


def _squares(axis):
    return ((E - E.mean(axis, keepdims=True)) ** 2).sum(axis)


# The arguments of each rule, and its value from numpy's loops over mpmath's numbers.
ARRAYS = {
    "sum": ((X, (0, 2), True), {}, E.sum((0, 2), keepdims=True)),
    "mean": ((X, -1), {}, E.mean(-1)),
    "prod": ((X, 1), {}, E.prod(1)),
    "max": ((X,), {}, E.max()),
    "min": ((X, 0), {}, E.min(0)),
    "var": ((X, 1), {"correction": 1}, _squares(1) / 2),
    "std": ((X, 2), {}, (_squares(2) / 4) ** 0.5),
    "norm": ((X, 1), {"order": 3}, (abs(E) ** 3).sum(1) ** (mp.mpf(1) / 3)),
    "logsumexp": ((X, 0), {}, log(exp(E).sum(0))),
    "cumsum": ((X, 1), {}, E.cumsum(1)),
    "cumprod": ((X, 0), {}, E.cumprod(0)),
    "matmul": ((X, X[0].T), {}, E @ E[0].T),
    "nansum": ((np.where(X > 0, X, np.nan), 1), {}, np.where(X > 0, E, mp.zero).sum(1)),
    "nanmean": ((np.where(X > 0, X, np.nan),), {}, E[X > 0].mean()),
    "centred": ((X, 1), {}, E - E.mean(1, keepdims=True)),
    "det": ((SQUARES,), {}, [mp.det(each) for each in MATRICES]),
    "slogdet": ((SQUARES,), {}, [mp.log(abs(mp.det(each))) for each in MATRICES]),
    "inverse": ((SQUARES,), {}, INVERSES),
    "solve": ((SQUARES, X[0] + X[1] ** 2), {}, INVERSES @ exact(X[0] + X[1] ** 2)),
    "add_at": ((X[0, 0], np.array([2, 0, 2]), X[1, :, 0]), {}, _added_at([2, 0, 2])),
    **{
        name: ((X, X[0]), {}, exact(getattr(np, name)(X, X[0]) * 1.0))
        for name in ("less", "less_equal", "greater", "greater_equal")
    },
    "softmax": ((X, 1), {}, exp(E) / exp(E).sum(1, keepdims=True)),
    "log_softmax": ((X, 2), {}, E - log(exp(E).sum(2, keepdims=True))),
    "where": ((X > 0, X, X[0]), {}, np.where(X > 0, E, E[0])),
    "clip": ((X, -0.5, None), {}, np.maximum(E, mp.mpf(-0.5))),
    "diff": ((X, 2, -1), {}, np.diff(E, 2)),
    "polyval": ((X[0, 0], X[1]), {}, sum(c * E[1] ** (3 - i) for i, c in enumerate(E[0, 0]))),
}


def _worked_out(array):
    plan = Evaluation.of(array, np.arange(array.index.size), 10**6)
    with ctx.workprec(BITS):
        return plan.results(plan.run())


def _encloses(ball, truth):
    middle, radius = (mp.ldexp(*map(int, x.man_exp())) for x in (ball.mid(), ball.rad()))
    slack = abs(truth) * mp.mpf(2) ** -1400
    return abs(middle - truth) <= radius + slack and radius <= abs(truth) * mp.mpf(2) ** -250


def test_every_rule_has_an_oracle():
    assert set(POINTWISE) == {*UNARY, *OTHERS, *special.FUNCTIONS}  # those are in test_special.py
    assert set(RULES) == {*POINTWISE, *ARRAYS}


@pytest.mark.parametrize("name", UNARY | OTHERS)
def test_a_pointwise_rule_encloses_the_truth_or_gives_no_value(name):
    oracle = UNARY.get(name) or OTHERS[name]
    points = list(
        itertools.product(POINTS, repeat=1 if name in UNARY else oracle.__code__.co_argcount)
    )
    found = _worked_out(RULES[name](*map(as_balls, np.array(points).T)))
    for point, ball in zip(points, found, strict=True):
        truth = oracle(*map(mp.mpf, point))
        assert ball.is_nan() if isinstance(truth, mp.mpc) else _encloses(ball, truth), point


@pytest.mark.parametrize("name", ARRAYS)
def test_a_rule_over_axes_encloses_the_truth(name):
    args, options, truth = ARRAYS[name]
    array = RULES[name](
        *(as_balls(x) if getattr(x, "dtype", "") == "f8" else x for x in args), **options
    )
    array = array[-1] if name == "slogdet" else array
    assert array.shape == np.shape(truth)
    assert all(map(_encloses, _worked_out(array), np.ravel(truth)))


# References in double words that serve for balls as they are.
COMPOSED = {
    contractions.dot: ((X[0].T, X), E[0].T.dot(E)),
    contractions.inner: ((X, X[0]), np.inner(E, E[0])),
    contractions.vdot: ((X, X), (E * E).sum()),
    contractions.outer: ((X[0], X[1]), np.outer(E[0], E[1])),
    contractions.tensordot: ((X, X, [0, 2], [0, 2]), np.tensordot(E, E, ([0, 2], [0, 2]))),
    contractions.einsum: (("aii->a", [as_balls(SQUARES)]), E[..., :3].trace(0, 1, 2)),
    reductions.average: ((X, X * 2, 1, False), (E * E).sum(1) / E.sum(1)),
    reductions.trace: ((X, 1), E.trace(1)),
    reductions.span: ((X, 2), E.max(2) - E.min(2)),
    layers.safe_softmax: ((X, 1), ARRAYS["softmax"][2]),
    layers.layer_norm: (
        (X, [4], None, None, 0.5),
        (E - E.mean(2, keepdims=True)) / (_squares(2)[..., None] / 4 + 0.5) ** 0.5,
    ),
    layers.gelu: ((X,), E * np.frompyfunc(mp.ncdf, 1, 1)(E)),
    layers.gelu_backward: (
        (X, X),
        np.frompyfunc(lambda x: x * (mp.ncdf(x) + x * mp.npdf(x)), 1, 1)(E),
    ),
}


@pytest.mark.parametrize("rule", sorted(COMPOSITES, key=lambda each: each.__name__))
def test_a_composite_encloses_the_truth(rule):
    args, truth = COMPOSED[rule]
    array = leaves(rule(*(as_balls(x) if isinstance(x, np.ndarray) else x for x in args)))[0]
    assert array.shape == np.shape(truth)
    assert all(map(_encloses, _worked_out(array), np.ravel(truth)))


def test_a_value_that_is_not_known_is_not_skipped_as_missing():
    unknown = RULES["log"](numbered(Data(np.zeros(2), radius=1e-9), (2,)))
    assert _worked_out(RULES["nansum"](unknown))[0].is_nan()


def test_a_comparison_that_is_open_keeps_both_sides():
    near_zero = numbered(Data(np.zeros(1), radius=1e-300), (1,))
    [either] = _worked_out(RULES["where"](RULES["less"](near_zero, 0.0), 3.0, 5.0))
    assert either.contains(3)
    assert either.contains(5)


def test_only_an_exact_zero_gives_an_infinity():
    zero, near_zero = (numbered(Data(np.zeros(1), radius=r), (1,)) for r in (0.0, 1e-300))
    assert float(*_worked_out(RULES["divide"](-2.0, zero))) == -math.inf
    assert not _worked_out(RULES["divide"](-2.0, near_zero))[0].rad().is_finite()


def test_one_element_costs_only_its_own_terms():
    a = as_balls(np.ones((300, 300)))
    assert Evaluation.of(RULES["matmul"](a, a), np.array([7]), 10**6).cost < 4 * 300
    assert Evaluation.of(RULES["matmul"](a, a), np.arange(300), 10**4) is None
