"""Finding the module that an analysis keeps for an array library, once that library is in use."""

from __future__ import annotations

import importlib
import sys
from functools import cache
from typing import Any

# The libraries that can be watched: the module and the name of each one's array type.
_ARRAY_TYPES = {"numpy": "ndarray", "torch": "Tensor", "mxnet.ndarray": "NDArray"}


def imported() -> list[str]:
    return [module.partition(".")[0] for module in _ARRAY_TYPES if module in sys.modules]


@cache
def library_of_type(kind: type) -> str | None:
    for module, array_type in _ARRAY_TYPES.items():
        if issubclass(kind, getattr(sys.modules.get(module), array_type, ())):
            return module.partition(".")[0]
    return None


@cache
def module_for(pattern: str, library: str) -> Any:
    """Load a module of `analysis`, such as "twin.{}_twin" for "torch"."""
    return importlib.import_module(f"tensorlens.{pattern.format(library)}")
