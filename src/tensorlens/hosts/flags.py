"""The flags that lead a magic's line."""

from __future__ import annotations

import keyword
import re
from collections.abc import Callable, Collection

from IPython.core.error import UsageError

_FLAG = re.compile(r"\s*--([A-Za-z][\w-]*)(?=[\s=]|$)")
_VALUE = re.compile(r"""(?:=|\s+)(?:"([^"]+)"|'([^']+)'|((?!--)\S+))(?=\s|$)""")
_NUMBER = re.compile(r"\d+(_\d+)*(\.\d*)?([eE]\d+)?")

# For each flag: what must follow it, in words, and the test for that.
_EXPECTS: dict[str, tuple[str, Callable[[str], bool]]] = {
    "as": ("a variable name", lambda value: value.isidentifier() and not keyword.iskeyword(value)),
    "html": ("a file name", bool),
    "budget": ("a number of bytes, such as 64e6", lambda value: bool(_NUMBER.fullmatch(value))),
    "track": ("on or off", lambda value: value in ("on", "off")),
    "auto": ("on or off", lambda value: value in ("on", "off")),
}


def parse_flags(line: str, allowed: Collection[str]) -> tuple[dict[str, str], str]:
    """Split a line into its leading flags and the rest. `-a` is not a flag, but an expression."""
    flags: dict[str, str] = {}
    while flag := _FLAG.match(line):
        name = flag[1]
        if name not in allowed:
            known = ", ".join(f"--{known}" for known in allowed)
            raise UsageError(f"unknown flag --{name}. The flags here are {known}.")
        expected, accepts = _EXPECTS[name]
        found = _VALUE.match(line, flag.end())
        value = (found[1] or found[2] or found[3]) if found else ""
        if not found or not accepts(value):
            given = f", not {value!r}" if value else ""
            raise UsageError(f"--{name} must be followed by {expected}{given}.")
        flags[name], line = value, line[found.end() :]
    if "budget" in flags and "html" not in flags:
        raise UsageError("--budget is the room for arrays in a page, so it needs --html FILE.")
    return flags, line.strip()
