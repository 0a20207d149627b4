import struct
import subprocess
import sys

import mxnet as mx
import numpy as np
import pytest

import tensorlens as tl
from tensorlens.arrays import adapt, whole
from tensorlens.files import FileError
from tensorlens.files.recognition import load

GRID = np.array([[0, 1.5, 0], [0, 0, 0], [-2, 0, 100.25]], "f4")


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "x.params")


@pytest.mark.parametrize("dtype", "float32 float64 float16 uint8 int8 int32 int64".split())
def test_a_dict_and_a_list_have_mxnets_values(path, dtype):
    x = mx.nd.array(abs(GRID), dtype=dtype)
    for saved, names in (({"arg:w": x, "aux:µ": x.T}, ["arg:w", "aux:µ"]), ([x, x.T], ["0", "1"])):
        mx.nd.save(path, saved)
        found = load(path).value
        assert list(found) == names
        assert found[names[0]].dtype == dtype
        np.testing.assert_array_equal(found[names[1]], x.asnumpy().T)


def test_bfloat16_is_read(path):
    x = mx.nd.amp_cast(mx.nd.array([1.5, -2]), dtype=np.dtype([("bfloat16", np.uint16)]))
    mx.nd.save(path, [x])
    found = load(path).value["0"]
    assert (found.dtype.name, found.astype("f4").tolist()) == ("bfloat16", [1.5, -2])


def test_numpy_semantics_allow_0d_empty_and_bool(path):
    arrays = {"s": np.array(2.5, "f4"), "e": np.zeros((0, 3), "f4"), "b": GRID > 0}
    with mx.util.np_shape(True), mx.util.np_array(True):
        mx.npx.save(path, {k: mx.np.array(v, dtype=v.dtype) for k, v in arrays.items()})
    found = load(path).value
    for name, array in arrays.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape)
        assert found[name].tolist() == array.tolist()


@pytest.mark.parametrize("storage", ["csr", "row_sparse"])
@pytest.mark.parametrize("dense", [GRID, 0 * GRID], ids=["some", "none"])
def test_sparse_arrays_are_read(path, storage, dense):
    sparse = mx.nd.array(dense).tostype(storage)
    sparse.wait_to_read()  # or MXNet may write the header before it knows the entries
    mx.nd.save(path, {"w": sparse, "after": mx.nd.ones(2)})
    found = load(path).value
    assert found["w"].info.sparse == storage
    np.testing.assert_array_equal(adapt(found["w"]).read(whole(dense.shape)), dense)
    assert tl.compare(found, {"w": dense, "after": [1.0, 1.0]}).verdict == "identical"
    assert f"sparse {storage}" in tl.inspect(found["w"]).to_html()


@pytest.mark.parametrize(
    "shape", [struct.pack("<III", 2, 3, 3), struct.pack("<Iiqq", 0xF993FAC8, 2, 3, 3)]
)
def test_older_versions_are_read_as_mxnet_reads_them(path, shape):
    with open(path, "wb") as file:
        file.write(struct.pack("<QQQ", 0x112, 0, 1) + shape + struct.pack("<iii", 1, 0, 0))
        file.write(GRID.tobytes() + bytes(8))
    np.testing.assert_array_equal(load(path).value["0"], mx.nd.load(path)[0].asnumpy())


def test_a_file_cut_anywhere_is_called_truncated(path, tmp_path):
    mx.nd.save(path, {"w": mx.nd.array(GRID), "s": mx.nd.array(GRID).tostype("csr")})
    data = (tmp_path / "x.params").read_bytes()
    for length in range(1, len(data)):
        (tmp_path / "cut").write_bytes(data[:length])
        with pytest.raises(FileError, match="truncated"):
            load(str(tmp_path / "cut"))


def test_an_exported_block_equals_its_parameters_without_importing_mxnet(tmp_path):
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Dense(2), mx.gluon.nn.BatchNorm())
    net.initialize()
    net.hybridize()
    net(mx.nd.ones((1, 3)))
    net.export(str(tmp_path / "net"))
    np.savez(
        tmp_path / "net.npz", **{k: v.data().asnumpy() for k, v in net.collect_params().items()}
    )
    code = "import sys; sys.modules['mxnet'] = None; import tensorlens.__main__ as m; m.main()"
    command = [sys.executable, "-c", code, "diff", "net-0000.params", "net.npz"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert output.startswith("Identical. All 6 items") and "without their arg: and aux:" in output
