"""Rounding that flips a floor, a comparison, an index or a branch."""

import numpy as np
import torch

from tests.cases.kinds import Function


def a_floor_that_flips() -> Function:
    def bins(x):
        return np.floor(x * 10)

    return Function(
        bins, (np.array([0.7, 0.25], "float32"),), "unstable", [6, 2], ("floor",), "discontinuity"
    )


def an_argmax_that_flips() -> Function:
    def best(x):
        shifted = x + 100
        return shifted.argmax()

    return Function(
        best, (torch.tensor([1.0, 1.000001]),), "unstable", 1, ("argmax",), "discontinuity"
    )


def a_comparison_that_flips() -> Function:
    def above(x):
        moved = x + 1e-9
        return moved > x

    return Function(
        above, (np.ones(3, "float32"),), "unstable", [1] * 3, ("moved > x",), "discontinuity"
    )


def a_branch_that_flips() -> Function:
    def chosen(x):
        if x[0] + x[1] > x[0]:
            return x * 2
        return x * 4

    x = torch.tensor([1.0, 1e-9])
    return Function(chosen, (x,), "unstable", x * 4, ("if x[0]",), "discontinuity")


def a_mask_that_flips_changes_a_shape() -> Function:
    def kept(x):
        return x[x + 1 > 1].mean()

    x = np.array([1e-9, 2, 3], "float32")
    return Function(kept, (x,), "unstable", None, ("x + 1 > 1",), "discontinuity")
