"""Dataclasses, named tuples and model outputs work in every function."""

import dataclasses
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
import torch

import tensorlens as tl
from tensorlens.arrays.containers import arrays_within
from tensorlens.core.trees import members_of, walk


@dataclasses.dataclass
class Record:
    logits: object
    hidden: object


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    logits: object
    hidden: object


@dataclasses.dataclass
class ModelOutput(OrderedDict):
    """As in transformers: a dataclass and a dict, whose keys are the fields that are set."""

    logits: object = None
    hidden: object = None
    loss: object = None

    def __post_init__(self):
        self.update({name: x for name, x in vars(self).items() if x is not None})


on_each = pytest.mark.parametrize(
    "kind", [Record, Slotted, ModelOutput, namedtuple("Pair", "logits hidden")]
)
PATHS = ["logits", "hidden.0", "hidden.1"]


def made(kind, x):
    return kind(x, (x[:2], x * 2))


@on_each
def test_inspect_and_memory_open_it(kind):
    x = made(kind, torch.ones(3))
    assert list(tl.inspect(x).items) == PATHS
    assert tl.memory(x).groups == [["logits", "hidden.0"]]


@on_each
def test_compare_pairs_it_with_its_like_and_with_a_dict(kind):
    a, b = made(kind, np.ones(3)), made(kind, np.ones(3))
    b.hidden[1][0] = 5
    assert tl.compare(a, b).first_divergence == "hidden.1"
    tl.testing.assert_same(a, {"logits": a.logits, "hidden": list(a.hidden)})


@on_each
def test_an_audit_takes_it_and_gives_its_reference_in_the_same_form(kind):
    audit = tl.audit(lambda x: made(kind, x.logits / 3), made(kind, torch.ones(3)))
    assert (list(audit.outputs), audit.verdict) == (PATHS, "rounding")
    assert type(audit.reference) is kind and audit.reference.logits.tolist() == [1 / 3] * 3


@on_each
def test_each_of_two_runs_gets_a_copy_of_it(kind):
    def halved(x):
        return made(kind, x.logits.div_(2))

    given = made(kind, torch.ones(3))
    assert tl.compare_runs(halved, lambda x: made(kind, x.logits / 2), given).verdict == "identical"
    assert given.logits.tolist() == [1, 1, 1]


@on_each
def test_lineage_opens_it(kind):
    lineages = tl.lineage(tl.track(lambda x: made(kind, x.float()))(torch.ones(3).double()))
    assert list(lineages.items) == PATHS
    assert all(x.dtypes == ["float64", "float32"] for x in lineages.items.values())


@on_each
def test_a_variables_arrays_are_named_by_expressions_that_lead_to_them(kind):
    x = made(kind, np.ones(3))
    arrays, is_complete = arrays_within("x", x, 100)
    assert is_complete and len(arrays) == 3
    assert all(eval(expression, {"x": x}) is array.raw for expression, array in arrays.items())


def test_a_dataclass_that_is_an_array_stays_one():
    @dataclasses.dataclass
    class Quantity:
        values: np.ndarray

        def __array__(self, dtype=None, copy=None):
            return self.values

    assert tl.inspect(Quantity(np.ones(3))).shape == (3,)


def test_looking_through_variables_runs_no_code_of_a_dataclass():
    class Guarded(Record):
        def __getattribute__(self, name):
            raise AssertionError(name)

    assert list(arrays_within("x", Guarded(np.ones(1), None), 100)[0]) == ["x.logits"]


def test_nearest_first_gives_each_object_once_by_its_shortest_path():
    shared = [0.5]
    root = {"deep": [[shared]], "near": shared}
    root["itself"] = root

    def leaf_paths(**order):
        return [node.path for node in walk([("", root)], members_of, **order) if node.is_leaf]

    assert leaf_paths() == ["deep.0.0.0", "near.0"]
    assert leaf_paths(nearest_first=True) == ["near.0"]
