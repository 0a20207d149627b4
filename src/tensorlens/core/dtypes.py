"""Dtypes by name, the one spelling that every library's adapter agrees on."""

from __future__ import annotations

from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tensorlens.core.formats import float_format
from tensorlens.core.lookup import dtype_named, integer_info

Kind = Literal["bool", "int", "uint", "float", "complex", "other"]


@cache
def numpy_dtype(name: str) -> np.dtype[Any] | None:
    """Return the numpy dtype with the same bits as `name`, or None where numpy has none."""
    if not name.isidentifier():
        return None
    try:
        return dtype_named(name)
    except (TypeError, ValueError):
        return None


@cache
def kind_of(name: str) -> Kind:
    """Classify a dtype by name; numpy's own `kind` calls most of ml_dtypes "V"."""
    if name == "bool":
        return "bool"
    if float_format(name) is not None:
        return "complex" if "complex" in name else "float"
    if name.startswith(("int", "uint")) and numpy_dtype(name) is not None:
        return "uint" if name.startswith("u") else "int"
    return "other"


@cache
def integer_range(name: str) -> tuple[int, int]:
    """Return the smallest and the largest value of an integer dtype."""
    info = integer_info(name)
    return int(info.min), int(info.max)


def native(values: NDArray[Any]) -> NDArray[Any]:
    """Return the same bits in this machine's byte order, without a copy where they already are."""
    if values.dtype.isnative:
        return values
    return values.astype(values.dtype.newbyteorder("="))


@cache
def _computing_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    kind = kind_of(dtype.name)
    if kind == "float" and dtype.itemsize < 4:
        return np.dtype("float32")
    if kind == "complex" and dtype.itemsize < 8:
        return np.dtype("complex64")
    if kind in ("int", "uint") and dtype.kind not in "iu":
        return np.dtype("int8")
    return dtype


def computable(values: NDArray[Any]) -> NDArray[Any]:
    """Return the same values in a dtype that numpy computes with at full speed. Never rounds."""
    with np.errstate(invalid="ignore"):  # widening a signalling NaN raises this flag
        return values.astype(_computing_dtype(values.dtype), copy=False)
