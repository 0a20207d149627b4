"""pandas objects, where `np.asarray` would round: it sends large integers through float64."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tensorlens.arrays.backend import Backend
from tensorlens.arrays.backend import Engine as Engine
from tensorlens.arrays.base import Array, Description
from tensorlens.arrays.host import NumpyArray, region_of
from tensorlens.arrays.registry import is_a, type_name
from tensorlens.arrays.tables import Table
from tensorlens.backends.pandas import calls
from tensorlens.backends.pandas.private import stored_arrays
from tensorlens.backends.pandas.tables import is_nullable, table_of, values_of
from tensorlens.core.trees import Items as Items


def _table(frame: Any) -> NDArray[Any]:
    dtypes = set(frame.dtypes)
    if len(dtypes) <= 1 and not any(map(is_nullable, dtypes)):
        return np.asarray(frame)
    columns = [values_of(column) for _, column in frame.items()]
    common = _exact_common_dtype(columns)
    stack = np.ma.stack if any(map(is_nullable, dtypes)) else np.stack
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
    is_checked_whole = marks_missing_values = True
    is_pure = staticmethod(calls.is_pure)
    require_pure_arguments = staticmethod(calls.require_pure_arguments)
    parts = staticmethod(calls.parts)
    operation_of = staticmethod(calls.operation_of)

    def columns(self, x: object) -> list[tuple[str, np.ndarray]] | None:
        return list(calls.columns(x)) if is_a(x, (pd.DataFrame, pd.Series)) else None

    def convert(self, x: Any) -> Array | None:
        if is_a(x, pd.DataFrame):
            values = _table(x)
        elif is_a(x, (pd.Series, pd.Index, pd.api.extensions.ExtensionArray)):
            values = values_of(x)
        else:
            return None
        return NumpyArray(values, f"Converted from {type_name(x)} to numpy {values.dtype.name}.")

    def outline(self, x: Any) -> Description | None:
        if type(x) not in (pd.DataFrame, pd.Series):  # a subclass may run the user's code
            return None
        dtypes = [x.dtype] if type(x) is pd.Series else list(x.dtypes)
        name = ", ".join(dict.fromkeys(map(str, dtypes)))
        itemsize = sum(getattr(each, "itemsize", 8) for each in dtypes) // (len(dtypes) or 1)
        arrays = stored_arrays(x.array) if type(x) is pd.Series else None
        regions = tuple(map(region_of, arrays or ()))
        info = Description("pandas", x.shape, name, name, itemsize, regions=regions)
        if not regions:
            return info
        return replace(info, data_ptr=regions[0].address, strides=regions[0].strides)

    def labelled_columns(self, x: Any) -> Items | None:
        return x.items() if type(x) is pd.DataFrame else None

    def table(self, x: object) -> Table | None:
        return table_of(x) if is_a(x, (pd.DataFrame, pd.Series)) else None

    def buffers(self, x: Any) -> list[tuple[str, np.ndarray]] | None:
        if is_a(x, pd.DataFrame):
            parts = [(f"column {name}", column.array) for name, column in x.items()]
        elif is_a(x, pd.MultiIndex):
            parts = [("codes", codes) for codes in x.codes] + [("level", i.array) for i in x.levels]
        elif is_a(x, (pd.Series, pd.Index)):
            parts = [("", x.array)]
        elif is_a(x, pd.api.extensions.ExtensionArray):
            parts = [("", x)]
        else:
            return None
        found = [(part, stored_arrays(values)) for part, values in parts]
        if any(arrays is None for _, arrays in found):
            return []
        held = [(part, array) for part, arrays in found for array in arrays or ()]
        return _as_one_block(x, held) or held or [("", np.empty(0))]


def _as_one_block(x: Any, held: list[tuple[str, np.ndarray]]) -> list[tuple[str, np.ndarray]]:
    """A frame over one array is drawn as that array, and not as each of its columns."""
    if not is_a(x, pd.DataFrame) or len(set(x.dtypes)) != 1 or len(held) != x.shape[1]:
        return []
    values = np.asarray(x) if isinstance(x.dtypes.iloc[0], np.dtype) else np.empty(0)
    return [("", values)] if np.may_share_memory(values, held[0][1]) else []


BACKEND = PandasBackend()
