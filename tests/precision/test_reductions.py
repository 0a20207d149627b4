import numpy as np
import pytest

from tensorlens.precision import DoubleWord, reductions
from tests.precision.oracle import (
    assert_accurate,
    assert_like_float64,
    each,
    mp,
    on_both,
    values,
    wide,
)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


@on_both
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2)])
def test_sums_and_means_are_accurate(to, axis):
    x = wide(normal(7, 3, 37), to)
    v = values(x)
    assert_accurate(reductions.total(x, axis), v.sum(axis), abs(v).sum(axis))
    n = v.size // np.size(v.sum(axis))
    assert_accurate(reductions.mean(x, axis), v.sum(axis) / n, abs(v).sum(axis) / n)


@on_both
@pytest.mark.parametrize("n", [1, 2, 3, 6, 7, 64, 101])
def test_running_sums_and_products_are_accurate(to, n):
    x = wide(normal(2, n), to)
    v = values(x)
    assert_accurate(reductions.cumulative_sum(x, 1), v.cumsum(1), abs(v).cumsum(1))
    assert_accurate(reductions.cumulative_product(x, 1), v.cumprod(1))
    assert_accurate(reductions.product(x, 1), v.prod(1))


@on_both
def test_the_order_of_work_adds_no_overflow(to):
    x = wide([1e308, -1e308] * 3 + [1e300], to)
    assert_accurate(reductions.total(x), values(x).sum(), 1e308)
    x = wide([1e-200, 1e200, 1e200, 1e-200] * 2, to)
    assert_accurate(reductions.product(x), values(x).prod())
    assert_accurate(reductions.cumulative_product(x, 0), values(x).cumprod())


@on_both
@pytest.mark.parametrize(("offset", "size"), [(0, 1), (1.7e9, 1), (1e15, 1), (0, 1e140)])
def test_variance_is_accurate_far_from_zero(to, offset, size):
    x = wide(normal(101) * size + offset, to)
    v = values(x)
    want = ((v - v.sum() / 101) ** 2).sum() / 100
    assert_accurate(reductions.variance(x, correction=1), want)
    assert_accurate(reductions.variance(x, correction=1, root=True), mp.sqrt(want))


@on_both
@pytest.mark.parametrize("order", [1, 2, 3, 0.5, -2])
@pytest.mark.parametrize("size", [1, 1e250, 1e-250])
def test_norms_are_accurate(to, order, size):
    x = wide(normal(20) * size, to)
    want = (abs(values(x)) ** order).sum() ** (1 / mp.mpf(order))
    assert_accurate(reductions.norm(x, order=order), want)


@on_both
@pytest.mark.parametrize("size", [1, 100])
def test_softmax_and_its_logarithms_are_accurate(to, size):
    x = wide(normal(5, 9) * size, to)
    with mp.workprec(1500):
        weights = each(mp.exp, values(x))
        sums = weights.sum(1, keepdims=True)
        assert_accurate(reductions.softmax(x, 1), weights / sums)
        assert_accurate(reductions.log_softmax(x, 1), each(mp.log, weights / sums))
        assert_accurate(reductions.logsumexp(x, 1, True), each(mp.log, sums))


@on_both
def test_masked_and_infinite_rows_behave_as_in_torch(to):
    import torch

    x = np.array([[0, -np.inf, 1], [-np.inf] * 3, [np.inf, 0, 1], [np.nan, 0, 1], [2, 2, 2]])
    for name in ("softmax", "log_softmax", "logsumexp"):
        got = getattr(reductions, name)(DoubleWord.of(to(x)), 1)
        assert_like_float64(got, getattr(torch, name)(torch.tensor(x), 1))


@on_both
def test_empty_axes_give_the_identity(to):
    x = DoubleWord.of(to(np.zeros((0, 2))))
    for rule, want in ((reductions.total, 0), (reductions.product, 1), (reductions.mean, np.nan)):
        assert_like_float64(rule(x, 0), np.full(2, want))
        assert rule(x, 1).shape == (0,)


@on_both
def test_rounding_does_not_build_up_in_a_long_product(to):
    x = wide([1.001], to).broadcast_to([5000])  # equal factors round alike, which is the worst case
    want = values(x).cumprod()
    assert_accurate(reductions.cumulative_product(x, 0), want)
    assert_accurate(reductions.product(x), want[-1])


@on_both
def test_special_values_reduce_as_in_float64(to):
    x = np.array([[2, -0.0, 3], [2, np.inf, -3], [0, np.inf, 1], [1, np.nan, 2], [-0.0] * 3])
    rules = {
        np.sum: reductions.total,
        np.prod: reductions.product,
        np.var: reductions.variance,
        np.max: reductions.largest,
        np.cumsum: reductions.cumulative_sum,
        np.cumprod: reductions.cumulative_product,
    }
    for plain, rule in rules.items():
        with np.errstate(all="ignore"):
            want = plain(x, 1)
        assert_like_float64(rule(DoubleWord.of(to(x)), 1), want)
