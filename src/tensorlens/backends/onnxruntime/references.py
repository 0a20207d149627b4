"""One node as a function of float64 arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from tensorlens.backends.onnxruntime.operators import OPERATORS
from tensorlens.core.faults import Unsupported

_OPSET_WITH_ONE_SOFTMAX_AXIS = 13
_EPSILON = float(np.float32(1e-5))  # the default, as a graph stores it
_erfc = np.vectorize(math.erfc, [float])


def _gelu(x: np.ndarray, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return x / (1 + np.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x * _erfc(-x / math.sqrt(2)) / 2


def _log_softmax(x: np.ndarray, axis: int | tuple[int, ...] = -1) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _rms_norm(x: Any, scale: Any, axis: int = -1, epsilon: float = _EPSILON, **_: Any) -> Any:
    axes = tuple(range(x.ndim))[axis:]
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + epsilon) * scale


def _layer_norm(x: Any, scale: Any, bias: Any = None, axis: int = -1, **options: Any) -> Any:
    centred = x - x.mean(tuple(range(x.ndim))[axis:], keepdims=True)
    return _rms_norm(centred, scale, axis, **options) + (0.0 if bias is None else bias)


# Where the evaluator goes through float32, or overflows.
_OWN: dict[str, Callable[..., Any]] = {
    "Erf": np.vectorize(math.erf, [float]),
    "Gelu": _gelu,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "LogSoftmax": _log_softmax,
    "Softmax": lambda x, axis=-1: np.exp(_log_softmax(x, axis)),
    "Dropout": lambda x, *_, **__: x,
}


class NodeFunction:
    def __init__(self, node: onnx.NodeProto, opset: int) -> None:
        self._node, self._opset = node, opset

    def options(self, first: Any) -> dict[str, Any]:
        """Return the plain attributes, with the meaning that the newest opset gives them."""
        values = {x.name: onnx.helper.get_attribute_value(x) for x in self._node.attribute}
        found: dict[str, Any] = {
            name: x.decode() if type(x) is bytes else x
            for name, x in values.items()
            if type(x) in (int, float, bytes, list) and name not in ("to", "saturate", "momentum")
        }
        if self._node.op_type.endswith("Softmax") and self._opset < _OPSET_WITH_ONE_SOFTMAX_AXIS:
            axes = tuple(range(first.ndim))[found.get("axis", 1) :]
            found["axis"] = axes if len(axes) > 1 else -1
        if self._node.op_type.endswith("Normalization"):
            found.setdefault("epsilon", _EPSILON)
        return found

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        node = self._node
        if node.domain not in ("", "ai.onnx") or node.op_type not in OPERATORS.listed:
            raise Unsupported(f"tensorlens has no reference for {node.op_type}")
        arrays = [None if x is None else np.asarray(x) for x in inputs]
        if node.op_type in _OWN:
            return _OWN[node.op_type](*arrays, **options)
        found: Any = self._evaluator.run(None, {f"x{k}": x for k, x in enumerate(arrays)})
        return found[0] if len(found) == 1 else found

    @cached_property
    def _evaluator(self) -> ReferenceEvaluator:
        node = onnx.NodeProto()
        node.CopyFrom(self._node)
        node.input[:] = [name and f"x{k}" for k, name in enumerate(node.input)]
        named = [
            [onnx.ValueInfoProto(name=x) for x in names if x] for names in (node.input, node.output)
        ]
        graph = onnx.helper.make_graph([node], "node", named[0], named[1])
        return ReferenceEvaluator(graph, opsets={"": self._opset})
