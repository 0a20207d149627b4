import numpy as np
import pytest
import torch

import tensorlens as tl
from tests.asking import ask


def tied_model(device="cpu"):
    model = torch.nn.Sequential(
        torch.nn.Embedding(5, 2, device=device), torch.nn.Linear(2, 5, device=device)
    )
    model[1].weight = model[0].weight
    return model


@pytest.mark.parametrize(
    "build", [tied_model, lambda: tied_model().state_dict(), lambda: tied_model("meta")]
)
def test_tied_weights_are_marked_and_counted_once(build):
    result = tl.inspect(build())
    assert result.tied == [["0.weight", "1.weight"]]
    assert "3 arrays: 15 values" in result.summary
    assert [row["tied"] for row in ask(result, "rows")["rows"]] == ["1.weight", "0.weight", ""]


def test_a_tied_keras_weight_is_marked():
    import keras

    first, second = keras.layers.Dense(2, name="first"), keras.layers.Identity(name="second")
    first.build((None, 2))
    second._tracker.unlock()
    second.kernel = first.kernel
    model = keras.Sequential([keras.Input((2,)), first, second])
    assert tl.inspect(model).tied == [["first.kernel", "second.kernel"]]


def test_parts_of_one_flat_buffer_are_not_tied():
    flat = np.zeros(6)
    assert tl.inspect([flat[:3], flat[3:]]).tied == []


def test_each_array_opens_by_its_path():
    result = tl.inspect({"a": [np.float32([0.1, np.nan])], "note": "text"})
    assert result.items["a.0"].text(0) == "0.1"
    assert ask(result, "view", path=["a.0"])["stats"]["nan"] == "1"
    assert "note (str)" in result.summary


def test_a_write_to_any_array_changes_the_revision():
    model = tied_model()
    result = tl.inspect(model)
    before = ask(result, "revision")
    model[1].bias.data[4] += 1
    assert before["complete"] and ask(result, "revision") != before


def test_the_plot_ranks_the_arrays_by_size():
    bars = tl.inspect({"a": np.ones(2), "b": np.ones(5)}).plot().axes[0].patches
    assert [bar.get_width() for bar in bars] == [5, 2]
