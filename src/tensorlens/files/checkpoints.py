"""What `tl.load` returns for a file with names, and how two are brought to the same names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import accumulate

from tensorlens.arrays.registry import find
from tensorlens.files.base import FileError, quoted

Rename = tuple[str, str]


class Checkpoint(dict[str, object]):
    """A file's arrays and plain values by name. A file may store a tied weight only once."""

    notes: tuple[str, ...] = ()  # on how it was read, and what was left unread
    # Names that the file leaves out and says are tied, with their arrays.
    implied: Mapping[str, object] = {}

    def with_items(self, items: Mapping[str, object], implied: Mapping[str, object]) -> Checkpoint:
        found = Checkpoint(items)
        found.notes, found.implied = self.notes, implied
        return found

    def renamed(self, renames: Sequence[Rename]) -> Checkpoint:
        sides = [{renamed(k, renames): x for k, x in each.items()} for each in (self, self.implied)]
        if len(sides[0]) < len(self):
            [(name, _)] = Counter(renamed(key, renames) for key in self).most_common(1)
            raise FileError(f"renaming gives two items the name {quoted(name)}")
        return self.with_items(*sides)

    def chosen(self, only: Sequence[str], ignore: Sequence[str]) -> Checkpoint:
        def is_chosen(name: str) -> bool:
            return (not only or matches(name, only)) and not matches(name, ignore)

        sides = ({k: x for k, x in each.items() if is_chosen(k)} for each in (self, self.implied))
        return self.with_items(*sides)


def matches(name: str, globs: Iterable[str]) -> bool:
    return any(name == glob or fnmatchcase(name, glob) for glob in globs)


def renamed(name: str, renames: Sequence[Rename]) -> str:
    """Only the first prefix that fits is replaced."""
    return next((new + name[len(old) :] for old, new in renames if name.startswith(old)), name)


def left_out_ties(file: Checkpoint, other: Mapping[str, object]) -> dict[str, object]:
    """Return the names that only `other` has, and that are tied to an array of the file's."""
    lacking = [name for name in other if name not in file]
    stored = {_elements(x): file[name] for name, x in other.items() if lacking and name in file}
    found = {name: file.implied.get(name, stored.get(_elements(other[name]))) for name in lacking}
    return {name: array for name, array in found.items() if array is not None}


def _elements(item: object) -> object:
    """Return what is equal only for two views of the very same elements."""
    info = array.info if (array := find(item)) else None
    return (info.regions, info.dtype) if info and info.regions and info.size else object()


def pairing_renames(a: Sequence[str], b: Sequence[str]) -> list[Rename]:
    """Return what takes off the prefixes that keep most names of one side from the other's."""
    lone_a, lone_b = set(a) - set(b), set(b) - set(a)
    by_suffix: dict[str, list[str]] = {}
    for prefix, suffix in (x for name in lone_b for x in _cuts(name)):
        by_suffix.setdefault(suffix, []).append(prefix)
    cuts = (x for name in lone_a for x in _cuts(name))
    # A suffix such as "weight" ends many names, and says nothing of a wrapper.
    found = Counter((x, y) for x, end in cuts if len(ys := by_suffix.get(end, [])) < 9 for y in ys)
    if not found:
        return []
    best = min(found, key=lambda pair: (-found[pair], len("".join(pair)), pair))
    longer, shorter = sorted(best, key=len, reverse=True)
    plain = [(prefix, "") for prefix in (longer, shorter) if prefix]
    # Where the other side's own names start with that prefix, each first part is renamed apart.
    rests = {x[len(longer) :].partition(".")[0] for x in lone_a | lone_b if x.startswith(longer)}
    rests &= {x.removeprefix(shorter).partition(".")[0] for x in (a, b)[best[0] == longer]}
    for renames in (plain, [(longer + rest, shorter + rest) for rest in sorted(rests)]):
        x, y = ({renamed(name, renames) for name in side} for side in (a, b))
        gained = len(x & y) - (len(a) - len(lone_a))
        is_whole = (len(x), len(y)) == (len(a), len(b)) and gained >= found[best]
        if is_whole and 2 * gained > min(len(lone_a), len(lone_b)):
            return renames
    return []


def _cuts(name: str) -> Iterable[tuple[str, str]]:
    ends = accumulate((len(part) + 1 for part in name.split(".")[:-1]), initial=0)
    return ((name[:end], name[end:]) for end in ends)
