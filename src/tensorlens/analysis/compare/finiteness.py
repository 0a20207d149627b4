"""Counting the values that are not finite, in an array, a table or a container."""

from __future__ import annotations

from collections.abc import Iterator

from tensorlens.analysis.compare.containers import table_of
from tensorlens.analysis.inspection.statistics import statistics
from tensorlens.arrays import adapt, is_array_like, is_container, named_leaves
from tensorlens.core.work import finish


def not_finite(x: object) -> Iterator[tuple[str, int, int]]:
    """Yield the path, the NaNs and the infinities of each array that has any."""
    for path, leaf in (named_leaves(x) if is_container(x) else {"": x}).items():
        table = table_of(leaf)
        parts = [leaf] if table is None else table.columns
        arrays = [adapt(part) for part in parts if is_array_like(part)]
        floats = [
            a for a in arrays if a.info.kind in ("float", "complex") and not a.info.unreadable
        ]
        found = [finish(statistics(array)) for array in floats]
        nan, inf = sum(each.nan for each in found), sum(each.inf for each in found)
        if nan or inf:
            yield path, nan, inf
