"""The files that the command is given: opening them, naming them, and keeping them safe."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from tensorlens.files import SUFFIXES, Contents, FileError, load
from tensorlens.hosts.command.progress import Progress
from tensorlens.hosts.command.terminal import CommandError
from tensorlens.hosts.export.budget import checked_budget
from tensorlens.results.base import BUDGET, Result


class Page(NamedTuple):
    """What `--html` and `--budget` ask for."""

    path: str
    budget: int = BUDGET


def opened(path: str, progress: Progress) -> Contents:
    task = f"reading {PurePath(path).name}"
    progress.report(task)
    try:
        return load(path, lambda fraction: progress.report(task, fraction))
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
        if {target.suffix.lower(), PurePath(out).suffix.lower()} & SUFFIXES.keys():
            return "that would overwrite an array file"
        if not os.access(target, os.W_OK):
            return "it is read-only"
    if not os.path.isdir(target.parent):
        return "its folder does not exist"
    return None if os.access(target.parent, os.W_OK) else "its folder is not writable"


def write_page(result: Result, page: Page) -> None:
    with Progress() as progress:
        progress.report("writing the page")
        try:
            result.to_html(page.path, budget=page.budget)
        except OSError as error:
            raise CommandError(f"cannot write the page to {page.path}: {error.strerror}") from None
