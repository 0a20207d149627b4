"""Telling our own bugs from the limits of a library.

A user's run must go on whatever happens to its analysis, so such errors are caught, and the step is
reported as unchecked. With TENSORLENS_STRICT set, as it is in the tests, a bug of ours is raised.
"""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

Returned = TypeVar("Returned")

PACKAGE = Path(__file__).parent.parent


class Unsupported(Exception):
    """We know that this cannot be done, and the message says why."""


def attempt(foreign: Callable[..., Returned], /, *args: object, **kwargs: object) -> Returned:
    """Call a library's or the user's code, which may refuse in any way through no fault of ours."""
    return foreign(*args, **kwargs)


def tolerate(error: Exception) -> None:
    """Carry on after an error, unless it is a bug of ours and the mode is strict."""
    if os.environ.get("TENSORLENS_STRICT") and not isinstance(error, Unsupported | MemoryError):
        codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
        ours = [code for code in codes if Path(code.co_filename).is_relative_to(PACKAGE)]
        if ours[-1] is not attempt.__code__:
            raise error
