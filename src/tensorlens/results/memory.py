"""The result of `tl.memory`."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from tensorlens.adapters import Array, Region
from tensorlens.analysis.memory.buffers import Buffer, Connections, buffers_of, connections
from tensorlens.analysis.memory.layout import runs_of, touched_bytes
from tensorlens.analysis.memory.overlap import Sharing, self_overlap, sharing, strongest
from tensorlens.formats.text import json_number
from tensorlens.results import markup
from tensorlens.results.base import SCHEMA, Json, Result
from tensorlens.results.figures import canvas, literal
from tensorlens.results.inspection.array import Inspection
from tensorlens.results.wording import aligned, listing, plural, shortened, size_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_RUNS = 64  # stretches drawn for one array; more are merged and hatched
FIRST_LANES = 40  # arrays in the first view, which is saved with the notebook
MAX_FINDINGS = 6  # sentences of one kind
MAX_PARTNERS = 50  # arrays that one is tested against for its label


class MemoryMap(Result):
    """Which bytes each array touches, and who shares them, as of the moment it was made."""

    def __init__(
        self,
        arrays: Mapping[str, Array],
        notes: tuple[str, ...] = (),
        recipe: tuple[Callable[..., Result], tuple[object, ...]] | None = None,
    ) -> None:
        self._arrays = dict(arrays)
        self._notes = notes
        self._made_by = recipe
        self._regions = {name: array.info.regions for name, array in arrays.items()}
        self._buffers = buffers_of(self._regions)

    @property
    def groups(self) -> list[list[str]]:
        """Lists of two or more names that are connected by shared bytes."""
        return [list(group) for group in self._connections.groups]

    @property
    def nbytes(self) -> int:
        """The bytes really held, each buffer counted once."""
        return sum(buffer.size for buffer in self._buffers)

    @cached_property
    def _connections(self) -> Connections:
        return connections(self._arrays, self._buffers)

    @cached_property
    def _unsafe(self) -> dict[str, Sharing]:
        found = {name: strongest(map(self_overlap, held)) for name, held in self._regions.items()}
        return {name: answer for name, answer in found.items() if answer}

    @property
    def _headline(self) -> str:
        if not self._arrays:
            return "There are no arrays."
        hold = "holds" if len(self._arrays) == 1 else "hold"
        mapped = sum(buffer.size for buffer in self._buffers if buffer.mapped)
        held = f"{size_text(self.nbytes)} in {plural(len(self._buffers), 'buffer')}"
        held += f", {size_text(mapped)} of it memory-mapped" if mapped else ""
        alone = len(self._arrays) > 1 and not self.groups and not self._connections.undecided
        apart = " No two share a byte." if alone else ""
        return f"{plural(len(self._arrays), 'array')} {hold} {held}.{apart}"

    @cached_property
    def _findings(self) -> list[str]:
        group_of = {name: i for i, group in enumerate(self.groups) for name in group}
        doubtful = {name for pair in self._connections.undecided for name in pair}
        unplaced = [name for name, a in self._arrays.items() if a.info.size and not a.info.regions]
        kinds = [
            [self._group_sentence(group) for group in self.groups],
            [
                f"{a} and {b} may share memory; it was too hard to settle."
                for a, b in self._connections.undecided
            ],
            [
                f"{listing(b.names)} lie in one buffer, and have no byte in common."
                for b in self._buffers
                if len(b.names) > 1 and not any(n in group_of or n in doubtful for n in b.names)
            ],
            [
                f"{listing(b.names)} {'keeps' if len(b.names) == 1 else 'keep'} a buffer of "
                f"{size_text(b.size)} alive for {size_text(needed)}. If nothing else uses it, "
                "copying would free the rest."
                for b in self._buffers
                if (needed := b.needed) is not None
            ],
            [
                f"{name} {'overlaps' if answer is Sharing.YES else 'may overlap'} itself, so it "
                "is unsafe to write to."
                for name, answer in self._unsafe.items()
            ],
            [f"No buffer is visible for {listing(unplaced)}."] if unplaced else [],
        ]
        return [line for kind in kinds for line in _at_most(kind)] + list(self._notes)

    def _group_sentence(self, group: list[str]) -> str:
        pairs = itertools.combinations((self._regions[name] for name in group), 2)
        if len(group) <= 8 and all(sharing(a, b) is Sharing.YES for a, b in pairs):
            return f"{listing(group, 8)} share memory."
        return f"{listing(group, 8)} are connected by shared bytes."

    def _table(self, most: int) -> tuple[list[str], list[list[str]]]:
        rows = [
            [lane["name"], lane["what"], lane["touched"], buffer["title"]]
            for buffer in self._drawn(most)
            for lane in buffer["lanes"]
        ]
        if (more := sum(len(buffer.members) for buffer in self._buffers) - len(rows)) > 0:
            rows.append([f"and {more:,} more", "", "", ""])
        return ["name", "array", "touches", "in a buffer of"], rows

    @property
    def summary(self) -> str:
        header, rows = self._table(20)
        return "\n".join(
            [self._headline, *self._findings, *(aligned([header, *rows]) if rows else [])]
        )

    def to_dict(self) -> Json:
        return {
            "schema": SCHEMA,
            "kind": "memory",
            "nbytes": json_number(self.nbytes),
            "groups": self.groups,
            "may_share": [list(pair) for pair in self._connections.undecided],
            "overlap_themselves": [n for n, a in self._unsafe.items() if a is Sharing.YES],
            "buffers": [
                {
                    "device": buffer.space.partition(" ")[0],
                    "address": _address(buffer),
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
                for buffer in self._buffers
            ],
            "findings": [self._headline, *self._findings],
        }

    def plot(self, ax: Axes | None = None) -> Figure:
        lanes = [(b, lane) for b in self._drawn(FIRST_LANES) for lane in b["lanes"]]
        figure, ax = canvas(ax, (6.4, 1.2 + 0.3 * len(lanes)))
        colours = {id(buffer): f"C{i % 2}" for i, (buffer, _) in enumerate(lanes)}
        for row, (buffer, lane) in enumerate(lanes):
            ax.broken_barh([(0, 1)], (row - 0.35, 0.7), color="0.9")
            stretches = [(start, max(lane["length"], 0.002)) for start in lane["starts"]]
            hatch = None if lane["solid"] else "////"
            ax.broken_barh(stretches, (row - 0.35, 0.7), facecolor=colours[id(buffer)], hatch=hatch)
            if lane is buffer["lanes"][0]:
                ax.axhline(row - 0.5, color="0.5", linewidth=0.6)
                ax.text(1.01, row, buffer["title"], va="center", fontsize="small")
        ax.set_yticks(range(len(lanes)), [literal(lane["name"]) for _, lane in lanes])
        ax.set(xlim=(0, 1), ylim=(max(len(lanes), 1) - 0.5, -0.5), xlabel="share of the buffer")
        ax.set_title(self._headline, fontsize="medium")
        return figure

    def _drawn(self, most: int) -> list[Json]:
        """Describe up to `most` arrays: buffers with something to tell first, then by size."""
        drawn = []
        for buffer in sorted(self._buffers, key=self._dullness):
            if most <= 0:
                break
            lanes = [self._lane(buffer, *member) for member in buffer.members[:most]]
            most -= len(lanes)
            device = buffer.space.partition(" ")[0]
            title = f"{size_text(buffer.size)} {'mapped' if buffer.mapped else 'on ' + device}"
            wasteful = buffer.needed is not None
            drawn.append(
                {"title": title, "address": _address(buffer), "wasteful": wasteful, "lanes": lanes}
            )
        return drawn

    def _dullness(self, buffer: Buffer) -> tuple[bool, int]:
        names = buffer.names
        return len(names) == 1 and buffer.needed is None and names[
            0
        ] not in self._unsafe, -buffer.size

    def _lane(self, buffer: Buffer, name: str, region: Region) -> Json:
        info = self._arrays[name].info
        runs, touched = runs_of(region, MAX_RUNS), touched_bytes(region)
        low, high = (end - buffer.address for end in region.span)
        others = [member for member in buffer.members if member[0] != name]
        tested = others[:MAX_PARTNERS]
        partners = [
            other for other, theirs in tested if sharing([region], (theirs,)) is Sharing.YES
        ]
        partners = list(dict.fromkeys(partners))
        shares = listing(partners) if others == tested else ", ".join(partners[:3]) + ", …"
        what = (info.library, info.sparse, info.dtype, str(info.shape))
        return {
            "key": name,
            "name": shortened(name, 80),
            "what": shortened(" ".join(filter(None, what)), 80),
            "touched": f"up to {size_text(high - low)}" if touched is None else size_text(touched),
            "span": f"bytes {low:,} to {high - 1:,}" if high > low else "no bytes",
            "starts": [round((start - buffer.address) / buffer.size, 4) for start in runs.starts],
            "length": round(runs.length / buffer.size, 4),
            "solid": runs.solid,
            "shares": shortened(shares, 120) if partners else None,
            "unsafe": self._unsafe.get(name) is Sharing.YES,
        }

    def _view(self) -> Json:
        return self._answer_revision() | {
            "kind": "memory",
            "headline": self._headline,
            "buffers": self._drawn(FIRST_LANES),
            "findings": [shortened(line, 400) for line in self._findings],
            "total": sum(len(buffer.members) for buffer in self._buffers),
        }

    def _answer_lanes(self, most: int) -> Json:
        return {"buffers": self._drawn(most)}

    def _answer_revision(self) -> Json:
        held = [
            (name, regions)
            for name, regions in self._regions.items()
            if not self._arrays[name].converted
        ]
        return {"revision": zlib.crc32(ascii(held).encode()), "complete": True}

    def _static_html(self) -> str:
        header, rows = self._table(FIRST_LANES)
        sentences = map(markup.paragraph, [self._headline, *self._findings])
        return markup.fragment(*sentences, markup.table(header, rows) if rows else "")

    def _child(self, key: str) -> Result:
        return Inspection(self._arrays[key], key, lambda: self._arrays)

    def _recipe(self) -> tuple[Callable[..., Result], tuple[object, ...]] | None:
        return self._made_by


def _address(buffer: Buffer) -> str | None:
    return hex(buffer.address) if buffer.address else None


def _at_most(sentences: list[str]) -> list[str]:
    if len(sentences) <= MAX_FINDINGS:
        return sentences
    return [
        *sentences[: MAX_FINDINGS - 1],
        f"There are {len(sentences) - MAX_FINDINGS + 1:,} more like that.",
    ]
