"""Condition numbers: by how much a problem magnifies a relative change in its matrix.

Each takes which of the results is meant, and then the step's arguments on the host.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorlens.precision import evaluation, orthogonal
from tensorlens.precision.double import DoubleWord, concatenate
from tensorlens.precision.elimination import hermitian
from tensorlens.precision.errors import NoRule

# float64 finds a smaller singular value to fewer than three digits, and so do double words here.
_IN_FLOAT64, _IN_DOUBLE_WORDS = 1e12, 1e27


def _largest_ratio(largest: np.ndarray, least: np.ndarray, limit: float) -> float:
    ratio = float(np.max(np.where(least > 0, largest / least, math.inf)))
    return ratio if ratio < limit else math.inf


def _of_words(a: DoubleWord) -> float:
    """The largest singular value over the least. Infinite if that is too large to be measured."""
    sizes = np.linalg.svd(a.hi, compute_uv=False)
    if (ratio := _largest_ratio(sizes[..., 0], sizes[..., -1], _IN_FLOAT64)) < math.inf:
        return ratio
    try:
        sizes = orthogonal.svd(a)[1].hi
    except NoRule:
        return math.inf
    return _largest_ratio(sizes[..., 0], sizes[..., -1], _IN_DOUBLE_WORDS)


def of_matrix(_: int, a: Any, *rest: object, **options: object) -> float:
    return _of_words(DoubleWord.of(a))


def _as_read(a: Any, half: object = False, *rest: object, **options: object) -> DoubleWord:
    """Return the Hermitian matrix that one triangle stands for."""
    half = options.get("upper", options.get("UPLO", half))
    return hermitian(DoubleWord.of(a), half in (True, "U", "u"))


def of_hermitian(_: int, *args: object, **options: object) -> float:
    return _of_words(_as_read(*args, **options))


def of_fit(
    _: int,
    x: Any,
    y: object,
    deg: Any,
    rcond: object = None,
    full: object = False,
    w: Any = None,
    cov: object = False,
) -> float:
    """That of the weighted Vandermonde matrix, with its columns scaled as numpy scales them.

    Rounding its powers to float64 would cap the ratio near 1e17.
    """
    points = DoubleWord.of(np.asarray(x) * 1.0)[:, None]
    columns = [DoubleWord.of(np.ones(len(x)) if w is None else np.asarray(w) * 1.0)[:, None]]
    for _ in range(deg):
        columns.append(columns[-1] * points)
    powers = concatenate(columns, 1)
    return _of_words(powers / np.linalg.norm(powers.hi, axis=0))


def of_roots(_: int, p: Any) -> float:
    """The most that a root moves, against its size, for a relative change in the coefficients."""
    p = np.trim_zeros(np.asarray(p) * 1.0)
    first = (-DoubleWord.of(p[1:]) / DoubleWord.of(p[:1]))[None]
    below = DoubleWord.of(np.eye(len(p) - 2, len(p) - 1, dtype=p.dtype))
    roots = evaluation.eigenvalues(concatenate([first, below]))
    gaps = abs((roots[:, None] - roots[None]).hi) + np.eye(len(p) - 1)
    slopes, sizes = abs(p[0]) * gaps.prod(1), abs(roots.hi)
    return _largest_ratio(np.polyval(abs(p), sizes), sizes * slopes, _IN_DOUBLE_WORDS)


def _of_vectors(values: DoubleWord) -> float:
    """A vector turns by a change over the gap to the next value. Equal values have no gap."""
    gaps = abs((values[..., 1:] - values[..., :-1]).hi)
    largest = abs(values.hi).max(-1, keepdims=True)
    ratios = np.where(gaps * _IN_DOUBLE_WORDS > largest, largest / gaps, 0.0)
    return float(ratios.max(initial=0.0))


def of_eigh(at: int, *args: object, **options: object) -> float:
    a = _as_read(*args, **options)
    return _of_vectors(orthogonal.eigh(a)[0]) if at == 1 else _of_words(a)


def of_svd(at: int, a: Any, *rest: object, **options: object) -> float:
    # A lone result is the values.
    is_values = at == 1 or not options.get("compute_uv", rest[1] if len(rest) > 1 else True)
    return of_matrix(at, a) if is_values else _of_vectors(orthogonal.svd(DoubleWord.of(a))[1])
