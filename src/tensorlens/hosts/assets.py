"""The built front end."""

from __future__ import annotations

from functools import cache
from pathlib import Path

STATIC = Path(__file__).parent.parent / "static"


def is_built() -> bool:
    return (STATIC / "views.js").is_file()


@cache
def read(name: str) -> str:
    if not is_built():
        raise FileNotFoundError(
            "tensorlens's front end has not been built. Run `make build` in its checkout."
        )
    return (STATIC / name).read_text(encoding="utf-8")
