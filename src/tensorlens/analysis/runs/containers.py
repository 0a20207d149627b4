"""Changes to an argument that write to no array: another item in a dict or a list, or a table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensorlens.analysis.compare.containers import examine_tables, table_of
from tensorlens.analysis.compare.findings import Findings, examine
from tensorlens.analysis.verdict import Verdict
from tensorlens.arrays import adapt
from tensorlens.arrays.registry import has_engine

_DEEPEST = 8


def items_in(name: str, item: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield the name of each array and table in plain containers, however often it is there."""
    if isinstance(item, dict | list | tuple):
        pairs = dict.items(item) if isinstance(item, dict) else enumerate(item)
        for key, each in pairs if depth < _DEEPEST else ():
            yield from items_in(f"{name}[{key!r}]", each, depth + 1)
    elif has_engine(item) or table_of(item):
        yield name, item


def changed_items(original: Any, before: dict[str, Any], name: str, used: Any) -> list[str]:
    """Name the items that a run has added, removed or given other values, in its own copy."""
    given, after = (dict(items_in(name, x)) for x in (original, used))
    changed = [key for key in before | after if key not in before or key not in after]
    # A write to an array is found by the audit.
    open_ = (
        k
        for k, x in after.items()
        if k in given and k in before and (x is not before[k] or table_of(x))
    )
    return changed + [key for key in open_ if not _is_same(given[key], after[key])]


def _is_same(a: Any, b: Any) -> bool:
    if (tables := examine_tables(a, b)) is None:
        return _is_identical(examine(adapt(a), adapt(b)))
    is_moved = tables.lineup.reordered or any(tables.lineup.lone_rows)
    return not is_moved and all(map(_is_identical, tables.columns.items.values()))


def _is_identical(found: object) -> bool:
    return isinstance(found, Findings) and found.diagnosis.verdict is Verdict.IDENTICAL
