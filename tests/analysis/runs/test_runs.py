"""Two implementations: the verdict, the closer side, and the layer where they part."""

import copy
import json
from fractions import Fraction

import numpy as np
import pytest
import scipy.special
import scipy.stats
import torch
import torch.nn.functional as F
from torch import nn

import tensorlens as tl
from tests.cases import builders
from tests.cases.common import normal, unseen
from tests.cases.kinds import Runs
from tests.toy_device import to_toy

pytestmark = pytest.mark.filterwarnings("ignore")

CASES = builders(Runs)


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    case = CASES[name]()
    runs = tl.compare_runs(case.f, case.g, *case.args)
    assert runs.verdict in case.verdict.split(), runs.summary
    assert (runs.first_divergence and runs.first_divergence.name_b) == case.first_divergence
    assert case.closer in (None, runs.closer)
    json.dumps([runs.to_dict(), runs._view()], allow_nan=False)


X = normal(50, 40)
PAIRS = {
    "a constant typed short": (
        lambda x: x * 0.7978845608,
        lambda x: x * (2 / np.pi) ** 0.5,
        "identical rounding",
    ),
    "a reciprocal in float64": (lambda x: x.double() / 10, lambda x: x.double() * 0.1, "rounding"),
    "n or n - 1 in float64": (
        lambda x: x.double().var(),
        lambda x: x.double().numpy().var(),
        "different",
    ),
    "float32 against float64": (
        lambda x: x.exp().sum(0),
        lambda x: x.double().exp().sum(0),
        "rounding",
    ),
    "float32 against bfloat16": (lambda x: x.exp(), lambda x: x.bfloat16().exp(), "cast"),
    "another epsilon": (
        lambda x: F.layer_norm(x, [40]),
        lambda x: F.layer_norm(x, [40], eps=1e-6),
        "different",
    ),
    "a transposition": (lambda x: x / 3, lambda x: (x / 3).T, "rearranged"),
    "a flip": (lambda x: x / 3, lambda x: (x * (1 / 3)).flip(0), "rearranged"),
    "another shape": (lambda x: x.sum(0), lambda x: x.sum(1), "different"),
    "two residuals": (lambda x: x / 3 * 3 - x, lambda x: x * 7 / 7 - x, "rounding"),
    "NaN on one side": (lambda x: x.sqrt(), lambda x: x.abs().sqrt(), "different"),
    "an overflow": (
        lambda x: (x * 40).exp().sum().log(),
        lambda x: (x * 40).flatten().logsumexp(0),
        "unstable",
    ),
    "a float and a tensor": (
        lambda x: x.mean().item(),
        lambda x: x.sum() / x.numel(),
        "identical rounding",
    ),
    "indices": (lambda x: x.argmax(0), lambda x: x.argmin(0), "different"),
    "counts": (lambda x: int((x > 0).sum()), lambda x: int((x > 1).sum()), "different"),
    "a missing key": (lambda x: {"p": x / 3, "q": x / 7}, lambda x: {"p": x / 3}, "different"),
    "a dict and a tuple": (
        lambda x: {"p": x / 3, "q": x / 7},
        lambda x: (x / 3, x / 7),
        "identical",
    ),
    "only in place": (
        lambda x: x.add_(1).ndim and None,
        lambda y: y.add_(2).ndim and None,
        "different",
    ),
    "an input handed back": (lambda x: x, lambda x: x / 3 * 3, "rounding"),
    "nothing": (lambda x: None, lambda x: None, "undecided"),
    "dropout on one side": (lambda x: F.dropout(x), lambda x: x * 1, "undecided"),
    "unwatched and right": (
        lambda x: x.logsumexp(0),
        lambda x: unseen(scipy.special.logsumexp, x.numpy(), 0),
        "identical rounding",
    ),
    "unwatched and wrong": (
        lambda x: unseen(scipy.special.logsumexp, x.numpy() * 1.1, 0),
        lambda x: x.logsumexp(0),
        "undecided",
    ),
    "unwatched and off by a factor": (
        lambda x: unseen(scipy.special.logsumexp, x.numpy(), 0) * 2,
        lambda x: x.logsumexp(0),
        "different",
    ),
    "columns with the other sign": (
        lambda x: x / 3,
        lambda x: x * (-1) ** torch.arange(40) / 3,
        "rearranged",
    ),
    "unwatched and nearly right": (
        lambda x: x.logsumexp(0),
        lambda x: unseen(scipy.special.logsumexp, x.numpy(), 0) * 1.0001,
        "undecided",
    ),
    "two devices": (
        lambda x: (x / 3).sum(0),
        lambda x: (to_toy(x).t() / 3).flip(1).sum(1),
        "rounding",
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_pair(name):
    f, g, verdicts = PAIRS[name]
    runs = tl.compare_runs(f, g, X)
    assert runs.verdict in verdicts.split(), runs.summary
    assert (runs.closer is None) == (runs.verdict in ("different", "rearranged", "undecided"))
    json.dumps([runs.to_dict(), runs._view()], allow_nan=False)


def test_the_gaps_and_the_closer_side_are_those_of_exact_arithmetic():
    x = np.full(3000, 0.1, "float32")
    runs = tl.compare_runs(lambda x: x.cumsum()[-1], lambda x: x.sum(), x)
    truth = 3000 * Fraction(float(x[0]))
    a, b = (Fraction(float(each)) for each in (x.cumsum()[-1], x.sum()))
    assert runs.gap == abs(a - b)
    assert runs.reference_gap < 1e-12
    assert (runs.closer, runs.a.max_abs_error) == ("b", pytest.approx(abs(a - truth)))


def test_each_side_gets_a_copy_with_the_same_strides_and_sharing():
    base = np.arange(24, dtype="float32").reshape(4, 6)
    args = (base[::-1, ::2], torch.from_numpy(base).t(), {"weight": nn.Parameter(torch.ones(2))})
    seen = []

    def look(view, tensor, options):
        tensor += 1
        seen.append((view.strides, tensor.stride(), view.tolist(), type(options["weight"])))
        return view * 2

    assert tl.compare_runs(look, look, *args).verdict == "identical"
    assert seen == [(args[0].strides, args[1].stride(), (args[0] + 1).tolist(), nn.Parameter)] * 2
    assert base[0, 0] == 0


def test_sparse_results_are_never_taken_for_identical_unread():
    runs = tl.compare_runs(lambda x: x.to_sparse(), lambda x: (x + 1).to_sparse(), X)
    assert runs.verdict == "undecided"


def test_an_argument_that_cannot_be_copied_is_refused():
    with pytest.raises(TypeError, match="Bind it to each side with a lambda"):
        tl.compare_runs(list, list, (x for x in [1.0]))


def test_gradients_of_the_arguments_are_compared():
    def stops(x):
        (x * x.detach()).sum().backward()

    runs = tl.compare_runs(lambda x: (x * x).sum().backward(), stops, X.clone().requires_grad_())
    assert runs.verdict == "different"
    assert "x.grad" in runs.summary


def test_the_updates_of_two_models_are_compared():
    def training(rate):
        torch.manual_seed(0)
        net = nn.Linear(40, 2)

        def step(x):
            loss = net(x).square().mean()
            loss.backward()
            torch.optim.SGD(net.parameters(), rate).step()
            return loss

        return step

    assert tl.compare_runs(training(0.1), training(0.1), X).verdict == "identical"
    assert tl.compare_runs(training(0.1), training(0.5), X).verdict == "different"


def test_a_model_left_in_training_mode_is_named():
    net = nn.Sequential(nn.Linear(40, 8), nn.BatchNorm1d(8))
    assert "b is in training mode" in tl.compare_runs(copy.deepcopy(net).eval(), net, X).summary


def test_a_small_value_that_really_differs_is_not_hidden_by_large_ones():
    x = torch.tensor([1e4, 1, 1e-12])
    assert tl.compare_runs(lambda x: x * 1, lambda x: x.clamp(min=1e-7), x).verdict == "different"


def test_a_difference_too_slight_for_the_result_is_found_at_its_layer():
    def net(eps):
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(40, 40), nn.LayerNorm(40, eps), nn.Linear(40, 4))

    runs = tl.compare_runs(net(1e-5), net(1.002e-5), X)
    assert (runs.verdict, runs.first_divergence.name_a) == ("different", "1")
    assert runs.reference_gap < runs.gap


def test_differing_draws_name_the_operation_and_suggest_eval():
    net = nn.Sequential(nn.Linear(40, 8), nn.Dropout())
    runs = tl.compare_runs(net, copy.deepcopy(net).eval(), X)
    assert runs.verdict == "undecided"
    assert "bernoulli" in runs.summary and ".eval()" in runs.summary


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.act = nn.LayerNorm(40), nn.Linear(40, 80), nn.GELU()
        self.down, self.inner, self.outer = nn.Linear(80, 40), 1.0, 1.0

    def forward(self, x):
        return x + self.down(self.act(self.up(self.norm(x))) * self.inner) * self.outer


class InBfloat16(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer.bfloat16()

    def forward(self, x):
        return self.layer(x.bfloat16()).float()


def _blocks():
    torch.manual_seed(0)
    return nn.Sequential(Block(), Block(), Block())


FAULTS = {
    "epsilon": (lambda b: setattr(b.norm, "eps", 1e-6), "different", "1.norm", "operation differs"),
    "gelu": (
        lambda b: setattr(b.act, "approximate", "tanh"),
        "different",
        "1.act",
        "operation differs",
    ),
    "weight": (lambda b: b.up.bias.data[3].add_(0.01), "different", "1.up", "weights differ"),
    "no bias": (lambda b: setattr(b.up, "bias", None), "different", "1.up", "only a has `bias`"),
    "between layers": (lambda b: setattr(b, "inner", 0.9), "different", "1.down", "inputs differ"),
    "after the last": (lambda b: setattr(b, "outer", 0.9), "different", "1", "operation differs"),
    "bfloat16": (lambda b: setattr(b, "up", InBfloat16(b.up)), "cast", "1.up", "x.bfloat16()"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found_at_its_layer(name):
    plant, verdict, layer, words = FAULTS[name]
    port = _blocks()
    plant(port[1])
    runs = tl.compare_runs(_blocks(), port, X)
    assert (runs.verdict, runs.first_divergence.name_a) == (verdict, layer), runs.summary
    assert words in runs.summary


class Attention(nn.Module):
    """A port of nn.MultiheadAttention, with one projection each for query, key and value."""

    def __init__(self, source):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(40, 40) for _ in range(4))
        fused = zip(source.in_proj_weight.chunk(3), source.in_proj_bias.chunk(3), strict=True)
        for layer, (weight, bias) in zip((self.q, self.k, self.v), fused, strict=True):
            layer.load_state_dict({"weight": weight, "bias": bias})
        self.out.load_state_dict(source.out_proj.state_dict())
        self.scale = 10**-0.5

    def forward(self, x):
        q, k, v = (f(x).unflatten(-1, (4, 10)).transpose(1, 2) for f in (self.q, self.k, self.v))
        return self.out(((q @ k.mT * self.scale).softmax(-1) @ v).transpose(1, 2).flatten(2))


class EncoderLayer(nn.Module):
    def __init__(self, source):
        super().__init__()
        self.attention = Attention(source.self_attn)
        self.first, self.up, self.down, self.last = copy.deepcopy(
            (source.norm1, source.linear1, source.linear2, source.norm2)
        )

    def forward(self, x):
        x = self.first(x + self.attention(x))
        return self.last(x + self.down(self.up(x).relu()))


@pytest.mark.parametrize(
    ("fault", "with_gradients", "names", "words"),
    [
        ("scale", True, ("1.self_attn", "1.attention"), "so the operation differs"),
        ("key", True, ("1.self_attn", "1.attention"), "`in_proj_weight[40:80]` against b's `k.w"),
        ("scale", False, ("1", "1"), "so the operation differs"),  # torch runs one fused kernel
    ],
)
def test_a_fault_is_found_where_one_side_has_finer_layers(fault, with_gradients, names, words):
    torch.manual_seed(0)
    layers = [nn.TransformerEncoderLayer(40, 4, 64, 0.0, batch_first=True) for _ in range(2)]
    port = nn.Sequential(*map(EncoderLayer, layers))
    if fault == "scale":
        port[1].attention.scale = 40**-0.5
    else:
        port[1].attention.k.weight.data = port[1].attention.k.weight.data.T.contiguous()
    with torch.set_grad_enabled(with_gradients):
        runs = tl.compare_runs(nn.Sequential(*layers).eval(), port.eval(), normal(2, 9, 40))
    assert (runs.first_divergence.name_a, runs.first_divergence.name_b) == names, runs.summary
    assert words in runs.summary


def test_an_extra_layer_has_no_partner_and_is_where_they_part():
    net = nn.Sequential(nn.Linear(40, 8), nn.Linear(8, 8), nn.Linear(8, 2))
    runs = tl.compare_runs(net, nn.Sequential(net[0], nn.Dropout(0), net[1], nn.Tanh(), net[2]), X)
    pairs = [(each.name_a, each.name_b, each.verdict) for each in runs.layers]
    assert pairs == [
        ("0", "0", "identical"),
        (None, "1", "rounding"),
        ("1", "2", "identical"),
        (None, "3", "different"),
        ("2", "4", "different"),
    ]


def test_weights_that_each_side_rounded_in_its_own_way_are_rounding():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 1))
    x = normal(4, 3, 9, 9)
    net(x * 2 + 1)
    net.eval()
    folded = nn.Sequential(nn.utils.fuse_conv_bn_eval(net[0], net[1]), net[2], net[3])
    runs = tl.compare_runs(net, folded, x)
    assert (runs.verdict, runs.first_divergence) == ("rounding", None), runs.summary
    assert 1e-9 < runs.reference_gap < 1e-6


def test_a_numpy_port_of_a_torch_model():
    layer = nn.Linear(40, 8)
    weight, bias = layer.weight.detach().numpy().T.copy(), layer.bias.detach().numpy()
    runs = tl.compare_runs(layer, lambda x: (x.numpy()[:, :, None] * weight).sum(1) + bias, X)
    assert (runs.verdict, runs.layers) == ("rounding", [])


def test_the_noise_of_an_estimate_is_no_gap_between_references():
    runs = tl.compare_runs(
        lambda x: scipy.special.gammainc(2, x),
        lambda x: scipy.stats.gamma.cdf(x, 2),
        np.linspace(1, 4, 200),
    )
    assert runs.summary == "Identical. The results hold the same values."


def test_a_write_by_one_side_is_a_difference_however_it_moves_the_values():
    def sorts(x):
        x.sort()
        return x.max()

    def nudges(x):
        x += 1e-4
        return x.max()

    assert tl.compare_runs(np.max, sorts, normal(9).numpy()).verdict == "different"
    with pytest.raises(AssertionError, match="that b wrote to"):
        tl.testing.assert_equivalent(np.max, nudges, normal(9).numpy(), digits=2)


def test_the_size_of_the_values_is_that_of_either_side():
    runs = tl.compare_runs(lambda x: x * 100, lambda x: x * 1, np.float32([1, 2]))
    assert "by up to 198, on values up to 200" in runs.summary


def test_a_layer_that_differs_is_mentioned_where_the_choice_hides_it():
    a, b = nn.Sequential(nn.Tanh()), nn.Sequential(nn.Softsign())
    x = torch.tensor([0.5, 2.0, -1.0])
    runs = tl.compare_runs(lambda x: a(x).argmax(), lambda x: b(x).argmax(), x)
    assert runs.verdict == "identical"
    assert f"differ by up to {np.tanh(2) - 2 / 3:.3g} in high precision" in runs.summary


def test_a_sum_in_an_earlier_layer_is_not_offered_as_the_last():
    torch.manual_seed(0)
    first, last = nn.Linear(300, 8), nn.Linear(8, 2)
    model, turned = nn.Sequential(first, last), nn.Sequential(copy.deepcopy(first), last)
    turned[0].weight.data = first.weight.data.flip(1)
    runs = tl.compare_runs(lambda x: model(x), lambda x: turned(x.flip(1)), torch.randn(4, 300))
    assert "given code that ends at that step" in runs.summary


def test_packed_weights_are_not_called_missing():
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU())
    packed = torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
    runs = tl.compare_runs(model, packed, torch.linspace(-1, 1, 32).view(4, 8))
    assert runs.verdict == "undecided"
    assert "weights" not in runs.summary


@pytest.mark.parametrize("is_argument", [True, False])
def test_a_gradient_that_one_side_never_reaches_is_a_difference(is_argument):
    def whole(model, x):
        model(x).sum().backward()

    def cut(model, x):
        model[1](model[0](x).detach()).sum().backward()

    model, x = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1)), normal(2, 3)
    twin = copy.deepcopy(model)
    if is_argument:
        runs = tl.compare_runs(whole, cut, model, x)
    else:
        runs = tl.compare_runs(lambda x: whole(model, x), lambda x: cut(twin, x), x)
    assert runs.verdict == "different"
    assert "In side b, no gradient reaches `model.0." in runs.summary
    assert "or in the backward pass" in runs.summary
