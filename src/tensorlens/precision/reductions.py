"""Sums, products, moments, norms and softmax along axes.

Sums are pairwise, so n terms are within 3u² log2(n) of the sum of their magnitudes.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tensorlens.core.dtypes import Block
from tensorlens.precision import double, ordering, words
from tensorlens.precision.double import (
    DoubleWord,
    concatenate,
    exact,
    frexp,
    ldexp,
    primitive,
    quiet,
    where,
)
from tensorlens.precision.errors import require
from tensorlens.precision.exponential import exp_of_difference, log1p, power

Axes: TypeAlias = int | Sequence[int] | None
Combine: TypeAlias = Callable[[DoubleWord, DoubleWord], DoubleWord]

HEADROOM = 2.0**64  # more than any number of terms, so that no partial sum overflows


def axes_of(x: DoubleWord, axis: Axes) -> list[int]:
    if axis is None or x.ndim == 0:
        return list(range(x.ndim))
    listed = axis if isinstance(axis, Sequence) else [axis]
    return sorted(range(x.ndim)[a] for a in listed)


def count(x: DoubleWord, axis: Axes) -> int:
    return math.prod(x.shape[a] for a in axes_of(x, axis))


def reduction(over_first_axis: Callable[..., DoubleWord]) -> Callable[..., DoubleWord]:
    """Extend a reduction of the first axis to `(x, axis, keepdims, **options)`."""

    @functools.wraps(over_first_axis)
    @quiet
    def reduce(
        x: DoubleWord, axis: Axes = None, keepdims: bool = False, **options: object
    ) -> DoubleWord:
        axes = axes_of(x, axis)
        kept = [a for a in range(x.ndim) if a not in axes]
        rows = x.permute(axes + kept).reshape([count(x, axes), *(x.shape[a] for a in kept)])
        result = over_first_axis(rows, **options)
        return result.reshape(kept_shape(x, axes)) if keepdims else result

    return reduce


def kept_shape(x: DoubleWord, axis: Axes) -> list[int]:
    axes = axes_of(x, axis)
    return [1 if a in axes else n for a, n in enumerate(x.shape)]


def fold(x: DoubleWord, combine: Combine, empty: float) -> DoubleWord:
    if x.shape[0] == 0:
        return exact(x.hi.sum(0) + empty)
    while (n := x.shape[0]) > 1:
        half = n // 2
        merged = combine(x[:half], x[half : 2 * half])
        x = concatenate([merged, x[-1:]]) if n % 2 else merged
    return x[0]


def _without_overflow(linear: Callable[[DoubleWord], DoubleWord], x: DoubleWord) -> DoubleWord:
    """Our order of addition may overflow where the library's does not: retry scaled down."""
    result = linear(x)
    finite = x.xp.isfinite(result.hi)
    if bool(finite.all()):
        return result
    return where(finite, result, linear(x * (1 / HEADROOM)) * HEADROOM)


@primitive("sum")
@reduction
def total(x: DoubleWord) -> DoubleWord:
    # Libraries start from +0, which shows in a sum of negative zeros.
    return _without_overflow(lambda x: fold(x, operator.add, 0.0), x).map(lambda word: word + 0.0)


@primitive("mean")
@reduction
def mean(x: DoubleWord) -> DoubleWord:
    return _without_overflow(lambda x: fold(x, operator.add, 0.0) / x.shape[0], x)


@reduction
def nansum(x: DoubleWord) -> DoubleWord:
    return total(where(x.xp.isnan(x.hi), 0.0, x), 0)


@reduction
def nanmean(x: DoubleWord) -> DoubleWord:
    return nansum(x, 0) / total(DoubleWord.of(x.hi == x.hi), 0)


def average(x: DoubleWord, weights: DoubleWord, axis: Axes, keepdims: bool) -> DoubleWord:
    return total(x * weights, axis, keepdims) / total(weights, axis, keepdims)


def trace(x: DoubleWord, offset: int = 0, axis1: int = 0, axis2: int = 1) -> DoubleWord:
    return total(x.map(lambda word: word.diagonal(offset, axis1, axis2)), -1)


def _tracked_product(a: DoubleWord, b: DoubleWord) -> tuple[DoubleWord, Block, Block]:
    """Multiply significands. Return the new one, its exponent, and its relative rounding error.

    The errors of n factors add up, so long products keep them and put them back at the end
    (Graillat's compensated product). The exponents are kept apart so that nothing overflows.
    """
    value = a * b
    terms = [-value.hi, -value.lo, a.lo * b.lo]
    for pair in ((a.hi, b.hi), (a.hi, b.lo), (a.lo, b.hi)):
        terms += words.two_product(*pair)
    drift = words.total(terms)[0] / value.hi
    return *frexp(value), a.xp.where(a.xp.isfinite(drift), drift, 0.0)


