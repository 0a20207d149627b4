"""Running an operator in float64. Common ones that keep a float32 constant are spelled out."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mxnet import nd
from mxnet.ndarray import NDArray

from tensorlens.arrays import Block
from tensorlens.backends.mxnet.kernels import parsed
from tensorlens.backends.mxnet.private import detached
from tensorlens.core.faults import attempt
from tensorlens.operations.entry import UNKNOWN, Rule
from tensorlens.operations.operators import Operator

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554804934193349852946, 1.6732632423543772848170429916717


def is_trusted(operator: Operator, options: dict[str, object]) -> bool:
    has_substitute = str(options.get("act_type", operator.name)) in _SUBSTITUTES
    return has_substitute or operator.operation is not UNKNOWN


def run(name: str, func: Rule, args: Sequence[Block], options: dict[str, object]) -> NDArray:
    if substitute := _SUBSTITUTES.get(str(options.get("act_type", name))):
        arrays = [detached(each.handle) for each in args]
        return attempt(substitute, *arrays, **{key: parsed(x) for key, x in options.items()})
    return attempt(func, *args, **options)


def _leaky(x: NDArray, slope: float = 0.25, **_: object) -> NDArray:
    return nd.where(x > 0, x, x * slope)


def _elu(x: NDArray, slope: float = 0.25, **_: object) -> NDArray:
    return nd.where(x > 0, x, nd.expm1(x) * slope)


def _prelu(x: NDArray, gamma: NDArray, **_: object) -> NDArray:
    slope = gamma.reshape([1, -1] + [1] * (x.ndim - 2)) if x.ndim > 1 == gamma.ndim else gamma
    return nd.where(x > 0, x, x * slope)


def _l2_normalised(x: NDArray, eps: float = 1e-10, mode: str = "instance") -> NDArray:
    axes = {"instance": range(1, x.ndim), "channel": [1], "spatial": range(2, x.ndim)}[mode]
    return x / ((x * x).sum(tuple(axes), keepdims=True) + eps).sqrt()


def _clip(x: NDArray, a_min: float, a_max: float) -> NDArray:
    return nd.where(x < a_min, _full(x, a_min), nd.where(x > a_max, _full(x, a_max), x))


def _full(like: NDArray, value: float) -> NDArray:
    return nd.zeros_like(like) + float(value)


def _normalised(x: NDArray, axes: tuple[int, ...], eps: float) -> NDArray:
    centred = x - x.mean(axes, keepdims=True)
    return centred / ((centred * centred).mean(axes, keepdims=True) + eps).sqrt()


def _scaled(x: NDArray, gamma: NDArray, beta: NDArray, axis: int) -> NDArray:
    shape = [-1 if each == axis % x.ndim else 1 for each in range(x.ndim)]
    return x * gamma.reshape(shape) + beta.reshape(shape)


def _layer_norm(
    x: NDArray, gamma: NDArray, beta: NDArray, axis: int = -1, eps: float = 1e-5, **_: object
) -> NDArray:
    return _scaled(_normalised(x, (axis % x.ndim,), eps), gamma, beta, axis)


def _instance_norm(x: NDArray, gamma: NDArray, beta: NDArray, eps: float = 1e-3) -> NDArray:
    return _scaled(_normalised(x, tuple(range(2, x.ndim)), eps), gamma, beta, 1)


def _group_norm(
    x: NDArray, gamma: NDArray, beta: NDArray, num_groups: int = 1, eps: float = 1e-5, **_: object
) -> NDArray:
    """MXNet 1.9 has one gamma and one beta for each group, not for each channel."""
    groups = _normalised(x.reshape(x.shape[0], num_groups, -1), (2,), eps)
    return _scaled(groups, gamma, beta, 1).reshape(x.shape)


_SUBSTITUTES: dict[str, Rule] = {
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
