"""The result of `tl.inspect` on one array."""

from __future__ import annotations

import copy
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial

from tensorlens.analysis.inspection.fingerprint import Fingerprint, fingerprint
from tensorlens.analysis.inspection.fit import targets
from tensorlens.analysis.inspection.statistics import Statistics, statistics
from tensorlens.analysis.inspection.values import AUTOMATIC_LIMIT, has_numbers, is_cheap, workload
from tensorlens.arrays import Array, Badge, adapt
from tensorlens.arrays.blocks import ascending
from tensorlens.arrays.lazy import hold_whole, prefetch
from tensorlens.core.text import Json, check_notation, json_number, text
from tensorlens.core.work import Work, finish
from tensorlens.results import figures, markup, window
from tensorlens.results.base import SCHEMA, Result
from tensorlens.results.inspection import answers, readings
from tensorlens.results.inspection.badges import badges_of, partners
from tensorlens.results.inspection.readings import basic_data, stats_line, stats_texts
from tensorlens.results.inspection.saved import save_array
from tensorlens.results.lineage.result import Lineage
from tensorlens.results.saving import EmbeddedArrays, Saved
from tensorlens.results.wording import aligned, plural, shortened, size_text, titled

Neighbours = Callable[[], Mapping[str, Array]]

STATIC_CORNER = (10, 8)  # rows and columns of the static HTML, which cover those of the summary
_PARTNERS = 20  # as many as a badge names


