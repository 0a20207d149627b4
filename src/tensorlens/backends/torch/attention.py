"""The fused attention kernels of CUDA and MPS, which have no float64 form, in plain operators."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from tensorlens.core.faults import Unsupported


def _shared(x: Tensor, query: Tensor) -> Tensor:
    """Repeat the keys or values that a group of heads has in common."""
    if x.ndim < 3 or x.shape[-3] in (1, query.shape[-3]):
        return x
    return x.repeat_interleave(query.shape[-3] // x.shape[-3], -3)


def _unshared(gradient: Tensor, like: Tensor) -> Tensor:
    return gradient.unflatten(-3, (like.shape[-3], -1)).sum(-3)


def _scale(query: Tensor, scale: float | None) -> float:
    return 1 / math.sqrt(query.shape[-1]) if scale is None else scale


def _scores(
    query: Tensor,
    key: Tensor,
    *,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    attn_bias: Tensor | None = None,
    ends_meet: bool = False,
) -> Tensor:
    """With `ends_meet`, as in flash attention, the causal diagonal runs through the last corner."""
    if dropout_p:
        raise Unsupported("its dropout mask stays inside the kernel")
    if query.is_nested:
        raise Unsupported("attention over nested tensors")
    scores = query @ _shared(key, query).mT * _scale(query, scale)
    if is_causal:
        rows, columns = (torch.arange(n, device=scores.device) for n in scores.shape[-2:])
        lead = len(columns) - len(rows) if ends_meet else 0
        scores = scores.masked_fill(columns > rows[:, None] + lead, -math.inf)
    if attn_bias is None:
        return scores
    is_mask = attn_bias.dtype == torch.bool
    return scores.masked_fill(~attn_bias, -math.inf) if is_mask else scores + attn_bias


def _is_masked(scores: Tensor) -> Tensor:
    return (scores == -math.inf).all(-1, keepdim=True)


def _weights(scores: Tensor) -> Tensor:
    return scores.softmax(-1).masked_fill(_is_masked(scores), 0.0)


def _output(scores: Tensor, query: Tensor, value: Tensor, real: Tensor) -> Tensor:
    """For a row that is masked throughout, some kernels give zeros and others NaN."""
    output = _weights(scores) @ _shared(value, query)
    return output.masked_fill(_is_masked(scores) & real.isnan().to(output.device), math.nan)


def _log_sums(scores: Tensor, real: Tensor | None) -> Tensor | None:
    """Each kernel has its own padding, and its own value for a row that is masked throughout."""
    if real is None or not real.numel() or torch.version.hip:  # ROCm's may be to base 2
        return None
    padded = real.to(scores.device).double().reshape(*scores.shape[:-2], -1)
    used, padding = padded[..., : scores.shape[-2]], padded[..., scores.shape[-2] :]
    found = torch.where(_is_masked(scores)[..., 0], used, scores.logsumexp(-1))
    return torch.cat([found, padding], -1).reshape(real.shape)


def forward(result: Any, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Any:
    scores = _scores(query, key, **options)
    found = _output(scores, query, value, result[0]), _log_sums(scores, result[1])
    return *found, *[None] * (len(result) - len(found))


def on_mps(
    result: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    **options: Any,
) -> Any:
    """Its second result, the weights, is left unwritten by the fast paths."""
    scores = _scores(query, key, attn_bias=attn_mask, **options)
    return _output(scores, query, value, result[0]), None


def backward(grad_out: Tensor, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Any:
    return _gradients(grad_out, query, key, value, **options)[:3]


def efficient_backward(grad_out_: Tensor, grad_input_mask: list[bool], **named: Any) -> Any:
    *found, d_scores = _gradients(grad_out_, **named)
    bias = named["attn_bias"]
    is_wanted = bias is not None and grad_input_mask[3]
    return *found, d_scores.sum_to_size(bias.shape) if is_wanted else None


def _gradients(grad: Tensor, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Any:
    weights, scale = _weights(_scores(query, key, **options)), _scale(query, options["scale"])
    d_weights = grad @ _shared(value, query).mT
    d_scores = weights * (d_weights - (d_weights * weights).sum(-1, keepdim=True))
    d_query, d_key = d_scores @ _shared(key, query) * scale, d_scores.mT @ query * scale
    return d_query, _unshared(d_key, key), _unshared(weights.mT @ grad, value), d_scores
