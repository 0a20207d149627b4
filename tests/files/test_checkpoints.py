"""Checkpoints as people have them: in shards, with other objects, tied, in any format."""

import collections
import dataclasses
import json
import pickle
import shlex
import zipfile
from pathlib import Path

import gguf
import h5py
import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
import zarr
from safetensors.numpy import save_file
from safetensors.torch import save_model
from torch import nn

import tensorlens as tl
from tensorlens.hosts.command.main import main

GENERATOR = np.random.default_rng(0)
WEIGHTS = {
    f"model.layers.{i}.weight": GENERATOR.normal(size=(8, 64)).astype("f4") for i in range(4)
}
W = WEIGHTS["model.layers.0.weight"]
TENSORS = {name: torch.from_numpy(x) for name, x in WEIGHTS.items()}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_file(WEIGHTS, "plain.safetensors")


@pytest.fixture
def run(capsys):
    return lambda line: (main(shlex.split(line)), "".join(capsys.readouterr()))


def holds(loaded, expected):
    return {name: np.asarray(x).tolist() for name, x in loaded.items()} == {
        name: x.tolist() for name, x in expected.items()
    }


def sharded(folder, count, index=True, suffix="safetensors"):
    Path(folder).mkdir()
    stem, homes = "model" if suffix == "safetensors" else "pytorch_model", {}
    for at in range(count):
        name, part = f"{stem}-{at + 1:05}-of-{count:05}.{suffix}", list(WEIGHTS)[at::count]
        save, source = (save_file, WEIGHTS) if suffix == "safetensors" else (torch.save, TENSORS)
        save({key: source[key] for key in part}, f"{folder}/{name}")
        homes |= dict.fromkeys(part, name)
    if index:
        text = json.dumps({"weight_map": homes}, indent=1).replace("\n", "\r\n")
        Path(f"{folder}/{stem}.{suffix}.index.json").write_text(text, "utf-8-sig")


def test_a_folder_or_its_index_is_one_checkpoint_however_it_is_sharded(run):
    sharded("two", 2)
    sharded("four", 4, index=False)
    sharded("old", 3, suffix="bin")
    torch.save({"step": torch.ones(1)}, "two/optimizer.pt")
    save_file({"model.layers.0.weight": -W}, "two/model.fp16.safetensors")
    for other in ("four", "old/", "old/pytorch_model.bin.index.json", "plain.safetensors"):
        status, out = run(f"diff two {other}")
        assert status == 0 and out.startswith("Identical. All 4 items")
    assert "were not read: model.fp16.safetensors, optimizer.pt" in out
    loaded = tl.load(Path("two"))
    assert holds(loaded, WEIGHTS) and not loaded["model.layers.0.weight"].flags.owndata


@pytest.mark.parametrize(("index", "cause"), [(True, "00002-of.*no such"), (False, "1 of the 2")])
def test_a_missing_shard_is_an_error_and_no_difference(index, cause):
    sharded("two", 2, index)
    Path("two/model-00002-of-00002.safetensors").unlink()
    with pytest.raises(ValueError, match=cause):
        tl.load("two")


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ({"w": "../plain.safetensors"}, "outside"),
        ({"w": "plain.safetensors"}, "no shard"),
        (1, "map"),
    ],
)
def test_a_bad_index_is_refused(weights, cause):
    Path("index.json").write_text(json.dumps({"weight_map": weights}))
    with pytest.raises(ValueError, match=cause):
        tl.load("index.json")
    with pytest.raises(FileNotFoundError):
        tl.load("nowhere")


@dataclasses.dataclass
class Config:
    width: int

    def __setstate__(self, state):
        Path("ran").touch()


class Options(dict):
    pass


class Touches:
    def __reduce__(self):
        return eval, ("open('ran', 'w')",)


