"""Writing to a terminal or a pipe, whatever its encoding and whatever a file's names contain."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TextIO

from tensorlens.results.wording import harmless

_PLAIN_SIGNS = {"≈": "~", "…": "..."}


class CommandError(Exception):
    """Why the command cannot go on, in one line."""


def say(lines: Iterable[str]) -> None:
    """Print the result. A reader that leaves early, as `head` does, is no error."""
    try:
        _write(sys.stdout, "".join(f"{harmless(line)}\n" for line in lines))
    except BrokenPipeError:
        pass
    except OSError as error:
        raise CommandError(f"cannot write the result: {error.strerror}") from None


def complain(text: str) -> None:
    with suppress(OSError):
        _write(sys.stderr, text)


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:  # closed before the start
        return
    encoding = stream.encoding or "utf-8"
    for sign, plain in _PLAIN_SIGNS.items():
        if not sign.encode(encoding, "ignore"):
            text = text.replace(sign, plain)
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError:
        # Python flushes again as it exits, and a failure there would replace the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise
