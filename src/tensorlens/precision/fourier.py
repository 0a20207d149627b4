"""Discrete Fourier transforms, by arb. An error is relative to the length of the whole vector."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from flint import acb, ctx

from tensorlens.precision.constants import root
from tensorlens.precision.double import DoubleWord, concatenate
from tensorlens.precision.errors import limit, require
from tensorlens.precision.evaluation import PRECISIONS, balls_of, words_of
from tensorlens.precision.host import on_host

MOST_TRANSFORMED = 1 << 18  # elements, which take a few seconds for each axis


def resized(x: DoubleWord, length: int, axis: int) -> DoubleWord:
    """Cut an axis short, or fill it up with zeros."""
    widths = [(0, 0)] * x.ndim
    widths[axis] = (0, max(length - x.shape[axis], 0))
    return x.map(lambda word: np.pad(word, widths).take(range(length), axis))


def _along(x: DoubleWord, axis: int, inverse: bool) -> DoubleWord:
    limit(math.prod(x.shape) <= MOST_TRANSFORMED, f"{MOST_TRANSFORMED:,} elements")
    rows, n = x.map(lambda word: word.swapaxes(axis, -1)), x.shape[axis]
    with ctx.workprec(PRECISIONS[0]):
        terms = balls_of(rows.conj() if inverse else rows)
        found = [z for start in range(0, len(terms), n) for z in acb.dft(terms[start : start + n])]
        result = words_of(found, is_complex=True).reshape(rows.shape)
    return (result.conj() if inverse else result).map(lambda word: word.swapaxes(axis, -1))


@on_host
def transform(
    x: DoubleWord,
    axes: Sequence[int],
    inverse: bool,
    scaling: int,
    length: int | None = None,
    half: bool = False,
) -> DoubleWord:
    """Divide by the root of the count `scaling` times. `length` is that of the last of `axes`.

    With `half`, the signal is real, and its spectrum has only the first half of that axis.
    """
    require(axes and 0 not in x.shape and np.isfinite(x.hi).all(), "an empty or non-finite signal")
    *others, last = axes
    length = length or x.shape[last]
    for axis in others:
        x = _along(x, axis, inverse)
    if half and inverse:
        x = resized(x, length // 2 + 1, last)
        mirrored = x.map(lambda word: word.take(range((length - 1) // 2, 0, -1), last))
        x = _along(concatenate([x, mirrored.conj()], last), last, inverse).real
    else:
        x = _along(resized(x, length, last), last, inverse)
    count = math.prod(x.shape[axis] for axis in axes)
    x = resized(x, length // 2 + 1, last) if half and not inverse else x
    return x / (root(count) if scaling == 1 else count) if scaling else x
