"""Dtype history and error notes for MXNet. The advice in a note is checked by running it."""

import gc
import weakref

import mxnet as mx
import numpy as np
import pytest
import torch
from mxnet import gluon, nd

import tensorlens as tl
from tensorlens.backends.mxnet.storage import OWNERS

VALUES = np.array([0.1, 48.85661234])
LOSS = np.abs(VALUES - VALUES.astype("float32")).max()


def steps_of(fn, *args):
    steps = tl.lineage(tl.track(fn)(*args)).steps
    return [(x.from_dtype, x.to_dtype, x.implicit, x.max_abs_loss) for x in steps]


def assign(values):
    buffer = nd.zeros((3, 2))
    buffer[1] = nd.array(values, dtype="float64")
    return buffer


@pytest.mark.parametrize(
    ("fn", "implicit"),
    [
        (nd.array, True),
        (lambda x: nd.array(x.tolist())[0:2].reshape(2, 1).T * 2, True),
        (lambda x: mx.np.array(x.tolist()), True),
        (lambda x: nd.array(x, dtype="float32"), False),
        (lambda x: mx.np.array(x).astype("float32"), False),
        (lambda x: nd.cast(nd.array(x, dtype="float64"), "float32"), False),
        (lambda x: torch.from_numpy(nd.array(x).asnumpy()) + 1, True),
        (assign, True),
    ],
)
def test_a_narrowing_is_recorded_with_its_loss(fn, implicit):
    assert steps_of(fn, VALUES) == [("float64", "float32", implicit, LOSS)]


def test_mx_np_keeps_float64_and_promotes():
    assert steps_of(mx.np.array, VALUES) == []
    narrow, wide = mx.np.ones(2), mx.np.array(VALUES)
    assert steps_of(lambda: narrow + wide) == [("float32", "float64", True, 0)]


def test_a_move_to_another_context_is_recorded():
    moved = tl.track(lambda x: x.as_in_context(mx.cpu(1)))(nd.ones(2))
    assert [(step.device, step.implicit) for step in tl.lineage(moved).steps] == [("cpu(1)", False)]


def test_cast_of_a_block_is_recorded_on_its_weights():
    net = gluon.nn.Dense(2, in_units=3)
    net.initialize()
    tl.track(lambda: net.cast("float16"))()
    assert tl.lineage(net.weight.data()).dtypes == ["float32", "float16"]


def test_history_goes_through_a_hybridized_block():
    net = gluon.nn.Dense(2)
    net.initialize()
    net.hybridize()
    result = tl.track(lambda x: net(nd.array(x)))(VALUES[None])
    assert tl.lineage(result).dtypes == ["float64", "float32"]


def test_tracking_keeps_no_buffer_alive_and_a_new_array_inherits_nothing():
    x = tl.track(nd.array)(VALUES)
    owner = weakref.ref(OWNERS.of(x))
    del x
    gc.collect()
    assert owner() is None
    assert not any(tl.lineage(nd.array(VALUES)).recorded for _ in range(20))


def test_tracking_passes_a_late_error_on():
    with pytest.raises(mx.MXNetError, match="scale"):
        tl.track(lambda: nd.random.normal(0, -1, (2,)).astype("float16"))()


NET = """
net = gluon.nn.HybridSequential()
net.add(gluon.nn.Dense(3), gluon.nn.Dense(2))
net.initialize()
"""
LSTM = "net = gluon.rnn.LSTM(2); net.initialize();"
DATA = "data = nd.ones((8, 4), dtype='float64')"


@pytest.mark.parametrize(
    ("setup", "line", "names"),
    [
        (NET + DATA, "net(data)", ["net.0.weight", "data"]),
        (NET + "net.hybridize();" + DATA, "net(data)", ["net.0.weight", "data"]),
        (NET + "data = nd.ones((8, 4), mx.cpu(1)); net(nd.ones((1, 4)))", "net(data)", ["cpu(1)"]),
        ("ones = nd.ones((8, 4));" + DATA, "ones + data", ["ones", "data"]),
        ("ones = nd.ones((4, 8));" + DATA, "nd.dot(ones, data)", ["ones", "data"]),
        (LSTM + DATA, "net(data[None])", ["net.l0_i2h_weight", "data"]),
    ],
    ids=["block", "hybridized", "context", "operator", "function", "recurrent"],
)
def test_each_way_out_that_a_note_gives_works(shell, setup, line, names):
    setup = f"import mxnet as mx; from mxnet import gluon, nd\n{setup}"
    shell.run(setup)
    with pytest.raises(RuntimeError) as plain:
        shell.run(line)
    shell.run(setup)
    shell.run("%tensorlens --track on")
    with pytest.raises(RuntimeError) as tracked:
        shell.run(line)
    shell.run("%tensorlens --track off")
    assert type(tracked.value) is type(plain.value)
    (note,) = tracked.value.__notes__
    table, *ways = note.replace("\nOr, to ", "\nTo ").split("\nTo ")
    assert all(name in table for name in names), note
    assert len(ways) == 2, note
    for way in ways:
        shell.run(setup)
        for statement in way.splitlines()[1:]:
            shell.run(statement.strip())
        shell.run(f"result = ({line}).asnumpy()")
        assert np.isfinite(shell.user_ns["result"]).all()


def test_a_scalar_that_is_truncated_is_a_step():
    whole = nd.array([10, 20], dtype="int32")
    assert steps_of(lambda: whole * 1.5) == [("float64", "int32", True, 0.5)]
    assert steps_of(lambda: whole * 2.0) == []


def test_indices_start_a_new_history_although_they_are_floats():
    assert steps_of(lambda: nd.array(VALUES).astype("float16").argmax(0)) == []
