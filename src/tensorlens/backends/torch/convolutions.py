"""Convolutions and their gradients, as products of unfolded patches."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tensorlens.backends.torch.signatures import aten, positions
from tensorlens.operations.operators import Reference
from tensorlens.precision import contractions, layers, reductions
from tensorlens.precision.double import DoubleWord, exact
from tensorlens.precision.errors import require
from tensorlens.precision.movement import move


def _patches(word: Tensor, kernel: Sequence[int], geometry: Sequence[Any], fill: int = 0) -> Tensor:
    """Unfold (batch, channel, *space) into (batch, channel, *output, *kernel)."""
    stride, padding, dilation = (list(s) * (len(kernel) // len(s)) for s in geometry[:3])
    word = aten.constant_pad_nd(word, [p for p in reversed(padding) for _ in range(2)], fill)
    for axis, size in enumerate(kernel):
        span = (size - 1) * dilation[axis] + 1
        word = word.unfold(2 + axis, span, stride[axis])[..., :: dilation[axis]]
    return word


def _unfolded(
    x: DoubleWord, weight: DoubleWord, geometry: Sequence[Any]
) -> tuple[DoubleWord, DoubleWord, Any]:
    """Return patches (batch, group, channel, place, tap), filters and the output's extent."""
    require(x.ndim == weight.ndim and 0 not in x.shape, "an unbatched or empty convolution")
    groups, kernel = geometry[-1], weight.shape[2:]
    patches = move(lambda word: _patches(word, kernel, geometry), [0], [x], {})
    extent = patches.shape[2 : x.ndim]
    patches = patches.reshape([x.shape[0], groups, -1, math.prod(extent), math.prod(kernel)])
    return patches, weight.reshape([groups, -1, weight.shape[1], math.prod(kernel)]), extent


def convolution(
    _: Reference, x: DoubleWord, weight: DoubleWord, bias: DoubleWord | None, *geometry: Any
) -> DoubleWord:
    """`geometry` is stride, padding, dilation, transposed, output_padding and groups."""
    if geometry[3]:  # the gradient of the plain one
        shapes = (torch.empty(each.shape, device="meta") for each in (x, weight))
        like = exact(x.hi.new_zeros(aten.convolution(*shapes, None, *geometry).shape))
        out = _spread_back(x, like, weight, _untransposed(geometry))
    else:
        patches, filters, extent = _unfolded(x, weight, geometry)
        out = contractions.einsum("ngcpt,goct->ngop", [patches, filters])
        out = out.reshape([x.shape[0], -1, *extent])
    return out if bias is None else out + bias.reshape([-1] + [1] * (x.ndim - 2))


def _untransposed(geometry: Sequence[Any]) -> list[Any]:
    return [*geometry[:3], False, *geometry[4:]]


def _filled_up(x: DoubleWord, extent: Sequence[int]) -> DoubleWord:
    """Output padding can make room for more patches than a transposed convolution has inputs."""
    widths = [y for n, has in zip(extent, x.shape[2:], strict=True) for y in (n - has, 0)]
    found: DoubleWord = move(aten.constant_pad_nd, [0], [x, widths[::-1]], {})
    return found


def _spread_back(
    grad: DoubleWord, x: DoubleWord, weight: DoubleWord, geometry: Sequence[Any]
) -> DoubleWord:
    """Return the gradient of a convolution's input, of which only the shape is read."""
    patches, filters, extent = _unfolded(exact(torch.zeros_like(x.hi)), weight, geometry)
    grad = _filled_up(grad, extent)
    size = x.hi.numel()  # one more position collects what falls on the padding
    at = _patches(positions(x), weight.shape[2:], geometry, size).reshape(patches.shape)
    grad = grad.reshape([x.shape[0], *filters.shape[:2], -1])
    spread = contractions.einsum("ngop,goct->ngcpt", [grad, filters])
    return layers.add_at(exact(x.hi.new_zeros(size + 1)), at, spread)[:-1].reshape(x.shape)


def convolution_backward(
    reference: Reference, grad: DoubleWord, x: DoubleWord, weight: DoubleWord, *rest: Any
) -> Any:
    _bias_shape, *geometry, wanted = rest
    is_transposed, geometry = geometry[3], _untransposed(geometry)

    def to_input() -> DoubleWord:
        if not is_transposed:
            return _spread_back(grad, x, weight, geometry)
        found = convolution(reference, grad, weight, None, *geometry)
        return found[tuple(map(slice, x.shape))]

    def to_weight() -> DoubleWord:
        unfolded, other = (grad, x) if is_transposed else (x, grad)
        patches, filters, extent = _unfolded(unfolded, weight, geometry)
        other = _filled_up(other, extent).reshape([x.shape[0], *filters.shape[:2], -1])
        return contractions.einsum("ngop,ngcpt->goct", [other, patches]).reshape(weight.shape)

    parts: tuple[Callable[[], DoubleWord], ...] = (
        to_input,
        to_weight,
        lambda: reductions.total(grad, (0, *range(2, grad.ndim))),
    )
    return tuple(part() if needed else None for part, needed in zip(parts, wanted, strict=True))
