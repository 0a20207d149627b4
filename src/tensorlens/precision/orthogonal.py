"""QR, Hermitian eigenproblems, the SVD and least squares, in double words.

The eigenproblem and the SVD refine float64's own vectors with matrix products (Ogita and Aishima,
2018 to 2020). Their errors are relative to the norm of the matrix.
"""

from __future__ import annotations

import math

import numpy as np

from tensorlens.precision import reductions
from tensorlens.precision.complex_numbers import modulus
from tensorlens.precision.double import (
    BITS,
    DoubleWord,
    concatenate,
    exact,
    exponent_of,
    ldexp,
    where,
)
from tensorlens.precision.elimination import (
    adjoint,
    check,
    check_work,
    diagonal,
    hermitian,
    triangular_solve,
)
from tensorlens.precision.errors import Declined, require
from tensorlens.precision.host import on_host
from tensorlens.precision.matmul import matmul
from tensorlens.precision.ordering import argsort, take_along

_MOST_REFLECTED = 256**3  # as `elimination.MOST_WORK`, for QR, which takes longer
_ROUNDS = 12
_DIAGONAL = 2.0**-BITS  # what may be left off the diagonal, against the largest value
# Values that are closer than this many times what is off the diagonal are told apart as a cluster.
_APART = 2.0**24
# A cutoff up to this many times a library's default is there to remove rounding noise.
_NOISE_CUTOFF = 16


def _reflect(block: DoubleWord, v: DoubleWord, tau: DoubleWord) -> None:
    """In place. The first element of v is taken for 1."""
    v = where(np.arange(v.shape[-2])[:, None] == 0, 1.0, v)
    new = block - v * (tau * reductions.total(v.conj() * block, -2, True))
    block.hi[...], block.lo[...] = new.hi, new.lo


@on_host
def reflections(a: DoubleWord) -> tuple[DoubleWord, DoubleWord]:
    """Householder's QR as LAPACK packs it: R with the reflections below it, and their factors."""
    check(a, _MOST_REFLECTED)
    packed, taus = a.map(np.array), []
    for k in range(min(a.shape[-2:])):
        column = packed[..., k:, k : k + 1].map(np.array)
        first, length = column[..., :1, :], reductions.norm(modulus(column), -2, True)
        beta = where(np.signbit(first.real.hi), length, -length)
        is_done = ~column.hi[..., 1:, :].any(-2, keepdims=True) & (first.imag.hi == 0)
        taus.append(where(is_done, 0.0, (beta - first) / beta))
        v = where(is_done, 0.0, column / (first - beta))
        _reflect(packed[..., k:, k:], v, taus[-1].conj())
        packed.hi[..., k + 1 :, k], packed.lo[..., k + 1 :, k] = v.hi[..., 1:, 0], v.lo[..., 1:, 0]
    return packed, concatenate(taus, -1)[..., 0, :]


@on_host
def reflected(packed: DoubleWord, taus: DoubleWord, columns: int) -> DoubleWord:
    """Return the first so many columns of the product of the reflections, which is Q."""
    shape = (*packed.shape[:-1], columns)
    check_work(math.prod(shape) * taus.shape[-1], _MOST_REFLECTED)
    q = exact(np.broadcast_to(np.eye(*shape[-2:], dtype=packed.hi.dtype), shape).copy())
    for k in reversed(range(taus.shape[-1])):
        _reflect(q[..., k:, k:], packed[..., k:, k : k + 1], taus[..., k, None, None])
    return q


@on_host
def qr(a: DoubleWord, complete: bool = False) -> tuple[DoubleWord, DoubleWord]:
    columns = a.shape[-2] if complete else min(a.shape[-2:])
    packed, taus = reflections(a)
    return reflected(packed, taus, columns), packed[..., :columns, :].map(np.triu)


def orthonormal(x: DoubleWord) -> DoubleWord:
    """Return the nearest matrix with orthonormal columns, to one that nearly has them."""
    while True:
        excess = (matmul(adjoint(x), x) - np.eye(x.shape[-1])).hi
        size = abs(excess).max()
        require(size < 1 / 2, "vectors that are far from orthonormal")
        x = x - matmul(x, exact(excess / 2 - excess @ excess * (3 / 8)))
        if size * x.shape[-1] < 2.0**-53:
            return x


def _runs(is_joined: np.ndarray) -> list[np.ndarray]:
    """Group the positions of a row, given for each but the last whether it goes with the next."""
    groups = np.split(np.arange(len(is_joined) + 1), np.flatnonzero(~is_joined) + 1)
    return [each for each in groups if len(each) > 1]


def _turns(s: DoubleWord, off: np.ndarray, is_svd: bool) -> tuple[np.ndarray, ...]:
    """For a nearly diagonal matrix: small turns of its rows and of its columns, then large ones.

    The small ones are right to first order. Within a cluster that fails, and float64 solves the
    cluster's own block, which is small enough for that once it is shifted to zero.
    """
    values, near = diagonal(s).real, off[..., None] * _APART
    gaps = (values[..., None, :] - values[..., :, None]).hi
    sums = values.hi[..., None, :] + values.hi[..., :, None]
    even, odd = (s + adjoint(s)).hi / 2, (s - adjoint(s)).hi / 2
    both = np.where(abs(gaps) > near[..., None], even / gaps, 0.0)
    apart = np.where(abs(sums) > near[..., None], odd / sums, 0.0) if is_svd else 0.0
    eye = np.broadcast_to(np.eye(s.shape[-1], dtype=s.hi.dtype), s.shape)
    left, right = eye.copy(), eye.copy()
    order = argsort(values, -1)
    ordered = take_along(values, order, -1)
    is_joined = (ordered[..., 1:] - ordered[..., :-1]).hi <= near
    for at in map(tuple, np.argwhere(is_joined.any(-1))):
        for run in _runs(is_joined[at]):
            block, first = (*at, *np.ix_(order[at][run], order[at][run])), ordered[at][run[0]]
            if is_svd and first.hi <= near[at][0]:
                left[block], _, rows = np.linalg.svd(s.hi[block])
                right[block] = rows.conj().T
            else:
                shifted = (s[block] + adjoint(s[block])) * 0.5 - first * np.eye(len(run))
                left[block] = right[block] = np.linalg.eigh(shifted.hi)[1]
    return both + apart, both - apart, left, right


