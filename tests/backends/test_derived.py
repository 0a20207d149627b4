"""References from a library's own code keep the low word, and hold no rounded constant."""

from fractions import Fraction

import numpy as np
import pytest
import torch

from tensorlens.backends.numpy import sources
from tensorlens.backends.numpy.operators import OPERATORS
from tensorlens.backends.numpy.watcher import describe
from tensorlens.backends.torch import references
from tensorlens.precision import DoubleWord, NoRule, complex_numbers, literals, probing
from tests.backends.calls import call, leaves, map_leaves
from tests.backends.torch_calls import overload_for
from tests.precision.complex_oracle import assert_close, conj, drawn, values, with_low_word
from tests.precision.oracle import each, mp

pytestmark = pytest.mark.filterwarnings("ignore")

X, Y, A, Z, W = drawn(7), drawn(7, seed=1), drawn(3, 5), *drawn(2, 4, kind=complex)
KNOTS, IMAGE, HOLES = np.sort(Y), drawn(1, 2, 5, 5), np.where(X > 1, np.nan, X)
HELD = mp.mpf(0.1)


def widened(arguments, to=np.asarray):
    def widen(x):
        if not isinstance(x, np.ndarray):
            return x
        return with_low_word(x, to) if x.dtype.kind in "fc" else to(x)

    return map_leaves(widen, arguments)


def assert_like_oracle(found, oracle, args):
    truth = oracle(*(values(x) for x in leaves(args) if isinstance(x, DoubleWord)))
    assert_close(leaves(found)[0], truth, 95)


def _centred(a):
    return a - a.mean(-1, keepdims=True)


def _present(x):
    return np.array([each for each in x if not mp.isnan(each)])


def _correlations(a):
    products = _centred(a) @ _centred(a).T
    return products / np.outer(products.diagonal(), products.diagonal()) ** 0.5


def _interpolated(x, knots, heights):
    at = (np.searchsorted(knots, x) - 1).clip(0, len(knots) - 2)
    share = ((x - knots[at]) / (knots[at + 1] - knots[at])).clip(0, 1)
    return heights[at] * (1 - share) + heights[at + 1] * share


def _fit(x, y):
    powers = mp.matrix([[t * t, t, 1] for t in x])
    return list(mp.lu_solve(powers, mp.matrix(list(y))))


def _waves(n):
    return np.array([[mp.expjpi(mp.mpf(-2 * j * k) / n) for j in range(n)] for k in range(n)])


NUMPY = [
    (np.cov, call(A), lambda a: _centred(a) @ _centred(a).T / 4),
    (np.corrcoef, call(A), _correlations),
    (np.percentile, call(X, 30), lambda x: np.sort(x)[1:3] @ [1, 4] / 5),
    (np.quantile, call(X, 0.1), lambda x: np.sort(x)[:2] @ [1 - 6 * HELD, 6 * HELD]),
    (np.nanmedian, call(HOLES), lambda x: np.median(_present(x))),
    (np.nanvar, call(HOLES), lambda x: (_centred(_present(x)) ** 2).mean()),
    (np.nanstd, call(HOLES), lambda x: (_centred(_present(x)) ** 2).mean() ** 0.5),
    (
        np.gradient,
        call(X[:3], 0.1),
        lambda x: np.r_[x[1] - x[0], (x[2] - x[0]) / 2, x[2] - x[1]] / HELD,
    ),
    (np.interp, call(X * 2, KNOTS, Y), _interpolated),
    (np.polyfit, call(X, Y, 2), _fit),
    (np.polynomial.polynomial.polyval, call(X, Y[:2]), lambda x, c: x * c[1] + c[0]),
    (np.sinc, call(X), lambda x: each(mp.sincpi, x)),
    (np.hanning, call(8), lambda: [mp.sinpi(mp.mpf(k) / 7) ** 2 for k in range(8)]),
    (np.fft.fftfreq, call(3, 0.1), lambda: [0, 1 / (3 * HELD), -1 / (3 * HELD)]),
    (np.fft.fft2, call(A), lambda a: _waves(3) @ a @ _waves(5)),
    (np.fft.fftshift, call(X), lambda x: np.roll(x, 3)),
    (np.fft.ifftshift, call(X), lambda x: np.roll(x, -3)),
    (np.kron, call(X, Y), lambda x, y: np.outer(x, y).ravel()),
    (np.linalg.norm, call(A, 1), lambda a: abs(a).sum(0).max()),
    (np.linalg.norm, call(A, 2), lambda a: mp.svd(mp.matrix(a.tolist()), compute_uv=False)[0]),
    (np.sum, call(X, where=X > 0), lambda x: x[X > 0].sum()),
    (np.subtract.outer, call(X, Y), np.subtract.outer),
    (np.add.reduceat, call(X * 10.0 ** np.arange(7), [0, 3]), lambda x: [sum(x[:3]), sum(x[3:])]),
    (np.add.at, call(X[:2], [0, 0], Y[:2]), lambda x, y: [x[0] + y.sum(), x[1]]),
    (np.bincount, call([0, 1, 0], X[:3]), lambda x: [x[0] + x[2], x[1]]),
    (np.partition, call(X[:3], 1), np.sort),
    (np.choose, call([0, 1], [X[:2], Y[:2]]), lambda x, y: [x[0], y[1]]),
    (np.imag, call(Z), lambda z: each(mp.im, z)),
    (np.angle, call(Z), lambda z: each(mp.arg, z)),
    (np.divide, call(Z * 1e200, W * 1e200), np.divide),
    (np.power, call(Z, W), np.power),
    (np.vecdot, call(Z, W), lambda z, w: conj(z) @ w),
    (np.linalg.vecdot, call(Z, W), lambda z, w: conj(z) @ w),
    (np.vdot, call(Z, W), lambda z, w: conj(z) @ w),
    (np.correlate, call(Z, W), lambda z, w: [z @ conj(w)]),
    (np.var, call(Z), lambda z: (abs(_centred(z)) ** 2).mean()),
    (np.std, call(Z), lambda z: (abs(_centred(z)) ** 2).mean() ** 0.5),
    (np.linalg.norm, call(Z), lambda z: mp.norm(list(z))),
    (np.prod, call(Z), np.prod),
    (np.cumprod, call(Z), np.cumprod),
    (np.abs, call(Z), abs),
    (np.exp, call(Z), lambda z: each(mp.exp, z)),
]


