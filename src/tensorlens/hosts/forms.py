"""The forms of a notebook output, by MIME type. Each front end shows the best that it can."""

from __future__ import annotations

from collections.abc import Sequence

from tensorlens.core.text import Json
from tensorlens.results.base import SCHEMA, Result

WIDGET = "application/vnd.jupyter.widget-view+json"
# What js/lab/outputs.ts shows, also when the notebook is reopened with no kernel.
SAVED = f"application/vnd.tensorlens.v{SCHEMA}+json"


def forms(
    result: Result, view: Json | None = None, ids: Sequence[str] = (), own: bool = False
) -> Json:
    """With a widget: its first view, its id and the script's, and whether the user holds it."""
    found: Json = {"text/plain": result.summary, "text/html": result._static_html()}
    if not ids:
        return found | {SAVED: {"view": result._view(), "widgets": None}}
    return found | {
        SAVED: {"view": view, "widgets": list(ids), "ownWidget": own},
        WIDGET: {"version_major": 2, "version_minor": 0, "model_id": ids[0]},
    }
