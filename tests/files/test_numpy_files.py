import io
import pickle
import zipfile

import numpy as np
import pytest

from tensorlens.core.work import stage
from tensorlens.files import FileError, release_pages
from tensorlens.files.recognition import load

GRID = np.random.default_rng(0).standard_normal((5, 7))
ARRAYS = {
    "plain": GRID.astype("f4"),
    "fortran": np.asfortranarray(GRID),
    "big-endian": GRID.astype(">f8"),
    "0-d": np.array(2.5),
    "empty": np.zeros((0, 3), "i2"),
    "complex": GRID + 1j,
    "text": np.array(["a", "bc"]),
    "dates": np.array(["2020-01-01", "NaT"], "M8[s]"),
    "records": np.array([(1, [2.5, 3])], [("n", ">i4"), ("v", "f4", 2)]),
    "version 3": np.ones(2, [("größe 重", "f4")]),
    "wide record": np.ones(1, [(f"field{i}", "u1") for i in range(1000)]),
}

pytestmark = pytest.mark.filterwarnings("ignore:Stored array in format")


def assert_exactly(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()


def npy_bytes(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@pytest.mark.parametrize("name", ARRAYS)
def test_an_npy_file_is_mapped_with_its_exact_bits(tmp_path, name):
    np.save(tmp_path / "x.npy", ARRAYS[name])
    found = load(str(tmp_path / "x.npy")).value
    release_pages()
    assert_exactly(found, ARRAYS[name])
    assert not found.flags.owndata and not found.flags.writeable


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_members_are_mapped_in_their_order(tmp_path, save):
    save(tmp_path / "x.npz", **ARRAYS)
    done = []
    with stage(listener=lambda progress: done.append(progress.fraction)):
        found = load(str(tmp_path / "x.npz")).value
    assert list(found) == list(ARRAYS)
    for name, array in found.items():
        assert_exactly(array, ARRAYS[name])
        assert not array.flags.owndata
    assert done == sorted(done) and done[-1] == 1


def test_arrays_appended_to_one_npy_file_are_all_read(tmp_path):
    (tmp_path / "x.npy").write_bytes(npy_bytes(GRID) + npy_bytes(GRID[0]))
    found = load(str(tmp_path / "x.npy")).value
    assert_exactly(found["0"], GRID)
    assert_exactly(found["1"], GRID[0])


def test_the_content_decides_and_a_wrong_suffix_is_noted(tmp_path):
    (tmp_path / "x.pt").write_bytes(npy_bytes(GRID))
    found = load(str(tmp_path / "x.pt"))
    assert_exactly(found.value, GRID)
    assert "ends in .pt, but its content is npy" in found.notes[0]


def zipped(*members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, data in members:
            archive.writestr(name, data)
    return stream.getvalue()


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def claiming(shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    return stream.getvalue() + bytes(8)


OBJECTS = npy_bytes(np.array([{}], object))
MEMBER = ("w.npy", npy_bytes(GRID))
REFUSED = {
    "empty": b"",
    "pickled Python objects": OBJECTS,
    "'w' holds pickled": zipped(("w.npy", OBJECTS)),
    "plain pickle": pickle.dumps(GRID),
    "needs 8,000,000,000,000,000 bytes": claiming((10**15,)),
    "'w' needs 800 bytes": zipped(("w.npy", claiming((100,))), ("z.npy", bytes(2000))),
    "has the shape": claiming((-1,)),
    "no array can have": claiming((0, 2**70)),
    "3 bytes follow": npy_bytes(GRID) + b"abc",
    "cannot parse": npy_bytes(GRID).replace(b"descr", b"descx"),
    "checksum of 'w'": flipped(zipped(MEMBER), 300),
    "cannot be unpacked": flipped(zipped(MEMBER, method=zipfile.ZIP_DEFLATED), 200),
    "2 members named 'w'": zipped(MEMBER, ("w", b"")),
    "neither an npz nor a torch": zipped(("notes.txt", b"hello")),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "web page": b"<!DOCTYPE html><title>404</title>",
    "unknown format": b"1,2,3\n4,5,6\n7,8,9\n",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, cause):
    (tmp_path / "x.npy").write_bytes(REFUSED[cause])
    with pytest.raises(FileError, match=cause):
        load(str(tmp_path / "x.npy"))


@pytest.mark.parametrize("data", [npy_bytes(GRID), zipped(MEMBER)], ids=["npy", "npz"])
def test_a_file_cut_anywhere_is_called_truncated(tmp_path, data):
    for length in range(1, len(data)):
        (tmp_path / "x").write_bytes(data[:length])
        with pytest.raises(FileError, match="truncated"):
            load(str(tmp_path / "x"))
