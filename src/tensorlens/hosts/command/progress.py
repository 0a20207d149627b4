"""A line on stderr while the command works. A thread writes it, since `torch.load` never yields."""

from __future__ import annotations

import os
import sys
import threading
import time
from contextlib import suppress
from typing import Self

from tensorlens.files import release_pages
from tensorlens.hosts.command.terminal import complain, harmless

# Seconds before the first line, and between lines. A log cannot rewrite its last line.
TERMINAL_SECONDS = (0.5, 0.2)
LOG_SECONDS = (4.0, 10.0)
# Blocks between two releases of mapped pages. A block is a few megabytes.
_RESIDENT_BLOCKS = 8


class Progress:
    def __init__(self) -> None:
        self._task: tuple[str, float | None] = ("starting", None)
        self._blocks = 0
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def report(self, task: str, fraction: float | None = None) -> None:
        """Called for each block of work, which makes it the place to keep memory low too."""
        self._task = task, fraction
        self._blocks += 1
        if not self._blocks % _RESIDENT_BLOCKS:
            release_pages()

    def _show(self) -> None:
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        wait, between = TERMINAL_SECONDS if is_terminal else LOG_SECONDS
        started, width = time.monotonic(), 0
        while not self._done.wait(wait):
            task, fraction = self._task
            share = "" if fraction is None else f"{min(int(100 * fraction), 99)}%, "
            line = f"tensorlens: {share}{time.monotonic() - started:.0f} s, {harmless(task[:200])}"
            if is_terminal:
                # A line that wraps cannot be rewritten, and only ASCII has a sure width.
                line = line.encode("ascii", "replace").decode()[: _columns() - 1]
                complain(f"{line.ljust(width)}\r")
                width = len(line)
            else:
                complain(f"{line}\n")
            wait = between
        if width:
            complain(f"{' ' * width}\r")


def _columns() -> int:
    with suppress(OSError):
        return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    return 80
