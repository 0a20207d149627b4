"""What the audit of a whole training step leads with."""

import pytest
import torch
from torch import nn

import tensorlens as tl
from tests.cases.common import normal


def test_a_clipped_gradient_is_still_judged_as_a_whole():
    def step(x):
        with torch.autocast("cpu", torch.bfloat16):
            loss = net(x).float().square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1e-3)

    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(40, 40), nn.Tanh(), nn.Linear(40, 4))
    audit = tl.audit(step, normal(64, 40))
    assert audit.verdict == "rounding"
    assert "A gradient counts as a whole" in audit.to_dict()["method"][0]


def test_a_forward_overflow_goes_before_the_backward_underflow_beside_it():
    def step(x, w):
        (w * 1e-4 * 1e-4 * w).sum().backward()
        return x / x.pow(2).mean().sqrt()

    w = torch.full((8,), 3.0, dtype=torch.float16, requires_grad=True)
    audit = tl.audit(step, torch.full((8,), 300.0, dtype=torch.float16), w)
    assert (audit.culprit.cause, audit.culprit.op) == ("overflow", "pow")
    assert "`w.grad` has another cause" in audit.summary


@pytest.mark.parametrize("optimizer", ["Adam", "AdamW", "SGD", "Adagrad"])
@pytest.mark.parametrize(
    ("dtype", "lr"), [(torch.bfloat16, 1e-5), (torch.float32, 1e-10), (torch.float32, 1e-3)]
)
@pytest.mark.parametrize("fused", [False, True])
def test_lost_updates_are_found_in_any_optimizer_that_has_state(optimizer, dtype, lr, fused):
    weight = nn.Parameter((normal(50, 4).abs() + 1).to(dtype))
    before, weight.grad = weight.detach().clone(), normal(50, 4, seed=1).to(dtype)
    step = getattr(torch.optim, optimizer)([weight], lr=lr, fused=fused).step
    step()
    audit = tl.audit(step)
    if torch.equal(weight, before):
        assert (audit.verdict, audit.culprit.cause) == ("unstable", "absorption")
    else:
        assert (lr, audit.verdict) == (1e-3, "rounding")
