"""Comparing two arrays or containers. Containers get one comparison for each path, worst first."""

from __future__ import annotations

import json
import math
import zlib
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from types import MappingProxyType

from tensorlens.analysis.compare.findings import Accuracy, ItemFindings, examine, examine_all
from tensorlens.analysis.compare.judge import Reason
from tensorlens.analysis.verdict import Verdict, severity, worst
from tensorlens.arrays import Array, adapt, is_container, type_name
from tensorlens.core.text import Json
from tensorlens.results import figures, markup
from tensorlens.results.base import Recipe, Result
from tensorlens.results.comparison.numbers import digits_text, gap_text
from tensorlens.results.comparison.result import ArrayComparison, Comparison
from tensorlens.results.comparison.words import against_reference
from tensorlens.results.saving import EmbeddedArrays, Saved
from tensorlens.results.wording import listing, plural, shortened

# Items that the summary, the static HTML and the plot list.
SUMMARY_ITEMS = 5
LISTED_ITEMS = 30
# Bytes of table rows that a view starts with and a notebook saves; it asks for the others.
SAVED_BYTES = 20_000
# Characters of a path in a sentence, and in the table, where it also finds the item.
LONGEST_PATH = 100
LONGEST_KEY = 1000

_ADVICE = "The result's .items[path] has the evidence for each."


def compare(a: object, b: object, reference: object = None) -> Comparison:
    named = {"a": a, "b": b} | ({} if reference is None else {"the reference": reference})
    containers = [name for name, x in named.items() if is_container(x)]
    recipe = (compare, tuple(named.values()))
    if len(containers) == len(named):
        return ContainerComparison(examine_all(a, b, reference), recipe)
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


class ContainerComparison(Comparison):
    """`worst_index` lies in the item named by `worst_path`, which has the largest difference."""

    def __init__(self, found: ItemFindings, made_by: Recipe | None = None) -> None:
        self._findings = found
        self._made_by = made_by
        self._items = {p: ArrayComparison(x, found.arrays.get(p)) for p, x in found.items.items()}
        self.items = MappingProxyType(self._items)
        items = self._items.values()
        nothing_compared = found.skipped and not items
        self.verdict = Verdict.UNDECIDED if nothing_compared else worst(i.verdict for i in items)
        self.mismatched = sum(item.mismatched or 0 for item in items)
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

    def _ranked(self) -> list[tuple[str, ArrayComparison]]:
        """List the items from the worst; within a verdict, from the fewest digits that agree."""

        def badness(entry: tuple[str, ArrayComparison]) -> tuple[int, bool, bool, float]:
            item = entry[1]
            return -severity(item.verdict), item.ok, item.mismatched is None, item._found.digits

        return sorted(self._items.items(), key=badness)

    def _lacking(self, side: str) -> list[str]:
        diagnoses = ((path, found.diagnosis) for path, found in self._findings.items.items())
        return [path for path, r in diagnoses if r.reason == Reason.MISSING and r.detail == side]

    @property
    def _headline(self) -> str:
        total = len(self._items)
        if not total:
            return "The containers hold no arrays."
        if self.verdict == Verdict.IDENTICAL:
            return f"All {total:,} items are equal." if total > 1 else "The one item is equal."
        counts = Counter(item.verdict for item in self._items.values())
        tally = ", ".join(f"{counts[v]:,} {v}" for v in sorted(counts, key=severity, reverse=True))
        sentence = f"Of {plural(total, 'item')}: {tally}"
        if (first := self.first_divergence) is None:
            return f"{sentence}."
        return f"{sentence}; the first that is not ok is {_short(first)}."

    def _notes(self) -> Iterator[str]:
        for side, other in ("ba", "ab"):
            if lacking := self._lacking(side):
                yield f"Keys that only {other} has: {listing(list(map(_short, lacking)), 6)}."
                if prefix := _prefix_of(lacking, self._lacking(other)):
                    yield (
                        f"Those are {side}'s keys with `{_short(prefix)}` in front. "
                        "Their values are compared only once the keys agree."
                    )
        if self._accuracy:
            yield against_reference("", *self._accuracy)
        if paths := self._findings.unreferenced:
            yield f"The reference lacks {listing(list(map(_short, paths)))}."
        if paths := self._findings.skipped:
            yield f"Not compared, since they are not arrays: {listing(list(map(_short, paths)))}."
        yield from self._remarks

    def _lines(self, most: int = SUMMARY_ITEMS, advice: str = _ADVICE) -> list[str]:
        lacking = {*self._lacking("a"), *self._lacking("b")}
        differing = [
            f"  {_short(path)}: {item.verdict}. {item._headline}"
            for path, item in self._ranked()
            if item.verdict != Verdict.IDENTICAL and path not in lacking
        ]
        lines = differing[:most]
        if len(differing) > most:
            lines.append(f"  and {len(differing) - most:,} more")
        lines += self._notes()
        equal = (found.equality for found in self._findings.items.values())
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
                errors = [10 ** -items[i]._found.digits for i in places]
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

    def _rows(self) -> list[Json]:
        order = {path: i for i, path in enumerate(self._items)}
        return [_row(order[path], path, item) for path, item in self._ranked()]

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
        return {"items": self._rows()}

    def _digest(self) -> int:
        items = [(path, item._digest()) for path, item in self._items.items()]
        left_out = self._findings.skipped, self._findings.unreferenced
        return zlib.crc32(ascii((items, left_out)).encode())

    def _child(self, key: str) -> Result:
        return {shortened(path, LONGEST_KEY): item for path, item in self._items.items()}[key]

    def _static_html(self) -> str:
        keys = ("path", "verdict", "mismatched", "gap", "digits")
        rows = [[row[key] for key in keys] for row in self._rows()[:LISTED_ITEMS]]
        header = "item", "verdict", "values that differ", "largest difference", "digits that agree"
        return markup.report(self.summary.split("\n"), header, rows)


def _least(sides: list[Accuracy]) -> Accuracy:
    return Accuracy(max(s.max_abs_error for s in sides), min(s.correct_digits for s in sides))


def _prefix_of(longer: list[str], shorter: list[str]) -> str:
    """Return what a wrapper such as DataParallel has put before every key, if that is all."""
    if not shorter:
        return ""
    prefix = min(longer).removesuffix(min(shorter))
    return prefix if {prefix + key for key in shorter} == set(longer) else ""


def _short(path: str) -> str:
    return shortened(path, LONGEST_PATH)


def _row(order: int, path: str, item: ArrayComparison) -> Json:
    found = item._found
    is_measured = item.mismatched is not None and found.a is not None
    return {
        "order": order,
        "path": shortened(path, LONGEST_KEY),
        "verdict": item.verdict.value,
        "headline": "" if item.verdict == Verdict.IDENTICAL else item._headline,
        "mismatched": f"{item.mismatched:,} of {found.a.size:,}" if is_measured and found.a else "",
        "gap": "" if item._gap is None else gap_text(found, item._gap),
        "digits": digits_text(item._found.digits) if item._gap is not None else "",
        "closer": item.closer or "",
        # For sorting only.
        "gapLog": math.log2(min(max(item._gap or 0, 5e-324), 1e308)),
    }
