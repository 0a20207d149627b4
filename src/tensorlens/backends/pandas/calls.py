"""Which of pandas's calls are pure, and the arrays that its objects store."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tensorlens.arrays.registry import is_a
from tensorlens.backends.pandas.private import stored_arrays
from tensorlens.core.faults import Unsupported
from tensorlens.core.trees import Field, Items, leaves
from tensorlens.operations.entry import UNKNOWN, Kind, Operation, Trait

_PURE_MODULES = re.compile(r"pandas(\.(core|_libs|arrays|tseries|api\.typing|api\.indexers).*)?")
# `query` and `eval` read their caller's variables.
_IMPURE = re.compile(
    r"to_(?!numpy|frame|list|dict|records|series|period|timestamp|numeric|datetime|timedelta|flat)"
    r".*|read_.*|.*_option|option_context|show_versions|test|Excel.*|HDFStore"
    r"|plot|hist|boxplot|info|style|query|eval"
)
_TAKE_A_METHODS_NAME = frozenset("agg aggregate apply transform pivot_table crosstab".split())
_JUMPS = {
    "round around rint": replace(UNKNOWN, traits=(Trait.TIES,)),
    "floor ceil trunc floordiv floor_divide": replace(UNKNOWN, kind=Kind.STEP),
    "mod remainder fmod": replace(UNKNOWN, traits=(Trait.MODULO,)),
}


def operation_of(module: str, name: str) -> Operation:
    return next((each for names, each in _JUMPS.items() if name in names.split()), UNKNOWN)


def is_pure(module: str, name: str) -> bool:
    return bool(_PURE_MODULES.fullmatch(module)) and not _IMPURE.fullmatch(name)


def require_pure_arguments(run: partial[Any]) -> None:
    if getattr(run.func, "__name__", "") in _TAKE_A_METHODS_NAME:
        for each in leaves([run.args, run.keywords]):
            if type(each) is str and _IMPURE.fullmatch(each):
                raise Unsupported(f"{each} is not known to be free of side effects")


def columns(x: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the columns that hold numbers. A Series is one, with its name or none."""
    for label, column in x.items() if is_a(x, pd.DataFrame) else [(x.name, x)]:
        arrays = stored_arrays(column.array) if column.dtype.kind in "biufc" else None
        if arrays and arrays[0].shape == column.shape:
            yield "" if label is None else str(label), arrays[0]


def parts(x: Any) -> Items | None:
    """By column and not by block, since a copy in float64 has other blocks."""
    if is_a(x, pd.DataFrame):
        held = [(at, column.array) for at, (_, column) in enumerate(x.items())]
        return [*held, (Field("index"), x.index), (Field("columns"), x.columns)]
    if is_a(x, pd.Series):
        return [(0, x.array), (Field("index"), x.index)]
    if is_a(x, pd.RangeIndex):
        return [(0, range(x.start, x.stop, x.step))]
    if is_a(x, pd.MultiIndex):
        return enumerate([*x.levels, *x.codes])
    if is_a(x, pd.Index):
        return [(0, x.array)]
    if is_a(x, pd.api.extensions.ExtensionArray):
        return enumerate(_arrays_of(x))
    if is_a(x, (pd.Timestamp, pd.Timedelta, pd.Period, pd.Interval)):
        return [(0, str(x))]
    return [(0, x.obj)] if type(x).__name__.endswith("Indexer") and hasattr(x, "obj") else None


def _arrays_of(values: Any) -> list[Any]:
    if (arrays := stored_arrays(values)) is not None:
        return [*arrays, *([values.categories] if is_a(values, pd.Categorical) else [])]
    if values.dtype.kind in "fc":
        raise Unsupported(f"its {values.dtype} values are kept where they cannot be followed")
    return [values.to_numpy()]
