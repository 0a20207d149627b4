"""Double words out of ball arithmetic: arb's functions, at whatever precision settles them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from flint import acb, acb_mat, arb, ctx, fmpq, fmpq_mat

from tensorlens.precision.double import DoubleWord, from_parts, lift
from tensorlens.precision.errors import Declined, limit, require
from tensorlens.precision.host import on_host

PRECISIONS = (160, 640, 2560)
_WANTED_BITS = 106
_LEAST_FLOAT = arb(2) ** -1076
# Each limit keeps a step to a few seconds.
MOST_EVALUATED = 1 << 17
_MOST_IN_MATRICES = 64**3  # rows cubed, over a whole stack, and 8 rows at least
_MOST_EXACT_ROWS = 24


def balls_of(x: DoubleWord) -> list[Any]:
    """Return the elements, flat, at the current precision."""
    kind = acb if x.is_complex else arb
    found = list(map(kind, x.hi.ravel().tolist()))
    return list(map(kind.__add__, found, x.lo.ravel().tolist())) if x.lo.any() else found


def words_of(balls: Sequence[Any], is_complex: bool) -> DoubleWord:
    """A ball that holds zero is taken for zero."""
    if is_complex:
        parts = [x.real for x in balls], [x.imag for x in balls]
        return from_parts(*(words_of(each, False) for each in parts))
    hi = [0.0 if x.is_finite() and x.contains(0) else float(x) for x in balls]
    lo = [float(x - y) if 0 < abs(y) < math.inf else 0.0 for x, y in zip(balls, hi, strict=True)]
    return DoubleWord(np.array(hi), np.array(lo))


def _is_settled(x: Any) -> bool:
    return bool(x.is_finite() and (x.rel_accuracy_bits() >= _WANTED_BITS or x.rad() < _LEAST_FLOAT))


@dataclass(frozen=True)
class Evaluated:
    """A function of balls as an elementwise rule. It gives NaN wherever it finds no value."""

    function: Callable[..., Any]
    is_complex: bool = False

    def __call__(self, *operands: object) -> Any:
        return on_host(self._on_host)(*lift(*operands))

    def _on_host(self, *operands: DoubleWord) -> DoubleWord:
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        limit(math.prod(shape) <= MOST_EVALUATED, f"{MOST_EVALUATED:,} elements")
        flat = [x.broadcast_to(shape).reshape([-1]) for x in operands]
        flat = [from_parts(x.real, x.imag) for x in flat] if self.is_complex else flat
        hi = np.full(math.prod(shape), math.nan, complex if self.is_complex else float)
        result = DoubleWord(hi, np.zeros_like(hi))
        at = np.flatnonzero(np.all([np.isfinite(x.hi) for x in flat], axis=0))
        for bits in PRECISIONS:
            with ctx.workprec(bits):
                found = list(map(self.function, *(balls_of(x[at]) for x in flat)))
                done = np.array(list(map(_is_settled, found)), bool)
                words = words_of([found[i] for i in np.flatnonzero(done)], self.is_complex)
            result.hi[at[done]], result.lo[at[done]], at = words.hi, words.lo, at[~done]
        return result.reshape(shape)


def _of_matrices(function: Callable[[Any], list[Any]], a: DoubleWord, reason: str) -> DoubleWord:
    """Return a row for each matrix. `function` raises `ValueError` if it needs more precision."""
    n, batch = a.shape[-1], a.shape[:-2]
    require(0 not in a.shape and np.isfinite(a.hi).all(), "an empty or non-finite matrix")
    is_small = math.prod(batch) * max(n, 8) ** 3 <= _MOST_IN_MATRICES
    limit(is_small, "64 rows, and fewer in a stack")

    def settled(matrix: DoubleWord) -> DoubleWord:
        for bits in PRECISIONS[: 3 if n <= _MOST_EXACT_ROWS else 2]:
            with ctx.workprec(bits + 64):
                try:
                    found = function(acb_mat(n, n, balls_of(matrix)))
                except ValueError:
                    continue
                floor = max(abs(x).mid() for x in found) * arb(2) ** (-bits // 4 - _WANTED_BITS)
                if all(_is_settled(x) or x.rad() < floor for x in found):
                    return words_of(found, True)
        raise Declined(reason)

    rows = [settled(a[at]) for at in np.ndindex(batch)]
    stacked = DoubleWord(np.array([x.hi for x in rows]), np.array([x.lo for x in rows]))
    return stacked.reshape([*batch, -1])


@on_host
def matrix_exp(a: DoubleWord) -> DoubleWord:
    found = _of_matrices(lambda x: x.exp().entries(), a, "its reference could not be settled")
    return (found if a.is_complex else found.real).reshape(a.shape)


def _eigenvalues(matrix: Any) -> list[Any]:
    """Balls cannot show that two are equal. The exact characteristic polynomial can."""
    try:
        return list(matrix.eig(multiple=True))
    except ValueError:
        n, entries = matrix.nrows(), matrix.entries()
        if n > _MOST_EXACT_ROWS or not all(x.is_exact() and x.imag.is_zero() for x in entries):
            raise
    parts = (x.real.man_exp() for x in entries)
    exactly = fmpq_mat(n, n, [mantissa * fmpq(2) ** int(power) for mantissa, power in parts])
    return [root for root, count in exactly.charpoly().complex_roots() for _ in range(count)]


@on_host
def eigenvalues(a: DoubleWord) -> DoubleWord:
    reason = "its eigenvalues lie too close together to be told apart"
    return _of_matrices(_eigenvalues, a, reason)


@on_host
def eig(a: DoubleWord) -> tuple[DoubleWord, DoubleWord]:
    """Return the eigenvalues in no order, and vectors of length 1 with any phase."""

    def pairs(matrix: Any) -> list[Any]:
        values, vectors = matrix.eig(right=True)
        columns = vectors.transpose().tolist()
        lengths = [arb(sum((x * x.conjugate()).real for x in each)).sqrt() for each in columns]
        rows = (zip(row, lengths, strict=True) for row in vectors.tolist())
        return [*values, *(x / length for row in rows for x, length in row)]

    n = a.shape[-1]
    found = _of_matrices(pairs, a, "an eigenvalue is repeated, so its vectors are not unique")
    return found[..., :n], found[..., n:].reshape(a.shape)
