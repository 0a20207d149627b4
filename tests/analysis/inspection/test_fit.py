from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tensorlens.analysis.inspection.fit import FLOATS, Fit, fits
from tensorlens.arrays import Array, adapt
from tensorlens.core.work import finish
from tests.casts import by_casting, dtype_of
from tests.patterns import patterns


@pytest.fixture(autouse=True)
def larger_blocks(monkeypatch):
    monkeypatch.setattr(Array, "block_size", 500)


def edges(dtype):
    """Return the values around which each format starts to overflow or to flush."""
    found = []
    for name in FLOATS[1:]:
        info = ml_dtypes.finfo(dtype_of(name))
        top, step = float(info.max), 2.0 ** (np.frexp(float(info.max))[1] - info.nmant - 2)
        found += [top, top + step, float(info.smallest_subnormal) / 2]
    found = np.array([*found, 127, 128, -128, -129, 256, -1, 2**31]).astype(dtype)
    return np.concatenate([found, np.nextafter(found, 0 * found), np.nextafter(found, 2 * found)])


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_counts_agree_with_real_casts(library, dtype):
    with np.errstate(all="ignore"):
        values = np.concatenate([patterns(dtype, 600), edges("float32").astype(dtype_of(dtype))])
        found, total = finish(fits(adapt(library.array(values))))
        assert found == [by_casting(values, fit.dtype) for fit in found]
    assert (total, "float8_e5m2" in [fit.dtype for fit in found]) == (len(values), True)


def test_float64_against_numpys_casts():
    with np.errstate(all="ignore"):
        values = np.concatenate([patterns("float64", 300), edges("float64")])
        for fit in finish(fits(adapt(values)))[0]:
            if fit.dtype in ("float32", "float16"):
                after = values.astype(fit.dtype)
                assert fit.changed == (~np.isnan(values) & (after != values)).sum()
                assert fit.overflow == (np.isfinite(values) & np.isinf(after)).sum()
                assert fit.flushed == ((after == 0) & (values != 0)).sum()


@pytest.mark.parametrize("dtype", ["int64", "uint64", "int16"])
def test_integers_against_exact_arithmetic(library, dtype):
    near = [s * (2**k + d) for k in range(65) for d in (-1, 0, 1) for s in (1, -1)]
    values = [n for n in [*near, 65519, 65520] if np.iinfo(dtype).min <= n <= np.iinfo(dtype).max]
    for fit in finish(fits(adapt(library.array(values, dtype))))[0]:
        if "int" in fit.dtype:
            limits = np.iinfo(fit.dtype)
            changed = overflow = sum(not limits.min <= n <= limits.max for n in values)
        else:
            with np.errstate(all="ignore"):
                after = np.array(values, float).astype(dtype_of(fit.dtype)).astype(float)
            overflow = (~np.isfinite(after)).sum()
            kept = (np.isfinite(x) and Fraction(x) == n for x, n in zip(after, values, strict=True))
            changed = len(values) - sum(kept)
        assert fit == Fit(fit.dtype, changed, overflow, 0)
