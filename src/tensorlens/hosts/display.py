"""Displaying a result in a notebook or a terminal."""

from __future__ import annotations

import os

from tensorlens.hosts import assets, session
from tensorlens.hosts.forms import forms
from tensorlens.hosts.holding import Source, hold
from tensorlens.results.base import Json, Result


@session.unchanging()
def bundle(result: Result, source: Source | None = None) -> Json:
    """Return the output's forms by MIME type. The view asks `source` for anything more."""
    shell = session.shell()
    if shell is not None and "text/html" not in shell.display_formatter.active_types:
        return {"text/plain": result.summary}
    shown = result._steady()
    if not assets.is_built() or _is_unattended(shell):
        return forms(shown)
    from tensorlens.hosts.widget import ResultWidget

    return forms(shown, ResultWidget(shown, source or hold(result)))


def _is_unattended(shell: object) -> bool:
    """Whether a program such as nbconvert or papermill runs the cell, with no browser behind it.

    It would save a widget's state, and nbconvert would then write the widget in place of the
    HTML: a blank space wherever its scripts cannot be fetched. Voila has a browser after all.
    """
    request = getattr(shell, "parent_header", None) or {}
    takes_input = request.get("content", {}).get("allow_stdin", True)
    return not takes_input and "VOILA_KERNEL_ID" not in os.environ


def show(result: Result, source: Source | None = None) -> None:
    """Display a result without putting it into `Out`."""
    from IPython.display import display

    display(bundle(result, source), raw=True)
