"""All that is found out about two containers or two tables: one comparison for each path."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from tensorlens.analysis.compare.elements import ElementPair
from tensorlens.analysis.compare.findings import Findings, examine
from tensorlens.analysis.compare.judge import Diagnosis, Reason
from tensorlens.analysis.compare.labels import LinedUp, Lineup, line_up
from tensorlens.analysis.compare.pairing import Partner, pair_by_values
from tensorlens.analysis.verdict import Verdict
from tensorlens.arrays import Array, adapt, is_array_like, named_leaves
from tensorlens.arrays.registry import ask, find, type_name
from tensorlens.arrays.tables import Table
from tensorlens.core.dtypes import host_dtype
from tensorlens.core.processes import in_processes, process_count
from tensorlens.core.work import stage
from tensorlens.files.checkpoints import Checkpoint, left_out_ties

Match = Literal["names", "values"]
Leaves = Mapping[str, object]

# Besides arrays, these are compared: a checkpoint's version or a config's name can differ too.
PLAIN = (str, bytes, type(None))
# Items that are looked for under other names, and then compared in full, to give an example.
EXAMPLES = 3
# In values measured: what an item costs whatever its size, and what repays starting a process.
_ITEM_COST = 200_000
_WORTH_FORKING = 10_000_000
_LEAST_ITEMS_EACH = 4


@dataclass(frozen=True)
class ItemFindings:
    items: dict[str, Findings | TableFindings]  # in a's order, and then what only b has
    arrays: dict[str, list[Array]]  # a, b and any reference, for each path that has them
    skipped: tuple[str, ...]  # neither arrays nor plain values
    unreferenced: tuple[str, ...]  # arrays that the reference lacks
    pairing: dict[str, Partner] | None = None  # by a's paths, where items were paired by values
    # Where they were paired by names: some that are not ok, and are ok against another of b's.
    elsewhere: dict[str, Partner] = field(default_factory=dict)
    # By side, of a file: the tied names that it does not store, and how it was read.
    ties: dict[str, tuple[str, ...]] = field(default_factory=dict)
    file_notes: dict[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class TableFindings:
    """Positions within the columns are those of a's rows."""

    columns: ItemFindings
    lineup: Lineup
    worst_rows: dict[str, str]  # for each column that differs, the label at its `worst_index`
    ok_by_position: bool  # the labels make a difference that the values alone would not


def table_of(x: object) -> Table | None:
    return ask(lambda backend: backend.table(x))


def examine_all(
    a: object, b: object, reference: object = None, match: Match = "names"
) -> ItemFindings:
    truths = None if reference is None else named_leaves(reference)
    sides, ties = [named_leaves(a), named_leaves(b)], {}
    for at, file in enumerate((a, b)):
        if isinstance(file, Checkpoint) and (added := left_out_ties(file, sides[1 - at])):
            sides[at], ties["ab"[at]] = sides[at] | added, tuple(added)
    found = _examine_leaves(sides[0], sides[1], truths, match, EXAMPLES)
    notes = {
        side: x.notes for side, x in zip("ab", (a, b), strict=True) if isinstance(x, Checkpoint)
    }
    elsewhere = {p: x for p, x in found.elsewhere.items() if not x.tied}
    return replace(found, elsewhere=elsewhere, ties=ties, file_notes=notes)


def _examine_leaves(
    left: Leaves, right: Leaves, truths: Leaves | None, match: Match, examples: int
) -> ItemFindings:
    if match == "values":
        renamed, pairing = _by_values(left, right)
        return replace(_by_names(left, renamed, truths, match), pairing=pairing)
    found = _by_names(left, right, truths, match)
    return replace(found, elsewhere=_elsewhere(found, left, right, examples))


