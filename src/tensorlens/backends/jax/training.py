"""Tell an audit of optax's updates. As with any optimizer, the gradients are what is judged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

from tensorlens.arrays.registry import has_engine
from tensorlens.backends.jax.places import Place
from tensorlens.tracing.tracer import Tracer

# By id, since an array has no hash. One for the process, since it outlives the watcher.
_updated: WeakValueDictionary[int, Any] = WeakValueDictionary()


def is_updated(array: object) -> bool:
    return _updated.get(id(array)) is array


class Updates:
    """For one run."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._gradients: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._used: WeakValueDictionary[int, Any] = WeakValueDictionary()

    def is_gradient(self, array: object) -> bool:
        return self._gradients.get(id(array)) is array

    def note(
        self, operands: Sequence[Any], results: Sequence[Any], place: Place, is_copy: bool
    ) -> None:
        """Hear of a step. A copy is what its operand is."""
        made = {id(x): x for x in results if has_engine(x)}
        if place.is_backward or (is_copy and self.is_gradient(operands[0])):
            self._gradients.update(made)
        elif is_copy and is_updated(operands[0]):
            _updated.update(made)
        elif place.is_in_batch_norm:
            # Its running averages take up the drift of a bias, which the layer itself removes.
            _updated.update({key: x for key, x in made.items() if x.ndim == 1})
        elif place.is_in_optimizer:
            _updated.update(made)
            for gradient in filter(self.is_gradient, operands):
                if self._used.get(id(gradient)) is not gradient:
                    self._used[id(gradient)] = gradient
                    name = f"a gradient of shape {gradient.shape}"
                    self._tracer.tell(self._tracer.listener.gradient, name, gradient)
