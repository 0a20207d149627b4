"""One model in two precisions, and the tokens that flip between them."""

import copy
import re
from functools import cache, partial

import pytest
import torch
from torch import nn

import tensorlens as tl
from tests import decoder
from tests.cases.common import normal
from tests.decoder import PROMPT, Decoder, generated

pytestmark = pytest.mark.filterwarnings("ignore")


def figures(pattern, summary):
    return [float(each) for each in re.search(pattern, summary).groups()]


NUMBER = r"(-?\d[\d.e-]*\d|\d)"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_pair_gets_the_narrow_sides_verdict_and_the_share_of_its_weights(dtype):
    wide, narrow = Decoder(True), Decoder(True).to(dtype)
    runs = tl.compare_runs(wide, narrow, PROMPT)
    assert runs.verdict == tl.audit(narrow, PROMPT).verdict == "rounding", runs.summary
    assert runs.first_divergence is None
    exact, rounded = (copy.deepcopy(each).double()(PROMPT) for each in (wide, narrow))
    expected = [float((x - rounded).abs().max()) for x in (exact, narrow(PROMPT))]
    found = figures(f"by up to {NUMBER}, and b's arithmetic by up to {NUMBER}", runs.summary)
    assert found == pytest.approx(expected, rel=0.01)


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(16))

    def forward(self, x):
        wide = x.float()
        return self.weight * (wide * wide.square().mean(-1, keepdim=True).rsqrt()).to(x.dtype)


def test_a_norm_that_works_in_float32_is_no_cast_in_a_bfloat16_model():
    narrow = Decoder()
    narrow.blocks[0].before = Norm()
    narrow.bfloat16()
    runs = tl.compare_runs(copy.deepcopy(narrow).float(), narrow, PROMPT)
    assert runs.verdict == "rounding"
    assert "bring none of the error" in runs.summary and "wider dtype" not in runs.summary


def test_the_layer_that_magnifies_the_error_is_ranked_first():
    torch.manual_seed(0)
    layers = [nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 16), nn.LayerNorm(16), nn.Linear(16, 4)]
    wide, x = nn.Sequential(*layers), normal(30, 16)
    wide[2].bias.data += 3
    narrow = copy.deepcopy(wide).bfloat16()
    runs = tl.compare_runs(wide, lambda x: narrow(x.bfloat16()), x)
    assert "add most to the relative error (RMS) are 3 (" in runs.summary
    assert runs._view()["ranking"][0]["b"] == "3"


def test_a_cast_that_the_audit_allows_says_why_it_counts():
    f, g, x = (lambda x: x.double().exp()), (lambda x: x.double().exp().float()), normal(50)
    runs = tl.compare_runs(f, g, x)
    assert (runs.verdict, tl.audit(g, x).verdict) == ("cast", "rounding")
    assert "b's audit is ok" in runs.summary


def test_quantized_weights_are_a_cast():
    port = Decoder()
    for layer in port.blocks.modules():
        if isinstance(layer, nn.Linear):
            step = layer.weight.abs().amax(1, keepdim=True) / 127
            layer.weight.data = (layer.weight / step).round() * step
    runs = tl.compare_runs(Decoder(), port, PROMPT)
    assert (runs.verdict, runs.first_divergence.name_b) == ("cast", "blocks.0.attention.q")
    assert "quantized to 8 bits" in runs.summary
    port.blocks[2].act = nn.SiLU()
    assert tl.compare_runs(Decoder(), port, PROMPT).verdict == "different"


@pytest.mark.parametrize("way", [decoder.plain, decoder.cached])
@pytest.mark.parametrize(
    ("plant", "layer"),
    [
        (lambda b: setattr(b.norm, "eps", 1e-6), "blocks.1.norm"),
        (lambda b: setattr(b.up.weight, "data", b.up.weight.T), "blocks.1.up"),
    ],
)
def test_a_fault_is_not_put_down_to_the_precision(way, plant, layer):
    narrow = Decoder().bfloat16()
    plant(narrow.blocks[1])
    runs = tl.compare_runs(partial(decoder.plain, Decoder()), partial(way, narrow), PROMPT)
    assert (runs.verdict, runs.first_divergence.name_b) == ("different", layer), runs.summary


@cache
def flipping_models():
    """Return a model whose greedy text changes in bfloat16, and the first place where it does."""
    for seed in range(100):
        wide, narrow = Decoder(True, seed), Decoder(True, seed).bfloat16()
        texts = generated(wide, PROMPT, 6), generated(narrow, PROMPT, 6)
        if not torch.equal(*texts):
            return wide, narrow, texts, int((texts[0] != texts[1]).nonzero()[0, 1])
    raise AssertionError("no text changes")


@pytest.mark.parametrize("caches", [True, False])
def test_a_token_that_flips_is_given_with_its_margins(caches):
    wide, narrow, texts, at = flipping_models()
    sides = partial(generated, wide, count=6, caches=caches), partial(generated, narrow, count=6)
    runs = tl.compare_runs(*sides, PROMPT)
    first, second = (int(text[0, at]) for text in texts)
    assert runs.verdict in ("cast", "unstable") and runs.first_divergence is None
    assert f"picks {first} in a, and {second} in b" in runs.summary
    assert "differ by up to" not in runs.summary.splitlines()[0]
    scores = wide(texts[0][:, :at])[0, -1, [first, second]]
    found = figures(f"two score {NUMBER} against {NUMBER}", runs.summary)
    assert found == pytest.approx(scores.tolist(), rel=1e-4)


