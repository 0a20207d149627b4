"""Two results that someone expected to match.

The first two are the question "Converting loses precision".
"""

import numpy as np
import scipy.linalg
import torch
import torch.nn.functional as F

from tests.cases.common import normal
from tests.cases.kinds import Pair


def from_numpy_only_prints_fewer_digits() -> Pair:
    features = np.random.default_rng(0).random((15, 28)) ** 8
    return Pair(features, torch.from_numpy(features), "identical")


def extra_digits_are_not_garbage() -> Pair:
    """torch prints 0.07154491543769836425781250 when asked to: that is the stored value."""
    weight = np.array([0.071544915], "float32")
    return Pair(weight, torch.from_numpy(weight), "identical")


def tolist_shows_more_digits() -> Pair:
    """numpy/numpy#29400"""
    prices = np.array([19.99, 0.07, 1234.56], "float32")
    return Pair(prices, prices.tolist(), "identical")


def retyped_from_a_printout() -> Pair:
    """pytorch/pytorch#18954"""
    x = normal(6, 5)
    return Pair(x, torch.tensor([[float(f"{v:.4f}") for v in row] for row in x.tolist()]), "cast")


def went_through_bfloat16() -> Pair:
    x = normal(50, 50)
    return Pair(x, x.bfloat16().float(), "cast")


def correctly_rounded_is_the_best_that_float32_can_do() -> Pair:
    x = normal(1000).abs()
    return Pair(x.double().sqrt(), x.sqrt(), "cast rounding", ok=True)


def bfloat16_that_is_always_a_little_too_large() -> Pair:
    x = normal(1000)
    return Pair(x.bfloat16(), (x * 1.015).bfloat16(), "different undecided", ok=False)


def heads_split_without_a_transpose() -> Pair:
    """reczoo/FuxiCTR#30"""
    x = normal(2, 6, 32)
    return Pair(x.view(2, 4, 6, 8), x.view(2, 6, 4, 8).transpose(1, 2), "rearranged")


def one_wrong_element_in_a_million() -> Pair:
    a = normal(1000, 1000)
    b = torch.nextafter(a, a + 1)
    b[123, 456] += 0.5
    return Pair(a, b, "different")


def small_entries_beside_a_huge_one() -> Pair:
    a = np.array([3e9, 1.0, 2.0, 3.0, 4.0], "float32")
    return Pair(a, a * np.array([1, 1, 2, 1, 1], "float32"), "different")


def nan_on_one_side() -> Pair:
    return Pair(np.array([1.0, np.nan, 3.0]), np.array([1.0, 2.0, 3.0]), "different")


def nan_and_infinity_in_the_same_places() -> Pair:
    a = np.array([np.nan, np.inf, -np.inf, 1.5], "float32")
    return Pair(a, torch.tensor(a), "identical")


def integers_beyond_float64() -> Pair:
    return Pair(np.array([2**53, 7]), np.array([2**53 + 1, 7]), "different")


def tiny_values_are_not_close_just_for_being_tiny() -> Pair:
    """The default ``allclose`` passes this pair."""
    gradient = normal(100) * 1e-10
    return Pair(gradient, -2 * gradient, "different")


def healthy_int8_activations() -> Pair:
    """onnx2tf#244: a layer's int8 output does not equal its float32 output. Is that normal?"""
    activations = F.silu(2 * normal(1, 12, 12, 32)).numpy()
    step = (activations.max() - activations.min()) / 255
    zero = np.round(-128 - activations.min() / step)
    stored = np.clip(np.round(activations / step) + zero, -128, 127).astype("int8")
    return Pair(activations, (stored.astype("float32") - zero) * step, "cast", ok=False)


def eigenvectors_with_other_signs() -> Pair:
    """scipy/scipy#15350: two eigensolvers return the same vectors, some of them negated."""
    matrix = np.random.default_rng(3).normal(size=(7, 7))
    matrix += matrix.T
    return Pair(np.linalg.eigh(matrix)[1], scipy.linalg.eigh(matrix, driver="evr")[1], "rearranged")
