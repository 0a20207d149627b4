"""Condition numbers: by how much a problem magnifies a relative change in its matrix.

Each takes which of the results is meant, and then the step's operands on the host.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorlens.precision import orthogonal
from tensorlens.precision.double import DoubleWord
from tensorlens.precision.errors import NoRule

# float64 finds a smaller singular value to fewer than three digits, and so do double words here.
_IN_FLOAT64, _IN_DOUBLE_WORDS = 1e12, 1e27


def _largest_ratio(largest: np.ndarray, least: np.ndarray, limit: float) -> float:
    ratio = float(np.max(np.where(least > 0, largest / least, math.inf)))
    return ratio if ratio < limit else math.inf


def of_matrix(_: int, a: Any, *rest: object) -> float:
    """The largest singular value over the least. Infinite if that is too large to be measured."""
    sizes = np.linalg.svd(a, compute_uv=False)
    if (ratio := _largest_ratio(sizes[..., 0], sizes[..., -1], _IN_FLOAT64)) < math.inf:
        return ratio
    try:
        sizes = orthogonal.svd(DoubleWord.of(a))[1].hi
    except NoRule:
        return math.inf
    return _largest_ratio(sizes[..., 0], sizes[..., -1], _IN_DOUBLE_WORDS)


def of_fit(at: int, x: Any, y: object, degree: Any = None, *rest: object) -> float:
    """That of the Vandermonde matrix, with its columns scaled as numpy scales them."""
    if rest or not isinstance(degree, int):
        return 0.0
    powers = np.vander(x, degree + 1)
    return of_matrix(at, powers / np.linalg.norm(powers, axis=0))


def _of_vectors(values: DoubleWord) -> float:
    """A vector turns by a change over the gap to the next value. Equal values have no gap."""
    gaps = abs((values[..., 1:] - values[..., :-1]).hi)
    largest = abs(values.hi).max(-1, keepdims=True)
    ratios = np.where(gaps * _IN_DOUBLE_WORDS > largest, largest / gaps, 0.0)
    return float(ratios.max(initial=0.0))


def of_eigh(at: int, a: Any, *rest: object) -> float:
    is_hermitian = np.allclose(a, a.conj().swapaxes(-1, -2))  # or it matters which half is read
    if not is_hermitian:
        return 0.0
    return _of_vectors(orthogonal.eigh(DoubleWord.of(a))[0]) if at == 1 else of_matrix(at, a)


def of_svd(at: int, a: Any, *rest: object) -> float:
    return of_matrix(at, a) if at == 1 else _of_vectors(orthogonal.svd(DoubleWord.of(a))[1])
