"""The arithmetic core, on pairs of words. Only operators are used, so floats and arrays both do.

Everything here holds for finite values that neither overflow nor underflow; `double` and `scalars`
guard the rest. The algorithms and their bounds, in u = 2^-53, are those of Joldes, Muller and
Popescu (2017), and for the root Lefèvre, Louvet, Muller, Picot and Rideau (2023).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

Word: TypeAlias = Any  # a Python float, or a float64 array of any library
Pair: TypeAlias = tuple[Word, Word]

SMALLEST_NORMAL = 2.0**-1022
# Below this the error term of a product can underflow, so the operands are rescaled first.
TINY = 2.0**-900
SPLITTER = 2.0**27 + 1
EXACT_INTEGERS = 2**53  # a word holds every integer up to this


def two_sum(a: Word, b: Word) -> Pair:
    """Return the rounded sum and its exact error (Knuth)."""
    total = a + b
    b_part = total - a
    # Zero in real arithmetic: do not simplify.
    return total, (a - (total - b_part)) + (b - b_part)


def two_difference(a: Word, b: Word) -> Pair:
    total = a - b
    b_part = a - total
    return total, (a - (total + b_part)) + (b_part - b)


def fast_two_sum(a: Word, b: Word) -> Pair:
    """`two_sum` for |a| >= |b| or a = 0 (Dekker)."""
    total = a + b
    return total, b - (total - a)


def two_product(a: Word, b: Word) -> Pair:
    """Return the rounded product and its exact error (Dekker), for operands below 2^996."""
    a_big, b_big = SPLITTER * a, SPLITTER * b
    a_top, b_top = a_big - (a_big - a), b_big - (b_big - b)
    a_rest, b_rest = a - a_top, b - b_top
    product = a * b
    return product, (a_top * b_top - product) + a_top * b_rest + a_rest * b_top + a_rest * b_rest


def two_quotient(a: Word, b: Word) -> Pair:
    """Return the rounded quotient, and its error to within u of that."""
    quotient = a / b
    back, error = two_product(quotient, b)
    return quotient, ((a - back) - error) / b


def add(a_hi: Word, a_lo: Word, b_hi: Word, b_lo: Word) -> Pair:
    """Within 3u² of the sum, however much of it cancels."""
    hi, hi_error = two_sum(a_hi, b_hi)
    lo, lo_error = two_sum(a_lo, b_lo)
    # `fast_two_sum` twice, written out: on floats a call costs more than its arithmetic.
    lo = hi_error + lo
    top = hi + lo
    lo = lo_error + (lo - (top - hi))
    hi = top + lo
    return hi, lo - (hi - top)


def subtract(a_hi: Word, a_lo: Word, b_hi: Word, b_lo: Word) -> Pair:
    return add(a_hi, a_lo, -b_hi, -b_lo)


def multiply(a_hi: Word, a_lo: Word, b_hi: Word, b_lo: Word) -> Pair:
    """Within 7u² of the product."""
    hi, error = two_product(a_hi, b_hi)
    return fast_two_sum(hi, error + (a_hi * b_lo + a_lo * b_hi))


def divide(a_hi: Word, a_lo: Word, b_hi: Word, b_lo: Word) -> Pair:
    """Within about 15u² of the quotient: one step of long division."""
    quotient = a_hi / b_hi
    back, error = two_product(quotient, b_hi)
    back, back_lo = fast_two_sum(back, quotient * b_lo)
    return fast_two_sum(quotient, ((a_hi - back) + (a_lo - (back_lo + error))) / b_hi)


def sqrt(hi: Word, lo: Word, root: Word) -> Pair:
    """Within about 4u² of the root: one Newton step from `root`, the float64 root of hi > 0."""
    square, error = two_product(root, root)
    return fast_two_sum(root, (((hi - square) - error) + lo) / (2.0 * root))


def distil(terms: Sequence[Word], passes: int) -> list[Word]:
    """Rewrite terms, keeping their exact sum, so that it gathers in the last of them.

    Each pass of error-free additions gains about 50 bits (Ogita, Rump and Oishi's VecSum).
    """
    parts = list(terms)
    for _ in range(passes):
        for i in range(1, len(parts)):
            parts[i], parts[i - 1] = two_sum(parts[i], parts[i - 1])
    return parts


def total(terms: Sequence[Word], passes: int = 2) -> Pair:
    """Add terms as if in `passes + 1` words, and round the result to two."""
    *rest, hi = distil(terms, passes)
    return two_sum(hi, sum(rest[1:], rest[0]))


def polynomial(coefficients: Sequence[Pair], hi: Word, lo: Word, wide: int) -> Pair:
    """Horner's rule, constant term first. Terms after the first `wide` must be below u."""
    tail = coefficients[-1][0]
    for coefficient, _ in reversed(coefficients[wide:-1]):
        tail = tail * hi + coefficient
    value = (tail, 0.0)
    for pair in reversed(coefficients[:wide]):
        value = add(*multiply(*value, hi, lo), *pair)
    return value
