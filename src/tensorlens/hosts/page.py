"""A result as one HTML file that needs no kernel and no network."""

from __future__ import annotations

import html
import json
import os
import uuid
from pathlib import Path

from tensorlens.hosts import assets
from tensorlens.results.base import Result

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark; font-family: system-ui, sans-serif; }}
body {{ max-width: 70rem; margin: 1.5rem auto; padding: 0 1rem; }}
</style>
</head>
<body>
<main>{fallback}</main>
<script type="application/json" id="view">{data}</script>
<script>{script}
tensorlens.mountPage(document.querySelector("main"), document.getElementById("view").textContent);
</script>
</body>
</html>
"""


def page(result: Result, path: str | os.PathLike[str] | None = None) -> str:
    text = _PAGE.format(
        title=html.escape(result.summary.partition("\n")[0][:100]),
        fallback=result._static_html(),
        # With no "<" left, nothing in the user's text can end the script element.
        data=json.dumps(result._view(), allow_nan=False).replace("<", "\\u003c"),
        script=assets.read("views.js"),
    )
    if path is not None:
        _write(Path(path), text)
    return text


def _write(path: Path, text: str) -> None:
    """Write beside the file and rename, so that a failure leaves an existing file as it was."""
    target = path.expanduser().resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        draft.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
