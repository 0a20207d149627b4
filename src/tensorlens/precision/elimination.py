"""Gaussian elimination in double words, and all that follows from it.

It is backward stable, so a result loses as many digits as the library's does, out of twice as many.
"""

from __future__ import annotations

import math

import numpy as np

from tensorlens.precision import reductions
from tensorlens.precision.complex_numbers import RULES, direction, modulus
from tensorlens.precision.double import (
    DoubleWord,
    concatenate,
    exact,
    from_parts,
    quiet,
    sqrt,
    where,
)
from tensorlens.precision.errors import insist, limit, require
from tensorlens.precision.exponential import log
from tensorlens.precision.host import on_host
from tensorlens.precision.layers import transposed
from tensorlens.precision.matmul import matmul

# Rows times columns times the lesser of them, over a whole stack. That takes a few seconds.
MOST_WORK = 512**3
_REFINEMENTS = 12
# Refinement stalls at the condition number times 2^-106. A solution is kept only if that leaves
# it far better than float64 could be.
_SOLVED = 2.0**-80
_SETTLED = 2.0**-102
# A solution that one more step would move by this share has next to no digits.
_SINGULAR = 2.0**-20


def adjoint(a: DoubleWord) -> DoubleWord:
    return transposed(a).conj()


def diagonal(a: DoubleWord) -> DoubleWord:
    return a.map(lambda word: word.diagonal(0, -2, -1))


def identity(a: DoubleWord) -> DoubleWord:
    return exact(a.xp.diag(a.array([1.0] * a.shape[-1]))).broadcast_to(a.shape)


def hermitian(a: DoubleWord, upper: bool) -> DoubleWord:
    """Return the matrix of which a library reads only one triangle."""
    below = (adjoint(a) if upper else a).map(lambda word: np.tril(word, -1))
    return below + adjoint(below) + where(np.eye(a.shape[-1], dtype=bool), a.real, 0.0)


def check_work(work: int, most: int = MOST_WORK) -> None:
    side = round(most ** (1 / 3))
    limit(work <= most, f"the work of a real {side} by {side} matrix")


def check(a: DoubleWord, most_work: int = MOST_WORK) -> None:
    require(0 not in a.shape and np.isfinite(a.hi).all(), "an empty or non-finite matrix")
    check_work(math.prod(a.shape) * min(a.shape[-2:]) * (4 if a.is_complex else 1), most_work)


def _eliminated(a: DoubleWord, pivoting: bool = False) -> tuple[DoubleWord, np.ndarray]:
    """Return L and U in one matrix, and whether an odd number of rows was exchanged."""
    rows, columns = a.shape[-2:]
    work = a.map(lambda word: np.array(word).reshape(-1, rows, columns))
    each, is_odd = np.arange(work.shape[0]), np.zeros(work.shape[0], bool)
    for k in range(min(rows - 1, columns)):
        if pivoting:
            best = k + abs(work.hi[:, k:, k]).argmax(-1)
            is_odd ^= best != k
            for word in (work.hi, work.lo):
                word[each, best], word[:, k] = word[:, k].copy(), word[each, best]
        below, pivot = work[:, k + 1 :, k : k + 1], work[:, k : k + 1, k : k + 1]
        factors = where(below.hi == 0, below, below / pivot)
        rest = work[:, k + 1 :, k + 1 :] - factors * work[:, k : k + 1, k + 1 :]
        done = concatenate([factors, rest], -1)
        work.hi[:, k + 1 :, k:], work.lo[:, k + 1 :, k:] = done.hi, done.lo
    return work.reshape(a.shape), is_odd.reshape(a.shape[:-2])


