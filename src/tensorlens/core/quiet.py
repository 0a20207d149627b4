"""Keep the twin's warnings from the user, without changing which of their own they see."""

from __future__ import annotations

import threading
import warnings
from typing import Any

import numpy as np

from tensorlens.core.undo import Undoing


class Quiet(Undoing):
    """`warnings.catch_warnings` would silence every thread, and repeat what is shown only once."""

    pattern = ""  # scikit-learn copies the filters by their patterns

    def __init__(self) -> None:
        self._thread, self._errors = threading.get_ident(), np.geterr()
        self._filters: Any = warnings.filters

    def __enter__(self) -> None:
        super().__enter__()
        np.seterr(all="ignore")
        self._filters.insert(0, ("ignore", self, Warning, None, 0))

    def match(self, message: str) -> bool:
        """Stand for the filter's pattern, which matches on this thread only."""
        return threading.get_ident() == self._thread

    def undo(self) -> None:
        self._thread = 0  # another thread may have copied the filters meanwhile
        if (entry := ("ignore", self, Warning, None, 0)) in self._filters:
            self._filters.remove(entry)
        np.seterr(**self._errors)
