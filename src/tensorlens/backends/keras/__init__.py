"""Keras 3 models and variables, on any backend."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import keras

from tensorlens.arrays.base import Array
from tensorlens.arrays.registry import find, is_a

_VARIABLE = getattr(keras, "Variable", ())  # Keras 2 has none


def adapt(x: Any) -> Array | None:
    # `value` would cast under autocast, and would initialise a variable that is not built yet.
    return find(x._value) if is_a(x, _VARIABLE) else None


def members(x: Any) -> Iterator[tuple[str, object]] | None:
    return _members(x) if is_a(x, keras.layers.Layer) else None


def _members(layer: Any) -> Iterator[tuple[str, object]]:
    """Go layer by layer: `model.weights` lists a tied weight only once."""
    inner = list(layer._flatten_layers(include_self=False, recursive=False))
    theirs = {id(weight) for child in inner for weight in child.weights}
    for weight in layer.weights:
        if id(weight) not in theirs:
            found = adapt(weight)
            yield weight.name, found.raw if found else weight
    for child in inner:
        yield child.name, child
