"""Comparing two arrays or containers. Containers get one comparison for each path, worst first."""

from __future__ import annotations

import json
import math
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import islice

from tensorlens.analysis.compare.containers import (
    ItemFindings,
    Match,
    TableFindings,
    examine_all,
    examine_tables,
)
from tensorlens.analysis.compare.findings import Accuracy, Findings, examine
from tensorlens.analysis.compare.judge import Diagnosis, Reason
from tensorlens.analysis.compare.labels import VALUES
from tensorlens.analysis.verdict import Verdict, severity, worst
from tensorlens.arrays import Array, adapt, is_container, type_name
from tensorlens.core.text import Json, json_number
from tensorlens.files.checkpoints import Rename, pairing_renames
from tensorlens.results import figures, markup
from tensorlens.results.base import Recipe, Result
from tensorlens.results.comparison import partners
from tensorlens.results.comparison.numbers import WHOLE, digits_text, figure, gap_text
from tensorlens.results.comparison.partners import short
from tensorlens.results.comparison.result import ArrayComparison, Comparison
from tensorlens.results.comparison.words import against_reference
from tensorlens.results.saving import EmbeddedArrays, Saved
from tensorlens.results.wording import listing, plural, shortened

# Items that the summary, the static HTML and the plot list.
SUMMARY_ITEMS = 5
LISTED_ITEMS = 30
# Bytes of table rows that a view starts with and a notebook saves; it asks for the others.
SAVED_BYTES = 20_000
# Characters of a path in the table, where it also finds the item.
LONGEST_KEY = 1000

# The path under which two tables report the rows that one of them lacks.
ROWS = "(rows)"

_ADVICE = "The result's .items[path] has the evidence for each."


def compare(
    a: object, b: object, reference: object = None, *, match: Match = "names"
) -> Comparison:
    if not isinstance(match, str) or match not in ("names", "values"):
        raise ValueError(f'match must be "names" or "values", not {shortened(repr(match), 80)}.')
    named = {"a": a, "b": b} | ({} if reference is None else {"the reference": reference})
    containers = [name for name, x in named.items() if is_container(x)]
    recipe = (partial(compare, match=match), tuple(named.values()))
    if len(containers) == len(named):
        return ContainerComparison(examine_all(a, b, reference, match), recipe)
    if not containers and (tables := examine_tables(a, b, reference, match)):
        return _of_tables(tables, recipe)
    arrays = {name: _adapted(name, x) for name, x in named.items() if name not in containers}
    if containers:
        name, other = containers[0], next(iter(arrays))
        raise TypeError(
            f"cannot compare a container with an array: {name} is a {type_name(named[name])} of "
            f"arrays and {other} is one array. Pick an item of {name}, or stack its items."
        )
    return ArrayComparison(examine(*arrays.values()), list(arrays.values()), recipe)


def _adapted(name: str, x: object) -> Array:
    try:
        return adapt(x)
    except TypeError as error:
        hint = " To compare two functions, use tl.compare_runs." if callable(x) else ""
        raise TypeError(f"cannot compare {name}: {error}{hint}") from error


def _of_tables(found: TableFindings, made_by: Recipe | None = None) -> Comparison:
    """Two single columns with the same labels are two arrays, once their rows are lined up."""
    table = TableComparison(found, made_by)
    if len(found.lineup.shapes[0]) > 1 or list(table.items) != [VALUES]:
        return table
    column = table._items[VALUES]
    column._made_by, column._remarks = made_by, tuple(partners.of_labels(found, VALUES))
    return column


