"""What is known of many arrays' memory, and the sentences that tell it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from functools import cached_property

from tensorlens.analysis.memory.buffers import Connections, buffers_of, connections
from tensorlens.analysis.memory.overlap import Sharing, self_overlap, sharing, strongest
from tensorlens.arrays import Array
from tensorlens.results.wording import listing, plural, shortened, size_text

MAX_FINDINGS = 6  # sentences of one kind
MAX_NAMED = 8  # arrays in one sentence


class Survey:
    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.arrays = dict(arrays)
        self.regions = {name: array.info.regions for name, array in arrays.items()}
        self.buffers = buffers_of(self.regions)
        self.nbytes = sum(buffer.size for buffer in self.buffers)
        placed = {name for buffer in self.buffers for name in buffer.names}
        self.unplaced = [name for name in arrays if name not in placed]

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
