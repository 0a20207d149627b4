"""The memory map as a result."""

from __future__ import annotations

import zlib
from collections.abc import Mapping

from tensorlens.analysis.memory.buffers import HeldBuffer
from tensorlens.analysis.memory.layout import touched_bytes
from tensorlens.analysis.memory.overlap import Sharing
from tensorlens.arrays import Array, is_container, type_name
from tensorlens.core.text import Json, json_number
from tensorlens.results import figures, markup
from tensorlens.results.base import SCHEMA, Recipe, Result
from tensorlens.results.inspection.array import Inspection, save_members
from tensorlens.results.inspection.container import open_container
from tensorlens.results.memory.survey import Survey, drawn, lane_count
from tensorlens.results.saving import EmbeddedArrays, Saved
from tensorlens.results.wording import aligned, listing, shortened

FIRST_LANES = 40  # in the first view, which is saved with the notebook


class MemoryMap(Result):
    """Which bytes each array touches, and who shares them, as of the moment it was made."""

    def __init__(self, arrays: Mapping[str, Array], notes: list[str], recipe: Recipe) -> None:
        self._survey = Survey(arrays)
        self._notes = notes
        self._made_by = recipe

    @property
    def groups(self) -> list[list[str]]:
        """Lists of two or more names that are connected by shared bytes."""
        return [list(group) for group in self._survey.connections.groups]

    @property
    def nbytes(self) -> int:
        """The bytes really held, each buffer counted once."""
        return self._survey.nbytes

    @property
    def _sentences(self) -> list[str]:
        return [self._survey.headline, *self._survey.findings, *self._notes]

    def _table(self) -> list[list[str]]:
        """Return the header and the rows; nothing at all if there are no arrays."""
        rows = [
            [lane["name"], lane["what"], (lane["bytes"] or {}).get("touched", ""), buffer["title"]]
            for buffer in drawn(self._survey, FIRST_LANES)
            for lane in buffer["lanes"]
        ]
        if more := lane_count(self._survey) - len(rows):
            rows.append([f"and {more:,} more", "", "", ""])
        return rows and [["name", "array", "touches", "buffer"], *rows]

    @property
    def summary(self) -> str:
        return "\n".join([*self._sentences, *aligned(self._table())])

    def to_dict(self) -> Json:
        survey = self._survey
        return {
            "schema": SCHEMA,
            "kind": "memory",
            "nbytes": json_number(self.nbytes),
            "groups": self.groups,
            "may_share": [list(pair) for pair in survey.connections.undecided],
            "overlap_themselves": [n for n, found in survey.unsafe.items() if found is Sharing.YES],
            "buffers": list(map(_buffer_dict, survey.buffers)),
            "without_buffer": list(survey.unplaced),
            "findings": self._sentences,
        }

    def plot(self, ax: figures.Axes | None = None) -> figures.Figure:
        buffers = drawn(self._survey, FIRST_LANES)
        lanes = [(b, lane) for b in buffers for lane in b["lanes"] if lane["bytes"]]
        figure, ax = figures.canvas(ax, (6.4, 1.2 + 0.3 * len(lanes)))
        for row, (buffer, lane) in enumerate(lanes):
            placed, band = lane["bytes"], (row - 0.35, 0.7)
            ax.broken_barh([(0, 1)], band, color="0.9")
            ax.broken_barh(
                [(start, max(placed["length"], 0.002)) for start in placed["starts"]],
                band,
                facecolor="#e69f00" if placed["shares"] else "#1f86d0",
                hatch=None if placed["solid"] else "////",
            )
            if lane is buffer["lanes"][0]:
                ax.axhline(row - 0.5, color="0.5", linewidth=0.6)
                ax.text(1.01, row, buffer["title"], va="center", fontsize="small")
        ax.set_yticks(range(len(lanes)), [figures.literal(lane["name"]) for _, lane in lanes])
        ax.set(xlim=(0, 1), ylim=(max(len(lanes), 1) - 0.5, -0.5))
        ax.set_xlabel("place in the buffer; arrays that share bytes are orange")
        ax.set_title(self._survey.headline, fontsize="medium")
        return figure

    def _static_html(self) -> str:
        header, *rows = self._table() or [[]]
        return markup.report(self._sentences, header, rows)

    def _view(self) -> Json:
        headline, *findings = self._sentences
        first = {"kind": "memory", "headline": headline, "findings": findings}
        return first | self._answer_lanes(FIRST_LANES) | self._answer_revision()

    def _save(self, embedded: EmbeddedArrays) -> Saved:
        saved = Saved(self._view())
        saved.answer("lanes", self._answer_lanes(lane_count(self._survey)))
        save_members(saved, self._survey.arrays, self._child, embedded)
        return saved

    def _answer_lanes(self, most: int) -> Json:
        return {"buffers": drawn(self._survey, most), "total": lane_count(self._survey)}

    def _answer_revision(self) -> Json:
        arrays = self._survey.arrays  # a conversion has a new address each time
        held = [(name, array.converted or array.info.regions) for name, array in arrays.items()]
        return {"revision": zlib.crc32(ascii(held).encode()), "complete": True}

    def _child(self, key: str) -> Inspection:
        arrays = self._survey.arrays
        return Inspection(arrays[key], key, lambda: arrays)


def _buffer_dict(buffer: HeldBuffer) -> Json:
    return {
        "device": buffer.device,
        "address": json_number(buffer.address or None),
        "nbytes": json_number(buffer.size),
        "mapped": buffer.mapped,
        "mostly_unused": buffer.needed is not None,
        "arrays": [
            {
                "name": name,
                "span": [json_number(end - buffer.address) for end in region.span],
                "touched": json_number(touched_bytes(region)),
            }
            for name, region in buffer.members
        ],
    }


def map_of(arrays: object) -> MemoryMap:
    if not is_container(arrays):
        raise TypeError(
            f"memory takes a mapping of names to arrays, not {type_name(arrays)}. "
            'For example: memory({"a": a, "b": b}).'
        )
    found, others = open_container(arrays)
    if others and not found:
        raise TypeError(f"memory takes arrays, and was given only {listing(others)}.")
    notes = [f"Left out, since they are not arrays: {listing(others)}."] if others else []
    if converted := [shortened(name, 60) for name, array in found.items() if array.converted]:
        notes.append(f"Converted to numpy, which may have copied: {listing(converted)}.")
    return MemoryMap(found, notes, (map_of, (arrays,)))
