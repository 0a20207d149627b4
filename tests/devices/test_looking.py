"""Every view of a tensor works with no more than the device's kernels and addresses."""

import pytest
import torch

import tensorlens as tl
from tests.cases.common import normal


def test_tensors_share_memory_only_within_a_buffer(accelerator):
    a, b = accelerator(torch.zeros(1000)), accelerator(torch.zeros(1000))
    assert not tl.shares_memory(a, b)
    assert not tl.shares_memory(a[:500], b[3:])
    assert tl.shares_memory(a[:500], a[499:])
    assert not tl.shares_memory(a[::2], a[1::2])
    assert "same memory" not in tl.compare(a[16:32], b[:16]).summary
    assert len(tl.memory({"a": a, "b": b, "half": a[500:]}).to_dict()["buffers"]) == 2


def test_a_handle_is_not_shown_as_an_address(accelerator):
    x = accelerator(torch.zeros(1000))[10:]
    assert tl.inspect(x).data_ptr == (None if x.is_mps else x.data_ptr() or None)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32, torch.complex64])
def test_pages_hold_what_they_hold_on_the_cpu(accelerator, dtype):
    x = (normal(20, 30) * 50).to(dtype)
    for make in (tl.inspect, lambda x: tl.compare(x, x.flip(0)), lambda x: tl.compare(x, x + 1)):
        expected, found = make(x), make(accelerator(x))
        assert found.to_html().count("<script") == expected.to_html().count("<script")
        assert getattr(found, "verdict", "") == getattr(expected, "verdict", "")


def test_a_default_device_does_not_rename_a_step():
    def run(x):
        with torch.device("cpu"):
            return (1 - x * 1e-9).log()

    summary = tl.audit(run, normal(5)).summary
    assert summary.startswith("Unstable")
    assert "torch_function" not in summary


def test_a_narrower_past_is_told_from_the_values(accelerator):
    assert "bfloat16" in tl.lineage(accelerator(normal(50).bfloat16().float())).summary
