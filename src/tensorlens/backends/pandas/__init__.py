"""pandas objects, where `np.asarray` would round: it sends large integers through float64."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tensorlens.arrays.backend import Backend
from tensorlens.arrays.backend import Engine as Engine
from tensorlens.arrays.base import Array
from tensorlens.arrays.host import NumpyArray
from tensorlens.arrays.registry import is_a, type_name
from tensorlens.core.trees import Items as Items


def _is_nullable(dtype: Any) -> bool:
    return hasattr(dtype, "numpy_dtype") and dtype.numpy_dtype.kind in "biuf"


def _column(x: Any) -> NDArray[Any]:
    if not _is_nullable(x.dtype):
        return np.asarray(x)
    dtype = x.dtype.numpy_dtype
    return np.ma.MaskedArray(x.to_numpy(dtype, na_value=dtype.type(0)), np.asarray(x.isna()))


def _table(frame: Any) -> NDArray[Any]:
    dtypes = set(frame.dtypes)
    if len(dtypes) <= 1 and not any(map(_is_nullable, dtypes)):
        return np.asarray(frame)
    columns = [_column(column) for _, column in frame.items()]
    common = _exact_common_dtype(columns)
    stack = np.ma.stack if any(map(_is_nullable, dtypes)) else np.stack
    table: NDArray[Any] = stack([column.astype(common) for column in columns], axis=1)
    return table


def _exact_common_dtype(columns: list[NDArray[Any]]) -> np.dtype[Any]:
    if any(column.dtype.kind not in "biufc" for column in columns):
        return np.dtype(object)
    common = np.result_type(*{column.dtype for column in columns})
    integers = (np.asarray(c) for c in columns if c.dtype.kind in "iu" and c.size)
    if common.kind in "fc" and any(max(int(c.max()), -int(c.min())) > 2**53 for c in integers):
        return np.dtype(object)
    return common


class PandasBackend(Backend):
    def convert(self, x: Any) -> Array | None:
        if is_a(x, pd.DataFrame):
            values = _table(x)
        elif is_a(x, (pd.Series, pd.Index, pd.api.extensions.ExtensionArray)):
            values = _column(x)
        else:
            return None
        return NumpyArray(values, f"Converted from {type_name(x)} to numpy {values.dtype.name}.")


BACKEND = PandasBackend()