def by_numpy(function, args, kwargs):
    return sources.redo(OPERATORS.get(describe(function, args)[0]), function, args, kwargs)


@pytest.mark.parametrize(("function", "arguments", "oracle"), NUMPY)
def test_numpy(function, arguments, oracle):
    args, kwargs = widened(arguments)
    before = map_leaves(lambda x: x.hi.tobytes() if isinstance(x, DoubleWord) else None, args)
    assert_like_oracle(by_numpy(function, args, kwargs), oracle, args)
    assert before == map_leaves(
        lambda x: x.hi.tobytes() if isinstance(x, DoubleWord) else None, args
    )


ON_CUTS = np.array([complex(x, y) for x in (0.0, -0.0) for y in (2.0, -2.0)])
ON_CUTS = np.r_[ON_CUTS, [complex(z.imag, z.real) for z in ON_CUTS]]


@pytest.mark.parametrize("name", sorted(complex_numbers.RULES.keys() & set(dir(np))))
def test_complex_functions_take_numpys_side_of_a_cut(name):
    function = getattr(np, name)
    if isinstance(function, np.ufunc):
        given = [np.r_[Z, ON_CUTS], np.float64(0.3)][: function.nin]
        found = by_numpy(function, list(map(DoubleWord.of, given)), {})
        np.testing.assert_allclose(found.hi, function(*given), rtol=1e-14)


def _windows(x):
    return np.lib.stride_tricks.sliding_window_view(x, (3, 3), (-2, -1))[..., ::2, ::2, :, :]


def _spread(grad):
    """Each window of three by three, two apart, gets a ninth of its gradient."""
    cover = np.array([[1, 1, 1, 0, 0], [0, 0, 1, 1, 1]])
    return cover.T @ grad @ cover / 9


def _normalised(x):
    centred = _centred(x.reshape(2, -1))
    return (centred / ((centred**2).mean(1, keepdims=True) + HELD) ** 0.5).reshape(x.shape)


def _distances(a, b):
    return ((a[:, None] - b) ** 2).sum(-1) ** 0.5


def _smoothed_loss(a):
    logs = a - each(mp.log, each(mp.exp, a).sum(1, keepdims=True))
    return -((1 - HELD) * logs.diagonal().mean() + HELD * logs.mean())


