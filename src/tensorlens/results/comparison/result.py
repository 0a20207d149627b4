"""How two arrays differ, and which is closer to the truth."""

from __future__ import annotations

import json
import textwrap
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from types import MappingProxyType

from tensorlens.analysis.compare.elements import Amount, ElementPair, as_number
from tensorlens.analysis.compare.findings import (
    Accuracy,
    Changed,
    Findings,
    still_holds,
    worst_within,
)
from tensorlens.analysis.compare.judge import Reason
from tensorlens.analysis.compare.trend import Trend
from tensorlens.arrays import Array
from tensorlens.arrays.lazy import hold_whole
from tensorlens.core.formats import Real
from tensorlens.core.text import Json, json_number
from tensorlens.results import figures, markup
from tensorlens.results.base import Judgement, Recipe
from tensorlens.results.comparison import view, words
from tensorlens.results.comparison.numbers import digits_text, gap_text, json_value
from tensorlens.results.inspection.array import Inspection
from tensorlens.results.inspection.readings import basic_data
from tensorlens.results.saving import EmbeddedArrays, Saved
from tensorlens.results.wording import shortened

SIDES = ("a", "b", "reference")
_CHANGED = "The values are not in this page: they changed after the comparison."


class Comparison(Judgement):
    """What `compare` returns. Every figure was measured at that call, and does not change.

    The figures are None where elements cannot be paired, as with two shapes, and infinite where
    one side has a NaN or an infinity that the other has not.
    """

    mismatched: int | None
    worst_index: tuple[int, ...] | None

    _items: Mapping[str, Comparison] = MappingProxyType({})
    _gap: Amount | None
    _ulps: Amount | None
    _accuracy: tuple[Accuracy, Accuracy] | None
    _size: int | None = None  # how many pairs of values were compared
    _is_whole = False  # both sides hold integers
    _remarks: tuple[str, ...] = ()  # a host's sentences on where the sides came from

    @property
    def items(self) -> Mapping[str, Comparison]:
        """For containers and tables, the comparison at each path."""
        return MappingProxyType(self._items)

    @property
    def max_abs_diff(self) -> Real | None:
        """The largest |a - b|: exact between integers, and otherwise the nearest float."""
        return None if self._gap is None else as_number(self._gap, self._is_whole)

    @property
    def max_ulps(self) -> Real | None:
        """The most ulps of the narrower dtype between two values; an int where it is whole."""
        return None if self._ulps is None else as_number(self._ulps, whole=True)

    @property
    def closer(self) -> str | None:
        """Which side has the smaller largest error against the reference: "a", "b" or "tie"."""
        return self._accuracy and words.closer(*self._accuracy)

    @property
    def max_abs_errors(self) -> dict[str, Real] | None:
        """The largest error of "a" and of "b" against the reference."""
        return self._by_side(lambda side: as_number(side.max_abs_error, self._is_whole))

    @property
    def correct_digits(self) -> dict[str, Real] | None:
        """The decimal digits of "a" and of "b" that the reference confirms; infinite if exact."""
        return self._by_side(lambda side: side.correct_digits)

    @property
    def first_divergence(self) -> str | None:
        """For containers, the first path that is not ok."""
        return next((path for path, item in self.items.items() if not item.ok), None)

    @property
    def summary(self) -> str:
        return "\n".join([f"{self.verdict.capitalize()}. {self._headline}", *self._lines()])

    @property
    @abstractmethod
    def _headline(self) -> str: ...

    @abstractmethod
    def _lines(self) -> list[str]: ...

    @property
    @abstractmethod
    def _digits(self) -> float:
        """Those that agree, for ranking; 0 where elements cannot be paired."""

    @abstractmethod
    def _other_dtypes(self) -> Iterator[tuple[str, str, str]]:
        """Yield the path and both dtypes of each pair of arrays that has two."""

    def to_dict(self) -> Json:
        def by_side(sides: dict[str, Real] | None) -> Json | None:
            return sides and {side: json_number(value) for side, value in sides.items()}

        return {
            **self._opening("comparison"),
            "mismatched": json_number(self.mismatched),
            "max_abs_diff": json_number(self.max_abs_diff),
            "max_ulps": json_number(self.max_ulps),
            "worst_index": None if self.worst_index is None else list(self.worst_index),
            "closer": self.closer,
            "max_abs_errors": by_side(self.max_abs_errors),
            "correct_digits": by_side(self.correct_digits),
        }

    def _by_side(self, figure: Callable[[Accuracy], Real]) -> dict[str, Real] | None:
        return self._accuracy and dict(zip("ab", map(figure, self._accuracy), strict=True))


