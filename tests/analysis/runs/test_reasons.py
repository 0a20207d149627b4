"""A reason is named when it is the cause, and not when it is not."""

import copy

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.special
import torch
import torch.nn.functional as F
from torch import nn

import tensorlens as tl
from tests.cases.common import normal, unseen
from tests.decoder import PROMPT, WIDTH, Attention, Decoder

pytestmark = pytest.mark.filterwarnings("ignore")

X = normal(16, 8)


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 8), *middle, nn.GELU(), nn.Linear(8, 3))


class Boost(nn.Module):
    def forward(self, x):
        return x * 2 if self.training else x + 0


@pytest.mark.parametrize("layer", [lambda: nn.BatchNorm1d(8), nn.Dropout, Boost])
def test_training_mode_is_named_with_its_layer_and_the_advice_works(layer):
    net, port = network(layer()).eval(), network(layer())
    runs = tl.compare_runs(net, copy.deepcopy(port), X)
    assert runs.first_divergence.name_b == "1"
    assert "b is in training mode" in runs.summary and ".eval()" in runs.summary
    assert tl.compare_runs(net, port.eval(), X).ok


def test_a_batch_norm_that_was_left_out_is_not_taken_for_folded():
    net = network(nn.BatchNorm1d(8)).eval()
    net[1].running_mean += 1
    runs = tl.compare_runs(net, network().eval(), X)
    assert (runs.first_divergence.name_a, runs.first_divergence.name_b) == ("1", None)


def test_training_mode_is_not_named_where_it_does_not_matter():
    runs = tl.compare_runs(network(nn.LayerNorm(8)).eval(), network(nn.LayerNorm(8, 1e-2)), X)
    assert runs.verdict == "different" and "training" not in runs.summary


def test_a_model_in_eval_mode_is_not_told_to_call_eval():
    class Careless(nn.Module):
        def forward(self, x):
            return F.dropout(x)

    runs = tl.compare_runs(network(nn.Identity()).eval(), network(Careless()).eval(), X)
    assert "although it is not in training mode" in runs.summary and ".eval()" not in runs.summary


@pytest.mark.parametrize("in_training", [False, True])
def test_training_mode_against_a_function(in_training):
    def function(x):
        return F.batch_norm(x, torch.zeros(8), torch.ones(8), training=in_training).tanh()

    runs = tl.compare_runs(function, nn.Sequential(nn.BatchNorm1d(8)), X)
    assert ("b is in training mode" in runs.summary) is not in_training, runs.summary


def _shifts(x):
    x -= 2
    return x * 3


def _shifts_a_part(x):
    x[1:] -= 2
    return (x[1:] * 3).sum()


def _sorts(x):
    x.sort()
    return x[0]


