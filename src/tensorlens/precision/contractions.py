"""einsum, tensordot and their kin, all through the reference matmul."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from operator import methodcaller
from typing import TypeAlias

import numpy as np

from tensorlens.precision.double import DoubleWord
from tensorlens.precision.matmul import matmul
from tensorlens.precision.reductions import total

Term: TypeAlias = tuple[DoubleWord, list[Hashable]]


def tensordot(
    a: DoubleWord, b: DoubleWord, a_axes: Sequence[int], b_axes: Sequence[int]
) -> DoubleWord:
    a_labels: list[Hashable] = [("a", i) for i in range(a.ndim)]
    b_labels: list[Hashable] = [("b", j) for j in range(b.ndim)]
    for i, j in zip(a_axes, b_axes, strict=True):
        b_labels[j] = a_labels[i]
    kept = [label for label in a_labels + b_labels if (label in a_labels) != (label in b_labels)]
    return _contract((a, a_labels), (b, b_labels), kept)[0]


def dot(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    return tensordot(a, b, [-1], [max(b.ndim - 2, 0)]) if a.ndim and b.ndim else a * b


def inner(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    return tensordot(a, b, [-1], [-1]) if a.ndim and b.ndim else a * b


def vdot(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    return matmul(a.conj().reshape([-1]), b.reshape([-1]))


def outer(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    return a.reshape([-1, 1]) * b.reshape([1, -1])


def einsum(equation: str, operands: Sequence[DoubleWord]) -> DoubleWord:
    """Contract the operands in pairs, from the left."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    named = zip(operands, inputs.split(","), strict=True)
    terms = [(x, _labels(term, x.ndim)) for x, term in named]
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    unnamed = max(sum(isinstance(label, int) for label in labels) for _, labels in terms)
    wanted = _labels(output, len(output.replace("...", "")) + unnamed)
    result, *others = (_diagonals(*term) for term in terms)
    for position, other in enumerate(others, start=1):
        later = [label for _, labels in others[position:] for label in labels]
        result = _contract(result, other, wanted + later)
    x, labels = _summed(result, wanted)
    return x.permute([labels.index(label) for label in wanted])


def _labels(term: str, ndim: int) -> list[Hashable]:
    """Axes under an ellipsis are numbered from the right, as they broadcast."""
    before, ellipsis, after = term.partition("...")
    unnamed = ndim - len(before) - len(after) if ellipsis else 0
    return [*before, *range(-unnamed, 0), *after]


def _diagonals(x: DoubleWord, labels: list[Hashable]) -> Term:
    for i, label in enumerate(labels):
        if label in labels[i + 1 :]:
            j = labels.index(label, i + 1)
            rest = [other for k, other in enumerate(labels) if k not in (i, j)]
            diagonal = x.map(methodcaller("diagonal", 0, i, j))
            return _diagonals(diagonal, [*rest, label])
    return x, labels


def _summed(term: Term, kept: list[Hashable]) -> Term:
    x, labels = term
    axes = [i for i, label in enumerate(labels) if label not in kept]
    return total(x, axes) if axes else x, [label for label in labels if label in kept]


def _contract(left: Term, right: Term, kept: list[Hashable]) -> Term:
    a, a_labels = _summed(left, kept + right[1])
    b, b_labels = _summed(right, kept + left[1])
    sizes: dict[Hashable, int] = {}
    for label, size in zip(a_labels + b_labels, a.shape + b.shape, strict=True):
        sizes[label] = np.broadcast_shapes((sizes.get(label, 1),), (size,))[0]
    batch = [label for label in a_labels if label in b_labels and label in kept]
    inner = [label for label in a_labels if label in b_labels and label not in kept]
    rows = [label for label in a_labels if label not in b_labels]
    columns = [label for label in b_labels if label not in a_labels]

    def grouped(x: DoubleWord, labels: list[Hashable], *groups: list[Hashable]) -> DoubleWord:
        x = x.broadcast_to([sizes[label] for label in labels])
        x = x.permute([labels.index(label) for group in groups for label in group])
        return x.reshape([math.prod(sizes[label] for label in group) for group in groups])

    a, b = grouped(a, a_labels, batch, rows, inner), grouped(b, b_labels, batch, inner, columns)
    labels = batch + rows + columns
    return matmul(a, b).reshape([sizes[label] for label in labels]), labels
