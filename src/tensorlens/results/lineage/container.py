"""The result of `tl.lineage` on a container, and what `%%tensorlens` shows of a cell's arrays."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from tensorlens.core.text import Json
from tensorlens.results import markup
from tensorlens.results.base import SCHEMA, Result
from tensorlens.results.lineage.result import Lineage
from tensorlens.results.saving import EmbeddedArrays, Saved
from tensorlens.results.wording import plural

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_SHOWN = 12
_VIEW_CHARACTERS = 30_000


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

    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw the significant bits of each array's dtypes, with the lossy steps marked."""
        from tensorlens.results.lineage.plot import plot_trails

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
