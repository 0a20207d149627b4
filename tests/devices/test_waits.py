"""How often an audit makes the host wait for a device, which on a GPU drains its queue."""

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import tensorlens as tl
from tests.cases.common import normal
from tests.toy_device import Personality, ToyTensor, to_toy, traffic

aten = torch.ops.aten
INDEXING = (aten.index, aten.index_put_, aten.index_put)
SHAPED_BY_VALUES = (aten.nonzero, aten.nonzero_numpy, aten.masked_select)


class Waiting(Personality):
    """Counts what blocks on CUDA besides a copy: a Python number, or a shape, made of values."""

    waits = 0

    def run(self, func, args, kwargs):
        found, name = func(*args, **kwargs), func.overloadpacket
        is_masked = name in INDEXING and any(
            x is not None and x.dtype == torch.bool for x in args[1]
        )
        is_number = any(isinstance(x, int | float) for x in tree_leaves(found))
        is_counted = name is aten._local_scalar_dense  # by `traffic`
        self.waits += is_masked or name in SHAPED_BY_VALUES or (is_number and not is_counted)
        return found


@pytest.fixture
def waits_and_steps(monkeypatch):
    def count(fn, *args):
        monkeypatch.setattr(ToyTensor, "personality", device := Waiting())
        with traffic() as sent:
            audit = tl.audit(fn, *args)
        assert audit.verdict == "rounding"
        return device.waits + sent.transfers, sum(step.count for step in audit.steps)

    return count


def recurrence(x, weight, turns):
    for _ in range(turns):
        x = (x @ weight * 0.3 + x).tanh()
    return x


def test_the_count_sees_each_kind_of_wait(waits_and_steps):
    def peeking(x):
        bool(x.sum() > 0), x.max().item(), x[x > 0], x.nonzero(), x.cpu()
        return x / 3

    x = to_toy(normal(6))
    waits, steps = waits_and_steps(peeking, x)
    assert waits >= waits_and_steps(lambda x: x / 3, x)[0] + 5
    assert steps > 1


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((40, 30), torch.float32), ((1, 1), torch.float32), ((3, 8), torch.float32)],
)
def test_a_step_waits_once(waits_and_steps, shape, dtype):
    x, weight = to_toy(normal(*shape).to(dtype)), to_toy(normal(shape[1], shape[1]).to(dtype) / 5)
    (few_waits, few), (waits, steps) = (waits_and_steps(recurrence, x, weight, n) for n in (1, 4))
    assert waits - few_waits == steps - few == 12


def test_a_model_with_gradients_waits_less_than_twice_a_step_with_its_outputs(waits_and_steps):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(16, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 8))
    net.to("toy:0")
    waits, steps = waits_and_steps(
        lambda x: net(x).square().mean().backward(), to_toy(normal(8, 16))
    )
    assert waits < 2 * steps