class ArrayComparison(Comparison):
    def __init__(
        self, found: Findings, arrays: list[Array] | None, made_by: Recipe | None = None
    ) -> None:
        self._arrays = arrays or []
        self._found = found
        self._made_by = made_by
        self.verdict = found.diagnosis.verdict
        self.mismatched = found.mismatched
        self.worst_index = found.worst_index
        self._gap, self._ulps, self._accuracy = found.max_abs_diff, found.max_ulps, found.accuracy
        sides = (found.a, found.b)
        self._is_whole = all(side and side.kind in ("bool", "int", "uint") for side in sides)
        self._size = found.a.size if found.a and found.mismatched is not None else None
        self._dtypes = (found.a.dtype, found.b.dtype) if found.a and found.b else None

    @property
    def ok(self) -> bool:
        """Whether nothing but rounding was found, a correctly rounded narrower dtype included."""
        return self._found.diagnosis.ok

    @property
    def _digits(self) -> float:
        return self._found.digits

    def _least_digits(self) -> float | None:
        found = self._found
        is_measured = found.mismatched == 0 or (found.difference and not found.unmatched)
        return found.digits if is_measured and found.diagnosis.reason != Reason.LABELS else None

    def _other_dtypes(self) -> Iterator[tuple[str, str, str]]:
        if self._dtypes and self._dtypes[0] != self._dtypes[1]:
            yield "", *self._dtypes

    @property
    def _headline(self) -> str:
        return words.headline(self._found)

    def _lines(self) -> list[str]:
        advice = filter(None, [words.advice(self._found)])
        return [*words.evidence(self._found), *self._remarks, *advice]

    def to_dict(self) -> Json:
        found, diagnosis = self._found, self._found.diagnosis
        return super().to_dict() | {
            "reason": diagnosis.reason.value,
            "a": found.a and basic_data(found.a),
            "b": found.b and basic_data(found.b),
            "reference": found.reference and basic_data(found.reference),
            "ulps_of": found.narrow and found.narrow.name,
            "cast": diagnosis.cast and asdict(diagnosis.cast),
            "rearrangement": diagnosis.rearrangement and asdict(diagnosis.rearrangement),
            "trend": diagnosis.trend and _trend_data(diagnosis.trend),
            "signs": diagnosis.signs and _listed(asdict(diagnosis.signs)),
            "quantization": diagnosis.quantization and _listed(asdict(diagnosis.quantization)),
            # Format 1 has these labels as keys, with its own word for an ulp.
            "histogram": {b.label: json_number(b.count) for b in view.histogram(found, "step")},
            "worst": [self._element(element) for element in found.worst],
        }

    def _element(self, element: ElementPair) -> Json:
        return {
            "index": list(element.index),
            "a": json_value(element.a),
            "b": json_value(element.b),
            "reference": json_value(element.reference),
            "abs_diff": json_number(as_number(element.gap, self._is_whole)),
            "ulps": json_number(as_number(element.ulps(self._found.narrow), whole=True)),
        }

    def plot(self, ax: figures.Axes | None = None) -> figures.Figure:
        """Draw where the two differ: each cell has the largest relative difference within it."""
        figure, axes = figures.canvas(ax)
        title = textwrap.fill(shortened(self.summary.partition("\n")[0], 200), 70)
        axes.set_title(figures.literal(title), fontsize="medium")
        if self._found.picture:
            view.draw(self._found.picture, axes)
        else:
            axes.set_axis_off()
        return figure

    def _view(self) -> Json:
        return self._described() | self._worst()

    def _worst(self) -> Json:
        return {"worst": [view.worst_row(self._found, element) for element in self._found.worst]}

    def _described(self) -> Json:
        found = self._found
        named = {"a": found.a, "b": found.b, "reference": found.reference}
        sides = [{"name": n, "text": words.side_text(info)} for n, info in named.items() if info]
        for side, accuracy in zip(sides, found.accuracy or (), strict=False):
            side["error"] = gap_text(found, accuracy.max_abs_error)
            side["digits"] = digits_text(accuracy.correct_digits)
        return {
            "kind": "comparison",
            "verdict": self.verdict.value,
            "headline": self._headline,
            "evidence": [*words.evidence(found), *self._remarks],
            "advice": words.advice(found),
            "sides": sides,
            "closer": self.closer,
            "canOpen": bool(self._arrays),
            "steps": found.narrow and found.narrow.name,  # format 1's key for the ulps' format
            "heatmap": found.picture and view.heatmap(found.picture),
            "histogram": [vars(bar) for bar in view.histogram(found)],
        }

    def _answer_cell(self, box: list[list[int]]) -> Json:
        try:
            element = worst_within(self._found, tuple(slice(*ends) for ends in box), *self._arrays)
        except Changed:
            return {"note": "The values have changed since they were compared."}
        if element is None:
            return {"note": "All the values in this cell are equal."}
        return {"element": view.worst_row(self._found, element)}

    def _digest(self) -> int:
        return self._found.digest()

    def _child(self, key: str) -> Inspection:
        return _side(self._arrays, key)

    def _save(self, embedded: EmbeddedArrays) -> Saved:
        saved = Saved(self._described())
        if self._arrays:
            self._save_sides(saved, embedded)
        if saved.children and view.page_can_write(self._found):
            saved.view["worstAt"] = [element.index for element in self._found.worst]
        else:
            saved.view |= self._worst()
        return saved

    def _save_sides(self, saved: Saved, embedded: EmbeddedArrays) -> None:
        arrays = [array.snapshot() for array in self._arrays]
        if not embedded.has_room(arrays):
            saved.leave_out(f"{embedded.refusal(arrays)} It keeps the evidence shown here.")
        else:
            hold_whole(arrays)
            # Values that do not give this evidence again must not be shown beside it.
            if still_holds(self._found, arrays):
                for key in SIDES[: len(arrays)]:
                    saved.children[key] = _side(arrays, key)._save(embedded, small=True)
                saved.view["measure"] = view.measure(self._found)
            else:
                saved.leave_out(_CHANGED)
        saved.view["canOpen"] = bool(saved.children)

    def _static_html(self) -> str:
        return markup.report(self.summary.split("\n"), *view.worst_table(self._found))


def _side(arrays: list[Array], key: str) -> Inspection:
    sides = dict(zip(SIDES, arrays, strict=False))
    return Inspection(sides[key], key, lambda: sides)


def _trend_data(trend: Trend) -> Json:
    rival = trend.rival and _trend_data(trend.rival)
    return asdict(trend) | {"amount": json_number(trend.amount), "rival": rival}


def _listed(data: Json) -> Json:
    """Return data as strict JSON reads back: lists for tuples, and text for an infinity."""
    found: Json = json.loads(json.dumps(data), parse_constant=lambda name: str(float(name)))
    return found
