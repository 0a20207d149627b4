"""Lining up two tables, and any reference, by the labels of their rows and columns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tensorlens.arrays import adapt, whole
from tensorlens.arrays.tables import Labels, Table

# The path of a column that stands alone.
VALUES = "values"
# Labels that are kept of the rows that one side lacks.
KEPT_LABELS = 6

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Lineup:
    """What the labels show. Each pair of members is a's, then b's."""

    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    positions: dict[str, int]  # of a's columns, by path
    dtypes: tuple[dict[str, str], dict[str, str]]
    lone_rows: tuple[int, int]  # how many the other side lacks
    lone_labels: tuple[tuple[str, ...], tuple[str, ...]]  # the first of those
    reordered: tuple[str, ...]  # "rows", "columns"
    repeated: tuple[str, ...]  # likewise: those with a label that occurs twice


@dataclass(frozen=True)
class LinedUp:
    """The columns by path, each cut to the rows that both tables have, in a's order."""

    lineup: Lineup
    rows: NDArray[np.intp]  # their positions in a
    a: Columns
    b: Columns
    reference: Columns | None


def line_up(a: Table, b: Table, reference: Table | object) -> LinedUp:
    found, repeats_rows = _partners(a.rows, b.rows)
    rows = np.flatnonzero(found >= 0)
    theirs = found[rows]
    columns, repeats_columns = _column_partners(a, b)
    paths = _paths(a, b, columns)
    left = {path: _taken(x, rows) for path, x in zip(paths[0], a.columns, strict=True)}
    right = {path: _taken(x, theirs) for path, x in zip(paths[1], b.columns, strict=True)}
    truths = None
    if reference is not None:
        truths = {paths[0][i]: x for i, x in _reference(a, reference, rows).items()}
    _mask_alike([left, right, truths or {}])
    is_lone = np.ones(len(b.rows), bool)
    is_lone[theirs] = False
    lone = np.flatnonzero(found < 0), np.flatnonzero(is_lone)
    moved = {"rows": theirs, "columns": columns[columns >= 0]}
    lineup = Lineup(
        (a.shape, b.shape),
        {path: i for i, path in enumerate(paths[0])},
        (dict(zip(paths[0], a.dtypes, strict=True)), dict(zip(paths[1], b.dtypes, strict=True))),
        (len(lone[0]), len(lone[1])),
        (_texts(a.rows, lone[0]), _texts(b.rows, lone[1])),
        tuple(name for name, places in moved.items() if (np.diff(places) < 0).any()),
        ("rows",) * repeats_rows + ("columns",) * repeats_columns,
    )
    return LinedUp(lineup, rows, left, right, truths)


def row_partners(a: Table, b: Table) -> NDArray[np.intp]:
    """Return the position in b of each of a's rows, or -1."""
    return _partners(a.rows, b.rows)[0]


def _partners(ours: Labels, theirs: Labels) -> tuple[NDArray[np.intp], bool]:
    """Return where each of our labels is among theirs, or -1, and whether any label repeats.

    The n-th occurrence of a label goes with its n-th on the other side.
    """
    left, right = ours.codes(theirs)
    size = max(left.max(initial=0), right.max(initial=0)) + 1
    counts = [np.bincount(codes, minlength=size) for codes in (left, right)]
    repeats = bool(max(each.max() for each in counts) > 1)
    if np.array_equal(left, right):
        return np.arange(len(left)), repeats
    starts = [np.cumsum(each) - each for each in counts]
    order, their_order = (np.argsort(codes, kind="stable") for codes in (left, right))
    codes = left[order]
    occurrence = np.arange(len(left)) - starts[0][codes]
    is_there = occurrence < counts[1][codes]
    found = np.full(len(left), -1)
    found[order[is_there]] = their_order[(starts[1][codes] + occurrence)[is_there]]
    return found, repeats


def _column_partners(a: Table, b: Table) -> tuple[NDArray[np.intp], bool]:
    if a.names is None or b.names is None:
        return np.zeros(1, np.intp), False
    return _partners(a.names, b.names)


def _paths(a: Table, b: Table, partners: NDArray[np.intp]) -> tuple[list[str], list[str]]:
    """Give each column a path of its own, which only its partner shares."""
    used: set[str] = set()

    def path(table: Table, position: int) -> str:
        found = text = VALUES if table.names is None else table.names.text(position)
        copy = 1
        while found in used:
            copy += 1
            found = f"{text} ({copy})"
        used.add(found)
        return found

    ours = [path(a, i) for i in range(len(a.columns))]
    shared = dict(zip(partners.tolist(), ours, strict=True))
    return ours, [shared[j] if j in shared else path(b, j) for j in range(len(b.columns))]


def _texts(labels: Labels, positions: NDArray[np.intp]) -> tuple[str, ...]:
    return tuple(map(labels.text, positions[:KEPT_LABELS].tolist()))


def _taken(column: np.ndarray, rows: NDArray[np.intp]) -> np.ndarray:
    is_all = len(rows) == len(column) and (np.diff(rows) > 0).all()
    return column if is_all else column[rows]


def _reference(
    a: Table, reference: Table | object, rows: NDArray[np.intp]
) -> dict[int, np.ndarray]:
    """Return its columns by their position in a. One without labels is laid out as a is."""
    if isinstance(reference, Table) and len(reference.shape) == len(a.shape):
        found = _partners(a.rows, reference.rows)[0][rows]
        if (found < 0).any():
            label = a.rows.text(int(rows[found < 0][0]))
            raise ValueError(f"the reference has no row labelled {label}, which a and b have.")
        partners = enumerate(_column_partners(a, reference)[0])
        return {i: _taken(reference.columns[j], found) for i, j in partners if j >= 0}
    shape = reference.shape if isinstance(reference, Table) else adapt(reference).info.shape
    if shape != a.shape:
        raise ValueError(
            f"the reference has shape {shape}, while a has {a.shape}. Shapes are never broadcast."
        )
    array = adapt(reference)
    values, mask = array.read(whole(shape)), array.mask(whole(shape))
    values = values if mask is None else np.ma.MaskedArray(values, mask)
    return dict(enumerate(values[rows].reshape(len(rows), len(a.columns)).T))


def _mask_alike(sides: list[Columns]) -> None:
    """Where one column masks its missing values, a NaN in its partner is a missing value too."""
    for path in {path for side in sides for path, x in side.items() if np.ma.isMaskedArray(x)}:
        for side in (side for side in sides if path in side):
            if side[path].dtype.kind in "fmM" and not np.ma.isMaskedArray(side[path]):
                side[path] = np.ma.MaskedArray(side[path], np.isnan(side[path]))