def _by_names(left: Leaves, right: Leaves, truths: Leaves | None, match: Match) -> ItemFindings:
    items: dict[str, Findings | TableFindings] = {}
    arrays, skipped, unreferenced = {}, [], []
    sides = {p: (find(x), find(right[p])) for p, x in left.items() if p in right}
    plain = _plain_arrays(sides, truths) if process_count() > 1 else {}
    # Describing the plain ones is left to the processes.
    sizes = {
        path: max(a.raw.size if path in plain else a.info.size, 1) if a else 1
        for path, (a, _) in sides.items()
    }
    total = sum(sizes.values())
    known = _examined_in_processes(plain, total)
    done = sum(sizes[path] for path in known)
    for path in {**left, **right}:
        if path not in left or path not in right:
            items[path] = _missing(left.get(path), right.get(path), "a" if path in right else "b")
            continue
        if path in known:
            arrays[path], items[path] = plain[path], known[path]
            unreferenced += [path] * (truths is not None and len(plain[path]) < 3)
            continue
        x, y = left[path], right[path]
        start, done = done / total, done + sizes[path]
        if is_array_like(x) and is_array_like(y):
            truth = (truths or {}).get(path)
            if truths is not None and truth is None:
                unreferenced.append(path)
            try:
                with stage(f"comparing {path}", 1, start, sizes[path] / total):
                    if tables := examine_tables(x, y, truth, match):
                        items[path] = tables
                    else:
                        given = sides[path][0] or x, sides[path][1] or y, truth
                        arrays[path] = [adapt(item) for item in given if item is not None]
                        items[path] = examine(*arrays[path])
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"at {path!r}: {error}") from error
        elif any(type(item) in PLAIN or is_array_like(item) for item in (x, y)):
            if type(x) is not type(y) or x != y:
                detail = f"Here a has {_described(x)} and b has {_described(y)}."
                diagnosis = Diagnosis(Verdict.DIFFERENT, Reason.NOT_ARRAYS, detail=detail)
                items[path] = Findings(diagnosis)
        else:
            skipped.append(path)
    return ItemFindings(items, arrays, tuple(skipped), tuple(unreferenced))


def _plain_arrays(
    sides: dict[str, tuple[Array | None, Array | None]], truths: Leaves | None
) -> dict[str, list[Array]]:
    """Return the items that numpy alone reads, since another library may not survive a fork."""
    found = {}
    for path, pair in sides.items():
        truth = (truths or {}).get(path)
        given = [*pair] if truth is None else [*pair, find(truth)]
        arrays = [x for x in given if x and type(x.raw) is np.ndarray]
        if len(arrays) == len(given) and all(host_dtype(x.raw.dtype).kind for x in arrays):
            found[path] = arrays
    return found


def _examined_in_processes(plain: dict[str, list[Array]], total: int) -> dict[str, Findings]:
    """A large item is left out, since threads share that well and processes could not."""
    count = process_count()
    costs = {path: arrays[0].raw.size + _ITEM_COST for path, arrays in plain.items()}
    largest = sum(costs.values()) // (_LEAST_ITEMS_EACH * count)
    costs = {path: cost for path, cost in costs.items() if cost <= largest}
    if sum(costs.values()) < _WORTH_FORKING:
        return {}
    whole = sum(plain[path][0].raw.size for path in costs) / total
    done, scale = 0.0, whole * count / sum(costs.values())  # the others are about as far

    def work(path: str) -> Findings | None:
        nonlocal done
        start, done = done, min(done + costs[path] * scale, whole)
        # An item that raises is done again in its turn, and then named in the error.
        with stage(f"comparing {path}", 1, start, done - start), suppress(TypeError, ValueError):
            return examine(*plain[path])
        return None

    found = in_processes(work, sorted(costs, key=costs.__getitem__, reverse=True), count)
    return {path: findings for path, findings in found.items() if findings}


def _missing(x: object, y: object, side: str) -> Findings:
    a, b = (adapt(item).info if is_array_like(item) else None for item in (x, y))
    return Findings(Diagnosis(Verdict.DIFFERENT, Reason.MISSING, detail=side), a, b)


def _described(item: object) -> str:
    if type(item) in PLAIN:
        return repr(item[:80] if isinstance(item, str | bytes) else item)
    return "an array" if is_array_like(item) else f"a {type_name(item)}"


def _readable(leaves: Leaves) -> dict[str, Array]:
    """Tables are left to their names, since their values go by labels."""
    found = {path: x for path, x in leaves.items() if is_array_like(x) and table_of(x) is None}
    arrays = {path: adapt(x) for path, x in found.items()}
    return {path: array for path, array in arrays.items() if not array.info.unreadable}


def _by_values(left: Leaves, right: Leaves) -> tuple[Leaves, dict[str, Partner]]:
    """Return b's items under their partners' paths. Those left over pair by name, if they can."""
    found = pair_by_values(_readable(left), _readable(right))
    renamed: dict[str, object] = {path: array for path, (_, array) in found.items()}
    taken = {partner.path for partner, _ in found.values()}
    for path, item in right.items():
        if path not in taken:
            while path in found or path in renamed:
                path += " (b)"
            renamed[path] = item
    return renamed, {path: partner for path, (partner, _) in found.items()}


def _elsewhere(found: ItemFindings, left: Leaves, right: Leaves, most: int) -> dict[str, Partner]:
    items = ((path, x) for path, x in found.items.items() if isinstance(x, Findings))
    wrong = {
        path for path, x in items if not x.diagnosis.ok and x.diagnosis.verdict != Verdict.CAST
    }
    if len(wrong) < 2:
        return {}
    sides = (_readable({p: x for p, x in side.items() if p in wrong}) for side in (left, right))
    # A hint is not worth computing a lazy array again.
    a, b = ({path: x for path, x in side.items() if not x.info.lazy} for side in sides)
    pairs = [(path, *pair) for path, pair in pair_by_values(a, b).items() if pair[0].path != path]
    # Any two arrays of zeros would pair, so ties make poor examples.
    pairs = sorted(pairs, key=lambda pair: pair[1].tied)[:most]
    return {path: partner for path, partner, x in pairs if examine(a[path], x).diagnosis.ok}


