"""Pooling. A mean over windows is an exact sum, by torch's kernel or a mask, and one division."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tensorlens.core.faults import attempt
from tensorlens.operations.operators import Reference
from tensorlens.precision.double import DoubleWord, exact
from tensorlens.precision.matmul import matmul
from tensorlens.precision.probing import added, high_words, picked

aten = torch.ops.aten
# What follows the kernel's size: stride, padding, ceil_mode, count_include_pad, divisor_override.
_DEFAULTS: tuple[object, ...] = ([], 0, False, True, None)


def _sums_and_counts(name: str, x: DoubleWord, geometry: Sequence[Any]) -> tuple[list[Any], Tensor]:
    """Return the geometry with which the kernel only adds, and what it otherwise divides by."""
    whole = [*geometry, *_DEFAULTS[len(geometry) - 1 :]]
    forward, ones = getattr(aten, name.removesuffix("_backward")), torch.ones_like(x.hi)
    adding = [*whole[:-1], 1]
    return adding, (attempt(forward, ones, *adding) / forward(ones, *whole)).nan_to_num(1).round()


def average(reference: Reference, x: DoubleWord, *geometry: Any) -> Any:
    adding, counts = _sums_and_counts(reference.operator.name, x, geometry)
    return added(lambda word: reference.func(word, *adding), x) / counts


def average_backward(reference: Reference, grad: DoubleWord, x: DoubleWord, *geometry: Any) -> Any:
    adding, counts = _sums_and_counts(reference.operator.name, x, geometry)
    return added(lambda word: reference.func(word, x.hi, *adding), grad / counts)


def fractional(reference: Reference, x: DoubleWord, *rest: Any) -> Any:
    """The last operand holds the draws that place the windows."""
    return picked(lambda word: reference.func(word, *high_words(rest)), [x], {})


def _shares(x: DoubleWord, length: int, count: int) -> DoubleWord:
    """Return each element's share in each of `count` windows that cover an axis."""
    at, windows = (torch.arange(n, device=x.hi.device) for n in (length, count))
    first, last, at = windows * length // count, -(-(windows + 1) * length // count), at[:, None]
    return exact(((first <= at) & (at < last)).double()) / DoubleWord.of(last - first)


def _along_last(x: DoubleWord, matrices: Sequence[DoubleWord]) -> DoubleWord:
    for matrix in reversed(matrices):
        x = matmul(x, matrix).map(lambda word: torch.as_tensor(word).movedim(-1, -len(matrices)))
    return x


def adaptive(_: Reference, x: DoubleWord, size: Sequence[int]) -> DoubleWord:
    pairs = zip(x.shape[-len(size) :], size, strict=True)
    return _along_last(x, [_shares(x, *pair) for pair in pairs])


def adaptive_backward(reference: Reference, grad: DoubleWord, x: DoubleWord) -> DoubleWord:
    axes = 3 if "3d" in reference.operator.name else 2
    pairs = zip(x.shape[-axes:], grad.shape[-axes:], strict=True)
    return _along_last(grad, [_shares(x, *pair).permute([1, 0]) for pair in pairs])
