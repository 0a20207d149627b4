"""Keeping views out of the way of running cells.

JupyterLab may deliver a view's requests on another thread while a cell runs. Reading then could
meet an array in the middle of a write or a resize, so requests are served between cells only.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


class KernelState:
    def __init__(self) -> None:
        self.lock = threading.RLock()  # held while a request is being answered
        self.busy = False
        self.scratch: dict[object, Any] = {}  # for requests to share; emptied before each cell
        self.after_cell: list[Callable[[], None]] = []

    def watch(self, shell: InteractiveShell | None) -> None:
        """Follow a shell's cells from now on. Harmless to repeat, or without a shell."""
        if shell is not None and self._starting not in shell.events.callbacks["pre_run_cell"]:
            shell.events.register("pre_run_cell", self._starting)
            shell.events.register("post_run_cell", self._finished)

    def _starting(self, info: object) -> None:
        with self.lock:
            self.busy = True
            self.scratch.clear()

    def _finished(self, result: object) -> None:
        with self.lock:
            self.busy = False
            for callback in self.after_cell:
                callback()


KERNEL = KernelState()