class ContainerComparison(Comparison):
    """`worst_index` lies in the item named by `worst_path`, which has the largest difference."""

    _noun, _key = "item", "Keys"

    def __init__(self, found: ItemFindings, made_by: Recipe | None = None) -> None:
        self._findings = found
        self._made_by = made_by
        self._items = {
            path: ArrayComparison(x, found.arrays.get(path))
            if isinstance(x, Findings)
            else _of_tables(x)
            for path, x in found.items.items()
        }
        items = self._items.values()
        nothing_compared = found.skipped and not items
        self.verdict = Verdict.UNDECIDED if nothing_compared else worst(i.verdict for i in items)
        self.mismatched = sum(item.mismatched or 0 for item in items)
        self._size = sum(item._size or 0 for item in items)
        gaps = {path: item._gap for path, item in self._items.items() if item._gap}
        self.worst_path = max(gaps, key=gaps.__getitem__, default=None)
        largest = None if self.worst_path is None else self._items[self.worst_path]
        self.worst_index = None if largest is None else largest.worst_index
        self._is_whole = largest is not None and largest._is_whole
        self._gap = max(gaps.values(), default=Fraction(0))
        self._ulps = max((item._ulps or Fraction(0) for item in items), default=Fraction(0))
        measured = [item._accuracy for item in items if item._accuracy]
        self._accuracy = None
        if measured:
            self._accuracy = _least([a for a, _ in measured]), _least([b for _, b in measured])

    @property
    def ok(self) -> bool:
        return all(item.ok for item in self._items.values()) if self._items else super().ok

    @property
    def _digits(self) -> float:
        return min((item._digits for item in self._items.values()), default=math.inf)

    def _least_digits(self) -> float | None:
        is_known = all(item._least_digits() is not None for item in self._items.values())
        return self._digits if is_known and (self._items or self.ok) else None

    def _other_dtypes(self) -> Iterator[tuple[str, str, str]]:
        for path, item in self._items.items():
            for inner, *dtypes in item._other_dtypes():
                yield f"{path}.{inner}" if inner else path, dtypes[0], dtypes[1]

    def _ranked(self) -> list[tuple[str, Comparison]]:
        """List the items from the worst; within a verdict, from the fewest digits that agree."""

        def badness(entry: tuple[str, Comparison]) -> tuple[int, bool, bool, float]:
            item = entry[1]
            return -severity(item.verdict), item.ok, item.mismatched is None, item._digits

        return sorted(self._items.items(), key=badness)

    def _of_arrays(self) -> dict[str, Findings]:
        return {path: x for path, x in self._findings.items.items() if isinstance(x, Findings)}

    def _lacking(self, side: str) -> list[str]:
        diagnoses = ((path, found.diagnosis) for path, found in self._of_arrays().items())
        return [path for path, r in diagnoses if r.reason == Reason.MISSING and r.detail == side]

    @property
    def _headline(self) -> str:
        total, paired = len(self._items), partners.in_brief(self._findings.pairing)
        if not total:
            return "The containers hold no arrays."
        if self.verdict == Verdict.IDENTICAL:
            every = f"All {total:,} {self._noun}s are" if total > 1 else f"The one {self._noun} is"
            return f"{every} equal{paired}."
        if (first := self.first_divergence) is None:
            return f"{self._tally}."
        return f"{self._tally}; the first that is not ok is {short(first)}."

    @property
    def _tally(self) -> str:
        counts = Counter(item.verdict for item in self._items.values())
        tally = ", ".join(f"{counts[v]:,} {v}" for v in sorted(counts, key=severity, reverse=True))
        paired = partners.in_brief(self._findings.pairing)
        return f"Of {plural(len(self._items), self._noun)}{paired}: {tally}"

    def _unlisted(self) -> set[str]:
        """Return the paths that the summary tells of elsewhere than in its list."""
        return {*self._lacking("a"), *self._lacking("b")}

    def _by_name(self) -> list[str]:
        """List the items that were to be paired by values, and have only a name in common."""
        pairing = self._findings.pairing
        return [] if pairing is None else [p for p in self._findings.arrays if p not in pairing]

    def _renames(self) -> list[Rename]:
        """Return what would pair the keys that a wrapper, such as DataParallel, has kept apart."""
        sides = (
            [path for path in self._items if path not in lacks]
            for lacks in map(set, map(self._lacking, "ab"))
        )
        return pairing_renames(*sides) if self._findings.pairing is None else []

    def _notes(self) -> Iterator[str]:
        for side, other in ("ba", "ab"):
            if lacking := self._lacking(side):
                yield f"{self._key} that only {other} has: {listing(list(map(short, lacking)), 6)}."
        if renames := self._renames():
            prefixes = {f"`{short(old.removesuffix(new))}`": 0 for old, new in renames}
            yield (
                f"Some keys differ only by {listing([*prefixes])} in front. "
                "Their values are compared once the keys agree."
            )
        for side, names in self._findings.ties.items():
            listed = listing(list(map(short, names)))
            yield f"The file of {side} lacks {listed}, and was compared by the weight tied to that."
        for side, notes in self._findings.file_notes.items():
            yield from (f"The file of {side}: {note}" for note in notes)
        yield from partners.elsewhere(self._findings.elsewhere)
        yield from partners.doubts(self._findings.pairing, self._by_name())
        if self._accuracy:
            yield against_reference("", *self._accuracy)
        if paths := self._findings.unreferenced:
            yield f"The reference lacks {listing(list(map(short, paths)))}."
        if paths := self._findings.skipped:
            yield f"Not compared, since they are not arrays: {listing(list(map(short, paths)))}."
        yield from self._remarks

    def _lines(self, most: int = SUMMARY_ITEMS, advice: str = _ADVICE) -> list[str]:
        unlisted = self._unlisted()
        differing = [
            (path, item)
            for path, item in self._ranked()
            if item.verdict != Verdict.IDENTICAL and path not in unlisted
        ]
        lines = [f"  {short(path)}: {x.verdict}. {x._headline}" for path, x in differing[:most]]
        if len(differing) > most:
            lines.append(f"  and {len(differing) - most:,} more")
        lines += partners.listed(self._findings.pairing)
        lines += self._notes()
        equal = (found.equality for found in self._of_arrays().values())
        if count := sum(equality.zero_signs + equality.nan_bits for equality in equal):
            values = plural(count, "equal value")
            lines.append(f"The bits of {values} differ: signed zeros or NaNs.")
        if differing:
            lines.append(advice)
        return lines

    def to_dict(self) -> Json:
        return super().to_dict() | {
            "first_divergence": self.first_divergence,
            "worst_path": self.worst_path,
            "only_in_a": self._lacking("b"),
            "only_in_b": self._lacking("a"),
            "pairing": partners.data(self._findings.pairing),
            "skipped": list(self._findings.skipped),
            "items": {path: item.to_dict() for path, item in self._items.items()},
        }

    def plot(self, ax: figures.Axes | None = None) -> figures.Figure:
        """Draw each item's largest relative difference, in the containers' own order."""
        figure, axes = figures.canvas(ax)
        axes.set_title(f"{self.verdict.capitalize()}: {plural(len(self._items), 'item')}")
        items = list(self._items.values())
        for label, marker, colour in (("ok", "o", "#009e73"), ("not ok", "X", "#d55e00")):
            is_ok = label == "ok"
            if places := [i for i, x in enumerate(items) if x.mismatched != 0 and x.ok == is_ok]:
                errors = [10 ** -items[i]._digits for i in places]
                axes.scatter(places, errors, marker=marker, c=colour, label=label)
                axes.set_yscale("log")
                axes.legend()
        axes.set_ylabel("largest relative difference (1 if unpaired)")
        axes.set_xlim(-0.5, max(len(items), 1) - 0.5)
        if len(items) <= LISTED_ITEMS:
            names = [figures.literal(shortened(path, 30)) for path in self._items]
            axes.set_xticks(range(len(items)), names, rotation=60, ha="right")
        else:
            axes.set_xlabel("item, in order")
        return figure

    def _rows(self) -> Iterator[Json]:
        order = {path: i for i, path in enumerate(self._items)}
        pairing = self._findings.pairing or {}
        for path, item in self._ranked():
            yield _row(order[path], path, item) | partners.cell(pairing.get(path))

    def _view(self) -> Json:
        rows, room = [], SAVED_BYTES
        for row in self._rows():
            if (room := room - len(json.dumps(row))) < 0:
                break
            rows.append(row)
        first = self._ranked()[0][1] if self.verdict != Verdict.IDENTICAL and rows else None
        return {
            "kind": "comparison",
            "verdict": self.verdict.value,
            "headline": self._headline,
            "evidence": list(self._notes()),
            "items": rows,
            "total": len(self._items),
            "opened": first._view() if first is not None else None,
        }

    def _save(self, embedded: EmbeddedArrays) -> Saved:
        saved = Saved(self._view() | self._answer_items() | {"opened": None})
        items = {shortened(path, LONGEST_KEY): item for path, item in self._ranked()}
        equal = {key for key, item in items.items() if item.verdict == Verdict.IDENTICAL}
        differing = [key for key in items if key not in equal]
        embedded.open_all(saved, differing, lambda key: items[key]._save(embedded))
        # The budget goes to the items that differ.
        for key in sorted(equal):
            saved.children[key] = Saved(items[key]._view() | {"canOpen": False})
        if differing and differing[0] in saved.children:
            saved.view["opened"] = saved.children[differing[0]].view
        return saved

    def _answer_items(self) -> Json:
        return {"items": list(self._rows())}

    def _digest(self) -> int:
        items = [(path, item._digest()) for path, item in self._items.items()]
        left_out = self._findings.skipped, self._findings.unreferenced, self._findings.pairing
        return zlib.crc32(ascii((items, left_out)).encode())

    def _child(self, key: str) -> Result:
        return {shortened(path, LONGEST_KEY): item for path, item in self._items.items()}[key]

    def _static_html(self) -> str:
        keys = ("path", "verdict", "mismatched", "gap", "digits")
        rows = [[row[key] for key in keys] for row in islice(self._rows(), LISTED_ITEMS)]
        header = "item", "verdict", "values that differ", "largest difference", "digits that agree"
        return markup.report(self.summary.split("\n"), header, rows)


