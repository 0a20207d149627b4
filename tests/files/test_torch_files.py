import argparse
import os
import sys
import types
import zipfile
from collections import defaultdict
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import torch

import tensorlens as tl
from tensorlens.files import FileError
from tensorlens.files.recognition import load

WEIGHT = torch.arange(12.0).reshape(3, 4)


@pytest.fixture(params=["zip", "legacy"])
def saved(request, tmp_path):
    def saved(x):
        torch.save(x, tmp_path / "x.pt", _use_new_zipfile_serialization=request.param == "zip")
        return str(tmp_path / "x.pt")

    return saved


def rezip(path, change=lambda name, data: data, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: change(name, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return str(path)


def test_a_training_checkpoint_is_read_to_its_leaves(saved):
    model = torch.nn.Linear(3, 2)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(3)).sum().backward()
    optimizer.step()
    checkpoint = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "others": [WEIGHT.T.bfloat16(), WEIGHT.to_sparse(), "adam", None, 3],
    }
    found = load(saved(checkpoint)).value
    assert torch.equal(found["optimizer.state.0.exp_avg"], optimizer.state[model.weight]["exp_avg"])
    assert tl.compare(found, checkpoint).verdict == "identical"


def test_one_tensor_is_one_array(saved):
    assert torch.equal(load(saved(WEIGHT)).value, WEIGHT)


def test_numpy_values_in_a_checkpoint_are_read(saved):
    arrays = {
        "best": np.float32(0.1),
        "grid": np.asfortranarray(WEIGHT.numpy()).astype(">f8"),
        "none": np.zeros((0, 2)),
    }
    found = load(saved(arrays)).value
    for name, array in arrays.items():
        assert (found[name].dtype, found[name].tolist()) == (array.dtype, array.tolist())


def test_settings_that_are_not_arrays_can_be_compared(saved):
    found = load(saved({"dtype": torch.float16, "frozen": {"b", "a"}})).value
    assert found == {"dtype": "torch.float16", "frozen": "{'a', 'b'}"}


@pytest.mark.parametrize("namespace", [argparse.Namespace, types.SimpleNamespace])
def test_a_scripts_options_are_read_as_plain_values(saved, namespace):
    inner = namespace(out=PureWindowsPath("C:/runs/1"), empty=namespace())
    args = namespace(lr=0.1, items="adam", data=Path("/data/set"), inner=inner)
    found = load(saved({"w": WEIGHT, "args": args})).value
    assert torch.equal(found.pop("w"), WEIGHT)
    assert found == {
        "args.lr": 0.1,
        "args.items": "adam",
        "args.data": "/data/set",
        "args.inner.out": "C:\\runs\\1",
    }


@pytest.mark.parametrize("factory", [list, dict, int, float, None])
def test_a_log_in_a_defaultdict_is_read(saved, factory):
    log = defaultdict(factory, loss=[0.5, 0.25])
    assert load(saved({"log": log})).value == {"log.loss": [0.5, 0.25]}


def test_tensors_saved_on_a_gpu_open_on_the_host(saved, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    path = saved({"w": WEIGHT})
    with pytest.raises(RuntimeError, match="CUDA"):
        torch.load(path)
    assert torch.equal(load(path).value["w"], WEIGHT)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the list of mappings")
def test_a_zip_checkpoint_is_mapped_with_its_views_and_empty_tensors(tmp_path):
    torch.save({"e": torch.zeros(0), "w": WEIGHT, "row": WEIGHT[1]}, tmp_path / "x.pt")
    address = (found := load(str(tmp_path / "x.pt")).value)["row"].data_ptr()
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if str(tmp_path / "x.pt") in line]
    assert any(int(start, 16) <= address < int(stop, 16) for start, stop in spans)
    assert torch.equal(found["row"], WEIGHT[1])


def test_a_recompressed_archive_has_the_right_values(tmp_path):
    torch.save({"w": WEIGHT}, tmp_path / "x.pt")
    path = rezip(tmp_path / "x.pt", method=zipfile.ZIP_DEFLATED)
    assert torch.equal(load(path).value["w"], WEIGHT)


def test_a_short_record_is_not_filled_from_its_neighbour(tmp_path):
    torch.save({"w": WEIGHT, "b": torch.ones(100)}, tmp_path / "x.pt")
    path = rezip(tmp_path / "x.pt", lambda name, data: data[:8] if "data/0" in name else data)
    with pytest.raises(FileError, match="damaged"):
        load(path)


def test_code_in_a_file_is_not_run(saved, tmp_path, monkeypatch):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    with pytest.raises(FileError, match="could run code"):
        load(saved({"w": WEIGHT, "x": MakesFolder()}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (torch.nn.ReLU(), r"activation\.ReLU|refuses its pickle"),
        (np.array([{}], object), "numpy array that is not numbers"),
        ("text", "one str and no arrays"),
    ],
)
def test_what_is_not_data_is_refused(saved, x, cause):
    with pytest.raises(FileError, match=cause):
        load(saved(x))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_refused(tmp_path):
    torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save(tmp_path / "x.pt")
    with pytest.raises(FileError, match="TorchScript"):
        load(str(tmp_path / "x.pt"))


def test_a_file_cut_anywhere_is_refused_in_one_line(saved):
    path = saved({"w": WEIGHT})
    for length in range(os.path.getsize(path) - 1, 0, -13):
        os.truncate(path, length)
        with pytest.raises(FileError, match=r"\A.*truncated.*\Z"):
            load(path)


def test_a_torch_that_is_old_or_missing_is_named(saved, monkeypatch):
    path = saved(WEIGHT)
    monkeypatch.setattr(torch, "__version__", "2.5.1+cpu")
    with pytest.raises(FileError, match=r"2\.5\.1\+cpu cannot load it safely"):
        load(path)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(FileError, match="is not installed"):
        load(path)
