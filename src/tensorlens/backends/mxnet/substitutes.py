"""Run an operator in float64. Many of MXNet's keep a constant in float32 even then.

The common ones among those are spelled out in other operators. A special one runs only if it is
known to keep all its digits, since a reference that is wrong from the eighth is worse than none.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from mxnet import nd

from tensorlens.backends.mxnet.chunks import detached
from tensorlens.backends.mxnet.kernels import parsed
from tensorlens.operations.kinds import Kind, kind_of

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554804934193349852946, 1.6732632423543772848170429916717

_SOUND = frozenset(
    "sin cos tan arcsin arccos arctan arctan2 arctan2_scalar rarctan2_scalar sinh cosh tanh "
    "arcsinh arccosh arctanh expm1 rcbrt hypot mod erf erfinv gamma gammaln softsign smooth_l1 "
    "Activation log_softmax softmin SoftmaxOutput softmax_cross_entropy Pooling UpSampling RNN "
    "AdaptiveAvgPooling2D SequenceMask SequenceLast SequenceReverse argmax argmin argsort arange "
    "arange_like linspace where_lscalar where_rscalar solve inv logical_not broadcast_logical_and "
    "broadcast_logical_or depth_to_space space_to_depth batch_take".split()
)


def is_trusted(name: str, options: dict[str, Any]) -> bool:
    is_known = name in _SOUND or kind_of(name) is not Kind.OTHER
    return is_known or str(options.get("act_type", name)) in _SUBSTITUTES


def run(name: str, func: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    if substitute := _SUBSTITUTES.get(str(options.get("act_type", name))):
        arrays = [detached(each.handle) for each in args]
        return substitute(*arrays, **{key: parsed(value) for key, value in options.items()})
    return func(*args, **options)


def _leaky(x: Any, slope: float = 0.25, **_: Any) -> Any:
    return nd.where(x > 0, x, x * slope)


def _elu(x: Any, slope: float = 0.25, **_: Any) -> Any:
    return nd.where(x > 0, x, nd.expm1(x) * slope)


def _prelu(x: Any, gamma: Any, **_: Any) -> Any:
    slope = gamma.reshape([1, -1] + [1] * (x.ndim - 2)) if x.ndim > 1 == gamma.ndim else gamma
    return nd.where(x > 0, x, x * slope)


def _l2_normalised(x: Any, eps: float = 1e-10, mode: str = "instance") -> Any:
    axes = {"instance": range(1, x.ndim), "channel": [1], "spatial": range(2, x.ndim)}[mode]
    return x / ((x * x).sum(tuple(axes), keepdims=True) + eps).sqrt()


def _clip(x: Any, a_min: float, a_max: float) -> Any:
    return nd.where(x < a_min, _full(x, a_min), nd.where(x > a_max, _full(x, a_max), x))


def _full(like: Any, value: float) -> Any:
    return nd.zeros_like(like) + float(value)


def _normalised(x: Any, axes: tuple[int, ...], eps: float) -> Any:
    centred = x - x.mean(axes, keepdims=True)
    return centred / ((centred * centred).mean(axes, keepdims=True) + eps).sqrt()


def _scaled(x: Any, gamma: Any, beta: Any, axis: int) -> Any:
    shape = [-1 if each == axis % x.ndim else 1 for each in range(x.ndim)]
    return x * gamma.reshape(shape) + beta.reshape(shape)


def _layer_norm(x: Any, gamma: Any, beta: Any, axis: int = -1, eps: float = 1e-5, **_: Any) -> Any:
    return _scaled(_normalised(x, (axis % x.ndim,), eps), gamma, beta, axis)


def _instance_norm(x: Any, gamma: Any, beta: Any, eps: float = 1e-3) -> Any:
    return _scaled(_normalised(x, tuple(range(2, x.ndim)), eps), gamma, beta, 1)


def _group_norm(
    x: Any, gamma: Any, beta: Any, num_groups: int = 1, eps: float = 1e-5, **_: Any
) -> Any:
    """MXNet 1.9 has one gamma and one beta for each group, not for each channel."""
    groups = _normalised(x.reshape(x.shape[0], num_groups, -1), (2,), eps)
    return _scaled(groups, gamma, beta, 1).reshape(x.shape)


_SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "leaky": _leaky,
    "LeakyReLU": _leaky,
    "elu": _elu,
    "prelu": _prelu,
    "L2Normalization": _l2_normalised,
    "selu": lambda x, **_: _elu(x, _SELU_ALPHA) * _SELU_SCALE,
    "gelu": lambda x, **_: x * (nd.erf(x / math.sqrt(2)) + 1) / 2,
    "softrelu": lambda x, **_: nd.relu(x) + nd.log1p(nd.exp(-abs(x))),
    "hard_sigmoid": lambda x, alpha=0.2, beta=0.5: _clip(x * alpha + beta, 0, 1),
    "clip": _clip,
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "div_sqrt_dim": lambda x: x / math.sqrt(x.shape[-1]),
    "LayerNorm": _layer_norm,
    "InstanceNorm": _instance_norm,
    "GroupNorm": _group_norm,
}