class Inspection(Result):
    """What an array stores, where, and how it is laid out.

    It holds the array itself and no copy, so every member tells how things are when it is read.
    """

    def __init__(
        self, x: object, name: str | None = None, neighbours: Neighbours = dict, within: str = ""
    ) -> None:
        """`within` names the container in which `name` is its path."""
        self.name, self._path = name, f"{within}.{name}" if name else ""
        self._given = x
        self._adapted = adapt(x)
        self._neighbours = neighbours
        self._made_by = partial(Inspection, name=name, neighbours=neighbours, within=within), (x,)
        self._known: tuple[Fingerprint, Statistics] | None = None

    def _now(self) -> Array:
        return self._adapted.again()

    @property
    def shape(self) -> tuple[int, ...]:
        return self._now().info.shape

    @property
    def dtype(self) -> str:
        return self._now().info.dtype

    @property
    def device(self) -> str:
        return self._now().info.device

    @property
    def library(self) -> str:
        return self._now().info.library

    @property
    def strides(self) -> tuple[int, ...] | None:
        """In bytes, for every library; None where there are none."""
        return self._now().info.strides

    @property
    def data_ptr(self) -> int | None:
        """The address of the first element; None where there is none."""
        return self._now().info.data_ptr

    @property
    def badges(self) -> list[Badge]:
        """What the view shows, each with a `label` and a one-sentence `explanation`."""
        array = self._now()
        return self._badges(array, self._lineage(array))

    def _others(self, array: Array) -> tuple[dict[str, Array], list[str]]:
        """Return its neighbours; and its names, if it has several and none is known as its own."""
        others = dict(self._neighbours())
        same = [n for n, other in others.items() if other.raw is array.raw and not array.converted]
        if not same[1:]:
            return {name: other for name, other in others.items() if name not in same}, []
        # Its own variable is no neighbour; a second name for the same object is one.
        own = [name for name in same if self._path and _dotted(name) == _dotted(self._path)]
        own = own or [n for n in same if self._path and _dotted(n).endswith(_dotted(self._path))]
        for name in own[:1] or same:
            del others[name]
        return others, [] if own else same

    def _badges(self, array: Array, lineage: Lineage) -> list[Badge]:
        found, history = badges_of(array, *self._others(array)), lineage._badge()
        return [*found[:3], history, *found[3:]] if history else found

    def _lineage(self, array: Array) -> Lineage:
        return Lineage(array, None, self._given, scan=False)

    @property
    def stats(self) -> Statistics:
        """`min`, `max`, `mean`, `std`, `nan`, `inf`, `zero` and `subnormal`.

        Worked out on first use, and again if the values have changed. For a very large or a lazy
        array that cannot be told any faster, so each use works them out anew.
        """
        array = self._now()
        now = fingerprint(array)
        if self._known is None or self._known[0] != now or not now.complete:
            self._known = now, finish(statistics(array))
        return self._known[1]

    def text(self, index: object = (), *, notation: str = "shortest") -> str:
        """Return one element as text: its `shortest`, `exact`, `hex` or `bits` notation."""
        check_notation(notation)
        array = self._now()
        if array.info.unreadable:
            raise ValueError(array.info.unreadable)
        ranges = [range(i, i + 1) for i in _position(index, array.info.shape)]
        value, mask = window.read(array, ranges)
        if mask is not None and mask.all():
            return window.MASKED
        dtype = None if array.info.kind == "other" else array.info.value_dtype
        return text(value, notation, dtype=dtype)

    def _cheap_stats(self, array: Array) -> Statistics | None:
        """Return the statistics if there are any, and they take no time to speak of."""
        return self.stats if has_numbers(array.info) and is_cheap(array.info) else None

    def _title(self, array: Array) -> str:
        info = array.info
        what = f"{info.library} {shortened(info.dtype, 200)} {info.shape} on {info.device}"
        return titled(self.name, what)

    def _remarks(self, array: Array) -> list[str]:
        info, stats = array.info, self._cheap_stats(array)
        remarks = [info.unreadable or ("" if info.size else "It has no elements."), array.converted]
        if stats is None and has_numbers(info):
            why = "lazy" if info.lazy else "large"
            remarks.append(f"It is {why}, so statistics are worked out on request: use .stats.")
        elif stats is not None and info.size > 1:
            remarks.append(stats_line(stats, info))
        return [remark for remark in remarks if remark]

    @property
    def summary(self) -> str:
        array = self._now()
        lines = [self._title(array)]
        if array.info.size and not array.info.unreadable:
            plane, grid = window.preview(array, 6, 6)
            lines += [plane] if plane else []
            lines += [f"  {line}" for line in aligned(grid, right=True)]
        facts = "; ".join(badge.label for badge in self.badges[3:] if badge.label != "converted")
        return "\n".join(filter(None, [*lines, *self._remarks(array), facts]))

    def to_dict(self) -> Json:
        array = self._now()
        info, stats = array.info, self._cheap_stats(array)
        return {
            "schema": SCHEMA,
            "kind": "array",
            "name": self.name,
            **basic_data(info),
            "strides": None if info.strides is None else list(map(json_number, info.strides)),
            "data_ptr": json_number(info.data_ptr),
            "converted": array.converted,
            "unreadable": info.unreadable,
            "stats": stats and {name: json_number(x) for name, x in asdict(stats).items()},
            "badges": [asdict(badge) for badge in self.badges],
        }

    def plot(self, ax: figures.Axes | None = None) -> figures.Figure:
        array = self._now()
        return readings.plot_array(array, self._title(array), ax)

    def _static_html(self) -> str:
        array = self._now()
        parts = [markup.heading(shortened(self.name or "", 200), self.badges)]
        if array.info.size and not array.info.unreadable:
            plane, grid = window.preview(array, *STATIC_CORNER)
            header = [plane, *("" if cell == "…" else str(i) for i, cell in enumerate(grid[0]))]
            numbered = len(array.info.shape) > 1
            labels = [*(map(str, range(STATIC_CORNER[0])) if numbered else ()), ""]
            rows = ([label, *row] for label, row in zip(labels, grid, strict=False))
            parts.append(markup.table(header if array.info.shape else [], rows))
        return markup.fragment(*parts, *map(markup.paragraph, self._remarks(array)))

    def _view(self) -> Json:
        array = self._now()
        view, stats = self._standing() | self._described(array), self._cheap_stats(array)
        if not view["empty"]:
            view["window"] = window.window(array, window.first_ranges(array.info))
        return view | {"stats": stats and stats_texts(stats, array.info)}

    def _described(self, array: Array) -> Json:
        """Return the view without its values and their statistics."""
        info, history = array.info, self._lineage(array)
        readable = info.size > 0 and not info.unreadable
        return {
            "kind": "array",
            "name": self.name and shortened(self.name, 200),
            "badges": [dict(vars(badge)) for badge in self._badges(array, history)],
            "lineage": history._item() if history._badge() else None,
            "shape": list(info.shape),
            "axes": list(window.default_axes(info.shape)),
            "strides": None if info.strides is None else list(info.strides),
            "address": None if info.data_ptr is None else hex(info.data_ptr),
            "format": window.format_of(info),
            "window": None,
            "empty": None if readable else info.unreadable or "It has no elements.",
            "stats": None,
            "workload": workload(info),
            "limit": 0 if info.lazy else AUTOMATIC_LIMIT,
            "lazy": info.lazy,
            "flips": not array.takes_negative_steps,
            "sparse": info.sparse is not None,
            "castable": bool(targets(info)),
        }

    def _steady(self) -> Inspection:
        steady = self._snapshot()
        array = steady._now()
        if array.info.lazy and array.info.size:
            corner = window.corner_shown(array.info, *STATIC_CORNER)
            first = window.first_ranges(array.info), corner
            prefetch([array], [tuple(map(ascending, ranges)) for ranges in first])
        return steady

    def _snapshot(self) -> Inspection:
        if not self._now().info.lazy:
            return self
        twin = copy.copy(self)
        twin._adapted = self._adapted.snapshot()
        return twin

    def _save(self, embedded: EmbeddedArrays, small: bool = False) -> Saved:
        """`small` is for one of many, whose statistics no other part of the page asks for."""
        array = self._adapted.snapshot()
        if array.info.lazy and embedded.has_room([array]):
            hold_whole([array])
        known = None if small else self._cheap_stats(array)
        return save_array(array, self._described(array), known, embedded, small)

    def _answer(self, method: str, params: Json) -> Json | Work[Json]:
        if method == "revision":
            return self._standing()
        if method not in answers.ANSWERS:
            return super()._answer(method, params)
        return answers.ANSWERS[method](self._now(), **params)

    def _answer_revision(self) -> Json:
        now = fingerprint(self._now())
        return {"revision": now.digest, "complete": now.complete}

    def _standing(self) -> Json:
        """Its badges also speak of other variables, which can change while it does not."""
        array = self._now()
        found = partners(array.info, self._others(array)[0])
        return self._answer_revision() | {
            "partners": [shortened(x, 200) for x in found[:_PARTNERS]]
        }


