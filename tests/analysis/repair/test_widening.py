import copy
import itertools
from fractions import Fraction

import numpy as np
import pytest
import torch
from torch import nn

import tensorlens as tl
from tensorlens.analysis.repair.trials import smallest

pytestmark = pytest.mark.filterwarnings("ignore")


def changed(repair):
    return [line[1:].strip() for line in repair.patch.splitlines() if line.startswith("+ ")]


def area(x, y):
    scale = x[0] * 0 + 1
    forward = (x * np.roll(y, -1)).sum()
    backward = (y * np.roll(x, -1)).sum()
    return abs(forward - backward) / 2, scale


def test_only_the_lines_that_need_it_are_widened_and_the_dtype_stays():
    corners = np.float32([[0.1, 1.3, 0.7], [0.2, 0.1, 1.9]])
    repair = tl.repair(area, *(corners + 4e3))
    assert len(changed(repair)) == 3 and "3 lines now run in float64" in repair.summary
    (a, b, c), (d, e, f) = ([*map(Fraction, row.tolist())] for row in corners + 9e3)
    found = repair.fn(*(corners + 9e3))[0]
    assert found == np.float32(abs((b - a) * (f - d) - (c - a) * (e - d)) / 2)
    assert found.dtype == "float32"


def test_a_line_of_torch_hands_on_the_dtype_that_the_next_needs():
    def distances(a, weights):
        squares = (a * a).sum(1)[:, None] + (a * a).sum(1) - 2 * a @ a.T
        return squares @ weights

    a = 1000 + torch.rand(4, 3, generator=torch.Generator().manual_seed(0))
    repair = tl.repair(distances, a, torch.eye(4))
    assert len(changed(repair)) == 1
    truth = (a.double()[:, None] - a.double()).square().sum(2)
    assert torch.allclose(repair.fn(a, torch.eye(4)).double(), truth, 1e-6, 1e-8)


def test_a_cast_that_loses_digits_is_changed():
    def triple(x):
        y = x.astype(np.float32)
        return (y * 3).astype("float64")

    assert changed(tl.repair(triple, np.array([0.1]))) == ["y = x.astype(np.float64)"]


def test_integers_that_wrap_round_are_widened():
    repair = tl.repair(lambda a, b: (a + b) // 2, np.uint8([200]), np.uint8([100]))
    assert repair.fn(np.uint8([255]), np.uint8([253])).tolist() == [254]


class RootMeanSquare(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True))


def overflowing():
    torch.manual_seed(0)
    inner = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))
    model = nn.Sequential(inner, nn.LayerNorm(8), nn.Linear(8, 8), RootMeanSquare())
    for layer in inner[::2]:
        layer.weight.data *= 3000
    return model.half()


def test_the_fewest_layers_are_widened_and_the_model_is_left_alone():
    model, x = overflowing(), torch.randn(4, 8).half()
    before, truth = copy.deepcopy(model.state_dict()), copy.deepcopy(model).double()(x.double())
    repair = tl.repair(model, x)
    assert (repair.widened, repair.patch) == (["0.2", "1"], None)
    assert "What `0.2` returns stays in float32" in repair.summary
    found = repair.fn(x)
    assert found.dtype == torch.float16 and (found - truth).abs().max() < 0.01
    assert tl.compare(before, model.state_dict()).verdict == "identical"
    assert model[0][2].weight.dtype == torch.float16 and model(x).isnan().any()
    found.float().square().sum().backward()
    assert model[0][2].weight.grad is not None
    exec(repair._view()["code"], {"model": model})
    assert torch.equal(model(x), found)


def test_an_overflow_that_a_clamp_hides_is_held_against_the_wide_model():
    class Clamped(nn.Module):
        def forward(self, x):
            return x.clamp(-6e4, 6e4) if x.dtype == torch.float16 else x

    model, x = overflowing(), torch.randn(4, 8).half()
    model[0].append(Clamped())
    truth = copy.deepcopy(model).double()(x.double())
    repair = tl.repair(model, x)
    assert "run wholly in float32" in repair.summary and (repair.fn(x) - truth).abs().max() < 0.01


def test_a_layer_is_taken_out_of_autocast():
    net = overflowing().float()

    def forward(x):
        with torch.autocast("cpu", torch.float16):
            return net(x)

    repair = tl.repair(forward, torch.randn(4, 8))
    assert repair.widened == ["0.2"] and "widen(net[0][2]," in repair._view()["code"]


def test_an_error_that_no_layer_is_to_blame_for_is_measured_to_be_spread():
    torch.manual_seed(0)
    pairs = ((nn.Linear(32, 32, bias=False), nn.Tanh()) for _ in range(3))
    block = nn.Sequential(*itertools.chain(*pairs))
    for layer in block[::2]:
        nn.init.normal_(layer.weight, std=2.2 / 32**0.5)

    class Repeated(nn.Module):
        def __init__(self):
            super().__init__()
            self.block = block

        def forward(self, x):
            for _ in range(12):
                x = self.block(x)
            return x

    repair = tl.repair(Repeated().bfloat16(), torch.randn(8, 32).bfloat16())
    assert repair.ok and "The error is spread" in repair.summary, repair.summary


@pytest.mark.parametrize("needed", [{0}, {6}, {1, 5}, {2, 3, 4}, set(range(7))])
def test_the_search_finds_the_one_set_that_cures(needed):
    assert set(smallest(range(7), lambda chosen: needed <= set(chosen))) == needed


def test_a_training_step_reaches_the_real_weights_of_a_widened_layer():
    class Scaled(RootMeanSquare):
        def forward(self, x):
            return self.weight * super().forward(x)

    model, x = nn.Sequential(Scaled()), torch.full((1, 2), 512.0).half()
    model[0].weight = nn.Parameter(torch.ones(2).half())

    def step():
        model.zero_grad()
        model(x).sum().backward()

    repair = tl.repair(step)
    repair.fn(), repair.fn()
    assert repair.widened == ["0"] and model[0].weight.grad.tolist() == [1, 1]


def test_a_fused_transformer_layer_does_not_pass_a_widened_one_by():
    torch.manual_seed(0)
    layer, x = nn.TransformerEncoderLayer(8, 2, 8, 0, batch_first=True), torch.randn(1, 3, 8).half()
    for each in (layer.linear1, layer.linear2):
        each.weight.data *= 900
    truth = copy.deepcopy(layer.half().eval()).double()(x.double())
    repair = tl.repair(layer, x)
    with torch.no_grad():
        assert "linear2" in repair.widened and (repair.fn(x) - truth).abs().max() < 0.02
