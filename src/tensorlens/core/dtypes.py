"""Dtypes by name, the one spelling that every library's adapter agrees on."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np
from array_api_compat import array_namespace

from tensorlens.core.formats import COMPLEX_PARTS, FloatFormat, bit_width, dtype_named, float_format

Category = Literal["bool", "int", "uint", "float", "complex", "other"]
# A numpy array for anything in host memory; otherwise the library's own array, on its device.
Block: TypeAlias = Any
NUMBERS = (bool, int, float, complex)  # Python's own
_WIDE = {"i": "int64", "f": "float64", "c": "complex128"}
_NAMESPACES: dict[type, Any] = {}


def namespace(x: Block) -> Any:
    """Return the array API namespace of a block. Finding it takes longer than most small work."""
    kind = type(x)
    if kind not in _NAMESPACES:
        _NAMESPACES[kind] = array_namespace(np.empty(0) if kind is float else x)
    return _NAMESPACES[kind]


def basic_namespace(x: Block) -> Any:
    """The same, for functions that every numpy spells as the standard does.

    The standard's wrapper of numpy imports all of it, which would take a fifth of a `diff`.
    """
    return np if type(x) is np.ndarray else namespace(x)


@cache
def numpy_dtype(name: str) -> np.dtype | None:
    """Return the numpy dtype with the same bits as `name`, or None where numpy has none."""
    if not name.isidentifier():
        return None
    try:
        return dtype_named(name)
    except (TypeError, ValueError):
        return None


@cache
def kind_of(name: str) -> Category:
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
    count = 1 << bit_width(name)
    return (0, count - 1) if name.startswith("u") else (-count // 2, count // 2 - 1)


def native(values: np.ndarray) -> np.ndarray:
    """Return the same bits in this machine's byte order, without a copy where they already are."""
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


@cache
def _computing_dtype(dtype: np.dtype) -> np.dtype:
    kind = kind_of(dtype.name)
    if kind == "float" and dtype.itemsize < 4:
        return np.dtype("float32")
    if kind == "complex" and dtype.itemsize < 8:
        return np.dtype("complex64")
    if kind in ("int", "uint") and dtype.kind not in "iu":
        return np.dtype("int8")
    return dtype


def computable(values: np.ndarray) -> np.ndarray:
    """Return the same values in a dtype that numpy computes with at full speed. Never rounds."""
    with np.errstate(invalid="ignore"):  # widening a signalling NaN raises this flag
        return values.astype(_computing_dtype(values.dtype), copy=False)


def dtype_name(dtype: np.dtype) -> str:
    return _name_of_builtin(dtype) if dtype.isbuiltin else _name(dtype)


def _name(dtype: np.dtype) -> str:
    dtype = np.dtype((np.void, dtype)) if dtype.names else dtype
    return dtype.name if kind_of(dtype.name) != "other" else str(dtype)


_name_of_builtin = cache(_name)  # numpy works out a dtype's name in Python, at each use


@dataclass(frozen=True, slots=True)
class DType:
    """A dtype of any library, as arithmetic sees it."""

    name: str
    kind: str  # "b", "i", "f" or "c"; empty for what is no number
    itemsize: int
    format: FloatFormat | None = field(hash=False)

    unit: float = field(init=False, compare=False)
    part: str = field(init=False, compare=False)  # the dtype that a buffer of these is made of
    wide: str = field(init=False, compare=False)  # that of its twin

    def __post_init__(self) -> None:
        wide = self.name if self.name in ("uint64", "bool") else _WIDE.get(self.kind, "")
        object.__setattr__(self, "unit", self.format.unit if self.format else 0.0)
        object.__setattr__(self, "part", COMPLEX_PARTS.get(self.name, self.name))
        object.__setattr__(self, "wide", wide)

    def is_wider_than(self, other: DType) -> bool:
        """Whether a cast to the float dtype `other` can lose something."""
        if self.format is None:
            return self.kind == "i" and 2.0 ** (-8 * self.itemsize) < other.unit
        leaves_range = other.format is not None and self.format.largest > other.format.largest
        return self.unit < other.unit or leaves_range or self.kind == "c" != other.kind


@cache
def named_dtype(name: str, itemsize: int) -> DType:
    if found := float_format(name):
        return DType(name, "c" if name in COMPLEX_PARTS else "f", itemsize, found)
    kind = "b" if name == "bool" else "i" if name.startswith(("int", "uint")) else ""
    return DType(name, kind, itemsize, None)


@cache
def host_dtype(dtype: np.dtype) -> DType:
    return named_dtype(dtype.name, dtype.itemsize)


BOOL, FLOAT64, COMPLEX128 = (host_dtype(np.dtype(each)) for each in (bool, float, complex))
