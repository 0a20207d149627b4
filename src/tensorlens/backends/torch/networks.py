"""References for torch's losses, attention and convolution, in aten's signatures."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from tensorlens.backends.torch.signatures import aten, positions
from tensorlens.operations.operators import Reference
from tensorlens.precision import (
    contractions,
    layers,
    reductions,
)
from tensorlens.precision.double import DoubleWord, exact, where
from tensorlens.precision.errors import require
from tensorlens.precision.matmul import matmul


def mse_loss(_: Reference, x: DoubleWord, target: DoubleWord, reduction: int = 1) -> DoubleWord:
    error = x - target
    squares = error * error
    return (reductions.mean, reductions.total)[reduction - 1](squares) if reduction else squares


def mse_loss_backward(
    _: Reference, grad: DoubleWord, x: DoubleWord, target: DoubleWord, reduction: int
) -> DoubleWord:
    return (x - target) * grad * 2.0 / (x.hi.numel() if reduction == 1 else 1)


def attention(_: Reference, q: DoubleWord, k: DoubleWord, v: DoubleWord, **options: Any) -> Any:
    return matmul(layers.safe_softmax(_scores(q, k, **options), -1), v)


def _scores(q: DoubleWord, k: DoubleWord, dropout_p: float = 0.0, **options: Any) -> DoubleWord:
    require(dropout_p == 0, "attention with dropout")
    require(q.shape[:-2] == k.shape[:-2], "attention that shares keys between heads")
    return layers.attention_scores(q, k, **options)


def flash_attention(
    _: Reference, q: DoubleWord, k: DoubleWord, v: DoubleWord, **options: Any
) -> tuple[DoubleWord, DoubleWord]:
    scores = _scores(q, k, **options)
    log_sum = reductions.logsumexp(scores, -1)
    return matmul(layers.safe_softmax(scores, -1), v), where(log_sum.hi == -math.inf, 0.0, log_sum)


def flash_attention_backward(
    _: Reference, grad: DoubleWord, q: DoubleWord, k: DoubleWord, v: DoubleWord, **options: Any
) -> tuple[DoubleWord, DoubleWord, DoubleWord]:
    return layers.attention_backward(grad, q, k, v, _scores(q, k, **options), options["scale"])


def _patches(word: Tensor, kernel: Sequence[int], geometry: Sequence[Any], fill: int = 0) -> Tensor:
    """Unfold (batch, channel, *space) into (batch, channel, *output, *kernel)."""
    *steps, transposed = geometry[:4]
    require(not transposed, "transposed convolution")
    stride, padding, dilation = (list(s) * (len(kernel) // len(s)) for s in steps)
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
    patches = x.map(lambda word: _patches(word, kernel, geometry))
    extent = patches.shape[2 : x.ndim]
    patches = patches.reshape([x.shape[0], groups, -1, math.prod(extent), math.prod(kernel)])
    return patches, weight.reshape([groups, -1, weight.shape[1], math.prod(kernel)]), extent


def convolution(
    _: Reference, x: DoubleWord, weight: DoubleWord, bias: DoubleWord | None, *geometry: Any
) -> DoubleWord:
    """`geometry` is stride, padding, dilation, transposed, output_padding and groups."""
    patches, filters, extent = _unfolded(x, weight, geometry)
    out = contractions.einsum("ngcpt,goct->ngop", [patches, filters])
    out = out.reshape([x.shape[0], -1, *extent])
    return out if bias is None else out + bias.reshape([-1] + [1] * len(extent))


def convolution_backward(
    _: Reference, grad: DoubleWord, x: DoubleWord, weight: DoubleWord, *rest: Any
) -> Any:
    _bias_shape, *geometry, wanted = rest
    patches, filters, _extent = _unfolded(x, weight, geometry)
    grad = grad.reshape([x.shape[0], *filters.shape[:2], -1])

    def to_input() -> DoubleWord:
        size = x.hi.numel()  # one more position collects what falls on the padding
        at = _patches(positions(x), weight.shape[2:], geometry, size).reshape(patches.shape)
        spread = contractions.einsum("ngop,goct->ngcpt", [grad, filters])
        return layers.add_at(exact(x.hi.new_zeros(size + 1)), at, spread)[:-1].reshape(x.shape)

    parts: tuple[Callable[[], DoubleWord], ...] = (
        to_input,
        lambda: contractions.einsum("ngop,ngcpt->goct", [grad, patches]).reshape(weight.shape),
        lambda: reductions.total(grad, (0, 3)).reshape([-1]),
    )
    return tuple(part() if needed else None for part, needed in zip(parts, wanted, strict=True))
