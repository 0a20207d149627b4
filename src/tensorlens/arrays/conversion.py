"""Accepting what is not an array of a known library, and saying that it was converted."""

from __future__ import annotations

import numpy as np

from tensorlens.arrays.base import Array, Block
from tensorlens.arrays.host import NumpyArray
from tensorlens.arrays.registry import ask, find, is_a, type_name
from tensorlens.core.dtypes import NUMBERS, kind_of
from tensorlens.core.trees import leaves

MAX_RANK = 32  # numpy's own limit before version 2; it also stops a list that holds itself


def adapt(x: object) -> Array:
    """Return x's adapter, converting x if need be; `converted` then says so."""
    if found := find(x) or ask(lambda backend: backend.convert(x)):
        found.wait()  # unlike `find`, which also lists arrays that no one has asked about
        return found
    if is_numbers(x):
        values = _from_numbers(x)
    elif exports_array(x):
        values = _from_protocol(x)
    else:
        raise TypeError(
            f"expected an array, not {_what(x)}. Arrays are those of numpy, torch, JAX, MXNet, "
            "scipy.sparse, dask, xarray and zarr, numbers, nested lists of numbers, and objects "
            "with __array__ or __dlpack__."
        )
    return NumpyArray(values, f"Converted from {type_name(x)} to numpy {values.dtype.name}.")


def is_array_like(x: object) -> bool:
    """Whether `adapt` accepts x."""
    return find(x) is not None or is_numbers(x) or exports_array(x)


def exports_array(x: object) -> bool:
    return hasattr(type(x), "__array__") or hasattr(type(x), "__dlpack__")


def is_numbers(x: object, depth: int = 0) -> bool:
    """Whether x is a number, or lists and tuples with nothing else in them."""
    if isinstance(x, list | tuple):
        return depth < MAX_RANK and all(is_numbers(item, depth + 1) for item in x)
    return is_a(x, NUMBERS) or (isinstance(x, np.generic) and kind_of(x.dtype.name) != "other")


def _what(x: object) -> str:
    """Name x's type and, for a list, the first thing in it that is no number."""
    odd = x
    for _ in range(MAX_RANK):
        if isinstance(odd, list | tuple):
            odd = next((item for item in odd if not is_numbers(item)), None)
    return type_name(x) if odd is x else f"{type_name(x)} holding {type_name(odd)}"


def _from_numbers(x: object) -> np.ndarray:
    shape = list_shape(x)
    if shape is None:
        raise ValueError(
            f"cannot make an array of a ragged {type_name(x)}: its rows differ in length. "
            "Make each row an array to see them as a container."
        )
    values = np.asarray(x)
    if values.dtype.kind in "fc":
        # numpy rounds a large integer that shares a list with a float, or with a negative one.
        for given, kept in zip(leaves(x), values.flat, strict=True):
            if isinstance(given, int | np.integer) and int(given) != int(kept.real):
                return np.array(leaves(x), object).reshape(shape)
    return values


def list_shape(x: object) -> tuple[int, ...] | None:
    """Return the shape of nested lists, or None if they are ragged."""
    if not isinstance(x, list | tuple):
        return ()
    inner, *others = set(map(list_shape, x)) or {()}
    return None if others or inner is None else (len(x), *inner)


def _from_protocol(x: Block) -> np.ndarray:
    failure: Exception | None = None
    for method, convert in (("__array__", np.asanyarray), ("__dlpack__", np.from_dlpack)):
        if hasattr(type(x), method):
            try:
                return convert(x)
            except Exception as error:
                failure = error
    raise TypeError(f"cannot convert {type_name(x)} to an array: {failure}") from failure
