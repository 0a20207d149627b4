"""Hear the calls of torch modules, Keras layers on torch among them, and name them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch

from tensorlens.operations.calls import LayerCall
from tensorlens.tracing.tracer import Tracer, current

Handler = Callable[[Any, Callable[..., Any], Any, Any], Any]

# Forward hooks would switch off torch's fast paths, and a global one cannot swap `forward`.
_handlers: dict[Tracer, Handler] = {}
_lock = threading.Lock()
_original_call = torch.nn.Module.__call__


def _intercepted_call(self: Any, *args: Any, **kwargs: Any) -> Any:
    if not torch.compiler.is_compiling():
        tracer = current.tracer
        if tracer is not None and not tracer.paused and tracer in _handlers:
            return _handlers[tracer](self, _original_call, args, kwargs)
    return _original_call(self, *args, **kwargs)


def _set_handler(tracer: Tracer, handler: Handler | None) -> Handler | None:
    global _original_call
    with _lock:
        if not _handlers:
            _original_call = torch.nn.Module.__call__
        previous = _handlers.pop(tracer, None)
        if handler is not None:
            _handlers[tracer] = handler
        torch.nn.Module.__call__ = _intercepted_call if _handlers else _original_call
    return previous


@contextmanager
def intercepted_layers(tracer: Tracer, handler: Handler | None) -> Iterator[None]:
    """Send this tracer's module calls to `handler`, or nowhere, for a while."""
    previous = _set_handler(tracer, handler)
    try:
        yield
    finally:
        _set_handler(tracer, previous)


class LayerNames:
    """Names layers by their path in the outermost model that was seen to hold them."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._alive: WeakKeyDictionary[Any, None] = WeakKeyDictionary()

    def _knows(self, layer: Any) -> bool:
        return type(layer).__hash__ is not None and layer in self._alive

    def learn(self, model: Any) -> None:
        if self._knows(model) or "_modules" not in vars(model):
            return
        for path, layer in model.named_modules():
            if not self._knows(layer):
                self._names[id(layer)] = (
                    layer.name if _is_keras(layer) else path or type(layer).__name__
                )
                if type(layer).__hash__ is not None:
                    self._alive[layer] = None

    def record(self, layer: Any) -> LayerCall:
        self.learn(layer)
        kind = type(layer).__name__
        is_training = layer.training and not _is_keras(layer)  # Keras goes by an argument
        name = self._names.get(id(layer), kind)
        return LayerCall(name, kind, partial(_weights, layer), is_training)


def _is_keras(layer: Any) -> bool:
    return any(base.__module__.startswith("keras.") for base in type(layer).__mro__)


def _in_torch_layout(name: str, weight: Any) -> Any:
    """A Keras kernel is (..., in, out), and torch's is (out, in, ...)."""
    if not name.endswith("kernel") or weight.ndim < 2:
        return weight
    return weight.detach().permute(-1, -2, *range(weight.ndim - 2))


def _weights(layer: Any) -> dict[str, Any]:
    if _is_keras(layer):
        return {each.path: _in_torch_layout(each.name, each.value) for each in layer.weights}
    return dict(layer.named_parameters()) | dict(layer.named_buffers())
