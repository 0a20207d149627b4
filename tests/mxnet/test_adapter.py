"""MXNet's arrays are described and read exactly, and are left as they were."""

import ctypes
import gc
import subprocess
import sys
import time
import weakref

import mxnet as mx
import numpy as np
import pytest
import torch
from mxnet import gluon, nd
from mxnet.base import _LIB

import tensorlens as tl
from tensorlens.arrays import adapt, find, named_leaves, whole
from tensorlens.backends.mxnet.arrays import _fetched
from tensorlens.backends.mxnet.storage import OWNERS

DTYPES = ["float16", "float32", "float64", "int8", "uint8", "int32", "int64"]


def address(x):
    x.wait_to_read()
    pointer = ctypes.c_void_p()
    _LIB.MXNDArrayGetData(x.handle, ctypes.byref(pointer))
    return pointer.value


def read(x):
    array = adapt(x)
    return array.read(whole(array.info.shape))


@pytest.mark.parametrize("make", [nd.array, mx.np.array])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_bit_is_read(make, dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(24 * np.dtype(dtype).itemsize), dtype)
    values = values.reshape(2, 3, 4)
    x = make(values, dtype=dtype)
    seen = tl.inspect(x)
    assert (seen.library, seen.dtype, seen.shape, seen.device) == ("mxnet", dtype, (2, 3, 4), "cpu")
    assert (seen.strides, seen.data_ptr) == (values.strides, address(x))
    assert read(x).tobytes() == values.tobytes()
    assert tl.compare(x, values).verdict == "identical"
    assert seen.to_html()


def test_bfloat16_scalars_booleans_and_empty_arrays():
    short = nd.amp_cast(nd.array([1.5, -3.0]), dtype=np.dtype([("bfloat16", np.uint16)]))
    assert (tl.inspect(short).dtype, tl.inspect(short).text((1,))) == ("bfloat16", "-3.0")
    assert tl.inspect(mx.np.array([0.25, 0.5]).sum()).text(()) == "0.75"
    assert read(mx.np.array([1, 3]) > 2).tolist() == [False, True]
    assert tl.inspect(nd.array([])).shape == (0,)
    assert "empty handle" in tl.inspect(nd.NDArray(nd.ndarray._new_empty_handle())).summary


@pytest.mark.parametrize(
    "cut",
    [
        lambda a: a[1],
        lambda a: a[1:3],
        lambda a: a[:, 1],
        lambda a: a[::2],
        lambda a: a.T,
        lambda a: a.reshape(2, 6),
        lambda a: nd.reshape(a, (2, 6)),
        lambda a: a.detach(),
        lambda a: a.as_np_ndarray(),
        lambda a: a.as_in_context(mx.cpu(1)),
    ],
)
def test_sharing_is_what_a_write_shows(cut):
    a = nd.ones((3, 4))
    b = cut(a)
    shares = tl.shares_memory(a, b)
    assert tl.inspect(b).data_ptr == address(b)
    a[:] = 7
    assert shares == bool((b.asnumpy() == 7).any())


def test_sharing_with_numpy_and_torch():
    host = np.ones((2, 3), "float32")
    tensor, x = torch.from_numpy(host), nd.from_numpy(host)
    assert tl.memory({"host": host, "tensor": tensor, "x": x}).nbytes == 24
    assert tl.shares_memory(tensor[1], x[1])
    assert not tl.shares_memory(host[0], x[1])
    own = nd.ones(5, ctx=mx.cpu(1))
    assert tl.inspect(own).device == "cpu(1)"
    assert tl.shares_memory(own, torch.from_dlpack(own.to_dlpack_for_read()))
    assert not tl.shares_memory(own, own.asnumpy())


def test_a_row_holds_its_whole_buffer():
    assert tl.memory({"row": nd.ones((100, 10))[3]}).nbytes == 4000


def test_a_piece_cut_on_its_context_is_the_same_piece():
    values = np.arange(24, dtype="float32").reshape(4, 6)
    index = (slice(1, 4, 2), slice(0, 6, 4))
    assert _fetched(nd.array(values, mx.cpu(1)), index).tolist() == values[index].tolist()


