"""Dtypes and their ranges, from numpy or else from ml_dtypes, which can take a second to import."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np


def dtype_named(name: str) -> np.dtype[Any]:
    if name in np.sctypeDict:
        return np.dtype(name)
    return np.dtype(getattr(importlib.import_module("ml_dtypes"), name, name))


def float_info(name: str) -> Any:
    dtype = dtype_named(name)
    return _home(dtype).finfo(dtype)


def integer_info(name: str) -> Any:
    dtype = dtype_named(name)
    return _home(dtype).iinfo(dtype)


def is_from_ml_dtypes(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__.startswith("ml_dtypes")


def _home(dtype: np.dtype[Any]) -> Any:
    return importlib.import_module("ml_dtypes") if is_from_ml_dtypes(dtype) else np
