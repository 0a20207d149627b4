"""Every awkward array opens, exactly, and is the same afterwards."""

import json
import subprocess
import sys
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
from matplotlib.figure import Figure

import tensorlens as tl
from tests.asking import ask, everything
from tests.zoo import HTML, HUGE, UNSAFE_TO_READ, ZOO

NO_VALUES = UNSAFE_TO_READ | {"torch/meta", "torch/fake", "torch/uninitialized_parameter"}
SAFE = sorted(set(ZOO) - UNSAFE_TO_READ)


def use_every_feature(x):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        result = tl.inspect(x, name=HTML)
        assert all(b.label and b.explanation.endswith(".") for b in result.badges)
        assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["schema"] == 1
        assert '<b id="zoo">' not in result.to_html() + tl.memory({HTML: x}).to_html()
        result.plot(Figure().add_subplot())
        view = ask(result, "view")
        if view["empty"]:
            assert view["empty"] in result.summary
            return result
        ask(result, "element", index=[length - 1 for length in result.shape])
        ask(result, "copy", ranges=everything([1] * len(result.shape)), keep=[])
        if view["format"]:
            area = {"ranges": everything(result.shape), "axes": view["axes"], "size": [2, 2]}
            assert ask(result, "heatmap", **area, log=False)["levels"]
            assert int(ask(result, "fit")["total"]) == result.stats.count
            finite = result.stats.count - result.stats.nan - result.stats.inf
            for by_exponent in (False, True):
                bars = ask(result, "histogram", by_exponent=by_exponent)["bars"]
                assert sum(int(bar["count"]) for bar in bars) == finite
            assert (ask(result, "locate", what="nan")["index"] is None) == (not result.stats.nan)
            assert (ask(result, "locate", what="min")["index"] is None) == (
                result.stats.min is None
            )
        return result


def state_of(x):
    if isinstance(x, torch.Tensor):
        stored = x.layout == torch.strided and not x.is_nested
        resizable = stored and torch.Tensor.untyped_storage(x).resizable()
        return set(vars(x)), resizable, x.is_sparse and x.is_coalesced(), x._use_count()
    if scipy.sparse.issparse(x):
        return x.data.tobytes(), x.nnz
    return (x.flags.num, x.tobytes()) if isinstance(x, np.ndarray) and x.size < 1000 else None


@pytest.mark.parametrize("name", SAFE)
def test_it_opens_without_a_warning_or_a_trace(name):
    x = ZOO[name]()
    before = name in NO_VALUES or state_of(x)
    result = use_every_feature(x)
    assert bool(result.to_dict()["unreadable"]) == (name in NO_VALUES)
    assert before == (name in NO_VALUES or state_of(x))


def test_a_resized_storage_is_never_read():
    code = f"""if True:
        from tests.results.inspection.test_zoo import ZOO, use_every_feature
        for name in {sorted(UNSAFE_TO_READ)}:
            print(use_every_feature(ZOO[name]()).summary)"""
    root = Path(__file__).parents[3]
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=root)
    assert "has been freed" in printed and "resized to 16 bytes" in printed


def python_values(x):
    """Ask the object's own library for its values."""
    if isinstance(x, torch.Tensor):
        x = x.dequantize() if x.is_quantized else x.detach().to_dense().cpu()
        return np.array(x.resolve_conj().resolve_neg().tolist(), object)
    return np.array((x.toarray() if scipy.sparse.issparse(x) else x).tolist(), object)


NOT_PLAIN_NUMBERS = "longdouble masked structured datetime64 html_strings object nested nullable"


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in sorted(set(SAFE) - HUGE - NO_VALUES)
        if not any(word in name for word in NOT_PLAIN_NUMBERS.split())
    ],
)
def test_its_text_is_exact(name):
    x = ZOO[name]()
    result = tl.inspect(x)
    for index, value in np.ndenumerate(python_values(x)):
        written = result.text(index, notation="exact")
        if isinstance(value, complex):
            assert repr(complex(written)) == repr(value)
        elif isinstance(value, float):
            assert repr(float(written)) == repr(value)
            assert value != value or Decimal(written) == Decimal(value)
        else:
            assert written == str(value)


@pytest.mark.parametrize(
    ("name", "index", "expected"),
    [
        ("numpy/masked", 1, "--"),
        ("numpy/structured", 1, "(2, 0.2)"),
        ("numpy/datetime64", 0, "2024-02-29T12:00:00.000000001"),
        ("numpy/html_strings", 0, HTML),
        ("numpy/object", 0, str(2**80)),
        ("numpy/broadcast_huge", (-1, -1), "0.1"),
        ("torch/nested_jagged", (1, 3, 2), "1.2"),
        ("torch/nested_jagged", (0, 3, 2), "--"),
        ("scipy/coo_huge", (5, 7), "0.1"),
        ("pandas/nullable_int", 0, str(2**53 + 1)),
    ],
)
def test_the_text_of_the_others(name, index, expected):
    assert tl.inspect(ZOO[name]()).text(index) == expected


def wrapper():
    from torch.testing._internal.two_tensor import TwoTensor

    return TwoTensor(torch.ones(3), torch.ones(3))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: np.rec.array([(1, 0.1)]), "(1, 0.1)"),
        (lambda: np.array([1], ">M8[s]"), "1970-01-01T00:00:01"),
        (lambda: np.array([10**5000, Decimal("0.1")]), "Decimal('0.1')"),
        (lambda: np.array(["\ud800"]), "\\ud800"),
        (lambda: np.complex64([3e38 + 3e38j, 1]), "3e+38+3e+38j"),
        (lambda: np.broadcast_arrays(np.ones(3), np.ones((2, 1)))[0], "overlaps itself"),
        (lambda: torch.full((2,), 200, dtype=torch.uint8).view(torch.int4), "200  200"),
        (lambda: torch._efficientzerotensor(2), "0.0  0.0"),
        (lambda: torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False])), "1.0  --"),
        (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), "1.0   --"),
        (lambda: torch.eye(2).to_sparse().to("meta"), "no values"),
        (lambda: torch.sparse_coo_tensor([[0]] * 3, [0.5], (2**20,) * 3), "max 0.5"),
        (
            lambda: torch.quantize_per_channel(
                torch.ones(1, 2), torch.tensor([0.25]), torch.tensor([0]), 0, torch.qint8
            ),
            "1.0  1.0",
        ),
        (wrapper, "inspect .a or .b"),
    ],
)
def test_relatives_of_the_zoo_open_too(build, words):
    assert words in use_every_feature(build()).summary
