import json

import ml_dtypes
import numpy as np
import pytest
import torch

import tensorlens as tl
from tensorlens.arrays import adapt, whole
from tests.asking import ask, everything
from tests.patterns import patterns
from tests.toy_device import to_toy, traffic


def labels(x):
    return [badge.label for badge in tl.inspect(x).badges]


def test_it_describes_a_view_in_the_same_terms_for_every_library(library):
    x = library.array(np.zeros((4, 6)), "float32")[1:, ::2]
    result = tl.inspect(x)
    assert (result.library, result.device) == (library.name, library.device)
    assert (result.shape, result.dtype, result.strides) == ((3, 3), "float32", (24, 8))
    expected = {"strides (24, 8) bytes = (6, 2) elements", "storage offset 6"}
    assert expected | {"not contiguous, axis 1 fastest"} <= set(labels(x))


def test_the_address_is_the_one_that_each_library_reports():
    a = np.zeros(4)[1:]
    assert tl.inspect(a).data_ptr == tl.inspect(torch.from_numpy(a)).data_ptr == a.ctypes.data
    assert tl.inspect(torch.empty(3, device="meta")).data_ptr is None


@pytest.mark.parametrize(
    ("build", "label"),
    [
        (lambda: np.zeros((2, 3)), "owner"),
        (lambda: np.zeros((2, 3)).T, "view"),
        (lambda: torch.zeros(4)[1:].detach(), "view"),
        (lambda: np.zeros((2, 3)).T, "F-contiguous, axis 0 fastest"),
        (lambda: torch.zeros(2, 3, 4).transpose(0, 1), "permuted, axis 2 fastest"),
        (lambda: torch.zeros(2, 4, 5, 3).permute(0, 3, 1, 2), "channels_last, axis 1 fastest"),
        (lambda: np.zeros(2, "u1,f4")["f1"], "strides (5,) bytes = (5/4,) elements"),
        (lambda: np.frombuffer(b"12345678"), "read-only"),
        (lambda: torch.zeros(2, requires_grad=True), "requires_grad"),
        (lambda: torch.zeros(2).expand(3, 2), "overlaps itself"),
        (lambda: np.zeros(10**6)[:3], "keeps 8 MB alive"),
        (lambda: [0.1, 0.2], "converted"),
        (lambda: torch.ones(2)._lazy_clone(), "copy-on-write"),
    ],
)
def test_badges(build, label):
    assert label in labels(build())


def test_statistics_follow_a_write_made_through_another_library():
    a = np.zeros(3, "float32")
    result = tl.inspect(torch.from_numpy(a))
    assert result.stats is result.stats
    a[1] = 7
    assert (result.stats.max, result.text(1)) == (7, "7.0")


def test_a_storage_freed_after_inspecting_is_noticed():
    x = torch.ones(1000)
    result = tl.inspect(x)
    x.untyped_storage().resize_(0)
    assert "has been freed" in result.summary
    with pytest.raises(ValueError, match="has been freed"):
        result.text(999)


@pytest.mark.parametrize(
    ("index", "error", "words"),
    [
        ((2, 0), IndexError, r"\(2, 0\) is outside the shape \(2, 3\)"),
        (0, IndexError, "one number for each axis"),
        ((0, slice(2)), TypeError, "whole number"),
    ],
)
def test_a_bad_index_is_named(index, error, words):
    with pytest.raises(error, match=words):
        tl.inspect(np.zeros((2, 3))).text(index)


def test_the_first_view_of_a_large_array_reads_only_a_window():
    result = tl.inspect(to_toy(torch.zeros(3000, 2000)))
    with traffic() as sent:
        assert result._view()["stats"] is None
        assert "on request" in result.summary and "on request" in result._static_html()
    assert sent.to_host < 10_000


@pytest.mark.parametrize(
    "build",
    [
        lambda: np.full((100, 100), np.longdouble(1) / 3 * 1j),
        lambda: np.full((50, 60), np.float32(1 / 3)),
        lambda: np.full((300, 300), "<é>" * 300),
        lambda: np.zeros(5000, [(f"field{i}", "f8") for i in range(30)]),
        lambda: {f"layers.{i}.attention.weight": np.full(2, 1 / 3) for i in range(1500)},
    ],
)
def test_an_output_stays_small(build):
    result = tl.inspect(build())
    assert len(json.dumps([result._view(), result._static_html(), result.summary])) < 70_000


def copied(x, ranges, keep):
    code = ask(tl.inspect(x), "copy", ranges=ranges, keep=keep)["code"]
    return adapt(eval(code, {"np": np, "torch": torch, "ml_dtypes": ml_dtypes}))


@pytest.mark.parametrize("with_payloads", [False, True])
@pytest.mark.parametrize("dtype", ["float8_e5m2", "bfloat16", "float16", "float32", "complex128"])
def test_a_copy_reads_back_to_the_same_bits(library, dtype, with_payloads):
    values = patterns(dtype.replace("complex128", "float64"), 201)
    with np.errstate(invalid="ignore"):
        values = values[~np.isnan(values.astype("float64"))][:180].copy()
        values[0] = -np.nan if with_payloads else np.nan
    values = values.view(getattr(ml_dtypes, dtype, dtype)).reshape(-1, 3)
    back = copied(library.array(values), everything(values.shape), [0, 1])
    assert (back.info.library, back.info.dtype) == (library.name, dtype)
    assert back.read(whole(values.shape)).tobytes() == values.tobytes()


def test_a_copy_follows_a_reversed_slice():
    x = np.arange(12, dtype=np.longdouble).reshape(3, 4) / 7
    assert copied(x, [[1, 1, 1], [3, 2, -2]], [1]).raw.tolist() == x[1, ::-2].tolist()


def test_an_element_says_what_each_library_would_print():
    readings = ask(tl.inspect(np.float32([0.071544915])), "element", index=[0])["readings"]
    assert readings == {
        "numpy prints": "array([0.07154492], dtype=float32)",
        "torch prints": "tensor([0.0715])",
    }


def test_the_plots_scale_is_labelled_with_exact_values():
    figure = tl.inspect(np.float32([[1, 1.0000001]])).plot()
    assert [tick.get_text() for tick in figure.axes[1].get_yticklabels()] == ["1.0", "1.0000001"]