GRAD, PAIR = drawn(1, 2, 2, 2), np.array([0, 0])
TORCH = [
    ("elu", call(X, 0.1), lambda x: np.where(x > 0, x, each(mp.expm1, x) * HELD)),
    ("mish", call(X), lambda x: x * each(lambda t: mp.tanh(mp.log1p(mp.exp(t))), x)),
    ("hardswish", call(X), lambda x: x * (x + 3) / 6),
    ("sinc", call(X), lambda x: each(mp.sincpi, x)),
    ("erfinv", call(X / 9), lambda x: each(mp.erfinv, x)),
    ("native_group_norm", call(IMAGE, None, None, 1, 2, 25, 2, 0.1), _normalised),
    ("native_batch_norm", call(IMAGE, None, None, None, None, True, 0.1, 0.1), _normalised),
    ("cross_entropy_loss", call(A, np.arange(3), None, 1, -100, 0.1), _smoothed_loss),
    ("max_pool2d_with_indices", call(IMAGE, [3], [2]), lambda x: _windows(x).max((-2, -1))),
    ("avg_pool2d", call(IMAGE, [3], [2]), lambda x: _windows(x).mean((-2, -1))),
    ("_adaptive_avg_pool2d", call(IMAGE, [2, 2]), lambda x: _windows(x).mean((-2, -1))),
    (
        "avg_pool2d_backward",
        call(GRAD, IMAGE, [3], [2], [0], False, True, None),
        lambda g, _: _spread(g),
    ),
    ("_adaptive_avg_pool2d_backward", call(GRAD, IMAGE), lambda g, _: _spread(g)),
    (
        "upsample_linear1d",
        call(X[None, None, :2], [4], True),
        lambda x: x @ [[3, 2, 1, 0], [0, 1, 2, 3]] / 3,
    ),
    ("_upsample_nearest_exact1d", call(A[None], [10]), lambda x: x.repeat(2, -1)),
    ("upsample_nearest1d", call(A[None], [10]), lambda x: x.repeat(2, -1)),
    (
        "upsample_nearest1d_backward",
        call(A[None], [5], [1, 3, 1]),
        lambda g: g.sum(-1, keepdims=True),
    ),
    (
        "convolution",
        call(X[None, None], Y[None, None], None, [1], [0], [1], True, [0], 1),
        lambda x, y: np.convolve(x[0, 0], y[0, 0])[None, None],
    ),
    ("median", call(X), lambda x: np.sort(x)[3]),
    ("cummax", call(X, 0), np.maximum.accumulate),
    ("logcumsumexp", call(X, 0), lambda x: each(mp.log, each(mp.exp, x).cumsum())),
    ("addbmm", call(X[:1], IMAGE[0], IMAGE[0]), lambda x, a, b: (a @ b).sum(0) + x),
    ("_cdist_forward", call(A, A / 3, 2.0, None), _distances),
    ("_pdist_forward", call(A), lambda a: _distances(a, a)[np.triu_indices(3, 1)]),
    ("_trilinear", call(X, A[0], Y, [1], [0], [1], [0]), lambda x, a, y: a * (x @ y)),
    ("scatter_reduce", call(X[:1], 0, PAIR, Y[:2], "mean"), lambda x, y: (x + y.sum()) / 3),
    ("index_reduce", call(X[:1], 0, PAIR, Y[:2], "mean"), lambda x, y: (x + y.sum()) / 3),
    (
        "embedding_renorm",
        call(A, np.arange(3), 0.5, 2.0),
        lambda a: a / (_distances(a, 0) + 1e-7) / 2,
    ),
    (
        "fractional_max_pool2d",
        call(IMAGE, [3, 3], [2, 2], GRAD[0, :1] ** 2 / 99),
        lambda x, _: _windows(x).max((-2, -1)),
    ),
    ("put", call(X[:1], PAIR, Y[:2], True), lambda x, y: x + y.sum()),
    ("polar", call(X, Y), lambda r, t: r * each(mp.expj, t)),
    ("complex", call(X, Y), lambda x, y: x + y * 1j),
    ("angle", call(Z), lambda z: each(mp.arg, z)),
    ("sgn", call(Z), lambda z: z / abs(z)),
]


@pytest.mark.parametrize(("name", "arguments", "oracle"), TORCH, ids=[each[0] for each in TORCH])
def test_torch(name, arguments, oracle):
    args, kwargs = widened(arguments, torch.tensor)
    found = references.redo(overload_for(name, probing.high_words(args), kwargs), args, kwargs)
    assert_like_oracle(found, oracle, args)


@pytest.mark.parametrize(
    ("number", "truth"),
    [
        (1 / 3, mp.mpf(1) / 3),
        (1e-12, mp.mpf("1e-12")),
        (2 * np.pi, 2 * mp.pi),
        (7**-0.5, 1 / mp.sqrt(7)),
        (2 / np.pi**0.5, 2 / mp.sqrt(mp.pi)),
        (np.log(2 * np.pi) / 2, mp.log(2 * mp.pi) / 2),
    ],
)
def test_a_librarys_constant_is_read_as_it_was_meant(number, truth):
    assert_close(DoubleWord.of(Fraction(literals.meant(float(number)))), truth, 104)


def test_a_callers_tenth_is_told_from_the_librarys():
    given = literals.Literals()
    tenth = given.stand_in(0.1)
    found = map(given.meant, (tenth, 1 - tenth, tenth / 3, 1 / 10))
    assert list(found) == [0.1, 1 - Fraction(0.1), Fraction(0.1) / 3, Fraction(1, 10)]


def test_an_arbitrary_float_is_refused():
    for number in drawn(300).tolist():
        with pytest.raises(NoRule):
            literals.meant(number)


@pytest.mark.parametrize(
    ("function", "given"),
    [(np.sin, [1e-30]), (np.sum, [1e30, 1.0]), (np.mean, [1.0, 2.0, 3.0]), (np.exp, [-1e3])],
)
def test_a_function_that_only_happens_to_return_its_operand_is_no_move(function, given):
    with pytest.raises(NoRule):
        probing.picked(function, [DoubleWord.of(np.array(given))], {})


def test_a_table_of_rounded_coefficients_is_refused():
    with pytest.raises(NoRule):
        sources.redo(OPERATORS.get("unlisted"), np.i0, [DoubleWord.of(X)], {})
