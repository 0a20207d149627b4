"""TF32 is judged at its own precision and named, where it shows and only there."""

from contextlib import contextmanager

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tensorlens as tl
from tests.cases.common import normal, variance_in_one_pass
from tests.toy_device import ToyTensor

CUDNN_OFF = "torch.backends.cudnn.allow_tf32 = False"
MATMUL_OFF = 'torch.set_float32_matmul_precision("highest")'
IMAGES, FILTERS = normal(2, 32, 16, 16), normal(32, 32, 3, 3, seed=1) / 17


@pytest.fixture
def cuda(accelerator):
    if accelerator.kind != "cuda" or torch.cuda.get_device_capability(accelerator.name) < (8, 0):
        pytest.skip("it has no TF32")
    yield accelerator
    torch.backends.cudnn.allow_tf32 = True
    torch.set_float32_matmul_precision("highest")


@pytest.fixture
def toy(cuda):
    if not cuda.is_toy:
        pytest.skip("it changes the hardware")
    return ToyTensor.personality


def leads_with_tf32(result, verdict, way_off):
    first = result.summary.splitlines()[0]
    assert result.verdict == verdict, result.summary
    assert "multiplies in TF32" in first.split(". ")[1]
    assert f"`{way_off}`" in first
    assert "float16" not in result.summary


def _backward(x, w):
    F.conv2d(x.requires_grad_(), w.requires_grad_()).square().sum().backward()


def _inferred(x, w):
    with torch.inference_mode():
        return F.conv2d(x, w)


@pytest.mark.parametrize("run", [F.conv2d, F.conv_transpose2d, _backward, _inferred])
def test_a_sound_convolution_is_rounding_and_the_advice_works(cuda, run):
    leads_with_tf32(tl.audit(run, cuda(IMAGES), cuda(FILTERS)), "rounding", CUDNN_OFF)
    exec(CUDNN_OFF)
    after = tl.audit(run, cuda(IMAGES), cuda(FILTERS))
    assert (after.verdict, "TF32" in after.summary) == ("rounding", False)


def test_the_backward_pass_is_named_where_only_it_rounds(cuda, toy):
    def run(x, w, grad):
        F.conv2d(x, w.requires_grad_()).backward(grad)

    x, w, grad = IMAGES.bfloat16().float(), FILTERS.bfloat16().float(), normal(2, 32, 14, 14)
    audit = tl.audit(run, cuda(x), cuda(w), cuda(grad))
    leads_with_tf32(audit, "rounding", CUDNN_OFF)
    assert "convolution_backward" in audit.summary


@pytest.mark.parametrize("truncates", [False, True])
@pytest.mark.parametrize("size", [2, 300])
def test_matrix_products_of_any_size_sign_and_way_of_rounding(cuda, toy, truncates, size):
    toy.truncates = truncates
    torch.set_float32_matmul_precision("high")
    for x in (normal(size, size), normal(size, size).abs()):
        leads_with_tf32(tl.audit(torch.mm, cuda(x), cuda(x.t())), "rounding", MATMUL_OFF)
    exec(MATMUL_OFF)
    assert "TF32" not in tl.audit(torch.mm, cuda(x), cuda(x)).summary


def test_a_recurrent_layer_and_its_gradients(cuda):
    torch.manual_seed(0)
    net = cuda(nn.LSTM(32, 32))
    audit = tl.audit(lambda x: net(x)[0].square().mean().backward(), cuda(normal(6, 16, 32)))
    leads_with_tf32(audit, "rounding", CUDNN_OFF)


@contextmanager
def _inherited_by_all():
    torch.backends.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.backends.fp32_precision = "none"


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="before torch 2.9")
def test_the_advice_works_where_allow_tf32_would_not(cuda):
    way_off = 'torch.backends.cudnn.conv.fp32_precision = "ieee"'
    with _inherited_by_all():
        leads_with_tf32(tl.audit(F.conv2d, cuda(IMAGES), cuda(FILTERS)), "rounding", way_off)
        exec(way_off)
        assert "TF32" not in tl.audit(F.conv2d, cuda(IMAGES), cuda(FILTERS)).summary


def test_digits_that_tf32_loses_and_float32_keeps_are_a_fault_of_tf32(cuda):
    def edges(x, w):
        return F.conv2d(x + 300, w - w.mean((1, 2, 3), keepdim=True))

    leads_with_tf32(tl.audit(edges, cuda(IMAGES), cuda(FILTERS)), "unstable", CUDNN_OFF)


def _after(x, w):
    return variance_in_one_pass(F.conv2d(x, w) + 3e3)


def _before(x, w):
    return F.conv2d((x + 1e6) - 1e6, w)


def _beside(x, w):
    return F.conv2d(x, w), (x + 2e4) - 2e4


