"""Show that a long audit is alive, without adding to what the audited code prints."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tensorlens.analysis.audit.history import Step
from tensorlens.hosts import session
from tensorlens.results.wording import plural

QUIET_SECONDS = 4.0
_REFRESH_SECONDS = 0.5
_LOG_SECONDS = 30.0  # between lines, where a line cannot be rewritten


class _Progress:
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._due = self._started + QUIET_SECONDS
        self._steps = 0
        self._handle: Any = None
        self._width = 0

    def step(self, step: Step) -> None:
        self._steps += 1
        now = time.monotonic()
        if now >= self._due:
            place = f"layer {step.layer}" if step.layer else f"line {step.site.line}"
            seconds = now - self._started
            self._due = now + self._show(
                f"tensorlens: {plural(self._steps, 'step')} in {seconds:.0f} s, now at {place}"
            )

    def _show(self, line: str) -> float:
        """Show a line in place of the last, and return the time until the next."""
        if hasattr(session.shell(), "kernel"):
            from IPython.display import display

            if self._handle is None:
                self._handle = display({"text/plain": line}, raw=True, display_id=True)
            self._handle.update({"text/plain": line}, raw=True)
        elif (terminal := sys.__stderr__) is not None:
            if not terminal.isatty():
                print(line, file=terminal, flush=True)
                return _LOG_SECONDS
            print(line.ljust(self._width), end="\r", file=terminal, flush=True)
            self._width = len(line)
        return _REFRESH_SECONDS

    def clear(self) -> None:
        if self._handle is not None:
            self._handle.update({"text/plain": ""}, raw=True)
        elif self._width:
            self._show("")


@contextmanager
def progress() -> Iterator[Callable[[Step], None]]:
    shown = _Progress()
    try:
        yield shown.step
    finally:
        shown.clear()
