"""Pytrees and flax models as containers, and the weights of their layers."""

from __future__ import annotations

import dataclasses
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorlens.arrays import named_leaves
from tensorlens.arrays.registry import has_engine, is_a
from tensorlens.backends.jax import private
from tensorlens.core.trees import Items

_STATISTICS = ("mean", "var")


def flax_class(module: str, name: str) -> Any:
    """Return one of flax's classes, or a stand-in with no instances if it is not imported."""
    return getattr(sys.modules.get(f"flax.{module}"), "__dict__", {}).get(name, ())


def unboxed(x: Any) -> Any:
    """Return the value of an nnx variable, and anything else as it is."""
    return private.stored_value(x) if is_a(x, flax_class("nnx", "Variable")) else x


def members(x: Any) -> Items | None:
    if is_a(x, (flax_class("core", "FrozenDict"), flax_class("nnx", "State"))):
        return [(str(key), unboxed(item)) for key, item in private.stored_mapping(x).items()]
    if is_a(x, flax_class("linen", "Module")):
        return private.stored_variables(x) if vars(x).get("scope") is not None else None
    is_pytree = private.is_pytree_class(type(x)) and not is_a(x, (tuple, list, dict))
    is_pytree &= unboxed(x) is x
    if not (is_pytree or is_a(x, flax_class("nnx", "Module"))) or not type(x).__dictoffset__:
        return None
    if dataclasses.is_dataclass(type(x)) and not is_a(x, flax_class("nnx", "Module")):
        return None
    # Flattening would run the class's own code.
    attributes = object.__getattribute__(x, "__dict__").items()
    return [(str(name), unboxed(item)) for name, item in attributes if _is_data(str(name), item)]


def _is_data(name: str, item: object) -> bool:
    is_option = item is None or is_a(item, (str, int, float, type, np.dtype))
    is_option |= callable(item) and members(item) is None and unboxed(item) is item
    is_shape = type(item) is tuple and all(type(each) in (int, tuple) for each in item)
    return not (is_option or is_shape or name.startswith(("_pytree__", "_object__")))


def weights_of(holder: object, kind: str) -> dict[str, Any]:
    """Return the floats of a layer or of a tree, as other libraries would hold them."""
    found = {path: np.asarray(x) for path, x in named_leaves(holder).items() if _is_readable(x)}
    return {
        _statistic(path): _outputs_first(path, x, found, kind)
        for path, x in found.items()
        if x.dtype.kind not in "biu"
    }


def _is_readable(x: Any) -> bool:
    return is_a(x, np.ndarray) or (has_engine(x) and not x.is_deleted())


def _statistic(path: str) -> str:
    stem, dot, name = path.rpartition(".")
    return f"{stem}{dot}running_{name}" if name in _STATISTICS else path


def _outputs_first(path: str, x: np.ndarray, others: Mapping[str, Any], kind: str) -> np.ndarray:
    """A kernel is (..., in, out), and attention splits one of those two into heads."""
    if path.endswith("bias"):
        return x.reshape(-1)
    if not path.endswith("kernel") or x.ndim < 2:
        return x
    if "conv" in kind.lower() or x.ndim > 3:
        return x.transpose(x.ndim - 1, x.ndim - 2, *range(x.ndim - 2))
    bias = others.get(path.removesuffix("kernel") + "bias")
    outputs = x.shape[-1] if bias is None and "out" in path else math.prod(x.shape[1:])
    return x.reshape(-1, outputs if bias is None else bias.size).T
