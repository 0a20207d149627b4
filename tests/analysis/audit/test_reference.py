"""The reference and the figures of an audit, against exact arithmetic, on every device."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._pytree import tree_map_only

import tensorlens as tl
from tests.toy_device import WITH_FLOAT64, WITHOUT_FLOAT64, start, to_toy, traffic

ACCELERATORS = [
    *(["cuda"] if torch.cuda.is_available() else []),
    *(["mps"] if torch.backends.mps.is_available() else []),
]


def exact(x):
    return [Fraction(each) for each in x.reshape(-1).tolist()]


def variance(x):
    mean = x.mean()
    mean_sq = (x * x).mean()
    return mean_sq - mean * mean


def exact_variance(values):
    mean = sum(values) / len(values)
    return sum((each - mean) ** 2 for each in values) / len(values)


@pytest.mark.parametrize(("dtype", "offset", "bits"), [("float32", 1e3, 53), ("float64", 1e8, 100)])
def test_the_figures_are_those_of_exact_arithmetic(library, dtype, offset, bits):
    x = library.array(offset + np.random.default_rng(0).random(300), dtype)
    audit = tl.audit(variance, x)
    truth = exact_variance(exact(x))
    error = abs(Fraction(audit.value.item()) - truth)
    assert audit.reference.item() == pytest.approx(truth, rel=1e-7)
    assert audit.max_abs_error == pytest.approx(error, rel=1e-5)
    assert audit.correct_digits == pytest.approx(max(0, -math.log10(error / truth)), abs=0.01)
    assert (audit.reference_bits, audit.culprit.cause) == (bits, "cancellation")
    assert audit.culprit.error_added < 1e-6 < audit.culprit.error_so_far


def _through_views(x):
    out = x.clone()
    out[::2].mul_(1.1)
    out.t()[0] += 0.3
    out[1, 1] = out[2, 0] / 7
    return (out @ out.t()).softmax(-1).sum(0)


@pytest.mark.parametrize("device", [WITH_FLOAT64, WITHOUT_FLOAT64, *ACCELERATORS])
def test_the_reference_is_on_the_tensors_device_unless_that_has_no_float64(device):
    host = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))
    x = host.to(device) if device in ACCELERATORS else to_toy(host, device)
    audit = tl.audit(_through_views, x)
    on_host = device in (WITHOUT_FLOAT64, "mps")
    assert (audit.verdict, audit.unchecked) == ("rounding", [])
    assert audit.reference.device == (host if on_host else x).device
    assert ("on the host" in audit.summary) == on_host
    torch.testing.assert_close(
        audit.reference.cpu(), _through_views(host.double()), rtol=1e-13, atol=0
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_only_scalars_leave_the_device(dtype):
    def sent(rows):
        x = to_toy(torch.randn(rows, 100, dtype=dtype, generator=torch.Generator().manual_seed(0)))
        with traffic() as meter:
            assert tl.audit(lambda x: (x.exp() @ x.t() + 1).mean(0), x).verdict == "rounding"
        return meter.to_host

    assert sent(200) < 2 * sent(20) < 10_000


class Bare(torch.Tensor):
    """A wrapper that tells the dispatcher nothing of strides, or of which results are views."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(
            cls, inner.shape, dtype=inner.dtype, device=start()
        )
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda x: x.inner, (args, kwargs or {}))
        found = func(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
        return tree_map_only(torch.Tensor, cls, found)


def test_views_keep_their_twin_on_a_device_whose_tensors_hide_their_storage():
    host = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))
    audit = tl.audit(_through_views, Bare(host))
    assert (audit.verdict, audit.unchecked) == ("rounding", [])
    truth = _through_views(host.double())
    torch.testing.assert_close(audit.reference.inner, truth, rtol=1e-13, atol=0)
    large = Bare(1e4 + torch.rand(40, 50, generator=torch.Generator().manual_seed(0)))
    assert tl.audit(lambda x: variance((x * 1.1).t()[1:]), large).culprit.cause == "cancellation"


def test_gradients_are_checked_on_the_device():
    weight = to_toy(torch.linspace(1, 2, 8).half()).requires_grad_()
    audit = tl.audit(lambda weight: ((weight * 1e-4).float().mean() * 1e-3).backward(), weight)
    assert (audit.culprit.cause, audit.culprit.phase) == ("underflow", "backward")


