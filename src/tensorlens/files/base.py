"""What a reader is given, and what it returns."""

from __future__ import annotations

import importlib
import mmap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import IO, Any

_UNREAD_NAMED = 12


class FileError(Exception):
    """Why a file cannot be read, as one line that follows its name."""


@dataclass(frozen=True)
class OpenFile:
    stream: IO[bytes]
    data: mmap.mmap  # the same bytes, mapped read-only
    path: str | None  # None for a copy of what came through a pipe


@dataclass(frozen=True)
class Contents:
    format: str
    value: object  # one array, or a flat dict of path -> array or plain value
    notes: tuple[str, ...] = ()  # sentences on how to read the values
    metadata: Mapping[str, str] = field(default_factory=dict)
    ties: Mapping[str, str] = field(default_factory=dict)  # a name -> that under which it is stored
    likely_ties: Mapping[str, str] = field(default_factory=dict)  # if a model has such a name
    files: int = 1


def library(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        state = "is not installed" if error.name == module else f"fails to import ({error})"
        raise FileError(
            f"reading it needs {module}, which {state}. It is in the extra {extra!r}"
        ) from None


def unread_notes(unread: Mapping[str, str]) -> tuple[str, ...]:
    """Return the sentence on the items that were not read, each with what it is."""
    named = [f"{name[:100]} ({what[:100]})" for name, what in unread.items()]
    more = f" and {len(named) - _UNREAD_NAMED:,} more" * (len(named) > _UNREAD_NAMED)
    return (f"Left unread: {', '.join(named[:_UNREAD_NAMED])}{more}.",) * bool(named)


def quoted(name: object) -> str:
    """Write something taken from a file, whatever its length, for a one-line message."""
    text = repr(name)
    return text if len(text) <= 100 else f"{text[:97]}..."


def truncated(what: str, needed: int, held: int) -> FileError:
    return FileError(f"truncated: {what} needs {needed:,} bytes, and only {held:,} are there")
