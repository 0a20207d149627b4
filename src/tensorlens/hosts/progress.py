"""The one line that shows how far long work is, apart from what the work itself prints."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TextIO

from tensorlens.core.work import Progress, stage
from tensorlens.hosts import session
from tensorlens.results.wording import harmless, plural

if TYPE_CHECKING:
    from IPython.display import DisplayHandle

QUIET_SECONDS = 4.0  # before the first line
REFRESH_SECONDS = 0.25
LOG_SECONDS = 10.0  # between lines, where a line cannot be rewritten


class ProgressLine:
    """Writes to a notebook's output, or else with `write` to a terminal or a log."""

    def __init__(self, stream: TextIO | None, write: Callable[[str], None]) -> None:
        self.terminal = stream if stream is not None and stream.isatty() else None
        self.quiet = QUIET_SECONDS  # from the start until the next line
        self._write = write
        self._started = time.monotonic()
        self._handle: DisplayHandle | None = None
        self._width = 0

    def update(self, progress: Progress) -> None:
        if (seconds := time.monotonic() - self._started) < self.quiet:
            return
        status = f"{seconds:.0f} s"
        if (fraction := progress.fraction) is not None:
            status = f"{min(int(100 * fraction), 99)}%, {status}"
        elif progress.done:
            status = f"{plural(int(progress.done), 'step')} in {status}"
        line = f"tensorlens: {status}, {harmless(progress.task[:200])}"
        self.quiet = seconds + self._show(line.removesuffix(", "))

    def _show(self, line: str) -> float:
        """Show a line in place of the last, and return the time until the next."""
        if hasattr(session.shell(), "kernel"):
            from IPython.display import display

            self._handle = self._handle or display({"text/plain": line}, raw=True, display_id=True)
            self._handle.update({"text/plain": line}, raw=True)
        elif self.terminal is None:
            self._write(f"{line}\n")
            return LOG_SECONDS
        else:
            # A line that wraps cannot be rewritten, and only ASCII has a sure width.
            columns = 80
            with suppress(OSError):
                columns = os.get_terminal_size(self.terminal.fileno()).columns or columns
            line = line.encode("ascii", "replace").decode()[: columns - 1]
            self._write(f"{line.ljust(self._width)}\r")
            self._width = len(line)
        return REFRESH_SECONDS

    def clear(self) -> None:
        if self._handle or self._width:
            self._show("")


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show progress as it is reported, past any redirection of stderr by the user's code."""

    def write(text: str) -> None:
        if sys.__stderr__ is not None:
            print(text, end="", file=sys.__stderr__, flush=True)

    line = ProgressLine(sys.__stderr__, write)
    try:
        with stage(listener=line.update):
            yield
    finally:
        line.clear()
