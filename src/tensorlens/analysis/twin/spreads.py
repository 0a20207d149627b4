"""How far apart two runs of a library's call are, and how to move one's values as rounding does."""

from __future__ import annotations

import numpy as np

from tensorlens.analysis.error import median, ordinary
from tensorlens.arrays.values import Twin

NEGLIGIBLE = 1 / 64
_OPPOSITE = -0.99  # the cosine between a vector and one that has the other sign


def widened(values: np.ndarray) -> np.ndarray:
    return np.asarray(values, np.result_type(values, np.float64))


def unit_of(values: np.ndarray) -> float:
    return float(np.finfo(values.dtype).eps) / 2


def difference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Where one alone is finite, the other's size stands for the gap."""
    gap = widened(a) - b
    return np.where(np.isfinite(gap), gap, np.where(np.isfinite(b), b, 0))


def _scale(values: np.ndarray) -> np.ndarray:
    sizes = np.where(np.isfinite(values), abs(values), 0)
    return np.asarray(np.maximum(sizes, median(sizes[sizes > 0])))


def distance(a: np.ndarray, b: np.ndarray) -> float:
    gaps = abs(difference(a, b))
    return float(np.where(gaps > 0, gaps / _scale(b), 0).max(initial=0))


def is_negligible(doubt: np.ndarray, real: np.ndarray, twin: np.ndarray, u: float) -> bool:
    allowed = np.maximum(abs(real - twin), u * _scale(twin)) * NEGLIGIBLE
    return (u > unit_of(twin) and not (doubt > allowed).any()) or bool((doubt < allowed).all())


def scattered(values: np.ndarray) -> np.ndarray:
    """Return a number from -1 to 1 for each magnitude, so that equal values stay equal."""
    bits = np.asarray(abs(values), np.float64).view(np.uint64)
    mixed = (bits ^ (bits >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray(mixed / 2.0**63 - 1)


def last_bit(values: np.ndarray, spread: np.ndarray, u: float) -> np.ndarray:
    """Return a share of an ulp. Two whole ulps could cancel, and a function may ignore the mode."""
    if values.dtype.kind == "c":
        return np.asarray(last_bit(values.real, spread, u) + 1j * last_bit(values.imag, spread, u))
    is_long = np.asarray(values, np.float64).view(np.uint64) & np.uint64(0xFF) != 0
    has_rounded = ((spread > 0) | is_long) & np.isfinite(values)
    return np.where(has_rounded, values * scattered(values) * u / 2, 0.0)


def plus(values: np.ndarray, shift: np.ndarray) -> Twin:
    hi = np.asarray(values + shift)
    return Twin(hi, np.where(np.isfinite(hi), shift - (hi - values), 0))


def conformed(found: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Whether roots or eigenvalues come out complex can hang on their last bits."""
    if found.dtype.kind != real.dtype.kind and real.dtype.kind == "c":
        found = found + 0j
    elif found.dtype.kind != real.dtype.kind:
        found = np.asarray(found.real + np.copysign(found.imag, found.real))
    return _with_signs_of(real, found)


def _with_signs_of(real: np.ndarray, found: np.ndarray) -> np.ndarray:
    """An eigenvector, a singular vector or a row of a triangular factor may have either sign."""
    if found.ndim < 2 or min(found.shape[-2:]) < 2:
        return found
    options = [found]
    for axis in (-1, -2):
        sizes = np.prod([np.linalg.norm(x, axis=axis, keepdims=True) for x in (real, found)], 0)
        is_opposite = (real.conj() * found).real.sum(axis, keepdims=True) < _OPPOSITE * sizes
        options += [np.where(is_opposite, -found, found)] * bool(is_opposite.any())
    return np.asarray(min(options, key=lambda x: np.nansum(abs(x - real))))


def is_orthonormal(vectors: np.ndarray, u: float) -> bool:
    if vectors.ndim != 2 or max(vectors.shape) < 2:
        return False
    tall = vectors if len(vectors) >= vectors.shape[1] else vectors.T
    return bool(abs(tall.conj().T @ tall - np.eye(tall.shape[1])).max() < ordinary(u))
