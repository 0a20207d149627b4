"""Two results that someone expected to match. Some name the public report behind them."""

import numpy as np
import torch
import torch.nn.functional as F

from tests.cases.kinds import FINE, Pair, Runs


def _normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def tolist_shows_more_digits():
    """numpy/numpy#29400"""
    prices = np.array([19.99, 0.07, 1234.56], "float32")
    return Pair(prices, prices.tolist(), "identical")


def retyped_from_a_printout():
    """pytorch/pytorch#18954"""
    x = _normal(6, 5)
    return Pair(x, torch.tensor([[float(f"{v:.4f}") for v in row] for row in x.tolist()]), "cast")


def went_through_bfloat16():
    x = _normal(50, 50)
    return Pair(x, x.bfloat16().float(), "cast")


def correctly_rounded_is_the_best_that_float32_can_do():
    x = _normal(1000).abs()
    return Pair(x.double().sqrt(), x.sqrt(), "cast rounding", ok=True)


def bfloat16_that_is_always_a_little_too_large():
    x = _normal(1000)
    return Pair(x.bfloat16(), (x * 1.015).bfloat16(), "different undecided", ok=False)


def batch_size_changes_the_result():
    """pytorch/pytorch#136338"""
    weight = _normal(256, 1024, seed=1)
    args = (_normal(64, 1024),)
    return Runs(lambda x: F.linear(x, weight)[:1], lambda x: F.linear(x[:1], weight), args, FINE)


def std_divides_by_n_or_n_minus_one():
    """pytorch/pytorch#1082. With a million values the gap is a few ulps, and still not rounding."""
    return Runs(lambda x: x.numpy().std(), lambda x: x.std(), (_normal(10**6),), "different")


def gelu_and_its_tanh_approximation():
    return Runs(F.gelu, lambda x: F.gelu(x, approximate="tanh"), (_normal(1000),), "different")


def loss_broadcasts_a_column_against_a_row():
    """pytorch/pytorch#19699"""
    args = (_normal(32, 1), _normal(32, seed=1))
    return Runs(
        lambda p, t: ((p - t) ** 2).mean(),
        lambda p, t: ((p[:, 0] - t) ** 2).mean(),
        args,
        "different",
    )


def heads_split_without_a_transpose():
    """reczoo/FuxiCTR#30"""
    x = _normal(2, 6, 32)
    return Pair(x.view(2, 4, 6, 8), x.view(2, 6, 4, 8).transpose(1, 2), "rearranged")


def one_wrong_element_in_a_million():
    a = _normal(1000, 1000)
    b = torch.nextafter(a, a + 1)
    b[123, 456] += 0.5
    return Pair(a, b, "different")


def small_entries_beside_a_huge_one():
    a = np.array([3e9, 1.0, 2.0, 3.0, 4.0], "float32")
    return Pair(a, a * np.array([1, 1, 2, 1, 1], "float32"), "different")


def nan_on_one_side():
    return Pair(np.array([1.0, np.nan, 3.0]), np.array([1.0, 2.0, 3.0]), "different")


def nan_and_infinity_in_the_same_places():
    a = np.array([np.nan, np.inf, -np.inf, 1.5], "float32")
    return Pair(a, torch.tensor(a), "identical")


def integers_beyond_float64():
    return Pair(np.array([2**53, 7]), np.array([2**53 + 1, 7]), "different")


def tiny_values_are_not_close_just_for_being_tiny():
    """The default ``allclose`` passes this pair."""
    gradient = _normal(100) * 1e-10
    return Pair(gradient, -2 * gradient, "different")


def one_side_works_in_place():
    return Runs(lambda x: x.mul_(1.1), lambda x: x * 1.1, (_normal(100),), "identical")


def a_network_with_dropout_against_itself():
    net = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout())
    return Runs(net, net, (_normal(4, 8),), "identical")


def two_sources_of_noise():
    rng = np.random.default_rng(0)
    return Runs(
        lambda x: x + torch.randn(100),
        lambda x: x.numpy() + rng.standard_normal(100, "float32"),
        (_normal(100),),
        "undecided",
    )
