"""Real or complex double words as mpmath's numbers, and errors against the norm of an array."""

import numpy as np

from tensorlens.precision import DoubleWord
from tests.precision.oracle import mp

exact = np.frompyfunc(mp.mpmathify, 1, 1)
conj = np.frompyfunc(mp.conj, 1, 1)


def drawn(*shape, kind=float, seed=0):
    rng = np.random.default_rng([seed, *shape])
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind is complex else 0)


def with_low_word(hi, to=np.asarray):
    share = np.random.default_rng(0).uniform(-1, 1, np.shape(hi))
    return DoubleWord(to(np.asarray(hi)), to(np.asarray(hi * 2.0**-55 * share)))


def values(x):
    if not isinstance(x, DoubleWord):
        return np.asarray(exact(np.asarray(x)), object)
    return np.asarray(exact(np.asarray(x.hi)) + exact(np.asarray(x.lo)), object)


def assert_close(got, want, bits=96):
    """Against the largest true value. A composition of rules may lose a few of the 100 bits."""
    got, want = values(got), np.asarray(want, object)
    assert got.shape == want.shape
    error, size = (max(map(abs, np.ravel(x)), default=0) for x in (got - want, want))
    assert error <= size * mp.ldexp(1, -bits), f"{float(mp.log(size / error, 2)):.1f} bits"
