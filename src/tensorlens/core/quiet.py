"""Keep the twin's warnings from the user, without changing which of their own they see."""

from __future__ import annotations

import warnings
from typing import Any, cast

import numpy as np

_IGNORE_ALL: Any = ("ignore", None, Warning, None, 0)


class Quiet:
    """`warnings.catch_warnings` would not do: it makes Python repeat what it shows only once."""

    __slots__ = ("_errors", "_filters")

    def __enter__(self) -> None:
        self._errors = np.errstate(all="ignore")
        self._errors.__enter__()
        self._filters = cast(list[Any], warnings.filters)
        self._filters.insert(0, _IGNORE_ALL)

    def __exit__(self, *exception: Any) -> None:
        self._filters.remove(_IGNORE_ALL)
        self._errors.__exit__(*exception)
