"""Results as one HTML file that needs no kernel and no network."""

from __future__ import annotations

import html
import json
import numbers
import os
import platform
import re
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path

from tensorlens.arrays import type_name
from tensorlens.arrays.registry import settings
from tensorlens.core.version import __version__
from tensorlens.results import markup
from tensorlens.results.base import SCHEMA, Result
from tensorlens.results.saving import EmbeddedArrays, Saved
from tensorlens.results.wording import size_text

# With base64, a larger one would pass the longest string that a browser can hold (512 MiB).
MAX_BUDGET = 256_000_000

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark; font: 13px/1.45 system-ui, sans-serif; }}
body {{ max-width: 70rem; margin: 1.5rem auto; padding: 0 1rem; }}
section + section, footer {{ margin-top: 2rem; padding-top: 1rem; border-top: 1px solid #8886; }}
footer {{ opacity: 0.75; overflow-wrap: anywhere; }}
footer dl {{ display: grid; grid-template-columns: fit-content(40%) 1fr; gap: 2px 14px; }}
footer dd {{ margin: 0; }}
</style>
</head>
<body>
<main>{sections}</main>
<footer><b>Where this page was written</b>{environment}</footer>
<script type="application/json" id="saved">{data}</script>
<script>{script}
tensorlens.mountPage(document);
</script>
</body>
</html>
"""
_NAME = r"[\w.@+~=%-]+"
_PATH = re.compile(
    rf"(?:(?<![\w.)\]<…/~])|(?<=file://))(?:/{_NAME}){{2,}}|\b[A-Za-z]:(?:[\\/]{{1,2}}{_NAME}){{2,}}"
)
# Members of a view that hold an array's values, which are never altered.
_VALUES = frozenset({"bytes", "exact", "levels", "masked", "texts", "unstored", "values"})
_ENCODER = json.JSONEncoder(allow_nan=False, check_circular=False, separators=(",", ":"))
_SCALARS = frozenset({bool, int, float, type(None)})


def checked_budget(budget: object) -> int:
    if isinstance(budget, bool) or not isinstance(budget, numbers.Real):
        raise TypeError(f"budget is a number of bytes, not {type_name(budget)}.")
    if not 0 <= float(budget) <= MAX_BUDGET:
        raise ValueError(
            f"budget must be from 0 to {MAX_BUDGET:,} bytes, not {budget}: "
            f"a browser cannot open much more than {size_text(MAX_BUDGET)} of values."
        )
    return int(float(budget))


def standalone(results: Sequence[Result], budget: float, script: str) -> str:
    embedded = EmbeddedArrays(checked_budget(budget))
    results = [result._steady() for result in results]
    saved = [result._save(embedded) for result in results]
    sections = "".join(map(_section, results, saved))
    title = results[0].summary.partition("\n")[0]
    folders = FolderHider()
    data = {
        "format": SCHEMA,
        "results": folders.hide_within([each.to_json() for each in saved]),
        "arrays": embedded.arrays,
    }
    return _PAGE.format(
        title=html.escape(folders.hide(title)[:100]),
        sections=folders.hide(sections),
        environment=folders.hide(markup.facts(environment())),
        # With no "<" left, nothing in the user's text can end the script element.
        data=_ENCODER.encode(data).replace("<", "\\u003c"),
        script=script,
    )


class FolderHider:
    """A page is passed on, so it has an absolute path in any text as "…/its last part"."""

    def __init__(self) -> None:
        self._namesakes: dict[str, list[str]] = {}

    def hide(self, text: str) -> str:
        return _PATH.sub(self._short, text) if "/" in text or "\\" in text else text

    def hide_within(self, data: object) -> object:
        """Hide the paths in JSON data."""
        if isinstance(data, str):
            return self.hide(data)
        if isinstance(data, list | tuple):
            return [x if type(x) in _SCALARS else self.hide_within(x) for x in data]
        if isinstance(data, dict):
            hidden = dict(data)
            for key, member in data.items():
                # Most members are texts with no path or numbers, and a page has very many.
                kind = type(member)
                if "/" in member or "\\" in member if kind is str else kind not in _SCALARS:
                    hidden[key] = self._hide_member(key, member)
            return hidden
        return data

    def _hide_member(self, key: str, member: object) -> object:
        if key == "children" and isinstance(member, dict):  # the only keys that are the user's
            return {self.hide(name): self.hide_within(child) for name, child in member.items()}
        return member if key in _VALUES else self.hide_within(member)

    def _short(self, match: re.Match[str]) -> str:
        path = match[0]
        parts = re.split(r"[\\/]+", path)
        # A key such as "/encoder/layer.0/out" only looks like a path.
        if not os.path.exists("/".join(parts[:3] if parts[3:] else parts[:2])):
            return path
        # Numbered, since two items under one name would open the same array.
        namesakes = self._namesakes.setdefault(parts[-1], [])
        if path not in namesakes:
            namesakes.append(path)
        rank = namesakes.index(path)
        return f"…{rank + 1 if rank else ''}/{parts[-1]}"


def _section(result: Result, saved: Saved) -> str:
    """Return what shows until the script has run, or where it cannot."""
    note = saved.view.get("leftOut")
    return f"<section>{result._static_html()}{markup.paragraph(note) if note else ''}</section>"


def write(path: Path, text: str) -> None:
    """Write beside the file and rename, so that a failure leaves an existing file as it was."""
    data = text.encode(errors="backslashreplace")
    given = path.expanduser()
    if given.exists() and not given.is_file():  # a pipe or a device must not be replaced
        given.write_bytes(data)
        return
    target = given.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        try:
            draft.write_bytes(data)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None


def environment() -> dict[str, str]:
    """Return what a bug report needs to know: versions, devices, threads and precision."""
    facts = {
        "tensorlens": __version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "device cpu": f"{_processor()}, {os.cpu_count()} cores",
    }
    return facts | settings()


def _processor() -> str:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, "") or platform.processor() or platform.machine()