def _refined(
    a: DoubleWord, u: DoubleWord, v: DoubleWord, is_svd: bool
) -> tuple[DoubleWord, DoubleWord, DoubleWord]:
    """Turn u and v until u* a v is diagonal. For an eigenproblem they are the same."""
    exponent = exponent_of(abs(a.hi).max((-2, -1)))[..., None]
    a = ldexp(a, -exponent[..., None])
    for _ in range(_ROUNDS):
        u = orthonormal(u)
        v = orthonormal(v) if is_svd else u
        s = matmul(adjoint(u), matmul(a, v))
        values = diagonal(s).real
        off = abs((s - values[..., None] * np.eye(s.shape[-1])).hi).max((-2, -1))
        if (off <= abs(values.hi).max(-1) * _DIAGONAL).all():
            return u, ldexp(values, exponent), v
        small_u, small_v, large_u, large_v = _turns(s, off, is_svd)
        u = matmul(u + matmul(u, exact(small_u)), exact(large_u))
        v = matmul(v + matmul(v, exact(small_v)), exact(large_v)) if is_svd else u
    raise Declined("its reference did not converge")


@on_host
def eigh(a: DoubleWord, upper: bool = False) -> tuple[DoubleWord, DoubleWord]:
    check(a := hermitian(a, upper))
    start = exact(np.linalg.eigh(a.hi)[1])
    vectors, values, _ = _refined(a, start, start, is_svd=False)
    order = argsort(values, -1)
    return take_along(values, order, -1), take_along(vectors, order[..., None, :], -1)


@on_host
def svd(a: DoubleWord, full: bool = False) -> tuple[DoubleWord, DoubleWord, DoubleWord]:
    """Return U, the singular values and V*."""
    rows, columns = a.shape[-2:]
    if rows < columns:
        v, values, u = svd(adjoint(a), full)
        return adjoint(u), values, adjoint(v)
    if rows > columns:
        q, r = qr(a, full)
        u, values, v = svd(r[..., :columns, :])
        return concatenate([matmul(q[..., :columns], u), q[..., columns:]], -1), values, v
    check(a, _MOST_REFLECTED)
    left, _, right = np.linalg.svd(a.hi)
    u, values, v = _refined(a, exact(left), adjoint(exact(right)), is_svd=True)
    u, values = where(values.hi[..., None, :] < 0, -u, u), modulus(values)
    order = argsort(-values, -1)
    u, v = (take_along(x, order[..., None, :], -1) for x in (u, v))
    return u, take_along(values, order, -1), adjoint(v)


def _rank(a: DoubleWord, cutoff: float, eps: float) -> int:
    """Count the singular values that are meant. The library drops those below `cutoff`.

    A cutoff at the level of rounding is meant for columns that depend on each other. It also drops
    columns that merely differ in scale, such as ones beside timestamps, and those are kept here.
    """
    sizes = np.linalg.svd(a.hi, compute_uv=False)
    rank = int((sizes > cutoff * sizes[0]).sum())
    if rank == len(sizes) or cutoff > _NOISE_CUTOFF * eps * max(a.shape):
        return rank
    finest, largest = 64 * eps**2, abs(a.hi).max(0)  # the twin's own noise is below that
    scaled = ldexp(where(largest > finest * largest.max(), a, 0.0), -exponent_of(largest))
    sizes = svd(scaled)[1].hi
    is_kept, is_large = (sizes > x * sizes[0] for x in (cutoff, math.sqrt(cutoff)))
    has_gap = (is_kept == is_large).all()
    return int((is_kept if has_gap else sizes > finest * sizes[0]).sum())


@on_host
def pseudoinverse(a: DoubleWord, cutoff: float, eps: float) -> tuple[DoubleWord, np.ndarray]:
    """Return it with the rank. `eps` is the spacing at 1 of the library's own format."""
    check(a, _MOST_REFLECTED)
    batch, (rows, columns) = a.shape[:-2], a.shape[-2:]
    ranks = np.reshape([_rank(a[at], cutoff, eps) for at in np.ndindex(batch)], batch)
    if (ranks < min(rows, columns)).any():
        u, values, v = svd(a)
        inverses = where(np.arange(min(rows, columns)) < ranks[..., None], 1.0 / values, 0.0)
        return matmul(adjoint(v) * inverses[..., None, :], adjoint(u)), ranks
    # Unlike the SVD, QR is not harmed by columns of very different scales.
    q, r = qr(a if rows >= columns else adjoint(a))
    inverse = triangular_solve(r, adjoint(q), True)
    return inverse if rows >= columns else adjoint(inverse), ranks


def least_squares(
    a: DoubleWord, b: DoubleWord, cutoff: float, eps: float
) -> tuple[DoubleWord, DoubleWord, object, DoubleWord]:
    """Return the solution, each column's squared residual, the rank and the singular values."""
    inverse, rank = pseudoinverse(a, cutoff, eps)
    x = matmul(inverse, b)
    misses = modulus(matmul(a, x) - b)
    return x, reductions.total(misses * misses, -2), rank, svd(a)[1]