def test_a_device_that_records_a_graph():
    from tests.zoo import ZOO

    x = ZOO["torch/lazy_device"]()
    audit = tl.audit(lambda x: (x / 3).sum(0), x)
    assert (audit.verdict, audit.reference.device.type) == ("rounding", "lazy")
    torch.testing.assert_close(
        audit.reference.cpu(), (x.cpu().double() / 3).sum(0), rtol=1e-14, atol=0
    )


def _in_float64(x, xp):
    y = xp.exp(x) * xp.sin(x) + xp.sqrt(x) / xp.tanh(x) - xp.log(x) ** 3
    y[[0, 2]] = y[1] / 7
    y[y > 5] = 0.5
    y[3] += max(float(y[4]), float(y[5]) / 3, 0.0)
    return y.cumsum(0)


@pytest.mark.parametrize("xp", [np, torch])
def test_float64_code_is_measured_against_100_bits(xp):
    values = np.linspace(0.3, 2.9, 9)
    audit = tl.audit(_in_float64, xp.asarray(values), xp)
    with mpmath.workprec(200):
        x = [mpmath.mpf(each) for each in values]
        y = [
            mpmath.exp(v) * mpmath.sin(v) + mpmath.sqrt(v) / mpmath.tanh(v) - mpmath.log(v) ** 3
            for v in x
        ]
        y[0] = y[2] = y[1] / 7
        y = [mpmath.mpf(0.5) if each > 5 else each for each in y]
        y[3] += max(y[4], y[5] / 3, 0)
        truth = np.cumsum(y)
        error = max(
            abs(real - true) for real, true in zip(audit.value.tolist(), truth, strict=True)
        )
    assert audit.verdict == "rounding", audit.summary
    assert audit.reference.tolist() == [float(each) for each in truth]
    assert audit.max_abs_error == pytest.approx(float(error), rel=1e-10)


def _fold(start, steps):
    for operator, operand in steps:
        if operator == "+":
            start = start + operand
        elif operator == "*":
            start = start * operand
        else:
            start = start / operand
    return start


@given(
    st.sampled_from(
        [float, np.float32, np.float64, lambda x: np.array([x], "float32"), torch.tensor]
    ),
    st.lists(
        st.tuples(st.sampled_from("+*/"), st.floats(0.125, 8, width=32)), min_size=1, max_size=12
    ),
)
def test_a_chain_of_scalar_steps_has_its_exact_error(make, steps):
    audit = tl.audit(_fold, make(1.0), [(operator, make(x)) for operator, x in steps])
    truth = _fold(Fraction(1), [(operator, Fraction(x)) for operator, x in steps])
    error = abs(Fraction(float(np.asarray(audit.value).item())) - truth)
    twin_error = float(truth) * 2.0 ** (5 - audit.reference_bits)
    assert audit.max_abs_error == pytest.approx(float(error), abs=twin_error, rel=1e-9)
    assert audit.ok
    assert sum(step.count for step in audit.steps) == len(steps)


def test_the_worst_elements_of_a_step_are_where_they_say():
    x = np.ones((300, 200), "float32").T
    x[7, 250], x[150, 3] = 1e-6, 1e-4
    (*_, step) = tl.audit(lambda x: ((x + 1) - 1) / x, x).steps
    assert [each.position for each in step.worst] == [(7, 250), (150, 3)]
    assert step.worst[0].real == ((x + 1) - 1)[7, 250] / x[7, 250]
    assert step.worst[0].reference == pytest.approx(1)


def test_two_tensors_over_pieces_of_one_array_share_their_twin():
    def work(left, right):
        left /= 3
        right /= 7
        return left * 1.1

    def pieces(dtype):
        whole = np.arange(1, 11, dtype=dtype)
        return torch.from_numpy(whole[:6]), torch.from_numpy(whole[4:])

    audit = tl.audit(work, *pieces("float32"))
    torch.testing.assert_close(audit.reference, work(*pieces("float64")), rtol=1e-15, atol=0)


def test_a_reduced_precision_setting_is_named_if_it_shows_and_never_weakens_the_reference():
    x = torch.randn(256, 256, generator=torch.Generator().manual_seed(0))
    torch.set_float32_matmul_precision("medium")
    try:
        audit = tl.audit(torch.matmul, x, x)
    finally:
        torch.set_float32_matmul_precision("highest")
    torch.testing.assert_close(audit.reference, x.double() @ x.double(), rtol=0, atol=1e-12)
    shows = not torch.allclose(audit.value, x @ x, rtol=0, atol=1e-3)  # it depends on the processor
    assert ("set_float32_matmul_precision" in audit.summary) == shows
    assert audit.verdict == "rounding"
