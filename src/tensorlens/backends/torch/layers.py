"""Naming torch modules, other libraries' layers on torch among them."""

from __future__ import annotations

from functools import partial
from weakref import WeakKeyDictionary

from torch.nn import Module

from tensorlens.arrays import registry
from tensorlens.backends.torch import private
from tensorlens.operations.calls import LayerCall


class LayerNames:
    """Names layers by their path in the outermost model that was seen to hold them."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._alive: WeakKeyDictionary[Module, None] = WeakKeyDictionary()

    def _knows(self, layer: Module) -> bool:
        return type(layer).__hash__ is not None and layer in self._alive

    def learn(self, model: Module) -> None:
        if self._knows(model) or not private.is_built(model):
            return
        for path, layer in model.named_modules():
            if not self._knows(layer):
                self._names[id(layer)] = path or type(layer).__name__
                if type(layer).__hash__ is not None:
                    self._alive[layer] = None

    def record(self, layer: Module) -> LayerCall:
        self.learn(layer)
        if foreign := registry.ask(lambda backend: backend.describe_layer(layer)):
            return foreign
        kind = type(layer).__name__
        name = self._names.get(id(layer), kind)
        return LayerCall(name, kind, partial(_weights, layer), layer.training, kind == "Sequential")


def _weights(layer: Module) -> dict[str, object]:
    return dict(layer.named_parameters()) | dict(layer.named_buffers())