def test_other_objects_are_listed_and_nothing_of_theirs_runs(run):
    others = {"config": Config(3), "version": torch.__version__, "evil": Touches()}
    plain = {"options": Options(lr=0.5), "last": collections.deque([1.0])}
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    torch.save({**TENSORS, **others, **plain, "ema": model}, "full.pt")
    loaded = tl.load("full.pt")
    assert holds({name: loaded[name] for name in WEIGHTS}, WEIGHTS) and loaded["options.lr"] == 0.5
    assert all(torch.equal(loaded[f"ema.{name}"], x) for name, x in model.state_dict().items())
    status, out = run("diff full.pt plain.safetensors --only 'model.*'")
    assert status == 0 and "Left unread: config (" in out and "TorchVersion" in out
    assert "evil (builtins.eval)" in tl.inspect(loaded).summary and not Path("ran").exists()


def tied_model():
    model = nn.ModuleDict({"wte": nn.Embedding(5, 3), "lm_head": nn.Linear(3, 5, bias=False)})
    model.lm_head.weight = model.wte.weight
    return model


def test_a_tied_weight_that_is_stored_once_is_no_difference(run):
    model = tied_model()
    table = model.wte.weight.detach().numpy()
    save_model(model, "recorded.safetensors")
    torch.save(model.state_dict(), "shared.pt")
    save_file({"wte.weight": table}, "bare.safetensors")
    save_file({"wte.weight": table, "lm_head.weight": table}, "copies.safetensors")
    save_file({"wte.weight": table, "lm_head.weight": -table}, "untied.safetensors")
    assert run("diff recorded.safetensors copies.safetensors")[0] == 0
    assert run("diff bare.safetensors shared.pt --only 'lm_*'")[0] == 0
    assert run("diff bare.safetensors recorded.safetensors")[0] == 0
    assert tl.compare(model, tl.load("bare.safetensors")).verdict == "identical"
    assert run("diff bare.safetensors copies.safetensors")[0] == 1  # nothing says they are tied
    assert not tl.compare(model, {"wte.weight": table}).ok
    Path("config.json").write_text('{"tie_word_embeddings": true}')
    assert run("diff bare.safetensors copies.safetensors")[0] == 0
    assert run("diff bare.safetensors untied.safetensors")[0] == 1


@pytest.mark.parametrize(
    "prefix", ["_orig_mod.", "state_dict.model.", "model.", "module._orig_mod."]
)
@pytest.mark.parametrize("options", ["", "--rename module.="])
def test_the_command_that_pairs_the_names_is_printed_and_works(run, prefix, options):
    extras = {"epoch": 3, "optimizer": {"step": torch.ones(1)}}
    torch.save({prefix + name: x for name, x in TENSORS.items()} | extras, "my run.ckpt")
    status, out = run(f"diff plain.safetensors 'my run.ckpt' {options}")
    assert status == 1 and "This pairs them:" in out
    status, out = run(out.splitlines()[-1].strip().removeprefix("tensorlens "))
    assert status == 0 and out.startswith("Identical. All 4 items"), out


def test_names_can_be_chosen_or_done_without(run):
    save_file({f"w{i}": x.T.copy() for i, x in enumerate(WEIGHTS.values())}, "other.safetensors")
    assert "This pairs" not in run("diff plain.safetensors other.safetensors")[1]
    assert run("diff plain.safetensors other.safetensors --match values")[0] == 0
    out = run("show plain.safetensors --only '*.[012].*' --ignore '*.1.*' --ignore bias")[1]
    assert "2 arrays" in out and "layers.2" in out and "--ignore bias fits no name" in out
    assert run("diff plain.safetensors plain.safetensors --only nothing")[0] == 2
    assert (
        run("diff plain.safetensors plain.safetensors --rename model.layers.1=model.layers.0")[0]
        == 2
    )