@pytest.mark.parametrize("run", [_after, _before, _beside])
def test_a_fault_is_found_as_on_the_cpu(cuda, run):
    expected, audit = tl.audit(run, IMAGES, FILTERS), tl.audit(run, cuda(IMAGES), cuda(FILTERS))
    assert (audit.verdict, expected.verdict) == ("unstable", "unstable")
    assert (audit.culprit.line, audit.culprit.op) == (expected.culprit.line, expected.culprit.op)
    assert "TF32" in audit.summary
    assert "TF32" not in audit.summary.splitlines()[0]


def _log_of_a_sum(x, w):
    return torch.log(1 + F.conv2d(x, w).abs() * 1e-5)


def _pooled(x, w):
    return (F.conv2d(x.abs(), w.abs()).mean((2, 3)) + 1e6) - 1e6


def _in_a_scalar(x, w):
    return (F.conv2d(x.abs(), w.abs()).mean().cpu() + 3e6) - 3e6


def _underflowing(x, w):
    return F.conv2d(x * 1e-21, w * 1e-21)


@pytest.mark.parametrize("run", [_log_of_a_sum, _pooled, _in_a_scalar, _underflowing])
def test_a_loss_that_is_as_large_without_tf32_is_not_put_down_to_it(cuda, run):
    truth = run(IMAGES.double(), FILTERS.double())
    assert (run(IMAGES, FILTERS) - truth).abs().max() > 2**-12 * truth.abs().max()
    expected, audit = tl.audit(run, IMAGES, FILTERS), tl.audit(run, cuda(IMAGES), cuda(FILTERS))
    assert (audit.verdict, expected.verdict) == ("unstable", "unstable")
    assert (audit.culprit.op, audit.culprit.cause) == (expected.culprit.op, expected.culprit.cause)
    assert "TF32" not in audit.summary.splitlines()[0]


def test_a_large_mask_does_not_cover_the_error_of_the_other_elements(cuda):
    def run(x, w, mask):
        return (F.conv2d(x, w) + mask).softmax(-1)

    mask = torch.full((14, 14), -1e9).triu(1)
    mask[:, 3:] = -1e9
    leads_with_tf32(tl.audit(run, cuda(IMAGES), cuda(FILTERS), cuda(mask)), "rounding", CUDNN_OFF)


@pytest.mark.parametrize("why", ["old hardware", "a kernel that ignores it"])
def test_float32s_own_error_is_not_put_down_to_tf32(cuda, toy, why, monkeypatch):
    if why == "old hardware":
        toy.capability = (7, 5)
    else:
        monkeypatch.setattr("tests.toy_personalities.to_tf32", lambda x, truncates: x)
    x, w = IMAGES + 1e4, FILTERS - FILTERS.mean((1, 2, 3), keepdim=True)
    audit = tl.audit(F.conv2d, cuda(x), cuda(w))
    assert (audit.verdict, "TF32" in audit.summary) == ("unstable", False)


def test_a_kernel_that_is_worse_than_tf32_is_not_excused(cuda, toy, monkeypatch):
    monkeypatch.setattr(
        "tests.toy_personalities.to_tf32", lambda x, **_: x * (1 + 2e5 * torch.finfo(x.dtype).eps)
    )
    audit = tl.audit(F.conv2d, cuda(IMAGES), cuda(FILTERS))
    assert (audit.verdict, "TF32" in audit.summary) == ("unstable", False)


def _on(device, change=lambda y: y):
    return lambda x, w: change(F.conv2d(x.to(device.name), w.to(device.name))).cpu()


def test_two_runs_on_the_cpu_and_the_gpu(cuda):
    runs = tl.compare_runs(F.conv2d, _on(cuda), IMAGES, FILTERS)
    leads_with_tf32(runs, "rounding", CUDNN_OFF)
    assert runs.summary.startswith("Rounding. Side b multiplies")


def test_another_formula_is_different_though_tf32_hides_it_in_the_values(cuda):
    runs = tl.compare_runs(F.conv2d, _on(cuda, lambda y: y * 1.0001), IMAGES, FILTERS)
    assert runs.verdict == "different", runs.summary
    assert "TF32" not in runs.summary.splitlines()[0]


def test_a_comparison_of_values_says_to_rule_it_out_and_claims_no_more(cuda):
    expected, found = F.conv2d(IMAGES, FILTERS), F.conv2d(cuda(IMAGES), cuda(FILTERS))
    result = tl.compare(expected, found)
    assert result.verdict == "undecided"
    assert "Rule out TF32 first" in result.summary
    assert CUDNN_OFF in result.summary
    assert "TF32" not in tl.compare(expected, found.flip(0) + 1).summary
    exec(CUDNN_OFF)
    assert "TF32" not in tl.compare(expected, found).summary
