"""Dtypes and their ranges, from numpy or else from ml_dtypes, which can take a second to import."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import cast

import numpy as np


def dtype_named(name: str) -> np.dtype:
    if name in np.sctypeDict:
        return np.dtype(name)
    return np.dtype(getattr(importlib.import_module("ml_dtypes"), name, name))


def float_info(name: str) -> np.finfo:
    dtype = dtype_named(name)
    return cast("np.finfo", _home(dtype).finfo(dtype))


def integer_info(name: str) -> np.iinfo:
    dtype = dtype_named(name)
    return cast("np.iinfo", _home(dtype).iinfo(dtype))


def is_from_ml_dtypes(dtype: np.dtype) -> bool:
    return dtype.type.__module__.startswith("ml_dtypes")


def _home(dtype: np.dtype) -> ModuleType:
    return importlib.import_module("ml_dtypes") if is_from_ml_dtypes(dtype) else np
