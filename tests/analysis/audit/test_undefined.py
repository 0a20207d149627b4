"""A NaN is an answer: which step made it, from what, where and when."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import tensorlens as tl
from tests.analysis.audit.test_cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore")


def audit_of(name):
    case = CASES[f"non_finite.{name}"]()
    return tl.audit(case.fn, *case.args)


def test_the_operands_the_index_and_the_turn_are_named():
    def drain(level):
        for _ in range(10):
            level = np.sqrt(level - 1) ** 2
        return level

    audit = tl.audit(drain, np.float32([26, 2, 17]))
    assert (audit.verdict, audit.ok, audit.correct_digits) == ("undefined", False, 0)
    assert "the sqrt of -1.0 at [1], in call 3 of 10" in audit.summary
    [shown] = audit.culprit.worst
    assert shown.position == (1,) and math.isnan(shown.real)


def test_the_derivative_is_named_and_not_the_product_after_it():
    summary = audit_of("root_of_a_silent_frame").summary
    assert "the derivative of sqrt" in summary and "0.0 at [1]" in summary


@pytest.mark.parametrize(
    ("rate", "loss", "verdict"),
    [
        (0.3, lambda y: torch.sqrt(y.mean() + 3), "undefined"),
        (1e6, torch.norm, "rounding"),
        (1e6, lambda y: y.square().mean(), "unstable"),
    ],
)
def test_training_passes_only_if_the_weights_stay_finite(rate, loss, verdict):
    torch.manual_seed(0)
    net = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(net.parameters(), lr=rate)

    def train(x):
        for _ in range(60 if verdict != "rounding" else 1):
            optimizer.zero_grad()
            loss(net(x)).backward()
            optimizer.step()

    audit = tl.audit(train, torch.randn(32, 4))
    assert audit.verdict == verdict, audit.summary
    assert audit.ok == bool(net.weight.isfinite().all())


def test_assert_accurate_fails_on_a_nan():
    with pytest.raises(AssertionError, match="Undefined"):
        tl.testing.assert_accurate(lambda x: np.log(x - 2), np.ones(3))


def test_two_runs_that_make_the_same_nan_are_not_ok():
    runs = tl.compare_runs(lambda x: np.log(x - 2), lambda x: np.log(x - 1 - 1), np.ones(3))
    assert (runs.verdict, runs.ok) == ("undefined", False), runs.summary


def test_the_culprits_elements_show_the_cause():
    [clamped] = audit_of("a_bound_that_rounds_to_one").culprit.worst
    assert (clamped.position, clamped.real, clamped.reference) == ((2,), 1, 1 - 1e-10)
    adam = audit_of("adams_epsilon_vanishes_in_float16")
    assert adam.culprit.worst[0][:3] == ((4,), 0, 1e-8)
    assert adam.culprit.dtype == "float16" and "too small for float16" in adam.summary


def test_a_nan_that_rounding_makes_in_the_twin_too_is_not_undefined():
    def angle(a):
        return np.arccos(a @ a / (np.linalg.norm(a) * np.linalg.norm(a)))

    vectors = np.random.default_rng(0).normal(size=(120, 3)).astype("float32")
    both = [a for a in vectors if np.isnan(angle(a)) and np.isnan(angle(a.astype(float)))]
    assert {tl.audit(angle, a).verdict for a in both} == {"unstable"}


def test_the_turn_of_a_loop_is_not_the_count_of_its_lines_calls():
    def ratios(x):
        for _ in range(5):
            x = x - 1
            share = (x / 2) / (x / 3)
            yield share

    assert "in call 3 of 5" in tl.audit(lambda x: sum(ratios(x)), torch.tensor([3.0])).summary


def test_an_accuracy_from_logits_that_are_all_nan_is_not_ok():
    def accuracy(x):
        logits = (x - 5).log()
        return (logits.argmax(1) == 0).float().mean()

    audit = tl.audit(accuracy, torch.ones(4, 2))
    assert not audit.ok and "nothing but NaN, which comes from the log" in audit.summary
