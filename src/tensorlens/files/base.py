"""What a reader is given, and what it returns."""

from __future__ import annotations

import mmap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import IO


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


def quoted(name: object) -> str:
    """Write something taken from a file, whatever its length, for a one-line message."""
    text = repr(name)
    return text if len(text) <= 100 else f"{text[:97]}..."


def truncated(what: str, needed: int, held: int) -> FileError:
    return FileError(f"truncated: {what} needs {needed:,} bytes, and only {held:,} are there")
