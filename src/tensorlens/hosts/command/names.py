"""`--rename`, `--only` and `--ignore`, and the command that would pair two files' names."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, permutations, product
from typing import NamedTuple

from tensorlens.files import Checkpoint, FileError
from tensorlens.files.base import quoted
from tensorlens.files.checkpoints import Rename, left_out_ties, matches, renamed
from tensorlens.hosts.command.terminal import CommandError

_MOST_IGNORED = 12


class NameOptions(NamedTuple):
    only: Sequence[str] = ()
    ignore: Sequence[str] = ()
    renames: Sequence[Rename] = ()

    def applied(self, sides: Mapping[str, object]) -> tuple[dict[str, object], list[str]]:
        """Return what is left of each side, and a sentence on each option that did nothing."""
        given = {side: x for side, x in sides.items() if isinstance(x, Checkpoint)}
        if any(self) and not given:
            raise CommandError("--only, --ignore and --rename go by names, and this array has none")
        try:
            files = {side: file.renamed(self.renames) for side, file in given.items()}
        except FileError as error:
            raise CommandError(str(error)) from None
        # Now, since the partner of a tied weight may be left out.
        for file, other in permutations(files.values(), 2):
            file.implied = {**file.implied, **left_out_ties(file, other)}
        old, new = ([name for file in x.values() for name in file] for x in (given, files))
        chosen = {side: file.chosen(self.only, self.ignore) for side, file in files.items()}
        if new and not any(chosen.values()):
            raise CommandError(f"no name is left. The first of them is {quoted(new[0])}")
        return {**sides, **chosen}, [f"{each} fits no name." for each in self._idle(old, new)]

    def _idle(self, old: list[str], new: list[str]) -> Iterator[str]:
        for prefix, other in self.renames:
            if not any(name.startswith(prefix) for name in old):
                yield f"--rename {prefix}={other}"
        for option, globs in (("--only", self.only), ("--ignore", self.ignore)):
            yield from (f"{option} {x}" for x in globs if not any(matches(y, [x]) for y in new))

    def command(self, paths: list[str], more: list[Rename], a: Checkpoint, b: Checkpoint) -> str:
        """Return the command that also makes these renames, and leaves out a wrapper's extras."""
        # A name takes the first rename that fits it, so an earlier one must do both jobs.
        pairs = product(self.renames, more)
        both = [(x + old[len(y) :], new) for (x, y), (old, new) in pairs if old.startswith(y)]
        options = [("--rename", f"{old}={new}") for old, new in (*both, *self.renames, *more)]
        options += [("--only", glob) for glob in self.only]
        options += [("--ignore", glob) for glob in (*self.ignore, *_extras(more, a, b))]
        return shlex.join(["tensorlens", "diff", *paths, *chain(*options)])


def _extras(renames: list[Rename], a: Checkpoint, b: Checkpoint) -> list[str]:
    """Return globs for what stands beside the wrapped weights, such as an optimizer."""
    paired = {name.partition(".")[0] for name in a.renamed(renames).keys() & b.renamed(renames)}
    wrapped = [side for side in (a, b) if any(renamed(name, renames) != name for name in side)]
    beside = (x.partition(".") for side in wrapped for x in side if renamed(x, renames) == x)
    globs = dict.fromkeys(
        f"{head}.*" if dot else head for head, dot, _ in beside if head not in paired
    )
    return list(globs)[:_MOST_IGNORED]
