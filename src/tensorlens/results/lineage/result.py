"""The result of `tl.lineage`: of one array, or of a container or a cell."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

from tensorlens.analysis.inspection.values import is_cheap
from tensorlens.analysis.lineage.held import hold
from tensorlens.analysis.lineage.inference import narrower_fit
from tensorlens.analysis.lineage.store import STORE
from tensorlens.analysis.lineage.trails import Change, Occasion, Origin, Trail, followed
from tensorlens.arrays import Array, Badge
from tensorlens.arrays.registry import columns
from tensorlens.core.dtypes import integer_range, kind_of
from tensorlens.core.formats import float_format
from tensorlens.core.text import Json, json_number
from tensorlens.results import figures, markup
from tensorlens.results.base import SCHEMA, Result
from tensorlens.results.lineage import words
from tensorlens.results.saving import EmbeddedArrays, Saved
from tensorlens.results.wording import plural, shortened, titled
from tensorlens.tracing.sites import source_of

_LONGEST_SOURCE = 160
_HOW_TO_RECORD = "To record a history, use tl.track, %%tensorlens or %tensorlens --track on."

_MOST_SHOWN = 12
_VIEW_CHARACTERS = 30_000
_LOSSY = "#d55e00"


@dataclass(frozen=True)
class LineageStep:
    """One change of dtype or device. `lossy` and `max_abs_loss` are None if it was not measured."""

    op: str
    file: str
    line: int
    source: str
    module: str
    from_dtype: str
    to_dtype: str
    from_device: str
    device: str
    implicit: bool
    cause: str
    reason: str
    lossy: bool | None
    max_abs_loss: float | None
    count: int


class Lineage(Result):
    """The dtypes and devices that an array's values went through. It does not hold the array."""

    def __init__(
        self, array: Array, name: str | None = None, given: object = None, scan: bool = True
    ) -> None:
        """`given` is what the array was converted from. Without `scan` a large one is not read."""
        info = array.info
        held = hold(array.raw if given is None else given) or hold(array.raw)
        stored = [held, *(hold(column) for _, column in columns(given) or ())]
        trails = [trail for each in stored if each and (trail := STORE.find(each))]
        trail = followed(trails) if trails else None
        self.name = name
        self.recorded = trail is not None
        self._trail = trail = trail or Trail(Origin(info.dtype, info.device))
        self._converted = array.converted
        self.dtypes: list[str] = trail.dtypes
        self.steps: list[LineageStep] = [_step(change) for change in trail.changes]
        may_read = not trail.has_changed and not info.lazy and (scan or is_cheap(info))
        self.fits: str | None = narrower_fit(array) if may_read else None

    @property
    def _label(self) -> str:
        if self.fits:
            return f"{self.dtypes[0]}, but every value fits {self.fits} (inferred)"
        return words.label(self._trail)

    @property
    def _headline(self) -> str:
        if self.fits:
            return (
                f"The values may once have been {self.fits}. "
                "That is inferred from the values alone, and was not recorded."
            )
        return words.headline(self._trail) if self.recorded else "No history was recorded."

    @property
    def _notes(self) -> list[str]:
        notes = [self._converted, None if self.recorded else _HOW_TO_RECORD]
        return [*words.caveats(self._trail), *filter(None, notes)]

    def _badge(self) -> Badge | None:
        """Return the inspector's badge, if there is anything to tell."""
        if not self.steps and not self.fits:
            return None
        if self.fits or self._trail.has_changed:
            return Badge(self._label, self._headline, warning=self._trail.loss > 0)
        reason = self.steps[0].reason
        return Badge(f"dtype inherited by {self.steps[0].op}", f"{reason}.")

    def _rows(self) -> list[Json]:
        trail, origin = self._trail, self._trail.origin
        rows = [
            {
                "change": words.transition(change),
                "where": _place(change),
                "source": shortened(step.source, _LONGEST_SOURCE),
                "reason": shortened(step.reason, 300),
                "loss": words.loss(change),
                "lossy": bool(step.lossy),
                "implicit": step.implicit,
                "count": step.count,
            }
            for step, change in zip(self.steps, trail.changes, strict=True)
        ]
        if not self.recorded or (rows and trail.changes[0].cause is Occasion.INHERITED):
            return rows
        start = {
            "change": f"{origin.dtype} on {origin.device}",
            "where": words.where(origin.site),
            "source": shortened(source_of(origin.site), _LONGEST_SOURCE),
            "reason": f"from {origin.op}" if origin.op else "as tracking first saw the values",
        }
        return [start | {"loss": "", "lossy": False, "implicit": False, "count": 1}, *rows]

    @property
    def summary(self) -> str:
        lines = [titled(self.name, f"{self._label}. {self._headline}")]
        for row in self._rows():
            times = f"{row['count']:,} times" if row["count"] > 1 else ""
            facts = "; ".join(filter(None, [times, row["loss"], row["reason"]]))
            lines.append(f"  {row['change']}: {facts}")
            lines += [f"      {row['where']}: {row['source']}"] if row["where"] else []
        return "\n".join(lines + self._notes)

    def to_dict(self) -> Json:
        return {
            "schema": SCHEMA,
            "kind": "lineage",
            "name": self.name,
            "recorded": self.recorded,
            "dtypes": list(self.dtypes),
            "fits": self.fits,
            "omitted": self._trail.omitted,
            "summary": self.summary,
            "steps": [
                asdict(x) | {"max_abs_loss": json_number(x.max_abs_loss)} for x in self.steps
            ],
        }

    def plot(self, ax: figures.Axes | None = None) -> figures.Figure:
        """Draw the significant bits of each dtype on the way, with the lossy steps marked."""
        return plot_trails({self.name or "": self._trail}, ax)

    def _view(self) -> Json:
        return {"kind": "lineage", "items": [self._item()], "more": 0}

    def _item(self) -> Json:
        badge = self._badge()
        return {
            "name": self.name and shortened(self.name, 200),
            "label": badge.label if badge else self._label,
            "links": _links(self._trail) if self._trail.dtypes[1:] else None,
            "lossy": self._trail.loss > 0,
            "inferred": self.fits is not None,
            "headline": self._headline,
            "rows": self._rows(),
            "notes": self._notes,
        }

    def _static_html(self) -> str:
        parts = [markup.paragraph(titled(self.name, f"{self._label}. {self._headline}"))]
        if rows := self._rows():
            keys = ["change", "count", "loss", "reason", "where", "source"]
            parts.append(markup.table(keys, ([str(row[key]) for key in keys] for row in rows)))
        return markup.fragment(*parts, *map(markup.paragraph, self._notes))


