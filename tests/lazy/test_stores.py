"""xarray and zarr: read piece by piece, with nothing loaded into the user's object."""

import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
import zarr

import tensorlens as tl
from tensorlens.arrays import lazy
from tests.lazy.counting import Counted, findings, normal, nudged

X = normal((90, 70))


class CountingStore(zarr.storage.MemoryStore):
    async def get(self, key, *args, **kwargs):
        if "c/" in key:
            self.reads.append(key)
        return await super().get(key, *args, **kwargs)


def stored(values, chunks=(40, 40)):
    store = CountingStore()
    store.reads = []
    z = zarr.create_array(store, shape=values.shape, chunks=chunks, dtype=values.dtype)
    z[...] = values
    store.reads.clear()
    return z, store.reads


@pytest.fixture(autouse=True)
def small_reads(monkeypatch):
    monkeypatch.setattr(lazy, "READ_SIZE", 2000)


@pytest.fixture(params=["netcdf", "zarr"])
def unloaded(request, tmp_path):
    data = xr.Dataset({"t": (("y", "x"), X)}, {"x": np.arange(70.0)})
    if request.param == "zarr":
        data.to_zarr(tmp_path / "file", consolidated=False, encoding={"t": {"chunks": (40, 40)}})
        options = {"engine": "zarr", "consolidated": False}
    else:
        data.to_netcdf(tmp_path / "file", engine="scipy")
        options = {"engine": "scipy"}
    with xr.open_dataset(tmp_path / "file", **options) as opened:
        yield opened


def test_a_zarr_array_reads_only_the_chunks_on_show():
    z, reads = stored(X)
    result = tl.inspect(z)
    assert {"lazy", "chunks (40, 40)"} <= {badge.label for badge in result.badges}
    assert not reads
    result._repr_mimebundle_()
    assert reads == ["c/0/0"]
    assert result.stats.mean == tl.inspect(X).stats.mean
    assert len(reads) == 1 + 6


@pytest.mark.parametrize("b", [nudged(X), X.astype("float16"), nudged(X.T), X[::-1]])
def test_zarr_arrays_compare_as_in_memory(b):
    expected = findings(tl.compare(X, b))
    for other in (stored(b, (25, 60))[0], Counted(b, 32).x, b):
        assert findings(tl.compare(stored(X)[0], other)) == expected


def test_a_zarr_group_is_a_container():
    groups = zarr.group(), zarr.group()
    for group, values in zip(groups, (X, nudged(X)), strict=True):
        group.create_group("layer").create_array("w", data=values)
        group.create_array("b", data=X[0])
    assert list(tl.inspect(groups[0]).items) == ["b", "layer.w"]
    verdicts = {path: item.verdict for path, item in tl.compare(*groups).items.items()}
    assert verdicts == {"b": "identical", "layer.w": "rounding"}


def test_looking_leaves_a_file_unloaded(unloaded):
    result = tl.inspect(unloaded["t"])
    assert result.text((89, 69)) == tl.inspect(X).text((89, 69))
    assert result.stats.max == X.max()
    assert findings(tl.compare(unloaded["t"], nudged(X))) == findings(tl.compare(X, nudged(X)))
    assert tl.compare(unloaded["t"], X.T).verdict == "rearranged"
    tl.inspect(unloaded).to_html(), tl.memory(unloaded)
    assert not unloaded["t"].variable._in_memory


def test_a_data_array_of_dask_stays_lazy():
    counted = Counted(X, 40)
    labelled = xr.DataArray(counted.x, dims=("y", "x"))
    result = tl.inspect(labelled)
    assert result.library == "xarray"
    assert {"dims (y, x)", "lazy"} <= {badge.label for badge in result.badges}
    tl.inspect(labelled.to_dataset(name="t"))._repr_mimebundle_()
    assert not counted.counts
    assert tl.compare(labelled, labelled.variable.copy(data=nudged(X))).verdict == "rounding"
    assert counted.passes == 2
    assert labelled.data is counted.x


def test_a_data_array_of_numpy_is_read_where_it_lies():
    labelled = xr.DataArray(X)
    assert tl.shares_memory(labelled, X[3])
    assert tl.inspect(labelled).to_dict()["stats"]["max"] == X.max()
    assert "labels are not aligned" in tl.compare(labelled, labelled.copy()).summary


def test_datasets_with_other_coordinates_differ():
    a = xr.Dataset({"t": ("x", X[0])}, {"x": np.arange(70)})
    assert tl.compare(a, a.assign_coords(x=a.x + 1)).first_divergence == "x"


def test_no_adapter_imports_its_library():
    code = (
        "import sys, tensorlens as tl; str(tl.compare({'a': [1, 2]}, {'a': [1, 3]}));"
        "sys.exit(any(name in sys.modules for name in ('dask', 'xarray', 'zarr')))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
