"""Changes to the thread's or the process's state that an interrupt must not leave behind.

An interrupt can land in a `finally` or an `__exit__` too. So each change lists its undoing first,
and a `Shelter` further out runs what is still listed. One interrupt cannot stop both.
"""

from __future__ import annotations

import threading
from collections.abc import Callable

# It must be harmless before its change has been made, and when it is run again.
Undo = Callable[[], object]


class _Pending(threading.local):
    def __init__(self) -> None:
        self.undos: list[Undo] = []


pending = _Pending()


def unwind(undos: list[Undo], depth: int = 0) -> None:
    while len(undos) > depth:
        undos[-1]()
        undos.pop()


class Undoing:
    """Undo, at the end of a block, the change that is made in it."""

    def __init__(self, undo: Undo) -> None:
        self._undo = undo

    def undo(self) -> None:
        self._undo()

    def __enter__(self) -> None:
        pending.undos.append(self.undo)

    def __exit__(self, *exception: object) -> None:
        if self.undo in pending.undos:
            self.undo()
            pending.undos.remove(self.undo)


class Shelter:
    def __enter__(self) -> None:
        self._depth = len(pending.undos)

    def __exit__(self, *exception: object) -> None:
        unwind(pending.undos, self._depth)