class Lineages(Result):
    """The lineage of each array in a container, by its path."""

    def __init__(self, items: dict[str, Lineage]) -> None:
        self.items = items

    def _shown(self) -> list[Lineage]:
        """Return those with most to tell, in their own order."""
        ranked = sorted(self.items.values(), key=lambda x: (not x._trail.loss, not x._badge()))
        return [each for each in self.items.values() if each in ranked[:_MOST_SHOWN]]

    def _rest(self) -> list[str]:
        if not self.items:
            return ["There are no arrays in it."]
        more = len(self.items) - _MOST_SHOWN
        return [f"And {plural(more, 'more array')}: see .items."] if more > 0 else []

    @property
    def summary(self) -> str:
        return "\n".join([*(each.summary for each in self._shown()), *self._rest()])

    def to_dict(self) -> Json:
        items = {path: each.to_dict() for path, each in self.items.items()}
        return {"schema": SCHEMA, "kind": "lineages", "items": items}

    def plot(self, ax: figures.Axes | None = None) -> figures.Figure:
        """Draw the significant bits of each array's dtypes, with the lossy steps marked."""
        return plot_trails({each.name or "": each._trail for each in self._shown()}, ax)

    def _view(self) -> Json:
        items = [each._item() for each in self._shown()]
        while items[1:] and len(json.dumps(items)) > _VIEW_CHARACTERS:
            items.pop()
        return {"kind": "lineage", "items": items, "more": len(self.items) - len(items)}

    def _save(self, embedded: EmbeddedArrays) -> Saved:
        items = [each._item() for each in self.items.values()]
        return Saved(self._view() | {"items": items, "more": 0})

    def _static_html(self) -> str:
        parts = [each._static_html() for each in self._shown()]
        return markup.fragment(*parts, *map(markup.paragraph, self._rest()))


def _step(change: Change) -> LineageStep:
    return LineageStep(
        change.op,
        change.site.file,
        change.site.line,
        source_of(change.site),
        change.layer,
        change.from_dtype,
        change.to_dtype,
        change.from_device,
        change.device,
        change.cause is not Occasion.REQUESTED,
        str(change.cause),
        words.reason(change),
        None if change.loss is None else change.loss > 0,
        change.loss,
        change.count,
    )


def _place(change: Change) -> str:
    layer = change.layer and f"layer {shortened(change.layer, 80)}"
    return ", ".join(filter(None, [words.where(change.site), layer]))


def _links(trail: Trail) -> list[Json] | None:
    """Return the label's dtypes, each with whether the step to it lost something."""
    if words.label(trail) != words.ARROW.join(trail.dtypes):
        return None
    changes = [each for each in trail.changes if each.from_dtype != each.to_dtype]
    links = [{"dtype": each.to_dtype, "lossy": bool(each.loss)} for each in changes]
    return [{"dtype": trail.origin.dtype, "lossy": False}, *links]


def _bits(dtype: str) -> int:
    if limits := float_format(dtype):
        return limits.precision
    return integer_range(dtype)[1].bit_length() if kind_of(dtype) in ("int", "uint") else 1


def plot_trails(trails: dict[str, Trail], ax: figures.Axes | None) -> figures.Figure:
    figure, axes = figures.canvas(ax, (6.4, 3.2))
    levels: dict[int, dict[str, None]] = {}
    for name, trail in trails.items():
        dtypes = [trail.origin.dtype, *(each.to_dtype for each in trail.changes)]
        bits = list(map(_bits, dtypes))
        for level, dtype in zip(bits, dtypes, strict=True):
            levels.setdefault(level, {})[dtype] = None
        axes.step(range(len(bits)), bits, "o-", where="post", label=figures.literal(name))
        for at, change in enumerate(trail.changes, 1):
            if change.loss:
                point = (at, _bits(change.to_dtype))
                axes.plot(*point, "v", color=_LOSSY, markersize=10)
                if len(trails) == 1:
                    text = words.loss(change)
                    axes.annotate(text, point, (0, -18), textcoords="offset points", ha="center")
    axes.set_yticks(list(levels), [f"{', '.join(names)} ({n})" for n, names in levels.items()])
    axes.set_ylabel("significant bits")
    axes.margins(0.15, 0.25)
    if len(trails) == 1:
        [(name, trail)] = trails.items()
        steps = [f"{each.op}\nline {each.site.line}" for each in trail.changes]
        axes.set_xticks(range(len(steps) + 1), ["start", *map(figures.literal, steps)])
        axes.set_title(figures.literal(f"{name}: " if name else "") + words.label(trail))
    elif trails:
        axes.set_xlabel("change")
        axes.locator_params(axis="x", integer=True)
        axes.legend()
    return figure
