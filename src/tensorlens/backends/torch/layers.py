"""Naming torch modules, other libraries' layers on torch among them."""

from __future__ import annotations

import weakref
from functools import partial

from torch.nn import Module

from tensorlens.arrays import registry
from tensorlens.backends.torch import private
from tensorlens.core.trees import encodable
from tensorlens.operations.calls import LayerCall


class LayerNames:
    """Names layers by their path in the outermost model that was seen to hold them."""

    def __init__(self) -> None:
        # A `WeakKeyDictionary` would swallow an interrupt that lands in its callback.
        self._names: dict[int, tuple[str, weakref.ref[Module]]] = {}

    def learn(self, model: Module) -> None:
        if id(model) in self._names or not private.is_built(model):
            return
        for path, layer in model.named_modules():
            if id(layer) not in self._names:
                alive = weakref.ref(layer, partial(self._names.pop, id(layer)))
                self._names[id(layer)] = encodable(path) or type(layer).__name__, alive

    def record(self, layer: Module) -> LayerCall:
        self.learn(layer)
        if foreign := registry.ask(lambda backend: backend.describe_layer(layer)):
            return foreign
        kind = type(layer).__name__
        name, _ = self._names.get(id(layer), (kind, None))
        facts = layer.training, kind == "Sequential", _mode_switch(layer)
        return LayerCall(layer, name, kind, partial(_weights, layer), *facts)


def _mode_switch(layer: Module) -> str:
    code = getattr(getattr(type(layer), "forward", None), "__code__", None)
    return "Call .eval() on the model" if code and "training" in code.co_names else ""


def _weights(layer: Module) -> dict[str, object]:
    named = dict(layer.named_parameters()) | dict(layer.named_buffers())
    return {encodable(name): weight for name, weight in named.items()}
