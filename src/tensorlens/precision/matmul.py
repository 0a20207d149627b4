"""Matrix products on BLAS, by error-free splitting (Ozaki, Ogita, Oishi and Rump, 2012).

Rows of a and columns of b are scaled below 1 and cut into slices so short that a float64 matmul of
two slices makes no rounding error, in whatever order it adds. What the slices leave over is so
small that plain float64 does for it. That bounds the error against the largest entries of a row
and a column, so the bound is then held against Σ|a||b| entry by entry, to choose the number of
slices. Entries that it still does not cover are summed term by term.
"""

from __future__ import annotations

import math

import numpy as np

from tensorlens.core.dtypes import Block
from tensorlens.precision import double, words
from tensorlens.precision.double import (
    BITS,
    DoubleWord,
    patch,
    power_of_two,
    primitive,
    quiet,
    where,
)
from tensorlens.precision.reductions import total

SLICE_COUNTS = range(3, 11)
FEW_TERMS = 4096  # up to this many products in all, splitting costs more than it saves
STRAGGLERS = 1 / 512  # summing this share of the entries term by term costs about one more slice
BLOCK = 1 << 16  # terms summed at a time, which bounds the memory
MODERATE = 400  # two scale factors with exponents below this cannot leave the range
_Cut = tuple[list[Block], list[Block]]


@primitive("matmul")
@quiet
def matmul(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    """numpy's `matmul`, each entry within 2^-BITS of Σ|a||b|."""
    if a.ndim == 0 or b.ndim == 0 or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    if a.is_complex or b.is_complex:
        return double.bilinear(matmul, a, b)
    if b.ndim == 1:
        return matmul(a, b[:, None])[..., 0]
    if a.ndim == 1:
        return matmul(a[None], b)[..., 0, :]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    if math.prod(batch) * rows * inner * columns <= FEW_TERMS or rows == columns == 1 or inner == 1:
        return total(a[..., None] * b[..., None, :, :], -2)
    xp = a.xp
    a_finite, b_finite = xp.isfinite(a.hi), xp.isfinite(b.hi)
    if bool(a_finite.all()) and bool(b_finite.all()):
        return _finite_matmul(a, b)
    # Signs stand in for the finite values, so that only true infinities and NaN come through.
    special = xp.where(a_finite, xp.sign(a.hi), a.hi) @ xp.where(b_finite, xp.sign(b.hi), b.hi)
    result = _finite_matmul(where(a_finite, a, 0.0), where(b_finite, b, 0.0))
    return patch(xp.isfinite(special), result, special)


def _slice_bits(inner: int, count: int) -> int:
    """The widest slices for which the products of one level add up exactly in 53 bits."""
    return int((53 - math.log2(inner * (count + 2) / 4)) // 2)


def _least_weight(inner: int, count: int) -> float:
    """The least scaled Σ|a||b| beside which the leftovers' rounding is below 2^-(BITS + 1)."""
    leftovers = inner * (count + 3) / 4 * 2.0 ** (-count * _slice_bits(inner, count))
    return (inner + count + 2) * 2.0**-53 * leftovers * 2.0 ** (BITS + 1)


def _finite_matmul(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    xp, inner = a.xp, a.shape[-1]
    a_hi, a_lo, a_exponent = _below_one(a, -1)
    b_hi, b_lo, b_exponent = _below_one(b, -2)
    weight = abs(a_hi) @ abs(b_hi)
    if bool((weight == 0).any()):  # an entry without any nonzero term is exact as it is
        terms = xp.astype(a.hi != 0, xp.float64) @ xp.astype(b.hi != 0, xp.float64)
        weight = xp.where(terms == 0, xp.inf, weight)
    for count in SLICE_COUNTS:
        uncovered = weight < _least_weight(inner, count)
        stragglers = int(xp.count_nonzero(uncovered))
        if stragglers <= STRAGGLERS * math.prod(weight.shape):
            break
    bits = _slice_bits(inner, count)
    result = _sliced_product(_cut(a_hi, a_lo, bits, count), _cut(b_hi, b_lo, bits, count))
    if max(int(xp.max(abs(a_exponent))), int(xp.max(abs(b_exponent)))) < MODERATE:
        factor = power_of_two(a_exponent) * power_of_two(b_exponent)
        result = result.map(lambda word: word * factor)
    else:
        result = double.ldexp(result, a_exponent + b_exponent)
    if stragglers:
        _sum_term_by_term(a, b, xp.nonzero(uncovered), result)
    return result


def _below_one(x: DoubleWord, axis: int) -> tuple[Block, Block | None, Block]:
    """Return the scaled words, with None for a `lo` of zeros, and the exponent taken out."""
    xp = x.xp
    exponent = double.exponent_of(xp.max(abs(x.hi), axis=axis, keepdims=True)).clip(-1022, 1024)
    factor = power_of_two(1 - exponent.clip(-1022, 1023))
    factor = xp.where(exponent == 1024, factor / 4, factor / 2)
    return x.hi * factor, x.lo * factor if bool(x.lo.any()) else None, exponent


def _cut(hi: Block, lo: Block | None, bits: int, count: int) -> _Cut:
    """Return the slices, and what is left after none, one, ... and all of them."""
    slices, rests = [], [hi]
    for level in range(1, count + 1):
        # Adding this and taking it off again rounds to a multiple of 2^(-level * bits).
        shifter = 1.5 * 2.0 ** (52 - level * bits)
        piece = hi + shifter
        piece -= shifter
        hi = hi - piece
        if lo is not None:  # exact even if lo is the larger: hi is on a coarser grid
            hi, lo = words.fast_two_sum(hi, lo)
        slices.append(piece)
        rests.append(hi)
    return slices, rests


def _sliced_product(a: _Cut, b: _Cut) -> DoubleWord:
    (a_slices, a_rests), (b_slices, b_rests) = a, b
    count = len(a_slices)
    hi = a_rests[count] @ b_rests[0]
    for i in range(count):
        hi += a_slices[i] @ b_rests[count - i]
    lo = None
    for level in reversed(range(count)):
        part = a_slices[0] @ b_slices[level]
        for i in range(1, level + 1):
            part += a_slices[i] @ b_slices[level - i]
        # Exact whichever is larger: `part` lies on a grid no finer than the last bit of `hi`.
        hi, error = words.fast_two_sum(part, hi)
        if lo is not None:
            error += lo
        lo = error
    return DoubleWord(*words.two_sum(hi, lo))


def _sum_term_by_term(
    a: DoubleWord, b: DoubleWord, entries: tuple[Block, ...], result: DoubleWord
) -> None:
    batch, inner = result.shape[:-2], a.shape[-1]
    rows = a.broadcast_to(batch + a.shape[-2:])
    columns = b.broadcast_to(batch + b.shape[-2:]).map(lambda word: word.swapaxes(-1, -2))
    step = max(BLOCK // inner, 1)
    for start in range(0, entries[0].shape[0], step):
        *lead, i, j = at = tuple(index[start : start + step] for index in entries)
        value = total(rows[(*lead, i)] * columns[(*lead, j)], -1)
        result.hi[at], result.lo[at] = value.hi, value.lo
