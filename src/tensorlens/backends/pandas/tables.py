"""A DataFrame or a Series as a table."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tensorlens.arrays.tables import Labels, Table


class IndexLabels(Labels):
    def __init__(self, index: Any) -> None:
        self.index = index

    def __len__(self) -> int:
        return len(self.index)

    def text(self, position: int) -> str:
        label = self.index[position]
        return ".".join(map(str, label)) if isinstance(label, tuple) else str(label)

    def codes(self, other: Labels) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        assert isinstance(other, IndexLabels)
        ours, theirs = self.index, other.index
        if isinstance(ours, pd.RangeIndex) and ours.identical(theirs):
            return np.arange(len(ours)), np.arange(len(ours))
        names = list(ours.names)
        if len(set(names)) == len(names) == theirs.nlevels > 1 and set(names) == set(theirs.names):
            theirs = theirs.reorder_levels(names)
        if ours.nlevels == theirs.nlevels:
            levels = range(ours.nlevels)
            pairs = [(ours.get_level_values(i), theirs.get_level_values(i)) for i in levels]
        else:
            pairs = [(ours.to_flat_index(), theirs.to_flat_index())]
        codes = np.zeros(len(ours) + len(theirs), np.intp)
        for level in (_codes(*pair) for pair in pairs):
            codes = pd.factorize(codes * (level.max(initial=0) + 1) + level)[0]
        return codes[: len(ours)], codes[len(ours) :]


def _codes(ours: Any, theirs: Any) -> NDArray[np.intp]:
    if ours.dtype == theirs.dtype:
        both = ours.append(theirs)
    else:  # a common dtype could round large integers
        both = np.concatenate([np.asarray(side.astype(object)) for side in (ours, theirs)])
    return np.asarray(pd.factorize(both)[0] + 1)  # which gives -1 for a missing label


def table_of(x: Any) -> Table:
    is_frame = isinstance(x, pd.DataFrame)
    columns = [column for _, column in x.items()] if is_frame else [x]
    names = IndexLabels(x.columns) if is_frame else None
    dtypes = [str(column.dtype) for column in columns]
    return Table(IndexLabels(x.index), names, list(map(_exact, columns)), dtypes)


def is_nullable(dtype: Any) -> bool:
    return hasattr(dtype, "numpy_dtype") and dtype.numpy_dtype.kind in "biuf"


def values_of(x: Any) -> NDArray[Any]:
    if not is_nullable(x.dtype):
        return np.asarray(x)
    dtype = x.dtype.numpy_dtype
    return np.ma.MaskedArray(x.to_numpy(dtype, na_value=dtype.type(0)), np.asarray(x.isna()))


def _exact(column: Any) -> NDArray[Any]:
    """None, NaN and NA all mean a missing value among text and objects, and so are masked."""
    if isinstance(column.dtype, pd.CategoricalDtype) and len(column.cat.categories):
        codes = np.asarray(column.cat.codes)
        values, missing = np.asarray(values_of(column.cat.categories))[codes], codes < 0
    else:
        values = np.asarray(values_of(column))
        has_own = values.dtype != object and not is_nullable(column.dtype)  # NaN or NaT
        missing = np.zeros(0, bool) if has_own else np.asarray(column.isna())
    if missing.any() and values.dtype == object:
        values = np.where(missing, np.asarray(None), values)  # NA cannot be compared
    found: NDArray[Any] = np.ma.MaskedArray(values, missing) if missing.any() else values
    return found