class TableComparison(ContainerComparison):
    """The items are the columns. `worst_index` is a place in a: its row, and then its column."""

    _noun, _key = "column", "Columns"

    def __init__(self, found: TableFindings, made_by: Recipe | None = None) -> None:
        self._table, columns, lineup = found, found.columns, found.lineup
        if detail := partners.lone_rows(lineup):
            rows = Findings(Diagnosis(Verdict.DIFFERENT, Reason.LABELS, detail=detail))
            columns = replace(columns, items={ROWS: rows, **columns.items})
        super().__init__(columns, made_by)
        places = {}
        for path, item in self._items.items():
            partner = (columns.pairing or {}).get(path)
            dtypes = (
                lineup.dtypes[0].get(path),
                lineup.dtypes[1].get(partner.path if partner else path),
            )
            if isinstance(item, ArrayComparison) and dtypes[0] and dtypes[1]:
                item._dtypes = dtypes[0], dtypes[1]
            if item.worst_index and (item._gap or 0) == self._gap:
                places[path] = (*item.worst_index, lineup.positions[path])[: len(lineup.shapes[0])]
        self.worst_path = min(places, key=places.__getitem__, default=None)
        self.worst_index = None if self.worst_path is None else places[self.worst_path]

    @property
    def _lead(self) -> str:
        return ROWS if ROWS in self._items else self._ranked()[0][0]

    @property
    def _headline(self) -> str:
        if not self._items:
            return "Neither table has a column."
        path, item = self._lead, self._items[self._lead]
        if self.verdict == Verdict.IDENTICAL:
            return super()._headline
        if self._of_arrays()[path].diagnosis.reason == Reason.LABELS:
            return item._headline
        for side, other in ("ba", "ab"):
            if path in self._lacking(side):
                return f"{self._tally}. Only {other} has the column `{short(path)}`."
        return f"{self._tally}. Column `{short(path)}`: {item._headline}"

    def _unlisted(self) -> set[str]:
        return {*super()._unlisted(), self._lead} if self._items else set()

    def _notes(self) -> Iterator[str]:
        yield from super()._notes()
        found = self._of_arrays().get(self.worst_path or "")
        is_told = found is None or found.diagnosis.reason == Reason.LABELS
        yield from partners.of_labels(self._table, None if is_told else self.worst_path)

    def to_dict(self) -> Json:
        """Besides a container's members, it has an array's: those of the worst column."""
        path, item = self._ranked()[0] if self._items else ("", None)
        data = ({} if item is None else item.to_dict()) | super().to_dict()
        lineup = self._table.lineup
        for side, shape, dtypes in zip("ab", lineup.shapes, lineup.dtypes, strict=True):
            dtype = ", ".join(dict.fromkeys(dtypes.values()))
            data[side] = {"library": "numpy", "dtype": dtype, "shape": list(shape), "device": "cpu"}
        for element in data.get("worst", ()):
            element["index"] = [*element["index"], lineup.positions[path]][: len(lineup.shapes[0])]
        return data | {
            "rows_only_in": dict(zip("ab", map(json_number, lineup.lone_rows), strict=True))
        }

    def _digest(self) -> int:
        return zlib.crc32(ascii((super()._digest(), self._table.lineup)).encode())


def _least(sides: list[Accuracy]) -> Accuracy:
    return Accuracy(max(s.max_abs_error for s in sides), min(s.correct_digits for s in sides))


def _row(order: int, path: str, item: Comparison) -> Json:
    gap = "" if item._gap is None else figure(item._gap, whole=WHOLE if item._is_whole else 10**9)
    if isinstance(item, ArrayComparison) and item._gap is not None:
        gap = gap_text(item._found, item._gap)
    return {
        "order": order,
        "path": shortened(path, LONGEST_KEY),
        "verdict": item.verdict.value,
        "headline": "" if item.verdict == Verdict.IDENTICAL else item._headline,
        "mismatched": "" if item._size is None else f"{item.mismatched:,} of {item._size:,}",
        "gap": gap,
        "digits": digits_text(item._digits) if item._gap is not None else "",
        "closer": item.closer or "",
        # For sorting only.
        "gapLog": math.log2(min(max(item._gap or 0, 5e-324), 1e308)),
    }
