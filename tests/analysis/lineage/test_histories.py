import json
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import scipy.linalg
import torch
from torch import nn

import tensorlens as tl
from tests import toy_device
from tests.cases import builders
from tests.cases.kinds import Failure, History

CASES = builders(History, Failure)
VALUES = np.array([0.1, 1 / 3, 1234.56789, -7e-6])


def history(fn, *args):
    return tl.lineage(tl.track(fn)(*args))


def exact_loss(before, after):
    pairs = zip(before.tolist(), after.tolist(), strict=True)
    return float(max(abs(Fraction(a) - Fraction(b)) for a, b in pairs))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CASES)
def test_case(name):
    case = CASES[name]()
    if isinstance(case, Failure):
        with pytest.raises((RuntimeError, ValueError)) as caught:
            tl.track(case.fn)(*case.args)
        [note] = caught.value.__notes__
        assert [word for word in case.mentions if word not in note] == []
        return
    assert isinstance(case, History)
    found = history(case.fn, *case.args)
    assert (found.recorded, found.dtypes) == (True, case.dtypes)
    lossy = [step.source for step in found.steps if step.lossy]
    assert case.lossy in lossy[0] if case.lossy else not lossy


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int32"])
def test_the_loss_is_the_exact_largest_difference(library, dtype):
    x = library.array(VALUES, "float32")
    if library.name == "numpy":
        y = tl.track(lambda: x.astype(getattr(ml_dtypes, dtype, dtype)))()
    else:
        y = tl.track(lambda: x.to(getattr(torch, dtype)))()
    [step] = tl.lineage(y).steps
    assert step.max_abs_loss == exact_loss(x, y)
    assert (step.lossy, step.implicit, step.device) == (True, False, library.device)
    assert (step.file, step.from_dtype, step.to_dtype) == (__file__, "float32", dtype)


@pytest.mark.parametrize(
    "values, source, target",
    [
        ([2**62 + 1, -(2**60) - 3], "int64", "float64"),
        ([2**64 - 1], "uint64", "float32"),
        ([300, -1], "int64", "uint8"),
        ([2**53 + 1], "int64", "int32"),
    ],
)
def test_the_loss_of_wide_integers_is_exact(values, source, target):
    x = np.array(values, source)
    [step] = history(lambda: x.astype(target)).steps
    assert step.max_abs_loss == exact_loss(x, x.astype(target))


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    "values, loss", [([np.nan, np.inf, 0.5], 0), ([np.nan, 1e6], math.inf), ([], 0)]
)
def test_a_kept_nan_is_no_loss_and_an_overflow_is_an_infinite_one(values, loss):
    found = history(lambda x: x.astype("float16"), np.array(values))
    assert found.steps[0].max_abs_loss == loss
    json.dumps(found.to_dict(), allow_nan=False)


def test_an_update_in_place_loses_what_its_result_loses():
    def update(total, x):
        total += x
        return total

    start = np.full(4, 1000, "float32")
    total = tl.track(update)(start.copy(), VALUES)
    assert tl.lineage(total).steps[0].max_abs_loss == exact_loss(start + VALUES, total)


def test_a_promotion_names_the_operand_that_decided_and_where_its_dtype_came_from():
    def shift(activations):
        bias = np.zeros(4)
        return activations + bias

    [step] = history(shift, VALUES.astype("float32")).steps
    assert (step.implicit, step.cause, step.lossy) == (True, "promotion", False)
    line = shift.__code__.co_firstlineno + 1
    assert step.reason.startswith("`bias` is float64 and decided the result")
    assert step.reason.endswith(f"zeros (test_histories.py, line {line})")


def test_under_autocast_only_the_librarys_own_casts_are_implicit():
    def project(net, x):
        with torch.autocast("cpu", torch.bfloat16):
            return net(x).float()

    steps = history(project, nn.Sequential(nn.Linear(4, 2)), torch.tensor(VALUES).float()).steps
    assert [(x.cause, x.implicit, x.module) for x in steps] == [
        ("autocast", True, "0"),
        ("requested", False, ""),
    ]


def test_an_inherited_dtype_is_a_step_without_the_models_losses():
    def mask(x):
        half = x.half()
        return half.new_ones(2), torch.zeros_like(half), torch.zeros_like(x, dtype=torch.float64)

    ones, zeros, asked = map(tl.lineage, tl.track(mask)(torch.tensor(VALUES)))
    for found, op in ((ones, "new_ones"), (zeros, "zeros_like")):
        [step] = found.steps
        assert (found.dtypes, step.op, step.implicit, step.lossy) == (["float16"], op, True, False)
        assert "from `half`; it has been float16 since half" in step.reason
    assert asked.steps == []


