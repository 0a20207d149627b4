"""Counts, sizes and lists in words."""

from __future__ import annotations

from collections.abc import Sequence

from tensorlens.core.trees import encodable

_UNITS = ("kB", "MB", "GB", "TB", "PB", "EB")


def plural(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def size_text(nbytes: int) -> str:
    """Write a size exactly up to 9,999 bytes, and to three digits in decimal units above."""
    if nbytes < 10_000:
        return plural(nbytes, "byte")
    near = float(f"{nbytes:.3g}")
    power = min((len(f"{near:.0f}") - 1) // 3, len(_UNITS))
    return f"{near / 1000**power:g} {_UNITS[power - 1]}"


def listing(names: Sequence[str], most: int = 4, last: str = " and ") -> str:
    """Join names as in "a, b and c", or "a, b, c and 5 more"."""
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1:,} more"
    return last.join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def shortened(text: str, most: int) -> str:
    """Cut a text, and escape any lone surrogate, which a kernel could not send."""
    return encodable(text if len(text) <= most else text[: most - 1] + "…")


def titled(name: str | None, text: str) -> str:
    return f"{shortened(name, 200)}: {text}" if name else text


def aligned(rows: Sequence[Sequence[str]], right: bool = False) -> list[str]:
    """Lay out cells in columns for a terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pad = str.rjust if right else str.ljust
    return ["  ".join(map(pad, row, widths)).rstrip() for row in rows]


def harmless(text: str) -> str:
    """Spell out what a terminal would act on or hide: escapes, line ends, direction marks."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
