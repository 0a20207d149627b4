"""numpy's part in lineage."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlens.analysis.lineage.libraries import Held
from tensorlens.arrays.memory import number_of_dtype
from tensorlens.backends.numpy.engine import locate
from tensorlens.core.dtypes import numpy_dtype


def hold(array: Any) -> Held | None:
    if isinstance(array, np.generic):
        number = number_of_dtype(array.dtype)
        return number and Held(array, number)
    place = locate(array)
    return Held(array, place.number, place=place) if place else None


def converted(array: Any, dtype: str, device: str | None = None) -> Any:
    return np.asarray(array).astype(numpy_dtype(dtype))


def is_dtype(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) > 1 and numpy_dtype(value) is not None  # "F" is an order
    if isinstance(value, type):
        return issubclass(value, np.generic) or value in (int, float, complex, bool)
    return isinstance(value, np.dtype)


def conversion(dtype: str | None, device: str | None) -> str:
    return f'.astype("{dtype}")'


def reassignment(name: str, array: Any, method: str) -> str:
    return f"{name} = {name}{method}"


def model_conversion(name: str, dtype: str | None, device: str | None) -> str:
    raise TypeError("numpy has no models")


def weights_of(model: Any) -> list[Any]:
    return []