WRITERS = {
    "numpy": (_shifts, lambda x: (x - 2) * 3, X.numpy()),
    "torch": (_shifts, lambda x: (x - 2) * 3, X),
    "a part": (_shifts_a_part, lambda x: ((x[1:] - 2) * 3).sum(), X),
    "a list": (_sorts, lambda x: min(x), [3.5, 1.5, 2.5]),
    "out of sight": (
        lambda x: scipy.linalg.inv(x, overwrite_a=True) + 0,
        lambda x: scipy.linalg.inv(x) + 0,
        np.asfortranarray(X[:8].double().numpy()),
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_write_to_an_argument_is_a_difference(name):
    writer, reader, x = WRITERS[name]
    before = copy.deepcopy(x)
    for side, sides in (("a", (writer, reader)), ("b", (reader, writer))):
        runs = tl.compare_runs(*sides, x)
        assert runs.verdict == "different"
        assert f"{side} writes to its argument `x" in runs.summary
    assert np.array_equal(x, before)
    assert tl.compare_runs(writer, writer, x).verdict == "identical"


def test_a_side_that_returns_the_argument_it_wrote_to_is_judged_by_that():
    runs = tl.compare_runs(lambda x: x.relu_(), lambda x: x.relu(), X)
    assert runs.verdict == "identical"
    assert "Side a works in place" in runs.summary and "argument `x`" in runs.summary


def test_a_write_that_the_second_side_then_reads_is_mentioned():
    x = X.clone()
    runs = tl.compare_runs(lambda: _shifts(x), lambda: (x - 2) * 3)
    assert "a had written to it before b ran" in runs.summary


class Fused(Attention):
    def __init__(self, source, order):
        nn.Module.__init__(self)
        self.qkv, self.softmax, self.out = nn.Linear(WIDTH, 3 * WIDTH), source.softmax, source.out
        for name, weight in self.qkv.named_parameters():
            weight.data = torch.cat([source.get_parameter(f"{x}.{name}") for x in order])
        self.masks = True

    def project(self, x):
        return self.qkv(x).chunk(3, -1)


def fused(*orders):
    model = Decoder()
    for block, order in zip(model.blocks, orders, strict=True):
        block.attention = Fused(block.attention, order)
    return model.eval()


def test_stacked_projections_pair_with_separate_ones():
    port = fused("qkv", "qkv", "qkv")
    port.blocks[2].attention.qkv.weight.data[WIDTH + 1, 2] += 0.5
    runs = tl.compare_runs(Decoder(), port, PROMPT)
    first = runs.first_divergence
    assert (first.name_a, first.name_b) == ("blocks.2.attention.k", "blocks.2.attention.qkv")
    assert "`weight[16:32]`" in runs.summary


def test_the_order_of_a_stack_is_given():
    port = fused("qkv", "kqv", "qkv")
    order = "blocks.1.attention.k, blocks.1.attention.q and blocks.1.attention.v stacked"
    assert order in tl.compare_runs(Decoder(), port, PROMPT).summary
    assert "b has 2, 1, 3" in tl.compare_runs(fused("qkv", "qkv", "qkv"), port, PROMPT).summary


def test_the_gates_of_an_lstm_in_another_order_are_named():
    torch.manual_seed(0)
    net = nn.LSTM(8, 5)
    port = copy.deepcopy(net)
    for weight in port.parameters():
        weight.data = torch.cat([weight.chunk(4)[k] for k in (0, 2, 1, 3)])
    assert "b has 1, 3, 2, 4" in tl.compare_runs(net, port, X).summary


def test_a_weight_in_another_layers_place_is_named():
    port = Decoder()
    attention = port.blocks[1].attention
    attention.q.weight, attention.k.weight = attention.k.weight, attention.q.weight
    assert "a's `blocks.1.attention.k.weight`" in tl.compare_runs(Decoder(), port, PROMPT).summary


class FromTheRight(nn.Module):
    def __init__(self, weight, bias, gain):
        super().__init__()
        self.weight, self.bias, self.gain = nn.Parameter(weight), nn.Parameter(bias), gain

    def forward(self, x):
        return (x @ self.weight + self.bias) * self.gain


@pytest.mark.parametrize(("is_turned", "gain"), [(False, 1.0), (True, 1.001)])
def test_a_square_weight_is_judged_as_its_layer_uses_it(is_turned, gain):
    net, port = network(), network()
    weight = net[0].weight.data
    port[0] = FromTheRight(weight.T if is_turned else weight, net[0].bias.data, gain)
    summary = tl.compare_runs(net, port, X).summary
    assert ("transposed" in summary, "operation differs" in summary) == (not is_turned, is_turned)


def test_a_common_factor_between_the_results_is_given():
    runs = tl.compare_runs(lambda x: x.var(0), lambda x: x.var(0, unbiased=False), X)
    assert f"times {15 / 16}" in runs.summary


def test_a_setting_that_does_not_show_in_the_results_is_mentioned():
    net, port = (network(nn.Hardtanh(-limit, limit)) for limit in (50.0, 60.0))
    runs = tl.compare_runs(net, port, X)
    assert (runs.verdict, runs.first_divergence) == ("identical", None)
    assert "Layer 1 (Hardtanh) is set up differently" in runs.summary


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_an_unwatched_side_is_told_to_use_float64_only_if_it_has_not(dtype):
    def unwatched(x):
        return unseen(scipy.special.logsumexp, x.to(dtype).numpy() * 1.1, 0)

    runs = tl.compare_runs(lambda x: x.logsumexp(0), unwatched, X)
    assert runs.verdict == "undecided"
    assert ("in float64" in runs.summary) == (dtype is torch.float32), runs.summary


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x * 0.75, "In its output, b is a times 0.75"),
        (lambda x: (x / (s := x.abs().max() / 127)).round() * s, "quantized to 8 bits"),
    ],
)
def test_a_pattern_in_the_output_of_the_layer_is_given(function, words):
    runs = tl.compare_runs(
        network(Applies(torch.clone)), network(Applies(function)), X.repeat(2, 1) * normal(32, 1)
    )
    assert runs.first_divergence.name_b == "1" and words in runs.summary, runs.summary


def test_quantized_results_are_a_cast():
    runs = tl.compare_runs(lambda x: x * 1, lambda x: (x * 30.7).round() / 30.7, normal(50, 40))
    assert runs.verdict == "cast" and "quantized to 8 bits" in runs.summary


def test_an_epsilon_is_found_beside_values_that_dwarf_it():
    net, port = (nn.Sequential(nn.LayerNorm(8, eps), network()) for eps in (1e-5, 1e-6))
    runs = tl.compare_runs(net, lambda x: port(x) * 3 / 3, X * 1e3)
    assert (runs.verdict, runs.first_divergence.name_b) == ("different", "0"), runs.summary


def _batch():
    return {"x": X, "alias": X, "more": [X + 1], "table": pd.DataFrame({"a": [2.0, 1.0]})}


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda d: d.update(x=d["x"] * 2), "d['x']"),
        (lambda d: d.pop("alias"), "d['alias']"),
        (lambda d: d["more"].append(d["x"]), "d['more'][1]"),
        (lambda d: d["table"].insert(1, "b", 0), "d['table']"),
        (lambda d: d["table"].sort_values("a", inplace=True), "d['table']"),
        (lambda d: d.update(x=d["x"].clone()), None),
    ],
)
def test_a_change_to_a_container_or_a_table_is_a_write(change, name):
    def changes(d):
        result = d["x"] * 3
        change(d)
        return result

    runs = tl.compare_runs(lambda d: d["x"] * 3, changes, _batch())
    assert runs.verdict == ("different" if name else "identical")
    assert (f"b writes to its argument `{name}`" in runs.summary) == bool(name)
    assert tl.compare_runs(changes, changes, _batch()).verdict == "identical"


def test_a_side_that_returns_the_dict_it_changed_is_judged_by_that():
    runs = tl.compare_runs(lambda d: {"x": -d["x"]}, lambda d: d.update(x=-d["x"]) or d, {"x": X})
    assert runs.verdict == "identical" and "Side b works in place" in runs.summary


def test_columns_of_numbers_beside_one_of_text_have_a_reference():
    table = pd.DataFrame({"a": np.arange(9.0), "b": 1.0, "name": list("abcdefghi")})
    sides = lambda d: d.assign(a=d.a / 3), lambda d: d.assign(a=d.a * (1 / 3))
    assert tl.compare_runs(*sides, table).verdict == "rounding"
