"""The figures of an array are those of their definition, however it is cut up, on any device."""

import numpy as np
import pytest
import torch

import tensorlens as tl
from tensorlens.analysis.audit.distance import measure, measure_carefully, worst_elements
from tensorlens.arrays.registry import value_of
from tensorlens.arrays.values import Twin
from tests.toy_device import to_toy

PLACES = {"host": lambda x: x, "device": lambda x: to_toy(torch.from_numpy(x))}


def lower_median(x, axis=None):
    return np.quantile(x, 0.5, axis, method="lower", keepdims=axis is not None)


def pair(shape, place):
    generator = np.random.default_rng(0)
    truth = generator.normal(size=shape) * 10.0 ** generator.integers(-2, 3, (shape[0], 1, 1))
    real = (truth * (1 + generator.normal(size=shape) * 1e-5)).astype("float32")
    real, truth = real.transpose(2, 0, 1), truth.transpose(2, 0, 1)
    return real, truth, value_of(PLACES[place](real)), Twin(PLACES[place](truth))


def check(error, ratios):
    assert error.relative == ratios.max()
    assert error.worst == np.unravel_index(ratios.argmax(), ratios.shape)
    assert error.rms == pytest.approx(np.sqrt((ratios**2).mean()), 1e-12)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("shape", [(3, 4, 1), (8, 5, 9), (50, 41, 47)])
def test_the_figures_are_those_of_the_whole_array(shape, place):
    real, truth, value, twin = pair(shape, place)
    error, gaps, sizes = measure(value, twin), abs(real - truth), abs(truth)
    assert (error.absolute, error.magnitude, error.smallest) == (
        gaps.max(),
        sizes.max(),
        sizes.min(),
    )
    if real.size <= 512:  # beyond which it is that of a sample
        assert error.typical == lower_median(sizes)
    check(error, ratios := gaps / np.maximum(sizes, error.typical))
    order = np.argsort(-ratios, axis=None)[:3]
    places = zip(*np.unravel_index(order, real.shape), strict=True)
    expected = [(at, real[at], truth[at], ratios[at]) for at in places]
    assert list(worst_elements(value, twin, error)) == expected
    for axis in (axis for axis in range(3) if real.shape[axis] >= 8):
        sizes = np.maximum(sizes, lower_median(abs(truth), axis))
    check(measure_carefully(value, twin, error.typical), gaps / np.maximum(sizes, error.typical))


@pytest.mark.parametrize("place", PLACES)
def test_values_that_ought_to_be_zero_do_not_set_the_scale(place):
    truth = np.r_[np.full(6, 1e-17), 1.0, 2.0, 3.0, np.inf]
    real = np.r_[np.full(6, 1e-8), truth[6:]].astype("float32")
    with np.errstate(invalid="ignore"):
        error = measure(value_of(PLACES[place](real)), Twin(PLACES[place](truth)))
    assert (error.typical, error.inf, error.twin_inf, error.nan) == (2.0, True, True, False)
    assert error.relative == pytest.approx(0.5e-8)


def test_one_term_that_the_twin_loses_too_is_found_in_a_large_array():
    x = np.full((300, 500), 0.5, "float32").T
    x[499, 7] = 1e-30
    audit = tl.audit(lambda x: ((1 + x) - 1) / x, x)
    assert audit.value[499, 7] == 0  # for 1
    assert not audit.ok


def test_a_lost_term_is_found_where_the_other_is_a_list():
    x = np.array([[0.5, 1e-30, 0.25], [1e-30, 0.5, 0.25]], "float32")
    audit = tl.audit(
        lambda x: (np.add(x, [1, 2, 4], dtype="float32") - np.float32([1, 2, 4])) / x, x
    )
    assert (audit.verdict, audit.unchecked) == ("unstable", [])
    np.testing.assert_allclose(audit.reference, 1)


def test_float8_is_measured_on_a_device():
    x = torch.linspace(0.1, 3, 600)
    audit = tl.audit(lambda x: x.to(torch.float8_e4m3fn), to_toy(x))
    assert audit.max_abs_error == (x.to(torch.float8_e4m3fn).double() - x.double()).abs().max()
