"""A real Keras model, on its torch backend, against its port to torch."""

import keras
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tensorlens as tl

pytestmark = pytest.mark.filterwarnings("ignore")

X = np.random.default_rng(0).normal(size=(2, 12, 12, 1)).astype("float32")


@pytest.fixture(scope="module")
def original():
    keras.utils.set_random_seed(0)
    options = {"padding": "same", "activation": "relu", "bias_initializer": "random_normal"}
    return keras.Sequential(
        [
            keras.Input(X.shape[1:]),
            keras.layers.Conv2D(6, 3, name="conv_a", **options),
            keras.layers.Conv2D(6, 3, strides=(1, 3), name="conv_b", **options),
            keras.layers.BatchNormalization(name="norm"),
            keras.layers.Reshape((12, 24), name="frames"),
            keras.layers.Bidirectional(
                keras.layers.LSTM(5, return_sequences=True), name="both_ways"
            ),
            keras.layers.Dense(3, activation="softmax", name="classes"),
        ]
    )


class Port(nn.Module):
    def __init__(self, model, *, pads=(0, 0, 1, 1), epsilon=1e-3, swaps=False, one_way=False):
        super().__init__()
        self.pads = pads
        self.conv1, self.relu1 = nn.Conv2d(1, 6, 3, padding=1), nn.ReLU()
        self.conv2, self.relu2 = nn.Conv2d(6, 6, 3, (1, 3), (0, 0) if pads else 1), nn.ReLU()
        self.bn = nn.BatchNorm2d(6, epsilon)
        self.lstm = nn.LSTM(24, 5, batch_first=True, bidirectional=True)
        self.head, self.softmax = nn.Linear(10, 3), nn.Softmax(-1)
        weights = {x.name: list(map(torch.tensor, x.get_weights())) for x in model.layers}
        for conv, (kernel, bias) in (
            (self.conv1, weights["conv_a"]),
            (self.conv2, weights["conv_b"]),
        ):
            conv.weight.data = kernel.permute((3, 2, 1, 0) if swaps else (3, 2, 0, 1)).contiguous()
            conv.bias.data = bias
        recurrent = weights["both_ways"]
        for suffix, (kernel, hidden, bias) in (
            ("", recurrent[:3]),
            ("_reverse", recurrent[:3] if one_way else recurrent[3:]),
        ):
            values = {
                "weight_ih": kernel.T,
                "weight_hh": hidden.T,
                "bias_ih": bias,
                "bias_hh": 0 * bias,
            }
            for name, value in values.items():
                getattr(self.lstm, f"{name}_l0{suffix}").data.copy_(value)
        self.head.weight.data, self.head.bias.data = weights["classes"][0].T, weights["classes"][1]
        self.eval()

    def forward(self, x):
        x = self.relu1(self.conv1(torch.from_numpy(x).permute(0, 3, 1, 2)))
        x = self.bn(self.relu2(self.conv2(F.pad(x, self.pads) if self.pads else x)))
        return self.softmax(self.head(self.lstm(x.permute(0, 2, 3, 1).flatten(2))[0]))


def test_a_right_port_agrees_layer_by_layer(original):
    runs = tl.compare_runs(original, Port(original), X)
    assert (runs.verdict, runs.first_divergence) == ("rounding", None), runs.summary
    assert [(x.name_a, x.name_b) for x in runs.layers if x.name_a and x.name_b] == [
        ("conv_a", "conv1"),
        ("conv_b", "conv2"),
        ("norm", "bn"),
        ("both_ways", "lstm"),
        ("classes", "head"),
    ]
    assert runs.a.unchecked == runs.b.unchecked == []


@pytest.mark.parametrize(
    ("fault", "names", "words"),
    [
        ({"pads": None}, ("conv_b", "conv2"), "operation differs"),
        ({"swaps": True}, ("conv_a", "conv1"), "weights differ"),
        ({"epsilon": 1e-5}, ("norm", "bn"), "operation differs"),
        ({"one_way": True}, ("both_ways", "lstm"), "weights differ"),
    ],
)
def test_a_wrong_port_parts_at_the_faulty_layer(original, fault, names, words):
    runs = tl.compare_runs(original, Port(original, **fault), X)
    first = runs.first_divergence
    assert (runs.verdict, first.name_a, first.name_b) == ("different", *names), runs.summary
    assert words in runs.summary


def _gru_pair(order, shifts_biases=False):
    torch.manual_seed(0)
    original = nn.GRU(5, 4, batch_first=True)
    port = keras.Sequential([keras.Input((6, 5)), keras.layers.GRU(4, return_sequences=True)])
    weights = [each.numpy().T[..., order] for each in original.state_dict().values()]
    port.set_weights([*weights[:2], np.stack(weights[2:]) + 0.1 * shifts_biases])
    x = torch.randn(2, 6, 5)
    return tl.compare_runs(lambda x: original(x)[0], port, x)


RESET_SECOND = np.r_[4:8, 0:4, 8:12]


def test_a_gru_whose_gates_were_reordered_agrees():
    assert _gru_pair(RESET_SECOND).verdict == "rounding"


def test_a_gru_whose_gates_were_copied_as_they_are_is_told_so():
    summary = _gru_pair(np.arange(12)).summary
    assert "gates" in summary and "b has 2, 1, 3" in summary
    assert "only a has" not in summary and "training" not in summary


def test_the_two_biases_of_a_gru_are_found_in_their_stack():
    summary = _gru_pair(RESET_SECOND, shifts_biases=True).summary
    assert "`bias_ih_l0` against" in summary and "gates" not in summary


class Foreign:
    """An array of a library that cannot be watched, as TensorFlow's are."""

    def __init__(self, values):
        self._bytes, self._shape = values.tobytes(), values.shape

    def __array__(self, dtype=None, copy=None):
        return np.frombuffer(self._bytes, "float32").reshape(self._shape)


@pytest.mark.parametrize(("fault", "verdict"), [({}, "rounding"), ({"pads": None}, "undecided")])
def test_a_side_that_cannot_be_watched_is_judged_against_the_others_reference(
    original, fault, verdict
):
    served = Foreign(original.predict(X, verbose=0))
    runs = tl.compare_runs(lambda x: served, Port(original, **fault), X)
    assert runs.verdict == verdict, runs.summary
    assert "could not be watched" in runs.summary


def test_predict_is_compared_too(original):
    runs = tl.compare_runs(lambda x: original.predict(x, verbose=0), Port(original), X)
    assert runs.verdict == "rounding", runs.summary
