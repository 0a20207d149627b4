"""A float64 result has a reference that is right beyond float64: each is checked by mpmath."""

import itertools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax import lax

import tensorlens as tl

X = np.random.default_rng(0).uniform(0.2, 0.9, (3, 3)) + np.eye(3)


def each(function):
    return np.vectorize(function, [object])


def inverse(a):
    return np.array((mpmath.matrix(a.tolist()) ** -1).tolist())


def strided_convolution(x):
    padded = np.pad(x, [(0, 0), (1, 1)])
    found = np.zeros((1, 2, 2), object)
    for out, at, channel, tap in itertools.product(range(2), range(2), range(3), range(2)):
        found[0, out, at] += padded[channel, 2 * at + tap] * x.T[channel, tap] * (out + 1)
    return found


def added_twice(x):
    return np.vstack([x[0] + x[1] + x[2], x[1:]])


# Each function, and the same on arrays of mpmath's numbers.
PAIRS = {
    "arithmetic": (lambda x: (x**3 - 2.0**x) / x, lambda x: (x**3 - 2**x) / x),
    "remainder": (lambda x: lax.rem(-x, 0.25), lambda x: -(x % 0.25)),
    "round": (lambda x: lax.round(-x * 9) * x, lambda x: -each(mpmath.nint)(x * 9) * x),
    "functions": (
        lambda x: lax.atan2(lax.erf(x), lax.lgamma(x)) * lax.logistic(x),
        each(lambda x: mpmath.atan2(mpmath.erf(x), mpmath.loggamma(x)) * mpmath.sigmoid(x)),
    ),
    "sums": (
        lambda x: lax.cumsum(x, 1, reverse=True) * x.prod(0),
        lambda x: x[:, ::-1].cumsum(1)[:, ::-1] * x.prod(0),
    ),
    "dot": (
        lambda x: jnp.einsum("bi,bj,kj->bki", x, x, x),
        lambda x: (x @ x.T)[:, :, None] * x[:, None],
    ),
    "convolution": (
        lambda x: lax.conv(x[None], jnp.stack([x.T[:, :2], 2 * x.T[:, :2]]), (2,), [(1, 1)]),
        strided_convolution,
    ),
    "scatter": (lambda x: x.at[jnp.array([0, 0])].add(x[1:]), added_twice),
    "order": (
        lambda x: jnp.sort(x, 0)[jnp.array([2, 0])] * lax.top_k(x, 1)[0][:2],
        lambda x: np.sort(x, 0)[[2, 0]] * x.max(1, keepdims=True)[:2],
    ),
    "choices": (
        lambda x: jnp.copysign(jnp.where(x > 1, x, lax.clamp(0.3, x, 0.6)), 1 - x),
        each(lambda x: -x if x > 1 else min(max(x, 0.3), 0.6)),
    ),
    "fft": (
        lambda x: jnp.fft.rfft(x).imag[:, 1],
        lambda x: (x[:, 2] - x[:, 1]) * mpmath.sqrt(3) / 2,
    ),
    "inverse": (jnp.linalg.inv, inverse),
    "lu": (
        lambda x: jax.scipy.linalg.lu_solve(jax.scipy.linalg.lu_factor(x), x.T),
        lambda x: inverse(x) @ x.T,
    ),
    "from the right": (
        lambda x: lax.linalg.triangular_solve(x, x, lower=True, transpose_a=True),
        lambda x: x @ inverse(np.tril(x).T),
    ),
    "eigh": (
        lambda x: jnp.linalg.eigh(x + x.T)[0],
        lambda x: np.array(list(mpmath.eigsy(mpmath.matrix((x + x.T).tolist()))[0])),
    ),
    "svd": (
        lambda x: jnp.linalg.svd(x)[1],
        lambda x: np.array(list(mpmath.svd_r(mpmath.matrix(x.tolist()))[1])),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_the_error_that_is_reported_is_the_true_one(name):
    function, exact = PAIRS[name]
    with jax.enable_x64(True), mpmath.workdps(50):
        audit = tl.audit(jax.jit(lambda x: function(x * 1.1)), jnp.asarray(X))
        truth = exact(each(mpmath.mpf)(X) * 1.1)
        error = abs(truth - np.asarray(audit.value)).max()
    assert (audit.verdict, audit.unchecked) == ("rounding", []), audit.summary
    assert audit.max_abs_error == pytest.approx(float(error), rel=1e-6, abs=0)
