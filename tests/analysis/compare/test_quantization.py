"""Quantization: recognised with its step, its flaws named, and never claimed by coincidence."""

import itertools
import json

import dask.array as da
import ml_dtypes
import numpy as np
import pytest
import torch

import tensorlens as tl
from tensorlens.analysis.compare.quantization import groups

SHAPE = 24, 256
# How each cuts an array of SHAPE into rows with one scale, how it joins them, and its name.
GROUPINGS = {
    "tensor": (lambda x: x.reshape(1, -1), lambda y: y.reshape(SHAPE), ("tensor", None, 0)),
    "rows": (lambda x: x, lambda y: y, ("channel", 0, 0)),
    "columns": (lambda x: x.T, lambda y: y.T, ("channel", 1, 0)),
    **{
        f"blocks of {n}": (
            lambda x, n=n: x.reshape(-1, n),
            lambda y: y.reshape(SHAPE),
            ("block", 1, n),
        )
        for n in (16, 32, 128)
    },
}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape or SHAPE).astype("float32")


def quantized(rows, bits=8, recipe="symmetric", scales="float32", to_level=np.round, **wrong):
    """Return the restored rows, and their steps."""
    low, high = rows.min(1, keepdims=True), rows.max(1, keepdims=True)
    offset = zero = np.float32(0)
    if recipe == "symmetric":
        top = 2 ** (bits - 1) - 1
        step, ends = np.maximum(high, -low) / top, (-top - 1, top)
    else:
        if recipe == "zero point":
            low, high = low.clip(None, 0), high.clip(0)
        step, ends = (high - low) / (2**bits - 1), (0, 2**bits - 1)
    step = np.where(step == 0, 1, step) * np.float32(wrong.get("range", 1))
    if recipe == "zero point":
        zero = np.round(-low / step)
    elif recipe == "minimum":
        offset = low
    codes = np.clip(to_level((rows - offset) / step) + zero, *ends)
    step, offset = (np.asarray(v).astype(scales).astype("float32") for v in (step, offset))
    step = step * np.float32(wrong.get("scale", 1))
    return (codes - zero + wrong.get("shift", 0)) * step + offset, step


def found(a, b):
    result = tl.compare(a, b)
    data = result.to_dict()
    assert json.loads(json.dumps(data, allow_nan=False)) == data
    return result, data["quantization"]


@pytest.mark.parametrize("recipe", ["symmetric", "zero point", "minimum"])
@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("grouping", GROUPINGS)
def test_healthy_quantization_is_a_cast_with_its_steps(grouping, bits, recipe):
    cut, join, named = GROUPINGS[grouping]
    ways = itertools.product(["float32", "float16"], ["float32", "float16", ml_dtypes.bfloat16])
    for seed, (scales, held) in enumerate(ways):
        if (bits, recipe, held) == (8, "minimum", ml_dtypes.bfloat16):
            continue  # its ulps are as coarse as the steps, and no level is known to be zero
        x = normal(seed=seed) * 10.0 ** (seed % 3 - 1)
        rows, steps = quantized(cut(x), bits, recipe, scales)
        y = join(rows).astype(held)
        sides = (x, y) if seed % 2 else (y.astype("float32"), x)
        result, data = found(*sides)
        assert (result.verdict, result.ok) == ("cast", False), (seed, result.summary)
        assert "quantiz" in result.summary.splitlines()[0], (seed, result.summary)
        assert (data["result"], data["bits"], data["flaw"]) == ("ab"[seed % 2], bits, None)
        assert tuple(data["grouping"].values()) == named
        np.testing.assert_allclose(data["steps"], [steps.min(), steps.max()], rtol=0.02)


FLAWS = {
    "clipping": ({"range": 0.6}, "clipped"),
    "scale": ({"scale": 1.25}, "wrong scale"),
    "zero point": ({"shift": 3}, "zero point shifts it by 3 steps"),
    "toward zero": ({"to_level": np.trunc}, "truncated"),
    "down": ({"to_level": np.floor}, "truncated"),
}


@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("grouping", ["tensor", "rows", "blocks of 32"])
def test_a_flaw_is_named(grouping, bits, flaw):
    cut, join, _ = GROUPINGS[grouping]
    wrong, words = FLAWS[flaw]
    for seed, (recipe, held) in enumerate(
        [("symmetric", "f4"), ("zero point", "f4"), ("symmetric", "f2")]
    ):
        x = normal(seed=seed)
        result, data = found(x, join(quantized(cut(x), bits, recipe, **wrong)[0]).astype(held))
        assert result.verdict == "different", result.summary
        assert data and data["flaw"] == flaw and words in result.summary, result.summary
        if flaw == "scale":
            assert data["amounts"][0] <= 1.25 * (1 + 1e-6) and data["amounts"][1] >= 1.25 - 1e-6


def test_clipped_values_are_counted():
    x = normal()
    y, step = quantized(x.reshape(1, -1), range=0.5)
    beyond = np.count_nonzero(np.abs(x.ravel() - y) > 0.5001 * step)
    assert found(x, y.reshape(SHAPE))[1]["beyond"] == beyond


@pytest.mark.parametrize("times", [10, 25, 50, 100])
def test_a_step_far_too_coarse_is_not_healthy(times):
    x = normal(1, 5000)
    result, data = found(x, quantized(x, range=times)[0])
    assert (result.verdict, data["flaw"]) == ("undecided", "coarse")
    assert "scale is far too coarse" in result.summary


def test_values_that_wrap_around_and_codes_without_their_scale():
    x = normal(5000)
    step = np.abs(x).max() / 160
    result = tl.compare(x, np.round(x / step).astype(int).astype("int8") * step)
    assert "wrapped around" in result.summary
    assert "wrong scale" in tl.compare(x, np.round(x / np.abs(x).max() * 127).astype("i1")).summary


