"""Runs of different shapes: a cache, padding and micro-batches."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tensorlens as tl
from tests import decoder
from tests.cases.common import normal
from tests.decoder import PROMPT, Decoder, plain
from tests.toy_device import to_toy

pytestmark = pytest.mark.filterwarnings("ignore")

WAYS = [
    decoder.cached,
    decoder.token_by_token,
    decoder.padded,
    decoder.padded_on_the_right,
    decoder.padded_and_cached,
]


def transpose(layer):
    layer.weight.data = layer.weight.T.contiguous()


FAULTS = {
    "blocks.1.norm": (lambda b: setattr(b.norm, "eps", 1e-6), "1e-05 in a, and 1e-06 in b"),
    "blocks.1.act": (lambda b: setattr(b, "act", nn.SiLU()), "a runs gelu, and b runs silu"),
    "blocks.1.attention.k": (lambda b: transpose(b.attention.k), "transposed"),
}


def against_one_pass(way, port, rotary=False):
    return tl.compare_runs(partial(plain, Decoder(rotary)), partial(way, port), PROMPT)


@pytest.mark.parametrize("way", WAYS)
def test_a_sound_run_agrees_in_every_layer(way):
    runs = against_one_pass(way, Decoder(True), rotary=True)
    assert (runs.ok, runs.first_divergence) == (True, None), runs.summary
    assert all(each.reference_gap < 1e-12 for each in runs.layers)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("layer", FAULTS)
def test_a_fault_is_named_at_its_layer(way, layer):
    plant, words = FAULTS[layer]
    port = Decoder()
    plant(port.blocks[1])
    runs = against_one_pass(way, port)
    assert (runs.verdict, runs.first_divergence.name_b) == ("different", layer), runs.summary
    assert words in runs.summary


@pytest.mark.parametrize("way", [decoder.cached, decoder.padded, decoder.padded_and_cached])
@pytest.mark.parametrize("rotary", [False, True])
def test_a_position_that_is_off_by_one_is_named(way, rotary):
    port = Decoder(rotary)
    port.offset = 1
    runs = against_one_pass(way, port, rotary)
    assert runs.first_divergence.name_b == "places", runs.summary
    assert "inputs differ" in runs.summary and "operation differs" not in runs.summary


@pytest.mark.parametrize("way", [decoder.cached, decoder.padded, decoder.padded_on_the_right])
def test_a_missing_mask_is_put_down_to_the_code_of_its_attention(way):
    port = Decoder()
    port.blocks[1].attention.masks = False
    runs = against_one_pass(way, port)
    assert runs.first_divergence.name_b == "blocks.1.attention.softmax", runs.summary
    assert "the code of blocks.1.attention " in runs.summary


def _counting_its_padding(model, tokens):
    return model(F.pad(tokens, (3, 0)), counts_padding=True)[0, -1]


def test_positions_that_count_the_padding_harm_a_learned_table():
    runs = against_one_pass(_counting_its_padding, Decoder())
    assert runs.first_divergence.name_b == "places"
    assert "3 higher in b" in runs.summary


def test_a_shift_that_rotary_attention_undoes_is_not_blamed_for_a_later_fault():
    port = Decoder(True)
    port.blocks[2].act = nn.SiLU()
    runs = against_one_pass(_counting_its_padding, port, rotary=True)
    assert runs.first_divergence.name_b == "blocks.2.act", runs.summary


@pytest.mark.parametrize("pads", [(2, 0), (4, 0), (0, 4), (1, 1)])
def test_the_padding_of_both_sides_is_left_out(pads):
    def run(model, pads, tokens):
        return model(F.pad(tokens, pads))[0, -1 - pads[1]]

    port = Decoder()
    port.blocks[2].act = nn.SiLU()
    runs = tl.compare_runs(partial(run, Decoder(), (0, 2)), partial(run, port, pads), PROMPT)
    assert runs.first_divergence.name_b == "blocks.2.act", runs.summary


def test_a_fault_in_a_late_call_is_found():
    class Late(nn.GELU):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return super().forward(x) * (1.5 if self.calls >= 11 else 1)

    port, tokens = Decoder(), torch.arange(1, 15)[None].flip(1)
    port.blocks[1].act = Late()
    runs = tl.compare_runs(partial(plain, Decoder()), partial(decoder.token_by_token, port), tokens)
    assert runs.first_divergence.name_b == "blocks.1.act"
    assert "call 11 of 14" in runs.summary


def _network(middle):
    torch.manual_seed(0)
    layers = nn.Conv1d(3, 4, 3), middle, nn.Flatten(), nn.Linear(16, 2)
    return nn.Sequential(*layers).requires_grad_(False)


def _in_fours(net):
    return lambda x: torch.cat([net(each) for each in x.split(4)])


BATCH = normal(10, 3, 6)


def test_micro_batches_part_at_a_batch_norm_in_training():
    net = _network(nn.BatchNorm1d(4))
    runs = tl.compare_runs(net, _in_fours(copy.deepcopy(net)), BATCH)
    assert runs.first_divergence.name_b == "1"
    assert "Both are in training mode" in runs.summary
    assert tl.compare_runs(net.eval(), _in_fours(net), BATCH).ok


def test_micro_batches_are_lined_up_in_any_order_and_on_a_device():
    order = torch.tensor([3, 9, 0, 5, 1, 8, 2, 7, 4, 6])
    net, port = (_network(x)._apply(to_toy) for x in (nn.ReLU(), nn.Tanh()))
    sides = lambda x, _: net(x)[order.tolist()], lambda _, x: _in_fours(port)(x)
    runs = tl.compare_runs(*sides, to_toy(BATCH), to_toy(BATCH[order]))
    assert [each.verdict for each in runs.layers][1:] == ["different"] * 3
    assert runs.first_divergence.name_b == "1"


def test_the_worst_elements_have_their_places_in_as_own_array():
    class Spoils(nn.Module):
        def forward(self, x):
            x = x.clone()
            x[-1, 2, 1] += len(x) == 2
            return x

    runs = tl.compare_runs(_network(Spoils()), _in_fours(_network(Spoils())), BATCH)
    assert runs._experiment.layers[1].gap.worst[0].position == (9, 2, 1)


def test_runs_with_no_position_in_common_blame_nothing():
    net = nn.Sequential(nn.Conv1d(3, 4, 3), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(4, 2))
    runs = tl.compare_runs(net, lambda x: net(2 * x[..., :5]), BATCH)
    assert (runs.verdict, runs.first_divergence) == ("different", None)
    assert "cannot be lined up" in runs.summary
    assert {each.verdict for each in runs.layers} == {"undecided"}


def test_the_losses_of_micro_batches_are_not_compared_one_by_one():
    net, loss = _network(nn.ReLU()), nn.MSELoss()

    def total(x, size):
        return sum(loss(net(each), each[:, 0, :2]) for each in x.split(size))

    runs = tl.compare_runs(partial(total, size=10), partial(total, size=5), BATCH)
    assert (runs.verdict, runs.first_divergence) == ("different", None), runs.summary


def test_a_layer_that_changes_the_shape_is_blamed():
    net, port = (nn.Sequential(nn.ReLU(), nn.MaxPool1d(4, ceil_mode=x)) for x in (False, True))
    runs = tl.compare_runs(net, port, BATCH)
    assert runs.first_divergence.name_b == "1"
    assert "(10, 3, 1) in a, and (10, 3, 2) in b" in runs.summary


def test_a_fault_is_not_undone_by_the_next_token_being_the_same():
    def last_scores(model, tokens):
        return plain(model, decoder.generated(model, tokens, count=2))

    port = Decoder()
    port.blocks[0].attention.k.weight.data *= 1.001
    runs = tl.compare_runs(partial(last_scores, Decoder()), partial(last_scores, port), PROMPT)
    assert runs.first_divergence.name_b == "blocks.0.attention.k"
    assert "call 1 of 3" in runs.summary
