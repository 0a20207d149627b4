"""`match="values"`: the items of two containers, paired by what they hold."""

import dask.array as da
import ml_dtypes
import numpy as np
import pytest
import scipy.sparse

import tensorlens as tl


def checkpoint(layers=4, seed=0):
    rng, found = np.random.default_rng(seed), {}
    for layer in range(layers):
        shape = [(24, 24), (24, 40), (8, 8, 3, 3), (8, 8, 1, 1)][layer % 4]
        found[f"net.{layer}.weight"] = rng.standard_normal(shape).astype("float32")
        found[f"net.{layer}.bias"] = np.zeros(24, "float32")
        found[f"net.{layer}.gain"] = (1 + (layer % 2) * rng.normal(0, 0.02, 24)).astype("float32")
    return found


def ported(weights, dtype="float32"):
    """Return them shuffled, renamed and transposed, and the new name of each."""
    names = {path: path.replace("net.", "block_").replace(".", "/")[:-1] for path in weights}
    order = np.random.default_rng(1).permutation(list(weights))
    turned = {p: x.transpose(2, 3, 1, 0) if x.ndim == 4 else x.T for p, x in weights.items()}
    return {names[path]: turned[path].astype(dtype) for path in order}, names


def pairs(result):
    return {pair["a"]: pair["b"] for pair in result.to_dict()["pairing"]}


@pytest.mark.parametrize("dtype", ["float32", ml_dtypes.bfloat16])
def test_a_port_is_paired_and_ties_follow_their_layer(library, dtype):
    a = checkpoint()
    b, names = ported(a, dtype)
    placed = ({path: library.array(x) for path, x in side.items()} for side in (a, b))
    result = tl.compare(*placed, match="values")
    assert result.ok, result.summary
    assert pairs(result) == names
    assert "net.0.weight ↔ block_0/weigh, transposed (b.T)" in result.summary
    for pair in result.to_dict()["pairing"]:
        turned = eval(pair["code"], {"b": b[pair["b"]]})
        assert np.array_equal(turned, a[pair["a"]].astype(dtype))
        assert pair["transposed"] == pair["a"].endswith("weight")
    assert result.to_html() and any("partner" in row for row in result._view()["items"])


def test_hundreds_of_tensors():
    a = checkpoint(200)
    b, names = ported(a)
    assert pairs(tl.compare(a, b, match="values")) == names


def test_leftovers_are_reported_and_a_damaged_tensor_keeps_its_partner():
    a = checkpoint()
    b, names = ported(a)
    b["block_0/weigh"][0, 0] += 1
    b["block_1/weigh"] = checkpoint(seed=1)["net.1.weight"]
    b["net.0.bias"] = np.arange(5.0)
    result = tl.compare(a, b, match="values")
    data = result.to_dict()
    assert (result.verdict, result.items["net.0.weight"].mismatched) == ("different", 1)
    assert data["only_in_a"] == ["net.1.weight"]
    assert set(data["only_in_b"]) == {"block_1/weigh", "net.0.bias (b)"}
    assert pairs(result)["net.0.weight"] == names["net.0.weight"]


def test_unrelated_tensors_are_not_paired():
    for seed in range(10):
        a, b = (checkpoint(8, each) for each in (seed, seed + 50))
        result = tl.compare(a, b, match="values")
        assert all(len(np.unique(a[path])) == 1 for path in pairs(result))
        assert "Paired by name, since no values fit" in result.summary


def test_arrays_that_differ_only_outside_their_samples():
    a = {f"a{i}": np.eye(1, 5000, 101 + 20 * i)[0] for i in range(12)}
    b = {f"b{i}": a[f"a{i}"].copy() for i in reversed(range(12))}
    assert pairs(tl.compare(a, b, match="values")) == {f"a{i}": f"b{i}" for i in range(12)}


def test_other_kinds_of_item():
    x = checkpoint()["net.1.weight"]
    sparse = scipy.sparse.csr_array(np.triu(x[:, :24]))
    a = {
        "x": x,
        "m": np.ma.masked_less(x[:5], 0),
        "s": sparse,
        "n": 3,
        "e": np.zeros((0, 2)),
        "v": "1",
    }
    b = {"y": da.from_array(x.T, 7), "k": a["m"].T, "t": sparse, "o": 3, "f": a["e"], "v": "1"}
    result = tl.compare(a, b, reference={"x": x}, match="values")
    assert (result.verdict, result.closer) == ("identical", "tie"), result.summary
    assert tl.compare([x[0]], [x[:1]], match="values").ok


def test_names_point_to_values_only_where_those_pair():
    a = checkpoint()
    assert 'match="values"' in tl.compare(a, ported(a)[0]).summary
    assert tl.compare(a, a).to_dict()["pairing"] is None
    assert "match=" not in tl.compare(a, ported(checkpoint(seed=1))[0]).summary
    assert "match=" not in tl.compare(a, ported(a)[0] | {"x": a}, match="values").summary


@pytest.mark.parametrize("match", ["value", None, ["names"]])
def test_a_bad_match_is_refused(match):
    with pytest.raises(ValueError, match='match must be "names" or "values"'):
        tl.compare({}, {}, match=match)
