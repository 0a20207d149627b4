"""The user's session: its shell, if there is one, and the arrays that its variables hold."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING

from tensorlens.arrays import Array
from tensorlens.arrays.containers import arrays_within
from tensorlens.core.faults import tolerate

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

# How many objects are looked at within one variable: room for a large model, at some milliseconds.
REACH = 4000

_HISTORY = ("_", "__", "___")
_Survey = tuple[dict[str, Array], list[str]]
_frozen: ContextVar[Callable[[], _Survey] | None] = ContextVar("frozen", default=None)


def shell() -> InteractiveShell | None:
    """Return the running IPython shell, or None. Never imports IPython."""
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def namespace() -> dict[str, object]:
    running = shell()
    return running.user_ns if running else vars(sys.modules["__main__"])


def variables() -> dict[str, object]:
    """Return the user's own variables, without IPython's history of outputs."""
    hidden = getattr(shell(), "user_ns_hidden", {})
    return {
        name: value
        for name, value in list(namespace().items())
        if isinstance(name, str)
        and not (name in hidden and hidden[name] is value)
        and not (name in _HISTORY or name.startswith("__"))
    }


def survey(reach: int = REACH) -> _Survey:
    """Return expression -> array for the variables, and for their dicts, lists and models.

    The list names the variables that were looked at only in part.
    """
    found: dict[str, Array] = {}
    partial = []
    for name, value in variables().items():
        try:
            inside, complete = arrays_within(name, value, reach)
            found |= {expression: array for expression, array in inside.items() if array.info}
        except Exception as error:  # a half-built object must not hide another variable
            tolerate(error)
            complete = False
        if not complete:
            partial.append(name)
    return found, partial


def arrays() -> dict[str, Array]:
    return (_frozen.get() or survey)()[0]


@contextmanager
def unchanging() -> Iterator[None]:
    """Promise that no variable changes meanwhile, so that one survey serves throughout."""
    token = _frozen.set(_frozen.get() or cache(survey))
    try:
        yield
    finally:
        _frozen.reset(token)


def name_of(x: object) -> str | None:
    """Return the first variable that is x itself."""
    return next((name for name, value in variables().items() if value is x), None)
