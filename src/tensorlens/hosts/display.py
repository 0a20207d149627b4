"""A result as a notebook output: the widget, with static HTML and plain text beside it."""

from __future__ import annotations

from tensorlens.hosts import assets, session
from tensorlens.hosts.holding import Source, hold
from tensorlens.results.base import Json, Result

WIDGET = "application/vnd.jupyter.widget-view+json"


@session.unchanging()
def bundle(result: Result, source: Source | None = None) -> Json:
    """Return the output's forms by MIME type. The widget asks `source` for anything more."""
    forms: Json = {"text/plain": result.summary}
    shell = session.shell()
    if shell is not None and "text/html" not in shell.display_formatter.active_types:
        return forms
    forms["text/html"] = result._static_html()
    if assets.is_built():
        from tensorlens.hosts.widget import ResultWidget

        widget = ResultWidget(result, source or hold(result))
        forms[WIDGET] = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    return forms


def show(result: Result, source: Source | None = None) -> None:
    """Display a result without putting it into `Out`."""
    from IPython.display import display

    display(bundle(result, source), raw=True)