def _restored(x: DoubleWord, exponent: Block, drift: Block) -> DoubleWord:
    regular = x.xp.isfinite(x.hi) & (x.hi != 0)
    return ldexp(where(regular, x + DoubleWord.of(x.hi * drift), x), exponent)


@reduction
def product(x: DoubleWord) -> DoubleWord:
    x, exponent = frexp(x)
    exponents, drifts = [exponent.sum(0)], [x.xp.zeros_like(x.hi).sum(0)]

    def multiply(a: DoubleWord, b: DoubleWord) -> DoubleWord:
        value, exponent, drift = _tracked_product(a, b)
        exponents.append(exponent.sum(0))
        drifts.append(drift.sum(0))
        return value

    value = fold(x, multiply, 1.0)
    return _restored(value, sum(exponents), sum(drifts))


@primitive("max")
@reduction
def largest(x: DoubleWord) -> DoubleWord:
    require(x.shape[0], "the extreme of no values")
    return ordering.take_along(x, ordering.argmax(x, 0), 0)[0]


@primitive("min")
def smallest(x: DoubleWord, axis: Axes = None, keepdims: bool = False) -> DoubleWord:
    return -largest(-x, axis, keepdims)


def span(x: DoubleWord, axis: Axes = None, keepdims: bool = False) -> DoubleWord:
    return largest(x, axis, keepdims) - smallest(x, axis, keepdims)