def examine_tables(
    a: object, b: object, reference: object = None, match: Match = "names"
) -> TableFindings | None:
    """Return None unless both are tables, or both single columns. Else there is only position."""
    ours = table_of(a)
    theirs = ours and table_of(b)
    if ours is None or theirs is None or len(ours.shape) != len(theirs.shape):
        return None
    lined = line_up(ours, theirs, table_of(reference) or reference)
    found = _examine_leaves(lined.a, lined.b, lined.reference, match, len(lined.a))
    items = {path: item for path, item in found.items.items() if isinstance(item, Findings)}
    swapped = _swapped(items, found.elsewhere)
    items |= swapped
    elsewhere = {path: x for path, x in found.elsewhere.items() if path not in swapped}
    if slices := _with_other_signs(items, lined):
        detail = f"Some whole {slices} of the table have the other sign, and little else differs."
        signs = Diagnosis(Verdict.REARRANGED, Reason.LABELS, detail=detail)
        items |= {p: replace(x, diagnosis=signs) for p, x in items.items() if not x.diagnosis.ok}
    if lined.lineup.lone_rows[0]:
        items = {path: _relocated(item, lined.rows) for path, item in items.items()}
    # Only what would be found again from its arrays can open them.
    arrays = {path: x for path, x in found.arrays.items() if items[path] is found.items[path]}
    worst_rows = {p: ours.rows.text(x.worst_index[0]) for p, x in items.items() if x.worst_index}
    is_ok = all(item.diagnosis.ok for item in items.values()) and not any(lined.lineup.lone_rows)
    by_position = not is_ok and _is_ok_by_position(ours, theirs, lined)
    columns = replace(found, items=dict(items), arrays=arrays, elsewhere=elsewhere)
    return TableFindings(columns, lined.lineup, worst_rows, by_position)


def _swapped(items: dict[str, Findings], elsewhere: dict[str, Partner]) -> dict[str, Findings]:
    """Explain the columns that only exchanged their names among themselves."""
    ring = {path: partner.path for path, partner in elsewhere.items()}
    while loose := ring.keys() ^ set(ring.values()):
        ring = {ours: theirs for ours, theirs in ring.items() if not {ours, theirs} & loose}
    found = {}
    for ours, theirs in ring.items():
        detail = f"Column names were swapped: the values of a's `{ours}` are in b's `{theirs}`."
        diagnosis = Diagnosis(Verdict.REARRANGED, Reason.LABELS, detail=detail)
        found[ours] = replace(items[ours], diagnosis=diagnosis)
    return found


def _with_other_signs(items: dict[str, Findings], lined: LinedUp) -> str | None:
    """Return "rows" or "columns". One column alone would show only a factor of -1, or nothing."""
    paths = [path for path, x in lined.a.items() if x.dtype.kind in "fc" and path in lined.b]
    wrong = {path for path, item in items.items() if not item.diagnosis.ok}
    sides = [[side[path] for path in paths] for side in (lined.a, lined.b)]
    is_plain = all(len({(type(x), x.dtype) for x in side}) == 1 for side in sides)
    if not wrong or len(paths) < 2 or not is_plain or not wrong <= set(paths):
        return None
    stack = np.ma.stack if np.ma.isMaskedArray(sides[0][0]) else np.stack
    signs = examine(*(adapt(stack(side, 1)) for side in sides)).diagnosis.signs
    return ("rows", "columns")[signs.axes[0]] if signs else None


def _relocated(found: Findings, rows: np.ndarray) -> Findings:
    def moved(element: ElementPair) -> ElementPair:
        return replace(element, index=(int(rows[element.index[0]]),))

    largest, farthest = (x and moved(x) for x in (found.largest, found.farthest))
    worst = tuple(map(moved, found.worst))
    return replace(found, largest=largest, farthest=farthest, worst=worst, picture=None)


def _is_ok_by_position(a: Table, b: Table, lined: LinedUp) -> bool:
    is_relabelled = lined.lineup.reordered or any(lined.lineup.lone_rows)
    if a.shape != b.shape or not (is_relabelled or list(lined.a) != list(lined.b)):
        return False
    pairs = zip(a.columns, b.columns, strict=True)
    return all(examine(adapt(x), adapt(y)).diagnosis.ok for x, y in pairs)
