"""Keeping this machine's folders out of a page, which is made to be passed on."""

from __future__ import annotations

import os
import re

_NAME = r"[\w.@+~=%-]+"
_PATH = re.compile(
    rf"(?:(?<![\w.)\]<…/~])|(?<=file://))(?:/{_NAME}){{2,}}|\b[A-Za-z]:(?:[\\/]{{1,2}}{_NAME}){{2,}}"
)
# Members of a view that hold an array's values, which are never altered.
_VALUES = frozenset({"bytes", "exact", "levels", "masked", "texts", "unstored", "values"})


class FolderHider:
    """Writes an absolute path in a name, a message or a source line as "…/its last part"."""

    def __init__(self) -> None:
        self._namesakes: dict[str, list[str]] = {}

    def hide(self, text: str) -> str:
        return _PATH.sub(self._short, text) if "/" in text or "\\" in text else text

    def hide_within(self, data: object) -> object:
        """Hide the paths in JSON data."""
        if isinstance(data, str):
            return self.hide(data)
        if isinstance(data, list | tuple):
            return list(map(self.hide_within, data))
        if isinstance(data, dict):
            return {key: self._hide_member(key, member) for key, member in data.items()}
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
