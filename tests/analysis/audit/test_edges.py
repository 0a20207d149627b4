"""Steps whose plain reading misleads: one huge operand, a scalar out of range, and `out=`."""

import numpy as np
import pytest
import torch

import tensorlens as tl
from tests.cases.common import normal


def there_and_back(x, y):
    total = x + y
    return total - y


def beside_a_huge_value(dtype, huge):
    return torch.full((4,), 1.3, dtype=dtype), torch.tensor([1.5, 1.5, 1.5, huge], dtype=dtype)


@pytest.mark.parametrize("huge", [1e13, 1e14, 1e15, 3e15])
def test_one_huge_operand_does_not_make_a_result_zero(accelerator, huge):
    audit = tl.audit(there_and_back, *map(accelerator, beside_a_huge_value(torch.float32, huge)))
    assert audit.value[-1].item() == 0  # where the true value is 1.3
    assert audit.verdict == "unstable"
    assert audit.culprit.cause in ("absorption", "cancellation")


def test_nor_where_it_is_complex_or_goes_on_into_a_product():
    x, y = beside_a_huge_value(torch.complex64, 1e15)
    assert tl.audit(there_and_back, x, y).verdict == "unstable"
    assert tl.audit(lambda x, y: there_and_back(x, y) * 3, x, y).verdict == "unstable"


def test_a_residual_that_the_twin_gets_wrong_in_places_raises_no_alarm(accelerator):
    t = torch.tensor([0.3, 1e-20, 0.7, 1e-3])
    assert tl.audit(lambda t: (1 + t) - 1 - t, t).verdict == "rounding"
    assert tl.audit(lambda t: (1 + t) - 1 - t, accelerator(t)).verdict in ("rounding", "undecided")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("run", "x", "cause", "words"),
    [
        (lambda x: x * 65536, np.float16([0.001, 0.002]), "overflow", "its scalar 65536"),
        (lambda x: x / 1e5, np.float16([1000, 2000]), "overflow", "its scalar 100000.0"),
        (lambda x: x * 1e40, torch.tensor([3e-30, 7e-30]), "overflow", "its scalar 1e+40"),
        (lambda x: x * 1e-8, np.float16([6e4, 5e4]), "underflow", "its scalar 1e-08"),
        (lambda x: x * 1e-8, np.float16([6, 5]), "underflow", "makes values too small"),
        (lambda x: x * 1e5, np.float16([6, 5]), "overflow", "the true value reaches 6e"),
        (lambda x: 1 / x, np.float16([2**-17]), "overflow", "the true value reaches 1.31e"),
    ],
)
def test_what_leaves_the_range_is_named(run, x, cause, words):
    audit = tl.audit(run, x)
    assert (audit.verdict, audit.culprit.cause) == ("unstable", cause)
    assert words in audit.summary


@pytest.mark.parametrize("xp", [np, torch])
def test_a_wider_out_does_not_widen_the_arithmetic(xp):
    x, y = np.float32([[0.31, 0.77, 0.52], [0.63, 0.29, 0.81]])

    def product(x, y):
        return xp.multiply(x, y, out=xp.empty(3, dtype=xp.float64))

    audit = tl.audit(product, xp.asarray(x), xp.asarray(y))
    assert audit.verdict == "rounding"
    assert audit.max_abs_error == abs(x * y - x.astype(float) * y).max()


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize("length", [0, 2, 9])
def test_an_out_that_torch_resizes(length):
    def thirds(x):
        out, ordered = x.new_empty(length), x.new_empty(length)
        torch.div(x, 3, out=out)
        torch.sort(out, out=(ordered, x.new_empty(length, dtype=torch.long)))
        return ordered * 7

    x = normal(5)
    audit = tl.audit(thirds, x)
    assert audit.verdict == "rounding"
    assert torch.equal(audit.reference, (x.double() / 3).sort().values * 7)


def test_a_product_of_no_terms():
    assert tl.audit(torch.mm, torch.ones(2, 0), torch.ones(0, 2)).verdict == "identical"