def test_moves_between_devices_are_steps_and_only_numbers_reach_the_host():
    x = torch.rand(10_000)
    with toy_device.traffic() as sent:
        y = tl.track(lambda: x.to("toy:1")[1:].half() * 2)()
    assert sent.to_host < 100
    steps = tl.lineage(tl.track(lambda: y.cpu())()).steps
    assert [(x.to_dtype, x.device) for x in steps] == [
        ("float32", "toy:1"),
        ("float16", "toy:1"),
        ("float16", "cpu"),
    ]


def test_repeats_collapse_with_a_count():
    def train(x):
        for _ in range(200):
            x = x.astype("float16")
            x = x.astype("float32") * np.float32(1.001)
        return x

    found = history(train, VALUES.astype("float32"))
    assert found.dtypes == ["float32", "float16", "float32"]
    assert [step.count for step in found.steps] == [200, 200]


def test_a_history_that_never_repeats_is_bounded_and_keeps_its_worst_step():
    def wander(x, dtypes):
        for dtype in dtypes:
            x = x.astype(dtype)
        return x

    dtypes = list(np.random.default_rng(0).choice(["f4", "f8", "c8", "c16"], 600))
    dtypes[300] = "f2"
    with pytest.warns(Warning, match="imaginary"):
        found = history(wander, VALUES, dtypes)
    assert len(found.steps) <= 32 and "left out" in found.summary
    assert max(found.steps, key=lambda step: step.max_abs_loss).to_dtype == "float16"


def test_what_cannot_be_seen_or_measured_is_said():
    through = history(lambda: scipy.linalg.inv(VALUES.reshape(2, 2).astype("float32")))
    assert through.dtypes == ["float64", "float32"] and "went through inv" in through.summary
    meta = history(lambda: torch.ones(2, device="meta").half())
    assert (meta.steps[0].lossy, meta.steps[0].max_abs_loss) == (None, None)
    assert "nothing lost" not in history(lambda: np.fft.fft(VALUES).real).summary.splitlines()[-1]


def test_bits_read_as_another_dtype_have_no_history():
    assert history(lambda: VALUES.astype("float32").view("int32")).dtypes == ["int32"]


@pytest.mark.parametrize(
    "values, fits",
    [
        (VALUES.astype("float32"), "float32"),
        (np.array([0.1, 0.7, np.nan], "float16"), "float16"),
        (VALUES.astype(ml_dtypes.bfloat16), "bfloat16"),
        (np.append(np.zeros(200_000), np.float32(0.1)), "float32"),
        (np.append(np.full(200_000, np.float32(0.1)), 0.1), None),
        (VALUES, None),
        (np.arange(5000), None),
        (np.arange(0, 50, 0.5), None),
    ],
)
def test_outside_tracking_only_telling_values_raise_a_claim(library, values, fits):
    if not library.has_float64:
        assert tl.lineage(library.array(values, "float32")).fits == (
            None if fits == "float32" else fits
        )
        return
    x = library.array(values.astype("float64"))
    found = tl.lineage(x)
    assert (found.recorded, found.dtypes, found.steps, found.fits) == (False, ["float64"], [], fits)
    claims = [badge.label for badge in tl.inspect(x).badges if "inferred" in badge.label]
    assert claims == ([f"float64, but every value fits {fits} (inferred)"] if fits else [])


def test_a_container_gives_a_lineage_for_each_array():
    net = nn.Linear(3, 3)
    tl.track(net.half)()
    found = tl.lineage(net)
    assert {path: x.dtypes for path, x in found.items.items()} == {
        "weight": ["float32", "float16"],
        "bias": ["float32", "float16"],
    }
    assert list(found.to_dict()["items"]) == ["weight", "bias"]
    assert len(found.plot().axes[0].get_legend().get_texts()) == 2


def test_the_plot_shows_each_dtypes_bits():
    axes = history(lambda: VALUES.astype("float16").astype("float32")).plot().axes[0]
    assert list(axes.lines[0].get_ydata()) == [53, 11, 24]


def test_source_text_stays_text():
    found = history(lambda: (VALUES.astype("float32"), "<img src=x>")[0])
    assert "&lt;img src=x&gt;" in found._static_html() and "<img" not in found._static_html()


def test_bad_input_is_named():
    with pytest.raises(TypeError, match="not str"):
        tl.lineage("x")
    with pytest.raises(TypeError, match=r"takes a function or a model, not .*ndarray"):
        tl.track(VALUES)
    with pytest.raises(TypeError, match="Track an instance"):
        tl.track(History)


def test_of_promotions_that_follow_from_one_another_the_first_is_shown():
    def layer(x, weight):
        x = x + np.zeros(3)
        return x * weight

    (step,) = tl.lineage(tl.track(layer)(np.ones(3, "float32"), np.ones(3, "float32"))).steps
    assert step.source == "x = x + np.zeros(3)"
