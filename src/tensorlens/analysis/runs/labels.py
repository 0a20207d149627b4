"""Line up what two runs return by more than its path: tables by label, lists against arrays."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tensorlens.analysis.audit.measuring import Measured
from tensorlens.analysis.audit.outputs import RESULT, paths
from tensorlens.analysis.compare.containers import PLAIN, ItemFindings, examine_tables, table_of
from tensorlens.analysis.compare.findings import Findings, examine
from tensorlens.analysis.compare.labels import row_partners
from tensorlens.analysis.runs.sides import Side
from tensorlens.analysis.verdict import Verdict
from tensorlens.arrays import adapt, is_array_like
from tensorlens.arrays.registry import columns

Returned = dict[str, Measured]
_EQUATED = {*PLAIN, set, frozenset}


class ByValue(NamedTuple):
    """A part of the results that has no reference, and is judged by its values alone."""

    path: str
    verdict: Verdict
    plain: tuple[object, object] | None = None  # two strings, say, which differ
    arrays: tuple[object, object] | None = None  # or tables
    missing_from: str = ""


def lined_up(a: Side, b: Side) -> tuple[Returned, Returned, list[ByValue]]:
    """Return both sides' outputs under matching paths, and what those outputs leave out."""
    ours, theirs = dict(a.returned), dict(b.returned)
    mine, leaves = (dict(paths(side.report.value)) for side in (a, b))
    rest = []
    for path, x in mine.items():
        if path not in leaves:
            continue
        y = leaves[path]
        if {type(x), type(y)} <= _EQUATED and x != y:
            rest.append(ByValue(path or RESULT, Verdict.DIFFERENT, plain=(x, y)))
        elif verdict := _line_up_tables(path, x, y, ours, theirs):
            rest.append(ByValue(path or RESULT, verdict, arrays=(x, y)))
        elif _differ_beyond_numbers(x, y, (path or RESULT) in ours.keys() | theirs.keys()):
            rest.append(ByValue(path or RESULT, Verdict.DIFFERENT, arrays=(x, y)))
    if ours.keys() == theirs.keys():
        for side, other, name in ((mine, leaves, "b"), (leaves, mine, "a")):
            texts = (k for k, x in side.items() if type(x) is str and k not in other)
            lone = (k for k in texts if not is_array_like(other.get(k.rpartition(".")[0], "")))
            rest += [ByValue(k or RESULT, Verdict.DIFFERENT, missing_from=name) for k in lone]
    return _split_like(ours, theirs), _split_like(theirs, ours), rest


def skipped(side: Side) -> list[str]:
    """Name the returned objects that nothing is compared of."""
    leaves = ((path or RESULT, x) for path, x in paths(side.report.value))
    return [path for path, x in leaves if path not in side.returned and not _is_plain(x)]


def _is_plain(x: object) -> bool:
    if isinstance(x, tuple | list | dict):
        return not x
    return _is_text(x) if isinstance(x, np.ndarray) else type(x) in _EQUATED or is_array_like(x)


def _differ_beyond_numbers(x: object, y: object, has_numbers: bool) -> bool:
    """Whether two arrays of text or dates differ, or the masks of two arrays."""
    if not (isinstance(x, np.ndarray) and isinstance(y, np.ndarray)):
        return False
    if has_numbers:
        is_masked = np.ma.is_masked(x) or np.ma.is_masked(y)
        ours, theirs = np.ma.getmaskarray(x), np.ma.getmaskarray(y)
        return is_masked and x.shape == y.shape and not np.array_equal(ours, theirs)
    return _is_text(x) and _is_text(y) and not examine(adapt(x), adapt(y)).diagnosis.ok


def _is_text(x: np.ndarray) -> bool:
    """Or dates. Records and other objects may hold floats, which equality does not judge."""
    return x.dtype.kind in "USTMm" or (x.dtype.kind == "O" and set(map(type, x.flat)) <= _EQUATED)


def _line_up_tables(path: str, x: Any, y: Any, ours: Returned, theirs: Returned) -> Verdict | None:
    """Rearrange the two sides' outputs in place. Return a verdict if they cannot speak for all."""
    left, right = table_of(x), table_of(y)
    if left is None or right is None or (found := examine_tables(x, y)) is None:
        return None
    key, lineup = path or RESULT, found.lineup
    names = [[name for name, _ in columns(table) or ()] for table in (x, y)]
    keys = [[f"{path}.{name}".lstrip(".") for name in side] for side in names]
    is_series = len(lineup.shapes[0]) == 1
    verdicts = _verdicts(found.columns)
    numbers = set(verdicts) if is_series and all(names) else set(names[0]) & set(names[1])
    others = {verdict for name, verdict in verdicts.items() if name not in numbers}
    is_unread = any(key in side and side[key].is_unread for side in (ours, theirs))
    is_ambiguous = "columns" in lineup.repeated and names[0] != names[1]
    if any(lineup.lone_rows) or Verdict.DIFFERENT in others:
        verdict = Verdict.DIFFERENT
    elif is_unread or is_ambiguous or not numbers or others - {Verdict.IDENTICAL}:
        is_same = set(verdicts.values()) <= {Verdict.IDENTICAL}
        verdict = Verdict.IDENTICAL if is_same else Verdict.UNDECIDED
    else:
        if not is_series and (names[0] != names[1] or (key in ours) != (key in theirs)):
            _split_columns(ours, key, keys[0])
            _split_columns(theirs, key, keys[1])
        if "rows" in lineup.reordered:
            rows = row_partners(left, right)
            theirs.update({k: _part(theirs[k], rows) for k in {key, *keys[1]} & theirs.keys()})
        return None
    for side, own in zip((ours, theirs), keys, strict=True):
        for each in (key, *own):
            side.pop(each, None)
    return verdict


def _verdicts(found: ItemFindings) -> dict[str, Verdict]:
    return {name: x.diagnosis.verdict for name, x in found.items.items() if isinstance(x, Findings)}


def _split_columns(outputs: Returned, key: str, keys: list[str]) -> None:
    """A table of one dtype is kept as one array."""
    if (table := outputs.pop(key, None)) and table.kept:
        for at, each in enumerate(keys):
            outputs[each] = _part(table, (..., at)) if len(table.kept.shape) > 1 else table


def _split_like(ours: Returned, theirs: Returned) -> Returned:
    """Take an array apart where the other side has a list of its rows or of its numbers."""
    return {k: x for path, output in ours.items() for k, x in _pieces(path, output, theirs)}


def _pieces(path: str, output: Measured, theirs: Returned) -> Iterator[tuple[str, Measured]]:
    stem = "" if path == RESULT else f"{path}."
    shape = output.kept.shape if output.kept and path not in theirs else ()
    for depth in range(1, len(shape) + 1):
        if 1 < np.prod(shape[:depth]) <= len(theirs):
            indices = {stem + ".".join(map(str, at)): at for at in np.ndindex(shape[:depth])}
            if indices.keys() <= theirs.keys():
                yield from ((k, _part(output, (*at, ...))) for k, at in indices.items())
                return
    yield path, output


def _part(output: Measured, index: Any) -> Measured:
    assert output.kept is not None
    return replace(output, kept=output.kept.mapped(lambda values: values[index]))