def test_a_tie_is_called_one():
    x = torch.tensor([3.0, 19.6, 19.627, 1.0])
    runs = tl.compare_runs(lambda x: x.argmax(), lambda x: x.bfloat16().argmax(), x)
    assert "score 19.627 against 19.6" in runs.summary and "tie at 19.625" in runs.summary


def test_a_token_that_a_fault_flips_leads_to_the_fault():
    port = Decoder()
    port.blocks[1].down.weight.data *= -8
    runs = tl.compare_runs(
        partial(generated, Decoder(), count=4, caches=False),
        partial(generated, port, count=4),
        PROMPT,
    )
    assert (runs.verdict, runs.first_divergence.name_b) == ("different", "blocks.1.down")
    assert "rounding decides" not in runs.summary


def test_a_tie_that_does_no_harm_does_not_excuse_a_later_fault():
    x = torch.tensor([19.6, 19.627, 1.0])
    runs = tl.compare_runs(lambda x: x[x.argmax()] * 2, lambda x: x[x.bfloat16().argmax()] * 3, x)
    assert runs.verdict in ("different", "undecided"), runs.summary


def test_a_token_that_ruined_scores_flip_is_no_close_call():
    x = torch.tensor([1.0, 3.0, 2.0])
    runs = tl.compare_runs(lambda x: x.argmax(), lambda x: ((x + 1e8) - 1e8).argmax(), x)
    assert runs.verdict == "unstable"
    assert "In b: " in runs.summary and "rounding decides" not in runs.summary


SCORES = torch.tensor([1.0, 19.6, 3.0, 19.627])
PICKS = {
    "topk": lambda x: x.topk(2).indices,
    "max": lambda x: x.max(0).indices,
    "sort": lambda x: x.sort(descending=True).indices.tolist(),
    "item": lambda x: x.argmax().item(),
}


@pytest.mark.parametrize("name", PICKS)
def test_a_flip_is_found_however_the_choice_is_made_and_returned(name):
    runs = tl.compare_runs(PICKS[name], lambda x: PICKS[name](x.bfloat16()), SCORES)
    assert runs.verdict == "unstable", runs.summary
    assert "picks 3 in a, and 1 in b" in runs.summary and "watched" not in runs.summary


def test_a_max_whose_indices_are_not_used_is_no_choice():
    runs = tl.compare_runs(lambda x: x.max(0).values, lambda x: -x.bfloat16().max(0).values, SCORES)
    assert runs.verdict == "different" and "picks" not in runs.summary


def test_a_flip_does_not_excuse_another_result():
    sides = lambda x: (x.argmax(), x * 2), lambda x: (x.bfloat16().argmax(), x * 3)
    runs = tl.compare_runs(*sides, SCORES)
    assert runs.verdict == "different" and "times 1.5" in runs.summary


def test_a_result_that_python_makes_from_the_choice_follows_the_flip():
    def row(x):
        return x.argmax(), torch.eye(4)[x.argmax().item()]

    assert tl.compare_runs(row, lambda x: row(x.bfloat16()), SCORES).verdict == "unstable"


def test_a_count_that_rounding_changes_is_not_said_to_differ_in_high_precision():
    def count(x):
        return int((x > x[1]).sum())

    assert tl.compare_runs(count, lambda x: count(x.bfloat16()), SCORES).verdict == "undecided"


def test_another_way_to_sort_does_not_hide_a_later_layer():
    first, second = nn.Linear(4, 2), nn.Linear(4, 2)
    runs = tl.compare_runs(
        lambda x: first(x[(-x).argsort()]), lambda x: second(x[x.argsort().flip(0)]), SCORES
    )
    assert runs.first_divergence and "picks" not in runs.summary


def with_quantized_twin():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 32))
    twin = copy.deepcopy(model)
    for layer in twin[::2]:
        step = layer.weight.abs().amax(1, keepdim=True) / 7
        layer.weight.data = (layer.weight / step).round() * step
    return model, twin, normal(64, 32)


def test_a_token_that_quantized_weights_flip_is_a_cast():
    model, twin, x = with_quantized_twin()
    runs = tl.compare_runs(lambda x: model(x).argmax(1), lambda x: twin(x).argmax(1), x)
    assert runs.verdict == "cast" and "picks" in runs.summary


def test_quantized_weights_in_a_run_of_another_shape_prove_no_difference():
    model, twin, x = with_quantized_twin()
    runs = tl.compare_runs(model, lambda x: torch.cat([twin(each) for each in x.split(32)]), x)
    assert runs.verdict == "undecided" and "same weights to tell" in runs.summary


@pytest.mark.parametrize(
    ("plant", "words"),
    [
        (lambda twin: twin.__setitem__(1, nn.ReLU()), "a runs gelu, and b runs relu"),
        (lambda twin: twin[2].bias.data.zero_(), "layer 2 (Linear) differs otherwise"),
        (lambda twin: twin[0].bias.data.zero_(), "differ there, in `bias`"),
    ],
)
def test_a_fault_beside_quantized_weights_is_named(plant, words):
    model, twin, x = with_quantized_twin()
    plant(twin)
    runs = tl.compare_runs(model, twin, x)
    assert runs.verdict == "different" and words in runs.summary


@pytest.mark.parametrize("seed", [0, 1])
def test_a_gap_that_residual_connections_thin_out_is_not_undone(seed):
    wide, narrow = Decoder(True, seed), Decoder(True, seed).bfloat16()
    narrow.offset = 1
    runs = tl.compare_runs(partial(decoder.plain, wide), partial(decoder.plain, narrow), PROMPT)
    assert (runs.verdict, runs.first_divergence.name_b) == ("different", "places")
