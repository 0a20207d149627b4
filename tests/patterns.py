"""Bit patterns of each number format: all of them where they are few, else a seeded sample."""

import ml_dtypes
import numpy as np

NARROW = ["float16", *(name for name in dir(ml_dtypes) if name.startswith(("float", "bfloat")))]


def patterns(name, limit=1 << 16):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    info = ml_dtypes.finfo(dtype)
    rng = np.random.default_rng(0)
    if dtype.itemsize <= 2 and 2**info.bits <= limit:
        return np.arange(2**info.bits).astype(f"u{dtype.itemsize}").view(dtype)
    if dtype.itemsize <= 8:
        sample = np.frombuffer(rng.bytes(limit * dtype.itemsize), dtype)
    else:  # random bytes are mostly not valid x87 numbers
        sample = np.ldexp(rng.normal(size=limit).astype(dtype) / 3, rng.integers(-9e3, 9e3, limit))
    edges = [0.0, -0.0, 1, 0.5, info.max, info.smallest_normal, info.smallest_subnormal, np.inf]
    return np.concatenate([np.array([*edges, np.nan], dtype), sample])
