"""The note under a dtype or device error. Each way out that it offers is run."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tensorlens as tl
from tests.toy_device import to_toy


def doubles(*shape):
    return torch.ones(shape, dtype=torch.float64)


# The line that fails, its variables, and how many ways out there are.
REFUSED = [
    ("net(x)", lambda: {"net": nn.Sequential(nn.Linear(4, 2)), "x": doubles(3, 4)}, 2),
    ("net(x[0])", lambda: {"net": nn.Linear(4, 2).bfloat16(), "x": torch.ones(3, 4)}, 2),
    ("net(x)", lambda: {"net": nn.Conv2d(1, 1, 2), "x": doubles(1, 1, 3, 3)}, 2),
    ("net(x)", lambda: {"net": nn.GRU(4, 2), "x": doubles(3, 4)}, 2),
    ("net(x)", lambda: {"net": nn.Linear(4, 2), "x": torch.ones(3, 4, dtype=torch.int64)}, 1),
    ("net(x)", lambda: {"net": nn.Linear(4, 2), "x": to_toy(torch.ones(3, 4))}, 2),
    ("net(x, h)", lambda: {"net": nn.GRU(4, 2), "x": torch.ones(3, 4), "h": doubles(1, 2)}, 2),
    ("net(x)", lambda: {"net": nn.Conv2d(1, 1, 2), "x": torch.ones(1, 1, 3, 3).byte()}, 1),
    ("net(x)", lambda: {"net": nn.Conv2d(1, 1, 2), "x": torch.ones(1, 1, 3, 3).long()}, 1),
    ("net(torch.from_numpy(a))", lambda: {"net": nn.Linear(4, 2), "a": np.ones((3, 4))}, 2),
    ("a + b", lambda: {"a": to_toy(torch.ones(2)), "b": torch.ones(2)}, 2),
    ("a @ b['w']", lambda: {"a": doubles(2, 2), "b": {"w": torch.ones(2, 2)}}, 2),
    ("F.cross_entropy(z, y)", lambda: {"z": torch.ones(2, 3), "y": torch.ones(2)}, 1),
    ("F.scaled_dot_product_attention(q, k, q)", lambda: {"q": doubles(2, 2), "k": torch.eye(2)}, 2),
    ("a += b", lambda: {"a": np.arange(2), "b": np.ones(2) / 2}, 1),
]


def ways_of(note):
    """Return the statements of each way out."""
    return [
        [line.strip() for line in way.splitlines()[1:]]
        for way in re.split(r"^(?:To|Or, to) ", note, flags=re.MULTILINE)[1:]
    ]


@pytest.mark.parametrize("line, variables, count", REFUSED)
def test_the_error_is_unchanged_and_each_way_out_works(shell, line, variables, count):
    def error_of(*cells):
        shell.user_ns.update(variables(), F=F, torch=torch)
        with pytest.raises((RuntimeError, TypeError, ValueError)) as caught:
            for cell in (*cells, line):
                shell.run(cell)
        return caught.value

    plain, tracked = error_of(), error_of("%tensorlens --track on")
    assert (type(tracked), str(tracked)) == (type(plain), str(plain))
    [note] = tracked.__notes__
    assert len(ways_of(note)) == count, note
    for way in ways_of(note):
        namespace = variables() | {"F": F, "torch": torch}
        exec("\n".join([*way, line]), namespace)


def note_of(run, *args):
    with pytest.raises(RuntimeError) as caught:
        run(*args)
    return "".join(getattr(caught.value, "__notes__", []))


def test_an_audit_explains_too_and_nested_runs_add_one_note():
    net, data = nn.Sequential(nn.Linear(4, 2)), doubles(3, 4)
    for run in (tl.audit, tl.track(lambda net, data: tl.audit(tl.track(net), data))):
        note = note_of(lambda run=run: run(net, data))
        assert note.count("tensorlens:") == 1
        assert re.search(r"net\.0\.weight +float32 +cpu +\(2, 4\)", note)
        assert re.search(r"data +float64 +cpu +\(3, 4\)", note)


def test_a_variable_that_cannot_be_assigned_there_is_converted_where_it_is_used():
    a, b = doubles(2), torch.ones(2)

    def product():
        return a @ b

    assert "a.float()  # in place of a" in note_of(tl.track(product))


def test_an_error_with_another_cause_gets_no_note():
    def own(a, b):
        raise RuntimeError("wrong dtype")

    assert note_of(tl.track(lambda a, b: a + b), doubles(2), torch.ones(3)) == ""
    assert note_of(tl.track(own), doubles(2), torch.ones(2)) == ""


def test_fractions_are_not_advised_to_become_indices():
    note = note_of(tl.track(lambda net, ids: net(ids)), nn.Embedding(3, 2), torch.tensor([0.5]))
    assert "ids" in note and ways_of(note) == []


def test_trying_the_ways_out_changes_no_operand():
    def update(total, index, values):
        total.index_add_(0, index, values)

    total = torch.zeros(2)
    assert "values = values.float()" in note_of(
        tl.track(update), total, torch.arange(2), doubles(2)
    )
    assert total.tolist() == [0, 0]


def test_a_failed_backward_step_is_explained_at_its_forward_line():
    def step(prediction, target):
        loss = F.huber_loss(prediction, target)
        loss.backward()

    note = note_of(tl.track(step), torch.ones(2, requires_grad=True), doubles(2))
    line = step.__code__.co_firstlineno + 1
    assert f"target = target.float()  # before test_notes.py, line {line}" in note


def test_a_converted_leaf_still_gets_its_gradient():
    def product(x, w):
        return x @ w

    names = {"x": doubles(2, 2), "w": torch.ones(2, requires_grad=True)}
    exec("\n".join(ways_of(note_of(tl.track(product), *names.values()))[1]), names)
    product(names["x"], names["w"]).sum().backward()
    assert names["w"].grad.tolist() == [2, 2]


def test_a_slice_is_listed_with_its_own_shape():
    note = note_of(tl.track(lambda net, x: net(x[:, :3])), nn.Linear(3, 2), doubles(4, 5))
    assert re.search(r"\(part of x\) +float64 +cpu +\(4, 3\)", note)


def test_a_way_out_that_would_overflow_says_so():
    run, half = tl.track(lambda a, b: a @ b), torch.ones(2).half()
    assert "float16, which may round" in note_of(run, half, doubles(2))
    assert "float16, in which some of these values overflow" in note_of(run, half, doubles(2) * 1e9)


def test_a_move_is_put_down_to_the_step_that_moved():
    net = tl.track(lambda: nn.Linear(3, 2).to("meta"))()
    note = note_of(tl.track(lambda net, x: x + net.weight), net, torch.ones(3))
    assert "cpu → meta (to, " in note