def test_hdf5_in_every_layout(run):
    with h5py.File("w.h5", "w", userblock_size=512) as file:
        file["plain"], file["big/endian"], file["step"], file["name"] = W, W.astype(">f4"), 3, "net"
        file.create_dataset("packed", data=W, chunks=(3, 7), compression="gzip")
        file.create_dataset("unwritten", (2,), "f4", fillvalue=7)
        file["tied"], file["away"] = file["plain"], h5py.ExternalLink("plain.safetensors", "/")
    loaded = tl.load("w.h5")
    assert loaded.pop("name") == "net" and loaded["tied"] is loaded["plain"]
    arrays = dict.fromkeys(["plain", "big.endian", "packed", "tied"], W)
    assert holds(loaded, arrays | {"step": np.array(3), "unwritten": np.full(2, 7)})
    assert "away (a link)" in run("show w.h5")[1]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_keras_archive(method):
    narrow = W.astype(ml_dtypes.bfloat16)
    with h5py.File("w.h5", "w") as file:
        file["layers/dense/vars/0"], file["half"] = W, narrow.view("V2")
        file["half"].attrs["dtype"] = "bfloat16"
    with zipfile.ZipFile("m.keras", "w", method) as archive:
        archive.writestr("config.json", "{}")
        archive.write("w.h5", "model.weights.h5")
    assert holds(tl.load("m.keras"), {"half": narrow, "layers.dense.vars.0": W})


def test_gguf_is_dequantized_and_shows_its_block_type(run):
    scales = (abs(W).reshape(8, 2, 32).max(2, keepdims=True) / 127).astype("f4")
    levels = np.round(W.reshape(8, 2, 32) / scales).astype("i1")
    blocks = np.concatenate([scales.astype("f2").view("u1"), levels.view("u1")], 2).reshape(8, -1)
    writer = gguf.GGUFWriter("m.gguf", "test")
    writer.add_tensor("q", blocks, raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.add_tensor("h", W.astype("f2"))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    truth = (levels * scales.astype("f2").astype("f4")).reshape(8, 64)
    assert holds(tl.load("m.gguf"), {"q": truth, "h": W.astype("f2")})
    assert tl.inspect(tl.load("m.gguf")["q"]).text((3, 40)) == str(truth[3, 40])
    assert "Q8_0" in run("show m.gguf --html m.html")[1]
    np.savez("w.npz", q=W, h=W)
    assert "q: cast" in run("diff w.npz m.gguf")[1]


@pytest.mark.parametrize("is_external", [False, True])
def test_the_weights_of_an_onnx_model(is_external):
    tensors = [onnx.numpy_helper.from_array(x, name) for name, x in WEIGHTS.items()]
    tie = onnx.helper.make_node("Identity", ["model.layers.0.weight"], ["head"])
    model = onnx.helper.make_model(onnx.helper.make_graph([tie], "g", [], [], tensors))
    onnx.save(model, "m.onnx", save_as_external_data=is_external, location="m.data")
    assert holds(tl.load("m.onnx"), WEIGHTS | {"head": W})
    if is_external:
        Path("m.data").unlink()
        with pytest.raises(ValueError, match=r"m\.data', which is missing"):
            tl.load("m.onnx")


def test_a_zarr_store_and_none_of_its_pickles(run):
    group = zarr.open_group("w.zarr", mode="w", zarr_format=2)
    for name, x in WEIGHTS.items():
        group[name.replace(".", "/")] = x
    assert run("diff w.zarr plain.safetensors")[0] == 0
    group["evil"] = np.zeros(1)
    described = json.loads(Path("w.zarr/evil/.zarray").read_text()) | {
        "compressor": {"id": "pickle"}
    }
    Path("w.zarr/evil/.zarray").write_text(json.dumps(described))
    Path("w.zarr/evil/0").write_bytes(pickle.dumps(Touches()))
    status, out = run("diff w.zarr plain.safetensors")
    assert status == 2 and "pickle" in out and not Path("ran").exists(), out


@pytest.mark.parametrize("head", [b"GGUF\3\0\0\0\5", b"\x89HDF\r\n\x1a\n\0", b"\x08\x09\x12\x70ab"])
def test_a_cut_file_of_another_format_is_refused_in_one_line(head, run):
    Path("cut").write_bytes(head + bytes(3))
    status, out = run("show cut")
    assert status == 2 and "truncated or damaged" in out and out.count("\n") == 1


def test_float64_and_e5m2_are_what_they_are(run):
    save_file({"w": W.astype("f8")}, "w.safetensors")
    assert "float6 " not in run("show w.safetensors")[1]
    np.save("w.npy", narrow := W.astype(ml_dtypes.float8_e5m2))
    assert tl.load("w.npy").dtype == narrow.dtype and tl.load("w.npy").tobytes() == narrow.tobytes()
