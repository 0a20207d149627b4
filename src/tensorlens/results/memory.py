"""The result of `tl.memory`: what is known of many arrays' bytes, as sentences and as lanes."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Mapping
from functools import cached_property

from tensorlens.analysis.memory.buffers import Connections, HeldBuffer, buffers_of, connections
from tensorlens.analysis.memory.holdings import regions_of
from tensorlens.analysis.memory.layout import runs_of, stretches, touched_bytes
from tensorlens.analysis.memory.overlap import Sharing, overlap, self_overlap, sharing, strongest
from tensorlens.arrays import Array, Region, is_container, named_leaves, type_name
from tensorlens.core.text import Json, json_number
from tensorlens.results import figures, markup
from tensorlens.results.base import SCHEMA, Recipe, Result
from tensorlens.results.inspection.array import Inspection, save_members
from tensorlens.results.inspection.container import open_container
from tensorlens.results.saving import EmbeddedArrays, Saved
from tensorlens.results.wording import aligned, listing, plural, shortened, size_text

MAX_FINDINGS = 6  # sentences of one kind
MAX_NAMED = 8  # arrays in one sentence
MAX_RUNS = 64  # stretches drawn for one array; more are merged and hatched
FIRST_LANES = 40  # in the first view, which is saved with the notebook

_Held = Mapping[str, tuple[Region, ...]]


class Survey:
    def __init__(self, arrays: Mapping[str, Array], held: _Held | None = None) -> None:
        """`held` has the real memory of those that were converted."""
        self.arrays = dict(arrays)
        self.regions = {name: array.info.regions for name, array in arrays.items()}
        self.regions |= held or {}
        self.buffers = buffers_of(self.regions)
        self.nbytes = sum(buffer.size for buffer in self.buffers)
        placed = {name for buffer in self.buffers for name in buffer.names}
        self.unplaced = [name for name in arrays if name not in placed]
        self.lane_count = sum(len(buffer.members) for buffer in self.buffers) + len(self.unplaced)

    @cached_property
    def connections(self) -> Connections:
        return connections(self.arrays, self.buffers)

    @cached_property
    def group_of(self) -> dict[str, list[str]]:
        return {name: group for group in self.connections.groups for name in group}

    @cached_property
    def unsafe(self) -> dict[str, Sharing]:
        """The arrays that overlap themselves, or may."""
        found = {name: strongest(map(self_overlap, held)) for name, held in self.regions.items()}
        return {name: answer for name, answer in found.items() if answer}

    @property
    def headline(self) -> str:
        if not self.arrays:
            return "There are no arrays."
        hold = "holds" if len(self.arrays) == 1 else "hold"
        mapped = sum(buffer.size for buffer in self.buffers if buffer.mapped)
        held = f"{size_text(self.nbytes)} in {plural(len(self.buffers), 'buffer')}"
        held += f", {size_text(mapped)} of it memory-mapped" if mapped else ""
        apart = len(self.arrays) > 1 and not (self.group_of or self.connections.undecided)
        ending = " No two share a byte." if apart and not self._hidden else ""
        return f"{plural(len(self.arrays), 'array')} {hold} {held}.{ending}"

    @property
    def _hidden(self) -> list[str]:
        """The arrays that have values, in memory that their library does not reveal."""
        infos = {name: self.arrays[name].info for name in self.unplaced}
        return [name for name, i in infos.items() if i.shape and i.size and not i.unreadable]

    @cached_property
    def findings(self) -> list[str]:
        undecided = self.connections.undecided
        involved = {*self.group_of, *itertools.chain(*undecided)}
        kinds = [
            [self._of_group(group) for group in self.connections.groups],
            [f"{a} and {b} may share memory; it was too hard to settle." for a, b in undecided],
            [
                f"{listing(buffer.names)} lie in one buffer, and have no byte in common."
                for buffer in self.buffers
                if len(buffer.names) > 1 and involved.isdisjoint(buffer.names)
            ],
            [
                f"{listing(buffer.names)} {'keep' if buffer.names[1:] else 'keeps'} a buffer of "
                f"{size_text(buffer.size)} alive for {size_text(needed)}. If nothing else uses "
                "it, copying would free the rest."
                for buffer in self.buffers
                if (needed := buffer.needed) is not None
            ],
            [
                f"{name} {'overlaps' if answer is Sharing.YES else 'may overlap'} itself, so it "
                "is unsafe to write to."
                for name, answer in self.unsafe.items()
            ],
        ]
        if self._hidden:
            kinds.append([f"The memory of {listing(self._hidden)} is hidden, and not counted."])
        return [shortened(sentence, 400) for kind in kinds for sentence in _at_most(kind)]

    def _of_group(self, group: list[str]) -> str:
        if len(group) <= MAX_NAMED:
            pairs = itertools.combinations(group, 2)
            found = {(a, b): sharing(self.regions[a], self.regions[b]) for a, b in pairs}
            if set(found.values()) == {Sharing.YES}:
                return f"{listing(group, MAX_NAMED)} share memory."
            for hub in group:
                if all(s is (Sharing.YES if hub in p else Sharing.NO) for p, s in found.items()):
                    rest = listing([name for name in group if name != hub], MAX_NAMED)
                    return f"{hub} shares memory with {rest}, which share none with each other."
        return f"{listing(group, MAX_NAMED)} are connected by shared bytes."


def _at_most(sentences: list[str]) -> list[str]:
    if len(sentences) <= MAX_FINDINGS:
        return sentences
    kept = sentences[: MAX_FINDINGS - 1]
    return [*kept, f"There are {len(sentences) - len(kept):,} more like that."]


def drawn(survey: Survey, most: int) -> list[Json]:
    """Describe up to `most` lanes: buffers with something to tell first, then by size."""

    def rank(buffer: HeldBuffer) -> tuple[bool, int]:
        name, *others = buffer.names
        return not (others or buffer.needed is not None or name in survey.unsafe), -buffer.size

    found: list[Json] = []
    for buffer in sorted(survey.buffers, key=rank):
        if most <= 0:
            return found
        lanes = [_lane(survey, buffer, *member) for member in buffer.members[:most]]
        most -= len(lanes)
        where = "mapped" if buffer.mapped else f"on {buffer.device}"
        found.append(
            {
                "title": f"{size_text(buffer.size)} {where}",
                "address": hex(buffer.address) if buffer.address else None,
                "wasteful": buffer.needed is not None,
                "lanes": lanes,
            }
        )
    if lanes := [_label(survey, name) for name in survey.unplaced[:most]]:
        found.append({"title": "no buffer", "address": None, "wasteful": False, "lanes": lanes})
    return found


def _label(survey: Survey, name: str, part: str = "") -> Json:
    info = survey.arrays[name].info
    what = " ".join(filter(None, (info.library, info.sparse, info.dtype, str(info.shape))))
    what = f"{part} of {what}" if part else what
    return {"key": name, "name": shortened(name, 80), "what": shortened(what, 80), "bytes": None}


def _lane(survey: Survey, buffer: HeldBuffer, name: str, region: Region) -> Json:
    runs, touched = runs_of(region, MAX_RUNS), touched_bytes(region)
    low, high = (end - buffer.address for end in region.span)
    partners = {
        other: None
        for other, theirs in (buffer.members if name in survey.group_of else ())
        if other != name and overlap(region, theirs) is Sharing.YES
    }
    placement = {
        "touched": f"up to {size_text(high - low)}" if touched is None else size_text(touched),
        "span": f"bytes {low:,} to {high - 1:,}" if high > low else "no bytes",
        "starts": [round((start - buffer.address) / buffer.size, 4) for start in runs.starts],
        "length": round(runs.length / buffer.size, 4),
        "solid": runs.solid,
        "shares": shortened(listing(list(partners)), 120),
        "stripes": None if runs.solid else _stripes(buffer, region),
        "apart": shortened(listing(_interleaved(survey, buffer, name, region)), 120),
        "unsafe": survey.unsafe.get(name) is Sharing.YES,
    }
    return _label(survey, name, region.part) | {"bytes": placement}


def _stripes(buffer: HeldBuffer, region: Region) -> list[float] | None:
    """Return where in its period an array lies, so that `a[::2]` and `a[1::2]` look apart."""
    period, length = stretches(region)
    if period <= length:
        return None
    start = (region.span[0] - buffer.address) % period
    return [round(start / period, 4), round(length / period, 4)]


def _interleaved(survey: Survey, buffer: HeldBuffer, name: str, region: Region) -> list[str]:
    """Name those that reach into its span, and yet have no byte in common with it."""
    low, high = region.span
    near = {
        other: None
        for other, theirs in buffer.members[:FIRST_LANES]
        if theirs.span[0] < high and low < theirs.span[1]
    }
    own = survey.regions[name]
    return [x for x in near if x != name and sharing(own, survey.regions[x]) is Sharing.NO]


class MemoryMap(Result):
    """Which bytes each array touches, and who shares them, as of the moment it was made."""

    def __init__(
        self,
        arrays: Mapping[str, Array],
        notes: list[str],
        recipe: Recipe,
        held: _Held | None = None,
    ) -> None:
        self._survey = Survey(arrays, held)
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
        if more := self._survey.lane_count - len(rows):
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
        saved.answer("lanes", self._answer_lanes(self._survey.lane_count))
        save_members(saved, self._survey.arrays, self._child, embedded)
        return saved

    def _answer_lanes(self, most: int) -> Json:
        return {"buffers": drawn(self._survey, most), "total": self._survey.lane_count}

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
    converted = [name for name, x in found.items() if x.converted]
    leaves = named_leaves(arrays) if converted else {}
    held = {name: regions_of(leaves[name]) or () for name in converted}
    return MemoryMap(found, notes, (map_of, (arrays,)), held)
