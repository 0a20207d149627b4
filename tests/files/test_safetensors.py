import json
import struct

import numpy as np
import pytest
import torch
from safetensors import SafetensorError, deserialize
from safetensors.torch import save, save_file

import tensorlens as tl
from tensorlens.files import FileError
from tensorlens.files.recognition import load

DTYPES = (
    "uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64 complex64 "
    "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"
).split()


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_has_the_values_that_torch_gives(tmp_path, dtype):
    tensor = torch.arange(256, dtype=torch.uint8).view(getattr(torch, dtype)).reshape(4, -1)
    save_file({"w": tensor}, tmp_path / "x.safetensors")
    found = load(str(tmp_path / "x.safetensors")).value["w"]
    assert found.dtype.name == dtype
    with np.errstate(invalid="ignore"):
        values = found.astype("f8") if "float" in dtype else found
    np.testing.assert_array_equal(values, (tensor.double() if "float" in dtype else tensor).numpy())
    assert tl.compare(found, tensor).verdict == "identical"
    assert not tl.compare(found, found[::-1]).ok


def test_float4_is_unpacked_low_half_first_as_in_a_torch_file(tmp_path):
    packed = torch.tensor([[0x21, 0xF7]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    save_file({"w": packed}, tmp_path / "x.safetensors")
    torch.save({"w": packed}, tmp_path / "x.pt")
    for name in ("x.safetensors", "x.pt"):
        assert load(str(tmp_path / name)).value["w"].astype("f4").tolist() == [[0.5, 1, 6, -6]]


def test_scalars_empty_tensors_and_metadata_are_read(tmp_path):
    tensors = {"s": torch.tensor(True), "e": torch.zeros(0, 3), "z": torch.zeros(0)}
    save_file(tensors, tmp_path / "x.safetensors", {"step": "7"})
    found = load(str(tmp_path / "x.safetensors"))
    assert {k: v.shape for k, v in found.value.items()} == {"s": (), "e": (0, 3), "z": (0,)}
    assert found.value["s"].item() is True and found.metadata == {"step": "7"}


def file_of(header, size):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return struct.pack("<Q", len(text)) + text + bytes(size)


def entry(start, stop, shape=None, dtype="U8"):
    shape = [stop - start] if shape is None else shape
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, stop]}


def test_a_header_whose_length_looks_like_a_pickle_is_read(tmp_path):
    (tmp_path / "x.bin").write_bytes(file_of(json.dumps({"w": entry(0, 2)}).ljust(0x280), 2))
    assert load(str(tmp_path / "x.bin")).value["w"].tolist() == [0, 0]


REFUSED = {
    "'a' and 'b' overlap": file_of({"a": entry(0, 4), "b": entry(2, 6)}, 6),
    "2 bytes before 'b'": file_of({"a": entry(0, 4), "b": entry(6, 8)}, 8),
    "4 bytes at its end": file_of({"a": entry(0, 4)}, 8),
    "needs 1,000,000,000,000 bytes": file_of({"a": entry(0, 10**12)}, 8),
    "does not fit its offsets": file_of({"a": entry(0, 4, [2], "F32")}, 4),
    "lacks a valid": file_of({"a": entry(0, 4, [-2, -2])}, 4),
    "unknown dtype 'F7'": file_of({"a": entry(0, 4, dtype="F7")}, 4),
    "not a map of strings": file_of({"__metadata__": {"step": 7}}, 0),
    "not valid JSON": file_of("{nonsense", 0),
    "its header needs": struct.pack("<Q", 2**60) + b"{}",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_header_that_the_format_forbids_is_refused(tmp_path, cause):
    with pytest.raises(SafetensorError):
        deserialize(REFUSED[cause])
    (tmp_path / "x.safetensors").write_bytes(REFUSED[cause])
    with pytest.raises(FileError, match=cause):
        load(str(tmp_path / "x.safetensors"))


def test_a_name_given_twice_is_refused(tmp_path):
    twice = json.dumps({"a": entry(0, 4), "b": entry(0, 4)}).replace('"b"', '"a"')
    (tmp_path / "x.safetensors").write_bytes(file_of(twice, 4))
    with pytest.raises(FileError, match="duplicate key 'a'"):
        load(str(tmp_path / "x.safetensors"))


def test_a_file_cut_anywhere_is_called_truncated(tmp_path):
    data = save({"w": torch.ones(3, 2), "b": torch.ones(2)})
    for length in range(1, len(data)):
        (tmp_path / "x.safetensors").write_bytes(data[:length])
        with pytest.raises(FileError, match="truncated"):
            load(str(tmp_path / "x.safetensors"))
