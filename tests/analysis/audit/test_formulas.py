"""Random formulas against mpmath, and what must not change a verdict."""

import numpy as np
import pytest
import torch

import tensorlens as tl
from tests.random_formulas import Formula, fault_of, formulas, ruined_formulas

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(("seed", "xp"), [(0, np), (1, torch)])
def test_the_verdict_and_the_digits_are_those_of_mpmath(seed, xp):
    verdicts = []
    for formula, truth in formulas(seed, 250):
        audit = tl.audit(formula.function(xp), *formula.arguments(xp))
        assert fault_of(audit, formula, truth) is None, (formula, audit.summary)
        verdicts.append(audit.verdict)
    assert verdicts.count("unstable") > 5 > verdicts.count("undecided")


def test_no_tiling_line_break_or_library_clears_a_ruined_result():
    for formula, truth in ruined_formulas(2, 20):
        for xp, count, one_line in [(np, 1, True), (torch, 1, False), (np, 1025, False)]:
            audit = tl.audit(formula.function(xp, one_line), *formula.arguments(xp, count))
            assert fault_of(audit, formula, truth) is None, (formula, count, audit.summary)


def _there_and_back(big, small):
    return ((big + small) - big) * 3 + 1


def test_an_array_too_large_to_replay_is_undecided():
    size = 5_000_000
    audit = tl.audit(_there_and_back, np.full(size, 1e20, "float32"), np.ones(size, "float32"))
    assert audit.verdict == "undecided"
    assert [step.op for step in audit.unchecked] == ["add"]


def test_no_device_clears_a_term_that_the_twin_dropped_too(library):
    big, small = (library.array(np.full(2000, each), "float32") for each in (1e20, 1))
    assert not tl.audit(_there_and_back, big, small).ok


def test_float64_is_not_advised_where_it_fails_too():
    audit = tl.audit(lambda x: x.sum(), np.float32([1e16, 1, -1e16]))
    assert np.float64([1e16, 1, -1e16]).sum() == 0
    assert "in float64" not in audit.summary and audit.reference_bits > 100


@pytest.mark.parametrize(
    ("lines", "x", "y", "dtype"),
    [
        (("x - y", "xp.cos( t0 )", "xp.expm1( t1 )", "t2 - t1"), 2.0**97, 3.0 * 2**71, "float32"),
        (("xp.tan( y )", "xp.sinh( t0 )", "t1 - t0", "xp.tan( t2 )"), 1.0, 3.55e-8, "float64"),
        (("xp.log1p( x )", "0.5 - x", "x - y", "t2 + t1", "t0 - t3"), 5.5e151, 1.7e128, "float64"),
    ],
)
@pytest.mark.parametrize("xp", [np, torch])
def test_one_operation_twice_on_a_line_is_no_loop(lines, x, y, dtype, xp):
    formula = Formula(lines, x, y, dtype)
    audit = tl.audit(formula.function(xp, one_line=True), *formula.arguments(xp))
    assert audit.verdict == "unstable" and fault_of(audit, formula, formula.truth()) is None


def test_no_line_shows_digits_that_only_a_wrong_twin_gave_it():
    def loss(logits):
        p = logits.sigmoid()
        rest = 1 - p
        return -rest.log()

    [listing] = tl.audit(loss, torch.tensor([1.0, 3, 40]))._view()["listings"]
    sigmoid, _, last = (line["digits"] for line in listing["lines"])
    assert sigmoid > 7 and last == 0
