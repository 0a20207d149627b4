"""The figures of the view by layer, where one step stands for several runs of a line."""

import math

import pytest
import torch
from torch import nn

import tensorlens as tl

X = torch.linspace(1.0, 2.0, 37)


def row_of(function):
    class Layer(nn.Module):
        def forward(self, x):
            return function(x)

    (row,) = tl.audit(nn.Sequential(Layer()), X)._answer_whole()["layers"]
    return row


def test_a_peak_is_held_against_its_own_dtype():
    row = row_of(lambda x: (x.half() * 3).float() * 1e6)
    assert row["peak"] == 6e6
    assert row["limit"] == [math.floor(10 * math.log2(65504 / 6)) / 10, True, "float16"]


def test_the_error_so_far_is_that_of_the_step_that_ran_last():
    def shifted(x):
        return (x + 1e4).relu() + -1e4

    error = (shifted(X) - X.double()).abs() / X.double().clip(X.median())
    assert row_of(shifted)["soFar"] == pytest.approx(error.max().item(), rel=0.05)