def test_a_step_of_an_eighth_of_the_peak_says_that_it_clips():
    x = normal(200, 32)
    step = np.take_along_axis(x, np.abs(x).argmax(1)[:, None], 1) / -8
    y = np.round(x / step).clip(-8, 7) * step.astype("f2").astype("f4")
    result, data = found(x.ravel(), y.ravel())
    assert (result.verdict, data["flaw"], data["bits"]) == ("cast", "last level", 4)


@pytest.mark.parametrize("shape", [(40, 50), (16, 8, 3, 3), (7, 11, 13)])
def test_blocks_of_the_flat_array_and_a_short_last_one(shape):
    x = normal(*shape)
    rows = np.pad(x.ravel(), (0, -x.size % 64)).reshape(-1, 64)
    result, data = found(x, quantized(rows)[0].ravel()[: x.size].reshape(shape))
    assert (result.verdict, data["grouping"]) == (
        "cast",
        {"per": "block", "axis": None, "length": 64},
    )


def test_blocks_down_the_columns_and_one_scale_for_each_token():
    x = normal(256, 20)
    y = quantized(x.T.reshape(-1, 64), 4)[0].reshape(20, 256).T
    assert "per block of 64 along axis 0" in tl.compare(x, y).summary
    x = normal(3, 5, 48)
    y = quantized(x.reshape(15, 48))[0].reshape(x.shape)
    assert "each line along axis 2" in tl.compare(x, y).summary


@pytest.mark.parametrize("grouping", ["tensor", "columns", "blocks of 32"])
def test_every_element_is_checked_on_every_device_and_in_chunks(library, grouping, monkeypatch):
    monkeypatch.setattr(groups, "PIECE", 1024)
    monkeypatch.setattr(groups, "WINDOW", 2048)
    cut, join, _ = GROUPINGS[grouping]
    x = np.maximum(normal(), 0)
    x[:2] = 0
    y = join(quantized(cut(x), recipe="zero point")[0])
    expected = found(x, y)[1]
    assert expected["flaw"] is None
    assert found(library.array(x), library.array(y))[1] == expected
    assert found(da.from_array(x, (7, 100)), y)[1] == expected
    x[17, 201] += 0.03 if x[17, 201] >= y[17, 201] else -0.03
    result, data = found(library.array(x), library.array(y))
    assert (result.verdict, data["flaw"], data["beyond"]) == ("different", "strays", 1)


@pytest.mark.filterwarnings("ignore")
def test_torchs_quantized_tensors():
    x = torch.from_numpy(normal())
    scales, zeros = x.abs().amax(1) / 127, torch.zeros(len(x), dtype=torch.long)
    for y, words in [
        (torch.quantize_per_tensor(x, 0.1, 128, torch.quint8), "per tensor, with a step of 0.1,"),
        (torch.quantize_per_channel(x, scales, zeros, 0, torch.qint8), "per channel (each row)"),
    ]:
        result = tl.compare(x, y)
        assert result.verdict == "cast" and words in result.summary, result.summary
    assert "clipped" in tl.compare(x, torch.quantize_per_tensor(x, 0.01, 0, torch.qint8)).summary


def coincidences(rng):
    shape = [(3,), (9,), (40,), (16, 16), (8, 64), (3000,)][rng.integers(6)]
    x, noise = rng.standard_normal((2, *shape))
    pixels = rng.integers(0, 256, shape) / 255
    yield x, x + noise * 10 ** rng.uniform(-4, 0)
    yield x, x + rng.uniform(-0.01, 0.01, shape)
    yield x, np.round(x, rng.integers(3))
    yield x, np.trunc(x * 100) / 100
    yield x * 30, np.round(x * 30)
    yield x, np.sign(x)
    yield x, (x > 0) * 1.0
    yield x, x.clip(-1, 1)
    yield x, np.tanh(x)
    yield x, x.astype(ml_dtypes.float8_e4m3fn).astype(float) * 1.01
    yield pixels, pixels + rng.integers(-1, 2, shape) / 255
    ramp = np.linspace(0, 1, x.size).reshape(shape)
    yield ramp, np.sin(ramp)
    yield ramp, ramp + noise * 0.3 / x.size
    yield 1 + pixels, (1 + pixels + noise / 50).astype(ml_dtypes.float8_e4m3fn)
    yield pixels, pixels * 1.002
    yield pixels, pixels + 0.3 / 255
    yield pixels, pixels + noise * 0.05 / 255
    yield pixels * 255, pixels * 255 + noise * 0.2


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", ml_dtypes.bfloat16])
def test_it_is_not_claimed_by_coincidence(dtype):
    for seed in range(8):
        for number, (a, b) in enumerate(coincidences(np.random.default_rng(seed))):
            summary = tl.compare(a.astype(dtype), b.astype(dtype)).summary
            assert "quantiz" not in summary, (seed, number, summary)


@pytest.mark.parametrize("x", [normal(1, 16), np.linspace(-1, 2, 100, dtype="float32")[None]])
def test_few_values_and_evenly_spaced_ones_show_their_quantization(x):
    assert "quantized to 8 bits per tensor" in tl.compare(x, quantized(x)[0]).summary


def test_a_channel_of_zeros_is_off_by_the_largest_step():
    x = normal(64, 64)
    steps = abs(x).max(1, keepdims=True) / 127
    y = np.round(x / steps) * steps
    y[5] = 0
    assert f"by up to {abs(x[5]).max() / steps.max():.3g} steps" in tl.compare(x, y).summary
