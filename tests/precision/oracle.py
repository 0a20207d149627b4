"""Exact values of Doubles, and how far they are from what mpmath or fractions say."""

import mpmath
import numpy as np
import pytest
import torch

from tensorlens.precision import BITS, DoubleWord

mp = mpmath.mp.clone()
mp.prec = 400

on_both = pytest.mark.parametrize("to", [np.asarray, torch.tensor], ids=["numpy", "torch"])

SPECIALS = [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 0.5, -2.5, np.inf, -np.inf, np.nan]
SPECIALS += [5e-324, -1e-310, 3e-308, 1e-200, -1e200, 1.7976931348623157e308, -1e308]


def wide(hi, to=np.asarray, seed=0):
    """The given values, with random low words."""
    hi = np.asarray(hi, dtype=float)
    lo = hi * 2.0**-54 * np.random.default_rng(seed).uniform(-1, 1, hi.shape)
    return DoubleWord(to(hi), to(np.asarray(lo)))


def values(x):
    """An object array of mpmath numbers."""
    join = np.frompyfunc(lambda hi, lo: mp.fadd(float(hi), float(lo), exact=True), 2, 1)
    with np.errstate(invalid="ignore"):
        return np.asarray(join(np.asarray(x.hi), np.asarray(x.lo)), dtype=object)


def each(function, *arrays):
    return np.frompyfunc(function, len(arrays), 1)(*arrays)


def assert_accurate(got, want, scale=None, bits=BITS):
    """Errors are within 2^-bits of `scale`, by default the true value, or a few subnormals."""
    want = np.asarray(want, dtype=object)
    assert got.shape == want.shape
    scale = np.broadcast_to(np.asarray(want if scale is None else scale, dtype=object), want.shape)
    for i, (value, truth, size) in enumerate(
        zip(values(got).flat, want.flat, scale.flat, strict=True)
    ):
        if not mp.isfinite(truth):
            assert value == truth or (mp.isnan(value) and mp.isnan(truth)), f"element {i}: {value}"
            continue
        assert mp.isfinite(size), f"element {i} has a scale that would excuse any error"
        error = abs(value - truth)
        assert error <= abs(size) * mp.ldexp(1, -bits) + mp.ldexp(1, -1070), (
            f"element {i}, {float(truth)}: {float(mp.log(abs(size) / error, 2)):.1f} bits"
        )
    hi, lo = np.asarray(got.hi), np.asarray(got.lo)
    assert hi.dtype == lo.dtype == np.float64
    with np.errstate(all="ignore"):
        room = np.where(np.isfinite(hi), np.spacing(abs(hi)) / 2 + 5e-324, 0)
    assert (abs(lo) <= room).all()


def assert_like_float64(got, want, signed_zeros=True):
    """The same NaN, infinities and zeros as the library gives, and nearly the same numbers."""
    hi, lo, want = np.asarray(got.hi), np.asarray(got.lo), np.asarray(want)
    np.testing.assert_allclose(hi, want, rtol=1e-14, atol=1e-323)
    assert (lo[~np.isfinite(hi)] == 0).all()
    assert np.isfinite(lo).all()
    if signed_zeros:
        np.testing.assert_array_equal(np.signbit(hi[want == 0]), np.signbit(want[want == 0]))