def _beside(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return concatenate([x.broadcast_to(batch + x.shape[-2:]) for x in (a, b)], -1)


def _row_order(pivots: np.ndarray, rows: int) -> np.ndarray:
    """LAPACK lists the exchanges, counting from 1."""
    order = np.broadcast_to(np.arange(rows), (*pivots.shape[:-1], rows)).copy()
    for k in range(pivots.shape[-1]):
        other = pivots[..., k : k + 1].astype(int) - 1
        taken = np.take_along_axis(order, other, -1)
        np.put_along_axis(order, other, order[..., k : k + 1].copy(), -1)
        order[..., k : k + 1] = taken
    return order


def _rows(a: DoubleWord, order: np.ndarray) -> DoubleWord:
    batch = np.broadcast_shapes(a.shape[:-2], order.shape[:-1])
    order = np.broadcast_to(order, batch + order.shape[-1:])[..., None]
    return a.broadcast_to(batch + a.shape[-2:]).map(lambda x: np.take_along_axis(x, order, -2))


@on_host
def lu(a: DoubleWord, pivots: np.ndarray) -> DoubleWord:
    """Return L and U in one matrix, for the exchanges that the library chose."""
    check(a)
    return _eliminated(_rows(a, _row_order(pivots, a.shape[-2])))[0]


@on_host
def triangular_solve(a: DoubleWord, b: DoubleWord, upper: bool, unit: bool = False) -> DoubleWord:
    """By substitution. Only one triangle of `a` is read, and with `unit` not its diagonal."""
    if upper:
        return triangular_solve(a[..., ::-1, ::-1], b[..., ::-1, :], False, unit)[..., ::-1, :]
    n, a = a.shape[-1], a.map(np.tril)
    check(a)
    rest, solved = _beside(a, b)[..., n:], []
    check_work(math.prod(rest.shape) * n)
    for k in range(n):
        solved.append(rest[..., :1, :] if unit else rest[..., :1, :] / a[..., k : k + 1, k : k + 1])
        rest = rest[..., 1:, :] - a[..., k + 1 :, k : k + 1] * solved[-1]
    return concatenate(solved, -2)


@on_host
def lu_solve(factors: DoubleWord, pivots: np.ndarray, b: DoubleWord, adjoined: bool) -> DoubleWord:
    order = _row_order(pivots, factors.shape[-1])
    if adjoined:
        half = triangular_solve(adjoint(factors), b, False)
        return _rows(triangular_solve(adjoint(factors), half, True, True), order.argsort(-1))
    return triangular_solve(factors, triangular_solve(factors, _rows(b, order), False, True), True)


@on_host
def cholesky(a: DoubleWord, upper: bool = False) -> DoubleWord:
    check(a := hermitian(a, upper))
    factors = _eliminated(a)[0]
    pivots = diagonal(factors).real
    insist((pivots.hi > 0).all(), "its matrix is not positive definite in high precision")
    lower = (factors.map(lambda word: np.tril(word, -1)) + identity(a)) * sqrt(pivots)[..., None, :]
    return adjoint(lower) if upper else lower


def cholesky_solve(b: DoubleWord, factor: DoubleWord, upper: bool = False) -> DoubleWord:
    lower = adjoint(factor) if upper else factor
    return triangular_solve(adjoint(lower), triangular_solve(lower, b, False), True)


def _signed_pivots(a: DoubleWord) -> tuple[np.ndarray, DoubleWord]:
    check(a)
    factors, is_odd = _eliminated(a, pivoting=True)
    return np.where(is_odd, -1.0, 1.0), diagonal(factors)


def _product(x: DoubleWord) -> DoubleWord:
    return (RULES["prod"] if x.is_complex else reductions.product)(x, -1)


@on_host
def det(a: DoubleWord) -> DoubleWord:
    sign, pivots = _signed_pivots(a)
    return _product(pivots) * sign


@on_host
def slogdet(a: DoubleWord) -> tuple[DoubleWord, DoubleWord]:
    sign, pivots = _signed_pivots(a)
    signs = direction(pivots) if a.is_complex else exact(np.sign(pivots.hi))
    return _product(signs) * sign, reductions.total(log(modulus(pivots)), -1)


@quiet
def solve(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    """By iterative refinement on the array's device, or where that stalls by elimination."""
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    require(0 not in a.shape + b.shape, "an empty linear system")
    if a.is_complex != b.is_complex:
        a, b = (from_parts(x.real, x.imag) for x in (a, b))
    return _refined(a, b) or _by_elimination(a, b)


def _share(step: DoubleWord, x: DoubleWord) -> float:
    xp = x.xp
    moved, size = xp.max(abs(step.hi), axis=-2), xp.max(abs(x.hi), axis=-2)
    return float(xp.max(xp.where(moved == 0, 0.0, moved / size)))


def _refined(a: DoubleWord, b: DoubleWord) -> DoubleWord | None:
    """float64 solves, with residuals in double words."""
    try:
        x = exact(a.xp.linalg.solve(a.hi, b.hi))
    except (np.linalg.LinAlgError, RuntimeError):
        return None
    previous = math.inf
    for _ in range(_REFINEMENTS):
        step = exact(a.xp.linalg.solve(a.hi, (b - matmul(a, x)).hi))
        change = _share(step, x := x + step)
        if not _SETTLED < change < previous / 2:
            break
        previous = change
    return x if change <= _SOLVED else None


@on_host
def _by_elimination(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    def solved(a: DoubleWord) -> DoubleWord:
        factors, n = _eliminated(_beside(a, b), pivoting=True)[0], a.shape[-1]
        return triangular_solve(factors[..., :n], factors[..., n:], True)

    check(a)
    check_work(math.prod(b.shape) * a.shape[-1])
    x = solved(a)
    # The last bits of a singular matrix decide its solution, even where the residual is zero.
    moved = solved(a + a.hi * np.random.default_rng(0).uniform(-1, 1, a.shape) * _SETTLED)
    insist(_share(moved - x, x) < _SINGULAR, "its matrix is singular even in high precision")
    return x


def inverse(a: DoubleWord) -> DoubleWord:
    return solve(a, identity(a))
