"""How each of JAX's primitives calls its operation's reference in double words."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from tensorlens.backends.jax.kernels import Kernel, equation_of
from tensorlens.operations.entry import Rule
from tensorlens.operations.operators import Reference
from tensorlens.precision import contractions, exponential, ordering, reductions
from tensorlens.precision.double import DoubleWord, exact, lift
from tensorlens.precision.errors import require
from tensorlens.precision.layers import transposed
from tensorlens.precision.movement import move
from tensorlens.precision.probing import added, high_words, picked

_MOST_PRODUCTS = 1 << 24  # of a convolution's patches, which are all held at once


def _params(reference: Reference) -> dict[str, Any]:
    assert isinstance(reference.func, Kernel)
    return reference.func.params


def over_axes(reference: Reference, x: object) -> Any:
    x, axes = DoubleWord.of(x), tuple(_params(reference)["axes"])
    return reference(x, axes) if axes else x


def position(reference: Reference, x: object) -> Any:
    (axis,) = _params(reference)["axes"]
    return reference(DoubleWord.of(x), axis).squeeze(axis)


def running(reference: Reference, x: DoubleWord, rule: Rule | None = None) -> Any:
    params = _params(reference)
    order = (*[slice(None)] * params["axis"], slice(None, None, -1 if params["reverse"] else 1))
    return (rule or reference)(x[order], params["axis"])[order]


def running_logsumexp(reference: Reference, x: DoubleWord) -> Any:
    require(type(x) is DoubleWord, "a running logsumexp of balls")
    return running(reference, x, partial(reductions.accumulate, combine=exponential.logaddexp))


def integer_power(reference: Reference, x: object) -> Any:
    return reference(DoubleWord.of(x), _params(reference)["y"])


def nearest(reference: Reference, x: object) -> Any:
    x = DoubleWord.of(x)
    if _params(reference)["rounding_method"].name == "TO_NEAREST_EVEN":
        return reference(x)
    return ordering.copysign(ordering.floor(ordering.absolute(x) + 0.5), x)


def cast(reference: Reference, x: object) -> Any:
    """Only Python's numbers come here: an array's twin is handed on."""
    return DoubleWord.of(x)


def counts(reference: Reference) -> DoubleWord:
    return exact(reference.func())


def select(reference: Reference, which: object, *cases: object) -> Any:
    found = cases[0]
    for at, case in enumerate(cases[1:], 1):
        found = reference(np.asarray(which) == at, case, found)
    return found


def clamp(reference: Reference, low: object, x: object, high: object) -> Any:
    return reference(x, low, high)


def gather(reference: Reference, x: DoubleWord, indices: object) -> Any:
    is_inside = np.all(reference.func(np.full(x.shape, math.pi), indices) == math.pi)
    require(is_inside, "a gather that fills in for indices out of bounds")
    return reference(x, indices)


def by_order(reference: Reference, *args: object) -> Any:
    require(all(type(x) is DoubleWord for x in args if isinstance(x, DoubleWord)), "balls")
    return picked(reference.func, args, {})


def sort(reference: Reference, keys: object, *others: Any) -> Any:
    params = _params(reference)
    require(params["num_keys"] == 1, "a sort by several keys")
    axis = params["dimension"]
    order = reference(DoubleWord.of(keys), axis)
    return [
        ordering.take_along(x, order, axis)
        if isinstance(x, DoubleWord)
        else np.take_along_axis(x, order, axis)
        for x in (keys, *others)
    ]


def scatter_add(reference: Reference, x: DoubleWord, indices: object, updates: object) -> Any:
    zeros = np.zeros(x.shape)
    require(type(updates := DoubleWord.of(updates)) is DoubleWord, "a scatter of balls")
    return x + added(lambda word: reference.func(zeros, indices, word), DoubleWord.of(updates))


def dot(reference: Reference, *operands: object) -> Any:
    a, b = lift(*operands)
    return reference(equation_of(_params(reference), a.ndim, b.ndim), [a, b])


def convolution(reference: Reference, *operands: object) -> DoubleWord:
    """The kernel itself says which element meets which tap, given positions and unit filters."""
    params, (x, filters) = _params(reference), lift(*operands)
    _, by_filter, by_result = params["dimension_numbers"]
    require(params["batch_group_count"] == 1, "a convolution with groups in its batch")
    groups, filters = params["feature_group_count"], filters.permute(by_filter)
    taps = math.prod(filters.shape[1:])
    require(math.prod(x.shape) * taps <= _MOST_PRODUCTS, "so large a convolution")
    units = np.tile(np.eye(taps), (groups, 1)).reshape(-1, *filters.shape[1:])
    numbers = np.arange(1.0, math.prod(x.shape) + 1).reshape(x.shape)
    met = reference.func(numbers, units.transpose(np.argsort(by_filter))).transpose(by_result)
    at = np.rint(met).astype(int).reshape(len(met), groups, taps, -1)
    patches = move(lambda word: np.append(0.0, word)[at], [0], [x], {})
    found = contractions.einsum("ngtp,got->ngop", [patches, filters.reshape([groups, -1, taps])])
    return found.reshape([len(met), -1, *met.shape[2:]]).permute(np.argsort(by_result).tolist())


def fourier(reference: Reference, x: DoubleWord) -> Any:
    params = _params(reference)
    lengths, kind = params["fft_lengths"], params["fft_type"].name
    axes, inverse = list(range(x.ndim - len(lengths), x.ndim)), kind.startswith("I")
    return reference(x, axes, inverse, 2 * inverse, lengths[-1], "R" in kind)


def lu(reference: Reference, a: DoubleWord) -> Any:
    _, pivots, order = reference.func(high_words(a))
    return [reference(a, pivots + 1), pivots, order]


def triangular_solve(reference: Reference, a: DoubleWord, b: DoubleWord) -> Any:
    params = _params(reference)
    a = a.conj() if params["conjugate_a"] else a
    is_turned, is_left = params["transpose_a"] == params["left_side"], params["left_side"]
    a, b = transposed(a) if is_turned else a, b if is_left else transposed(b)
    x = reference(a, b, params["lower"] == is_turned, params["unit_diagonal"])
    return x if is_left else transposed(x)


def eig(reference: Reference, a: DoubleWord) -> Any:
    require(not _params(reference)["compute_left_eigenvectors"], "left eigenvectors")
    return reference(a)


def qr(reference: Reference, a: DoubleWord) -> Any:
    require(not _params(reference).get("pivoting"), "QR with pivots")
    return reference(a, _params(reference)["full_matrices"])


def eigh(reference: Reference, a: DoubleWord) -> Any:
    require(_params(reference)["subset_by_index"] is None, "some of the eigenvalues")
    return reference(a, not _params(reference)["lower"])


def svd(reference: Reference, a: DoubleWord) -> Any:
    params = _params(reference)
    require(params["subset_by_index"] is None, "some of the singular values")
    return reference(a, params["full_matrices"]) if params["compute_uv"] else reference(a)[1]
