from collections import namedtuple

import numpy as np
import torch

from tensorlens.arrays import is_container, named_leaves


def test_paths_follow_the_containers_own_order():
    a = np.ones(2)
    nested = {"z": [a, {"k": a}], "t": namedtuple("T", "u v")(a, [1.0, 2.0]), "name": "text"}
    assert list(named_leaves(nested)) == ["z.0", "z.1.k", "t.u", "t.v", "name"]
    assert named_leaves(nested)["name"] == "text"


def test_a_list_of_numbers_is_an_array_and_a_list_of_arrays_a_container():
    cases = [[1, 2], [], [1, "a"], np.ones(2), [np.ones(2)], {}, torch.nn.ReLU()]
    assert [is_container(x) for x in cases] == [False] * 4 + [True] * 3


def test_keys_that_spell_one_path_are_all_kept():
    assert list(named_leaves({1: 1.0, "1": 2.0, "a.b": 3.0, "a": {"b": 4.0}}).values()) == [
        1,
        2,
        3,
        4,
    ]


def test_a_container_that_holds_itself_is_walked_once():
    loop = [np.ones(1)]
    loop.append(loop)
    assert list(named_leaves(loop)) == ["0"]


def test_a_module_has_the_paths_of_its_state_dict_with_tied_weights_twice():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    model.append(model[0])
    assert list(named_leaves(model)) == list(model.state_dict())


def test_a_keras_model_is_walked_by_layer():
    import keras

    layers = [keras.layers.Dense(3, name="hidden"), keras.layers.Dense(1, name="out")]
    found = named_leaves(keras.Sequential([keras.Input((2,)), *layers]))
    assert {path: tuple(x.shape) for path, x in found.items()} == {
        "hidden.kernel": (2, 3),
        "hidden.bias": (3,),
        "out.kernel": (3, 1),
        "out.bias": (1,),
    }
