"""The files that the command is given: opening them, naming them, and keeping them safe."""

from __future__ import annotations

import itertools
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePath
from typing import NamedTuple

from tensorlens.core.work import Progress, stage
from tensorlens.files import Contents, FileError, release_pages
from tensorlens.files.recognition import SUFFIXES, load
from tensorlens.hosts import display
from tensorlens.hosts.command.terminal import CommandError, complain
from tensorlens.hosts.export import checked_budget
from tensorlens.hosts.progress import ProgressLine
from tensorlens.results.base import BUDGET, Result

_TERMINAL_QUIET_SECONDS = 0.5
_TICK_SECONDS = 0.1
# Blocks between two releases of mapped pages. A block is a few megabytes.
_RESIDENT_BLOCKS = 32


class Page(NamedTuple):
    """What `--html` and `--budget` ask for."""

    path: str
    budget: float = BUDGET


@contextmanager
def working() -> Iterator[None]:
    """Show progress on stderr, from a thread since `torch.load` never reports. Keep memory low."""
    line, latest = ProgressLine(sys.stderr, complain), Progress()
    blocks, ended = itertools.count(1), threading.Event()
    if line.terminal:
        line.quiet = _TERMINAL_QUIET_SECONDS

    def listen(progress: Progress) -> None:
        nonlocal latest
        latest = replace(progress)  # `advance` is about to count work that has yet to be done
        if not next(blocks) % _RESIDENT_BLOCKS:
            release_pages()

    def tick() -> None:
        while not ended.wait(_TICK_SECONDS):
            line.update(latest)
        line.clear()

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        with stage(listener=listen):
            yield
    finally:
        ended.set()
        thread.join()


def opened(path: str) -> Contents:
    try:
        with stage(f"reading {PurePath(path).name}"):
            return load(path)
    except FileError as error:
        raise CommandError(f"{path}: {error}") from None


def titles(paths: Sequence[str]) -> list[str]:
    """Name files for a result that may be passed on: with folders only to tell them apart."""
    parts = [PurePath(os.path.abspath(path)).parts[1:] for path in paths]

    def title(own: tuple[str, ...]) -> str:
        depth = 1
        while depth < len(own) and any(p != own and p[-depth:] == own[-depth:] for p in parts):
            depth += 1
        return "/".join(own[-depth:])

    return list(map(title, parts))


def check_page(page: Page, inputs: Sequence[str]) -> None:
    """Refuse, before any long work, a page that could not be written or would destroy data."""
    out = page.path
    try:
        checked_budget(page.budget)
    except ValueError as error:
        raise CommandError(f"--{error}") from None
    if obstacle := _obstacle(out, inputs):
        raise CommandError(f"cannot write the page to {out or repr(out)}: {obstacle}")


def _obstacle(out: str, inputs: Sequence[str]) -> str | None:
    target = Path(os.path.realpath(os.path.expanduser(out)))
    if os.path.isdir(target) or out.endswith(("/", os.sep)):
        return "it is a directory"
    if os.path.exists(os.path.expanduser(out)):
        if not os.path.isfile(target):
            return "it is not a regular file"
        if any(os.path.exists(path) and target.samefile(path) for path in inputs):
            return "it is one of the input files"
        if any(
            target.name.endswith(".json") and target.parent == Path(os.path.realpath(x))
            for x in inputs
        ):
            return "it is a part of one of the inputs"
        if {target.suffix.lower(), PurePath(out).suffix.lower()} & SUFFIXES.keys():
            return "that would overwrite an array file"
        if not os.access(target, os.W_OK):
            return "it is read-only"
    if not os.path.isdir(target.parent):
        return "its folder does not exist"
    return None if os.access(target.parent, os.W_OK) else "its folder is not writable"


def write_page(result: Result, page: Page) -> None:
    with working(), stage("writing the page"):
        try:
            display.page([result], page.path, page.budget)
        except OSError as error:
            raise CommandError(f"cannot write the page to {page.path}: {error.strerror}") from None
