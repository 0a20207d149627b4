"""Bringing the contents of two or three files into forms that can be compared."""

from __future__ import annotations

from collections.abc import Mapping

from tensorlens.arrays import is_array_like
from tensorlens.files import ROLE_PREFIXES
from tensorlens.hosts.command.terminal import CommandError
from tensorlens.results.wording import listing, plural, shortened


def paired(sides: Mapping[str, object]) -> tuple[list[object], list[str]]:
    """Return the values of "a", "b" and any "the reference", and a sentence on each change."""
    tables = {side: value for side, value in sides.items() if isinstance(value, dict)}
    changed, notes = dict(sides), []
    if len(tables) < len(sides):
        lone = next(side for side in sides if side not in tables)
        keys = {side: _only_key(side, table, lone) for side, table in tables.items()}
        if "a" in tables and "b" in tables:  # their names still have to agree
            changed[lone] = {keys["a"]: sides[lone]}
        else:
            for side, key in keys.items():
                changed[side] = tables[side][key]
                notes.append(f"The one array of {side}, {shortened(key, 100)}, was compared.")
    elif not all(map(_has_prefixes, tables.values())):
        for side, table in tables.items():
            if _has_prefixes(table):
                bare = {_bare(key): value for key, value in table.items()}
                is_shared = any(bare.keys() & tables[other] for other in tables if other != side)
                if is_shared and len(bare) == len(table):
                    changed[side] = bare
                    notes.append(f"The names of {side} were paired without their arg: and aux:.")
    return list(changed.values()), notes


def _only_key(side: str, table: dict[str, object], lone: str) -> str:
    if len(table) == 1 and is_array_like(*table.values()):
        return next(iter(table))
    names = f" ({listing([shortened(key, 60) for key in table])})" if table else ""
    raise CommandError(
        f"cannot pair the arrays: {lone} is one array without a name, and {side} has "
        f"{plural(len(table), 'item')}{names}"
    )


def _has_prefixes(table: dict[str, object]) -> bool:
    return any(key.startswith(ROLE_PREFIXES) for key in table)


def _bare(key: str) -> str:
    return key.partition(":")[2] if key.startswith(ROLE_PREFIXES) else key