@reduction
def median(x: DoubleWord) -> DoubleWord:
    n = x.shape[0]
    require(n, "the median of no values")
    ordered = ordering.take_along(x, ordering.argsort(x, 0), 0)
    middle = mean(ordered[(n - 1) // 2 : n // 2 + 1], 0)
    return where(x.xp.isnan(ordered.hi[-1]), math.nan, middle)


@reduction
def nanmedian(x: DoubleWord) -> DoubleWord:
    require(x.shape[0], "the median of no values")
    ordered = ordering.take_along(x, ordering.argsort(x, 0), 0)  # NaN comes last
    n = (x.hi == x.hi).sum(0)[None]
    middle = [ordering.take_along(ordered, at, 0) for at in ((n - 1) // 2, n // 2)]
    return mean(concatenate(middle), 0)


@reduction
def nanvariance(x: DoubleWord, correction: float = 0, root: bool = False) -> DoubleWord:
    require(not bool(x.xp.isinf(x.hi).any()), "an infinity among missing values")
    near = x - nanmean(x, 0, True).hi
    x, exponent = _scaled(where(x.hi == x.hi, near - nanmean(near, 0, True), 0.0))
    freedom = total(DoubleWord.of(near.hi == near.hi), 0) - correction
    value = where(freedom.hi > 0, total(x * x, 0) / freedom, math.nan)
    return ldexp(double.sqrt(value), exponent) if root else ldexp(value, 2 * exponent)


@primitive("centred")
def centred(x: DoubleWord, axis: Axes) -> DoubleWord:
    """Subtract the mean twice, so that its own rounding is small beside the spread."""
    near: DoubleWord = x - mean(x, axis, True).hi
    return near - mean(near, axis, True)


def _scaled(x: DoubleWord) -> tuple[DoubleWord, Block]:
    """Bring the largest of each column near 1, so that powers of it stay in range."""
    xp = x.xp
    exponent = double.exponent_of(xp.max(abs(x.hi), axis=0) if x.shape[0] else x.hi.sum(0))
    return ldexp(x, -exponent), exponent


@reduction
def variance(x: DoubleWord, correction: float = 0, root: bool = False) -> DoubleWord:
    x, exponent = _scaled(centred(x, 0))
    freedom = ordering.clip(x.shape[0] - DoubleWord.of(correction), 0.0)
    value = total(x * x, 0) / freedom
    return ldexp(double.sqrt(value), exponent) if root else ldexp(value, 2 * exponent)


@reduction
def norm(x: DoubleWord, order: float = 2) -> DoubleWord:
    size = ordering.absolute(x)
    if math.isinf(order):
        return largest(size, 0) if order > 0 else smallest(size, 0)
    if order in (0, 1):
        return total(size if order else DoubleWord.of(x.hi != 0), 0)
    if order == 2:
        size, exponent = _scaled(size)
        return ldexp(double.sqrt(total(size * size, 0)), exponent)
    if x.shape[0] == 0:
        return total(size, 0)
    # Dividing by the dominant entry keeps the sum between 1 and n for any order.
    unit = largest(size, 0) if order > 0 else smallest(size, 0)
    value = power(total(power(size / unit, order), 0), 1 / DoubleWord.of(order)) * unit
    return where(x.xp.isfinite(unit.hi) & (unit.hi != 0), value, unit)


def _along(x: DoubleWord, axis: int, scan: Callable[[DoubleWord], DoubleWord]) -> DoubleWord:
    if x.ndim == 0 or 0 in x.shape:
        return x
    order = list(range(x.ndim))
    order[0], order[axis] = order[axis], order[0]
    return scan(x.permute(order)).permute(order)


def _scan(x: DoubleWord, combine: Combine) -> DoubleWord:
    """All prefixes in linear work and logarithmic depth (Ladner and Fischer)."""
    n = x.shape[0]
    if n == 1:
        return x
    odd = _scan(combine(x[: n - 1 : 2], x[1::2]), combine)
    even = concatenate([x[:1], combine(odd[: (n - 1) // 2], x[2::2])])
    woven = concatenate([even[: n // 2, None], odd[:, None]], 1).reshape([n - n % 2, *x.shape[1:]])
    return concatenate([woven, even[n // 2 :]])


@quiet
def accumulate(x: DoubleWord, axis: int, combine: Combine) -> DoubleWord:
    return _along(x, axis, lambda x: _scan(x, combine))


def cumulative_sum(x: DoubleWord, axis: int) -> DoubleWord:
    return _without_overflow(lambda x: accumulate(x, axis, operator.add), x)


@quiet
def cumulative_product(x: DoubleWord, axis: int) -> DoubleWord:
    """A doubling scan (Hillis and Steele)."""

    def scan(x: DoubleWord) -> DoubleWord:
        xp = x.xp
        x, exponent = frexp(x)
        drift = xp.zeros_like(x.hi)
        for step in (1 << k for k in range((x.shape[0] - 1).bit_length())):
            tail, carry, error = _tracked_product(x[step:], x[:-step])
            x = concatenate([x[:step], tail])
            exponent = xp.concat([exponent[:step], exponent[step:] + exponent[:-step] + carry])
            drift = xp.concat([drift[:step], drift[step:] + drift[:-step] + error])
        return _restored(x, exponent, drift)

    return _along(x, axis, scan)


def difference(
    x: DoubleWord, n: int, axis: int, before: object = None, after: object = None
) -> DoubleWord:
    if n == 0:
        return x
    axis = range(x.ndim)[axis]
    parts = [DoubleWord.of(part, x) for part in (before, x, after) if part is not None]
    x = concatenate([p if p.ndim else p.broadcast_to(kept_shape(x, axis)) for p in parts], axis)
    lead = (slice(None),) * axis
    for _ in range(n):
        x = x[(*lead, slice(1, None))] - x[(*lead, slice(-1))]
    return x


def _log_of_shifted_sum(x: DoubleWord, top: DoubleWord, axis: Axes) -> DoubleWord:
    """log Σ exp(x - top), with one leading 1 left out of the sum so that a small rest survives."""
    is_top = ordering.equal(x, top) & x.xp.isfinite(x.hi)
    rest = total(where(is_top, 0.0, exp_of_difference(x, top)), axis, True)
    return log1p(rest + (total(DoubleWord.of(is_top), axis, True) - 1.0))


@primitive("softmax")
def softmax(x: DoubleWord, axis: Axes) -> DoubleWord:
    if 0 in x.shape:
        return x
    weights = exp_of_difference(x, largest(x, axis, True))
    return weights / total(weights, axis, True)


def log_softmax(x: DoubleWord, axis: Axes) -> DoubleWord:
    if 0 in x.shape:
        return x
    top = largest(x, axis, True)
    return (x - top) - _log_of_shifted_sum(x, top, axis)


@primitive("logsumexp")
@reduction
def logsumexp(x: DoubleWord) -> DoubleWord:
    if x.shape[0] == 0:
        return exact(x.hi.sum(0) - math.inf)
    top = largest(x, 0)
    return where(x.xp.isinf(top.hi), top, top + _log_of_shifted_sum(x, top, 0)[0])
