"""How aten's signatures for linear algebra call their references."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import Tensor

from tensorlens.core.faults import attempt
from tensorlens.operations.operators import Reference
from tensorlens.precision import elimination
from tensorlens.precision.balls import Balls
from tensorlens.precision.double import DoubleWord, exact
from tensorlens.precision.elimination import adjoint, identity
from tensorlens.precision.errors import Declined, require
from tensorlens.precision.host import on_host
from tensorlens.precision.layers import transposed
from tensorlens.precision.matmul import matmul
from tensorlens.precision.probing import high_words

aten = torch.ops.aten
_EPS = sys.float_info.epsilon


def _no_errors(a: DoubleWord) -> Tensor:
    return a.hi.new_zeros(a.shape[:-2], dtype=torch.int32)


def _nothing(a: DoubleWord) -> DoubleWord:
    return exact(a.hi.new_zeros(0))


def lu_factor(
    _: Reference, a: DoubleWord, *, pivot: bool = True, check_errors: bool = False
) -> Any:
    pivots, info = attempt(aten.linalg_lu_factor_ex, a.hi, pivot=pivot)[1:]
    return elimination.lu(a, pivots), pivots, info


def _saved_factors(reference: Reference, a: DoubleWord, of_transpose: bool = False) -> Any:
    """torch keeps them for the gradient. If they are too large, so is the step that reads them."""
    if isinstance(a, Balls):
        return None, None
    try:
        return lu_factor(reference, transposed(a) if of_transpose else a)[:2]
    except Declined:
        return None, None


def lu(reference: Reference, a: DoubleWord, *, pivot: bool = True) -> Any:
    return lu_unpack(reference, *lu_factor(reference, a, pivot=pivot)[:2])


def lu_unpack(_: Reference, factors: DoubleWord, pivots: Tensor, *wanted: bool) -> Any:
    order, lower, upper = attempt(aten.lu_unpack, factors.hi, pivots, *wanted)
    low_lower, low_upper = aten.lu_unpack(factors.lo, pivots, *wanted)[1:]
    low_lower = low_lower.tril(-1) if low_lower.ndim > 1 else low_lower  # the ones are exact
    return exact(order), DoubleWord(lower, low_lower), DoubleWord(upper, low_upper)


def determinant(reference: Reference, a: DoubleWord) -> Any:
    found = reference(a)
    if not reference.func.__name__.startswith("_"):
        return found
    # A real matrix in row order is the transpose of one in LAPACK's.
    of_transpose = not isinstance(a, Balls) and a.hi.is_contiguous() and not a.is_complex
    return found, *_saved_factors(reference, a, of_transpose)


def solve(reference: Reference, a: DoubleWord, b: DoubleWord, *, left: bool = True) -> Any:
    if not left:
        return transposed(reference(transposed(a), transposed(b)))
    is_batch_of_vectors = b.ndim > 1 and b.shape == a.shape[:-1]
    return reference(a, b[..., None])[..., 0] if is_batch_of_vectors else reference(a, b)


def solve_ex(reference: Reference, a: DoubleWord, b: DoubleWord, left: bool = True) -> object:
    return solve(reference, a, b, left=left), *_saved_factors(reference, a), _no_errors(a)


def inverse_ex(reference: Reference, a: DoubleWord, *, check_errors: bool = False) -> object:
    return reference(a), _no_errors(a)


def lu_solve(
    reference: Reference,
    factors: DoubleWord,
    pivots: Tensor,
    b: DoubleWord,
    *,
    left: bool = True,
    **flags: bool,
) -> Any:
    adjoined = flags.get("adjoint", False)
    if left:
        return reference(factors, pivots, b, adjoined)
    return adjoint(reference(factors, pivots, adjoint(b), not adjoined))


def solve_triangular(
    reference: Reference,
    a: DoubleWord,
    b: DoubleWord,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
) -> Any:
    if left:
        return reference(a, b, upper, unitriangular)
    return transposed(reference(transposed(a), transposed(b), not upper, unitriangular))


def triangular_solve(
    reference: Reference,
    b: DoubleWord,
    a: DoubleWord,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> Any:
    x = reference(transposed(a) if transpose else a, b, upper != transpose, unitriangular)
    return x, a.broadcast_to(x.shape[:-2] + a.shape[-2:])


def cholesky_ex(
    reference: Reference, a: DoubleWord, *, upper: bool = False, check_errors: bool = False
) -> Any:
    return reference(a, upper), _no_errors(a)


def cholesky_inverse(reference: Reference, factor: DoubleWord, upper: bool = False) -> Any:
    return reference(identity(factor), factor, upper)


def qr(reference: Reference, a: DoubleWord, mode: str = "reduced") -> Any:
    q, r = reference(a, mode == "complete")
    return _nothing(a) if mode == "r" else q, r


def ormqr(
    reference: Reference,
    packed: DoubleWord,
    taus: DoubleWord,
    other: DoubleWord,
    left: bool = True,
    transpose: bool = False,
) -> DoubleWord:
    q = reference(packed, taus, packed.shape[-2])
    q = adjoint(q) if transpose else q
    return matmul(q, other) if left else matmul(other, q)


def eigh(reference: Reference, a: DoubleWord, half: str = "L", compute_v: bool = True) -> Any:
    values, vectors = reference(a, half.upper() == "U")
    if not reference.func.__name__.startswith("_"):
        return values, vectors
    return values, vectors if compute_v else _nothing(a)


def svd(
    reference: Reference,
    a: DoubleWord,
    full_matrices: bool | None = None,
    compute_uv: bool = True,
    *,
    driver: object = None,
) -> Any:
    is_public = not reference.func.__name__.startswith("_")
    u, values, v = reference(a, is_public if full_matrices is None else full_matrices)
    return (u, values, v) if compute_uv else (_nothing(a), values, _nothing(a))


def lstsq(
    reference: Reference,
    a: DoubleWord,
    b: DoubleWord,
    rcond: object = None,
    *,
    driver: str | None = None,
    eps: float = _EPS,
) -> Any:
    default = eps * max(a.shape[-2:])
    cutoff = default if rcond is None else float(high_words(rcond))
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    x, *rest = reference(a, b[..., None] if is_vector else b, cutoff if cutoff > 0 else eps, eps)
    # Only these two cut by singular values. Another cut is the same if it drops mere noise.
    is_cut = bool((rest[1] < min(a.shape[-2:])).any())
    require(driver in ("gelsd", "gelss") or cutoff <= default or not is_cut, "this driver's cutoff")
    theirs = attempt(reference.func, a.hi, b.hi, cutoff, driver=driver)[1:]
    kept = [ours if own.numel() else None for ours, own in zip(rest, theirs, strict=True)]
    return x[..., 0] if is_vector else x, *kept


def pinv(
    reference: Reference,
    a: DoubleWord,
    *,
    atol: object = None,
    rtol: object = None,
    hermitian: bool = False,
    eps: float = _EPS,
) -> Any:
    limits = [None if x is None else torch.as_tensor(high_words(x)) for x in (atol, rtol)]
    require(all(x is None or x.numel() == 1 for x in limits), "a cutoff for each matrix")
    require(limits[0] is None or not limits[0], "an absolute cutoff")
    cutoff = eps * max(a.shape[-2:]) if rtol is None else float(high_words(rtol))
    return reference(on_host(elimination.hermitian)(a, False) if hermitian else a, cutoff, eps)[0]