@pytest.mark.parametrize(("stype", "stored"), [("csr", 3), ("row_sparse", 6)])
def test_sparse_storage(stype, stored):
    dense = np.array([[0, 1.5, 0], [0, 0, 0], [2, 0, -3]], "float32")
    x = nd.array(dense).tostype(stype)
    assert (adapt(x).info.sparse, adapt(x).info.stored) == (stype, stored)
    assert read(x).tolist() == dense.tolist()
    assert tl.compare(x, dense).verdict == "identical"
    assert tl.inspect(x).stats.max == 2
    assert tl.shares_memory(x, x.detach())
    assert not read(nd.sparse.zeros(stype, (2, 3))).any()


def test_looking_at_a_convolutions_result_changes_no_later_bit():
    rng = np.random.default_rng(0)
    x, w = (nd.array(rng.normal(size=shape)) for shape in ((1, 16, 8, 8), (16, 16, 3, 3)))

    def run(look):
        y = nd.Convolution(x, w, kernel=(3, 3), num_filter=16, no_bias=True)
        look(y)
        g = nd.ones(16)
        y = nd.BatchNorm(y, g, g, g * 0.3, g * 0.7)
        look(y)
        y = nd.Pooling(y, kernel=(2, 2), pool_type="avg")
        look(y)
        return nd.softmax(y, axis=1).asnumpy().tobytes()

    def look(y):
        assert tl.inspect(y).data_ptr
        assert read(y).tobytes() == y.asnumpy().tobytes()

    assert run(look) == run(lambda y: None)


@pytest.mark.parametrize("look", [tl.inspect, lambda x: tl.compare(x, np.ones((2, 2)))])
def test_a_late_error_is_passed_on(look):
    with pytest.raises(mx.MXNetError, match="scale"):
        look(nd.random.normal(0, -1, (2, 2)))


def test_listing_an_array_leaves_its_late_error_for_the_user(shell):
    bad = nd.random.normal(0, -1, (2, 2))
    shell.user_ns.update(bad=bad, good=np.ones(2))
    shell.run("%tensorlens good")
    assert find(bad).info.shape == (2, 2)
    with pytest.raises(mx.MXNetError, match="scale"):
        bad.asnumpy()


def test_a_block_is_named_as_its_saved_parameters_and_compares_with_its_port(tmp_path):
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(3, in_units=2), gluon.nn.Dense(1))
    assert "until initialize()" in tl.inspect(net[0].weight).summary
    net.initialize()
    assert "first call" in tl.inspect(net[1].weight).summary
    net(nd.ones((1, 2)))
    net.save_parameters(str(tmp_path / "net.params"))
    saved = nd.load(str(tmp_path / "net.params"))
    assert sorted(named_leaves(net)) == sorted(saved)
    assert list(named_leaves(net.collect_params())) == list(net.collect_params())
    port = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Linear(3, 1))
    port.load_state_dict({name: torch.from_numpy(x.asnumpy()) for name, x in saved.items()})
    assert tl.compare(net, port).verdict == "identical"
    net[1].bias.data()[:] = 1
    assert tl.compare(net, port).first_divergence == "1.bias"


def test_an_owner_lives_exactly_as_long_as_its_buffer():
    a = nd.ones((2, 2))
    owner, row = weakref.ref(OWNERS.of(a)), a[1]
    del a
    gc.collect()
    assert OWNERS.of(row) is owner()
    nd.waitall()
    # The engine's thread lets go a little after it reports that the work is done.
    deadline = time.monotonic() + 10
    while owner().record.count.contents.holders > 2 and time.monotonic() < deadline:
        time.sleep(0.01)
    del row
    gc.collect()
    assert owner() is None


def test_mxnet_is_not_imported_for_the_user():
    code = "import sys, tensorlens as tl; tl.audit(abs, 1.0); tl.inspect([1]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert b"mxnet" not in loaded.split()