def save_members(
    parent: Saved,
    arrays: Mapping[str, Array],
    open_one: Callable[[str], Inspection],
    embedded: EmbeddedArrays,
) -> None:
    """Save the arrays that a view lists. The smallest go first, so that most are held whole."""
    keys = sorted(arrays, key=lambda key: workload(arrays[key].info))
    embedded.open_all(parent, keys, lambda key: open_one(key)._save(embedded, small=True))
    if cut := sum("leftOut" in child.view for child in parent.children.values()):
        parent.leave_out(
            f"Of {plural(cut, 'array')}, this page keeps only the overview, the statistics and "
            f"some values, to stay within its budget of {size_text(embedded.budget)}."
        )


def _dotted(expression: str) -> str:
    """Write `d['fc'][0].weight` and `d.fc.0.weight` alike."""
    return "." + re.sub(r"""[][.'"]+""", ".", expression).strip(".")


def _position(index: object, shape: tuple[int, ...]) -> tuple[int, ...]:
    parts = tuple(index) if isinstance(index, tuple | list) else (index,)
    try:
        position = tuple(map(operator.index, parts))
    except TypeError:
        raise TypeError(f"an index is one whole number for each axis, not {index!r}") from None
    if len(position) != len(shape):
        raise IndexError(f"the index {index!r} needs one number for each axis of the shape {shape}")
    if not all(-length <= i < length for i, length in zip(position, shape, strict=True)):
        raise IndexError(f"the index {index!r} is outside the shape {shape}")
    return tuple(i % length for i, length in zip(position, shape, strict=True))
