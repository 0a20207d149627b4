"""The forms of a notebook output, by MIME type. Each front end shows the best that it can."""

from __future__ import annotations

from typing import Any

from tensorlens.core.text import Json
from tensorlens.results.base import SCHEMA, Result

WIDGET = "application/vnd.jupyter.widget-view+json"
# What js/lab/outputs.ts shows, also when the notebook is reopened with no kernel.
SAVED = f"application/vnd.tensorlens.v{SCHEMA}+json"


def forms(result: Result, widget: Any = None, own_widget: bool = False) -> Json:
    """`widget` is the result's `ResultWidget`, and `own_widget` says that the user holds it."""
    found: Json = {"text/plain": result.summary, "text/html": result._static_html()}
    if widget is None:
        return found | {SAVED: {"view": result._view(), "widgets": None}}
    ids = [widget.model_id, widget._shared.model_id]
    return found | {
        SAVED: {"view": widget._first_view, "widgets": ids, "ownWidget": own_widget},
        WIDGET: {"version_major": 2, "version_minor": 0, "model_id": widget.model_id},
    }
