"""What casts do to values, found by making them."""

import ml_dtypes
import numpy as np

from tensorlens.analysis.inspection.fit import Fit


def dtype_of(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def by_casting(values, name):
    """Ask numpy's own casts, which round once from float32 and narrower."""
    before = values.astype("float64")
    if "int" in name:
        after, limits = np.trunc(before), np.iinfo(name)
        overflow = (after < limits.min) | (after > limits.max)
        changed = overflow | (after != before)
    else:
        after = values.astype("float32").astype(dtype_of(name)).astype("float64")
        changed = ~np.isnan(before) & (after != before)
        overflow = changed & ~np.isfinite(after)
    return Fit(name, changed.sum(), overflow.sum(), ((after == 0) & (before != 0)).sum())
