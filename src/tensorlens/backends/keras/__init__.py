"""Keras 3 models and variables. Their arrays and operations are those of the library underneath.

Private interfaces, tried on Keras 3: `Variable._value` and `Layer._flatten_layers`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import keras

from tensorlens.arrays import Array, Block, namespace
from tensorlens.arrays.backend import Backend
from tensorlens.arrays.registry import find, is_a
from tensorlens.core.trees import Items
from tensorlens.operations.calls import LayerCall

_LAYER_NAMES = {
    "dense": "linear", "einsumdense": "linear", "depthwiseconv": "conv", "reshape": "flatten",
    "bidirectional": "rnn", "simplernn": "rnn", "zeropadding": "zeropad",
    "batchnormalization": "batchnorm", "layernormalization": "layernorm", "maxpooling": "maxpool",
    "averagepooling": "avgpool", "globalaveragepooling": "adaptiveavgpool",
}  # fmt: skip
_CHAINS = ("Sequential", "Functional")


class KerasBackend(Backend):
    packages = ("keras", "optree")
    layer_names = _LAYER_NAMES

    def adapt(self, x: Block) -> Array | None:
        # `value` would cast under autocast, and would initialise a variable that is not built yet.
        return find(x._value) if is_a(x, getattr(keras, "Variable", ())) else None

    def members(self, x: Block) -> Items | None:
        return self._members(x) if is_a(x, keras.layers.Layer) else None

    def _members(self, layer: keras.layers.Layer) -> Iterator[tuple[str, object]]:
        """Go layer by layer: `model.weights` lists a tied weight only once."""
        inner = list(layer._flatten_layers(include_self=False, recursive=False))
        theirs = {id(weight) for child in inner for weight in child.weights}
        for weight in layer.weights:
            if id(weight) not in theirs:
                found = self.adapt(weight)
                yield weight.name, found.raw if found else weight
        for child in inner:
            yield child.name, child

    def layer_class(self, library: str) -> type | None:
        return keras.layers.Layer if keras.backend.backend() == library else None

    def describe_layer(self, layer: Any) -> LayerCall | None:
        """Keras goes by an argument to train, so a layer has no such mode."""
        if not is_a(layer, keras.layers.Layer):
            return None
        kind, weights = type(layer).__name__, partial(_weights, layer)
        return LayerCall(layer, layer.name, kind, weights, only_chains=kind in _CHAINS)


def _weights(layer: keras.layers.Layer) -> dict[str, object]:
    """Return the weights as other libraries would hold them, to compute the same."""
    cells = [x for x in layer._flatten_layers() if is_a(x, keras.layers.GRUCell)]
    gated = {id(weight) for cell in cells for weight in cell.weights}
    return {
        x.path: _outputs_first(x.name, _reset_gate_first(x.value) if id(x) in gated else x.value)
        for x in layer.weights
    }


def _reset_gate_first(weight: Block) -> Block:
    """A Keras GRU stacks its gates as update, reset, new. Others begin with reset."""
    n = weight.shape[-1] // 3
    gates = [weight[..., n : 2 * n], weight[..., :n], weight[..., 2 * n :]]
    return namespace(weight).concat(gates, axis=-1)


def _outputs_first(name: str, weight: Block) -> Block:
    """A Keras kernel is (..., in, out), and other libraries' are (out, in, ...)."""
    if not name.endswith("kernel") or (rank := len(weight.shape)) < 2:
        return weight
    return namespace(weight).permute_dims(weight, (rank - 1, rank - 2, *range(rank - 2)))


BACKEND = KerasBackend()
