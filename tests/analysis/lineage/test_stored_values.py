"""A loss is that of the values that were stored: of all of those, and of no others."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tensorlens as tl

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.linspace(0.1, 0.9, 6)
FIRST, SECOND = [True, False], [False, True]


def history(fn, *args):
    return tl.lineage(tl.track(fn)(*args))


def losses(fn, *args):
    return [step.max_abs_loss for step in history(fn, *args).steps if step.lossy]


@pytest.mark.parametrize(
    "write, expected",
    [
        (lambda b, v: np.copyto(b, v, where=FIRST), []),
        (lambda b, v: np.copyto(b, np.array(v), "same_kind", np.array(FIRST)), []),
        (lambda b, v: np.copyto(b, v, where=False), []),
        (lambda b, v: np.copyto(b, np.array(v), where=SECOND), [np.inf]),
        (lambda b, v: np.putmask(b, FIRST, v), []),
        (lambda b, v: np.putmask(b, SECOND, v), [np.inf]),
        (lambda b, v: np.place(b, SECOND, v), []),
        (lambda b, v: np.place(b, [True, True], vals=v), [np.inf]),
        (lambda b, v: b.put([1], np.array(v)), []),
        (lambda b, v: np.fill_diagonal(b[None], v), []),
    ],
)
def test_only_what_is_written_is_measured(write, expected):
    buffer = np.zeros(2, "f2")
    assert losses(lambda: (write(buffer, [0.5, 1e9]), buffer)[1]) == expected
    assert np.isinf(buffer).any() == bool(expected)


def test_each_result_of_meshgrid_has_its_own_arguments_history():
    grids = tl.track(lambda: np.meshgrid(X, X.astype("f2")))()
    assert [tl.lineage(each).dtypes for each in grids] == [["float64"], ["float64", "float16"]]


@pytest.mark.parametrize(
    "fill, loss",
    [
        (lambda: np.full_like(np.arange(3), 0.7), 0.7),
        (lambda: np.full(3, fill_value=0.7, dtype=int), 0.7),
        (lambda: torch.full_like(torch.arange(3), 0.7), 0.7),
        (lambda: torch.arange(3).new_full((3,), 0.7), 0.7),
        (lambda: np.full_like(np.zeros(6, "f2"), X), abs(X - X.astype("f2")).max()),
        (lambda: np.insert(np.arange(3), 1, 0.7), 0.7),
        (lambda: np.pad(np.arange(3), (0, 1), constant_values=(0.9, 0.7)), 0.7),
        (lambda: F.pad(torch.arange(3), (0, 1), value=0.7), 0.7),
        (lambda: torch.ones(2).half().masked_fill(torch.tensor(FIRST), 1e-9), 1e-9),
        (lambda: torch.ones(2).half().masked_fill_(torch.tensor(FIRST), 1e-9), 1e-9),
        (lambda: np.fromiter(X, "f4"), abs(X - X.astype("f4")).max()),
        (lambda: np.fromiter([0.5, 0.1], "f4", 1), 0),
        (lambda: np.full_like(np.arange(3), 2.0), 0),
        (lambda: np.insert(np.arange(3), [], 0.7), 0),
        (lambda: torch.ones(2).half().masked_fill(torch.zeros(2).bool(), 1e-9), 0),
    ],
)
def test_a_fill_value_is_measured(fill, loss):
    assert losses(fill) == ([loss] if loss else [])


@pytest.mark.parametrize(
    "collect",
    [
        lambda: np.vectorize(lambda v: 0 if v < 0.2 else v)(X),
        lambda: np.piecewise(np.arange(3), [np.arange(3) > 0], [lambda v: v * 0.3]),
    ],
)
def test_values_that_are_collected_out_of_sight_give_an_unseen_step(collect):
    assert [(step.cause, step.lossy) for step in history(collect).steps] == [("unseen", None)]


def test_values_that_are_collected_from_a_generator_are_measured():
    assert losses(lambda: np.fromiter((v for v in X), "f4")) == [abs(X - X.astype("f4")).max()]


@pytest.mark.parametrize("z", [X + 1j, torch.tensor(X + 1j), np.complex128(1 + 1j)])
def test_a_part_of_complex_values_says_what_it_left_out(z):
    assert "imaginary part was left out" in history(lambda: (z * 2).real + 1).summary
    assert "real part was left out" in history(lambda: (z * 2).imag).summary


def test_a_view_of_both_parts_leaves_nothing_out():
    found = history(lambda: (X + 1j).view("f8"))
    assert "left out" not in found.summary
