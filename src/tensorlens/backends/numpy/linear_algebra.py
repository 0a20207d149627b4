"""How the signatures of `numpy.linalg` call their references."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tensorlens.operations.operators import Reference
from tensorlens.precision.double import DoubleWord
from tensorlens.precision.errors import require
from tensorlens.precision.probing import high_words

_EPS = sys.float_info.epsilon  # numpy solves float32 problems in float64 too
_PINV_CUTOFF = 1e-15


def qr(reference: Reference, a: DoubleWord, mode: str) -> Any:
    require(mode in ("reduced", "complete", "r"), f"mode={mode}")
    factors = reference(a, mode == "complete")
    return factors[1] if mode == "r" else factors


def eigh(reference: Reference, a: DoubleWord, half: str) -> Any:
    return reference(a, half.upper() == "U")


def eigvalsh(reference: Reference, a: DoubleWord, half: str) -> Any:
    return eigh(reference, a, half)[0]


def svd(
    reference: Reference,
    a: DoubleWord,
    full_matrices: bool,
    compute_uv: bool,
    hermitian: bool = False,
) -> Any:
    require(not hermitian, "hermitian=True")
    return reference(a, full_matrices) if compute_uv else reference(a)[1]


def lstsq(reference: Reference, a: DoubleWord, b: object, rcond: object = None) -> Any:
    cutoff = _EPS * max(a.shape) if rcond is None else float(high_words(rcond))
    b = DoubleWord.of(b)
    columns = b[:, None] if b.ndim == 1 else b
    x, squares, rank, values = reference(a, columns, cutoff if 0 < cutoff < 1 else _EPS / 2, _EPS)
    has_residuals = rank == a.shape[1] < a.shape[0]
    return (
        x.reshape(a.shape[1:] + b.shape[1:]),
        squares[: None if has_residuals else 0],
        rank,
        values,
    )


def pinv(
    reference: Reference, a: object, rcond: object = None, hermitian: bool = False, **more: object
) -> Any:
    a = DoubleWord.of(a)
    require(not hermitian and more.keys() <= {"rtol"}, "hermitian=True")
    cutoff = more.get("rtol", _PINV_CUTOFF) if rcond is None else rcond
    cutoff = _EPS * max(a.shape[-2:]) if cutoff is None else high_words(cutoff)
    require(np.size(cutoff) == 1, "a cutoff for each matrix")
    return reference(a, np.asarray(cutoff).item(), _EPS)[0]
