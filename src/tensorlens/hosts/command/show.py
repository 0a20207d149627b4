"""`tensorlens show`. Unlike a result's summary it lists everything, and leaves out addresses."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from tensorlens.analysis.inspection.statistics import Statistics, statistics
from tensorlens.analysis.inspection.values import has_numbers, workload
from tensorlens.analysis.memory.layout import order_of
from tensorlens.arrays import Array, adapt, is_array_like, type_name, whole
from tensorlens.core.text import text
from tensorlens.core.work import finish, stage
from tensorlens.files import Contents
from tensorlens.hosts.command.files import Page, check_page, opened, titles, working, write_page
from tensorlens.hosts.command.names import NameOptions
from tensorlens.hosts.command.terminal import say
from tensorlens.results import window
from tensorlens.results.inspection.array import Inspection
from tensorlens.results.inspection.container import ContainerInspection
from tensorlens.results.inspection.readings import stats_line, stats_texts
from tensorlens.results.wording import aligned, harmless, listing, plural, shortened, size_text

_COLUMNS = ("name", "dtype", "shape", "min", "max", "mean", "std", "nan", "inf", "value")
_FEW_VALUES = 4  # up to this many are written out in the table
_LONGEST_TEXT = 200
_Stats = dict[str, Statistics]


def show(path: str, page: Page | None, naming: NameOptions, *, with_stats: bool) -> None:
    if page is not None:
        check_page(page, [path])
    [name] = titles([path])
    with working():
        file = opened(path)
        sides, idle = naming.applied({path: file.value})
        file = replace(file, value=sides[path])
        items = file.value if isinstance(file.value, dict) else {name: file.value}
        arrays = {key: adapt(item) for key, item in items.items() if is_array_like(item)}
        stats = _statistics(arrays) if with_stats else {}
        result: ContainerInspection | Inspection
        if items is file.value:
            result = ContainerInspection(items, name)
            lines = list(_table(name, file, arrays, stats, result.tied))
        else:
            result = Inspection(file.value, name)
            lines = list(_one_array(name, file, arrays[name], stats.get(name)))
    say([*lines, *file.notes, *idle])
    if page is not None:
        write_page(result, page)


def _statistics(arrays: dict[str, Array]) -> _Stats:
    loads = {key: workload(array.info) for key, array in arrays.items() if has_numbers(array.info)}
    found, done, total = {}, 0, max(sum(loads.values()), 1)
    for key, load in loads.items():
        with stage(f"measuring {key}", 1, done / total, load / total):
            found[key] = finish(statistics(arrays[key], among=total))
        done += load
    return found


def _one_array(name: str, file: Contents, array: Array, stats: Statistics | None) -> Iterator[str]:
    info = array.info
    facts = [f"{_dtype(array)} {info.shape}"]
    if info.strides and order_of(info) == "F":
        facts.append("in Fortran order")
    if info.kind != "other":  # whose dtype already spells out the byte order
        facts += [badge.label for badge in info.badges if badge.label.endswith("-endian")]
    yield f"{name}: {file.format} file with one array, {', '.join(facts)}."
    if info.unreadable or not info.size:
        yield info.unreadable or "It has no elements."
        return
    plane, grid = window.preview(array, 10, 6)
    yield from [plane] if plane else []
    cells = [list(map(harmless, row)) for row in grid]
    yield from (f"  {line}" for line in aligned(cells, right=True))
    if stats and info.size > 1:
        yield stats_line(stats, info)


def _table(
    name: str, file: Contents, arrays: dict[str, Array], stats: _Stats, tied: list[list[str]]
) -> Iterator[str]:
    items = cast(dict[str, object], file.value)
    values = sum(array.info.size for array in arrays.values())
    size = sum(workload(x.info) * x.info.itemsize for x in arrays.values() if not x.info.unreadable)
    counted = plural(len(arrays), "array")
    if others := len(items) - len(arrays):
        counted += f" and {plural(others, 'other item')}"
    totals = f"{plural(values, 'value')} in {size_text(size)}"
    shared = ", with shared ones counted under each name" if tied else ""
    kind = f"{file.format} file" if file.files == 1 else f"{file.files} {file.format} files"
    yield f"{name}: {kind} with {counted}: {totals}{shared}."
    rows = [
        {"name": key} | (_cells(arrays[key], stats.get(key)) if key in arrays else _other(item))
        for key, item in items.items()
    ]
    if rows:
        header = [column for column in _COLUMNS if any(column in row for row in rows)]
        yield from aligned([header, *([harmless(r.get(c, "")) for c in header] for r in rows)])
    if special := [key for key, found in stats.items() if found.nan or found.inf]:
        yield f"NaNs or infinities are in {listing(special)}. Statistics are of the finite values."
    yield from (f"{listing(group)} share memory." for group in tied)
    for key, value in file.metadata.items():
        yield f"Metadata {shortened(key, _LONGEST_TEXT)}: {shortened(value, _LONGEST_TEXT)}"


def _dtype(array: Array) -> str:
    sparse = f"sparse {array.info.sparse} " if array.info.sparse else ""
    return f"{sparse}{shortened(array.info.dtype, 80)}"


def _cells(array: Array, stats: Statistics | None) -> dict[str, str]:
    info = array.info
    cells = {"dtype": _dtype(array), "shape": str(info.shape)}
    if info.unreadable:
        return cells | {"value": info.unreadable}
    if 0 < info.size <= _FEW_VALUES and len(info.shape) <= 1:
        dtype = None if info.kind == "other" else info.value_dtype
        flat = array.read(whole(info.shape)).reshape(-1)
        few = ", ".join(text(flat[i, ...], dtype=dtype) for i in range(info.size))
        cells["value"] = shortened(f"[{few}]" if info.shape else few, _LONGEST_TEXT)
    return cells | (stats_texts(stats, info) if stats and info.shape else {})


def _other(item: object) -> dict[str, str]:
    is_plain = item is None or isinstance(item, str | bytes)
    value = shortened(repr(item), _LONGEST_TEXT) if is_plain else ""
    return {"dtype": "" if item is None else type_name(item), "value": value}
