import mxnet as mx
import pytest
from mxnet import gluon, nd

import tensorlens as tl
from tensorlens.hosts.panel import pins
from tests.hosts.panel.asking import ask, listed


def test_the_list_waits_for_nothing_and_leaves_a_late_error_for_the_user(shell, monkeypatch):
    net = gluon.nn.Dense(2)
    net.initialize()
    wide = nd.array([[0.1, 0.2]], dtype="float64")
    narrow = tl.track(lambda: wide.astype("float16"))()
    bad = nd.random.normal(0, -1, (2, 2))
    shell.user_ns.update(net=net, wide=wide, row=wide[0], narrow=narrow, bad=bad)
    with monkeypatch.context() as patch:
        patch.setattr(nd.NDArray, "wait_to_read", lambda _: pytest.fail("it waited"))
        rows = listed()
    assert rows["bad"]["shape"] == "(2, 2)"
    assert rows["row"]["shares"] == ["wide"]
    assert rows["narrow"]["lineage"]["label"] == "float64 → float16"
    assert "first call" in rows["net.weight"]["unreadable"]
    with pytest.raises(mx.MXNetError, match="scale"):
        bad.asnumpy()


def test_a_pin_keeps_the_earlier_values(shell):
    shell.user_ns["x"] = x = nd.array([1, 2, 3])
    key = ask("pin", path=["x"])["key"]
    x[1] = 5
    assert [tl.inspect(pins.pinned(key)).text(i) for i in range(3)] == ["1.0", "2.0", "3.0"]
    ask("unpin", key=key)
