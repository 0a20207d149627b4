"""`tensorlens diff`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping

from tensorlens.analysis.compare.containers import Match
from tensorlens.analysis.verdict import FINE
from tensorlens.arrays import is_array_like
from tensorlens.core.processes import forking_allowed
from tensorlens.core.text import Json
from tensorlens.core.work import stage
from tensorlens.files import Checkpoint, Contents
from tensorlens.files.mxnet import ROLE_PREFIXES
from tensorlens.hosts.command.files import Page, check_page, opened, titles, working, write_page
from tensorlens.hosts.command.names import NameOptions
from tensorlens.hosts.command.terminal import CommandError, say
from tensorlens.results.comparison.items import ContainerComparison, compare
from tensorlens.results.comparison.result import Comparison
from tensorlens.results.wording import listing, plural, shortened

LISTED_ITEMS = 20
_MORE = "--json has the evidence for every item, and --html OUT shows it."
_CALL = re.compile(r"\btl\.(\w+\((?:f, g|fn), \*args\))")


def diff(
    a: str,
    b: str,
    reference: str | None,
    page: Page | None,
    naming: NameOptions,
    *,
    match: Match,
    as_json: bool,
) -> bool:
    """Print the comparison, and return whether it is ok."""
    paths = {"a": a, "b": b} | ({} if reference is None else {"the reference": reference})
    if page is not None:
        check_page(page, list(paths.values()))
    names = dict(zip(paths, titles(list(paths.values())), strict=True))
    with working():
        files = {side: opened(path) for side, path in paths.items()}
        sides, idle = naming.applied({side: file.value for side, file in files.items()})
        (x, y, *truth), notes = paired(sides)
        try:
            with stage("comparing"), forking_allowed():
                result = compare(x, y, reference=truth[0] if truth else None, match=match)
        except (TypeError, ValueError) as error:
            raise CommandError(f"cannot compare the files: {error}") from None
        result._remarks = (*_remarks(files, names, [x, y]), *notes, *idle)
        lines = [json.dumps(_data(result, names), allow_nan=False)] if as_json else _lines(result)
        renames = result._renames() if isinstance(result, ContainerComparison) else []
        if renames and isinstance(x, Checkpoint) and isinstance(y, Checkpoint) and not as_json:
            lines += ["This pairs them:", f"  {naming.command([a, b], renames, x, y)}"]
    say(lines)
    if page is not None:
        write_page(result, page)
    return result.ok


def _remarks(
    files: dict[str, Contents], names: dict[str, str], compared: list[object]
) -> Iterator[str]:
    yield f"{listing([f'{side} is {shortened(name, 200)}' for side, name in names.items()])}."
    told = [side for side, x in zip("ab", compared, strict=True) if isinstance(x, Checkpoint)]
    for side, file in files.items():
        yield from (
            f"{shortened(names[side], 200)}: {note}" for note in file.notes if side not in told
        )
    a, b = files["a"].metadata, files["b"].metadata
    keys = [key for key in {**a, **b} if a.get(key) != b.get(key)]
    if keys and files["a"].format == files["b"].format:
        listed = listing([shortened(key, 60) for key in keys])
        yield f"The files' metadata differs in {listed}, which the verdict leaves out."


def _lines(result: Comparison) -> list[str]:
    if isinstance(result, ContainerComparison):
        lines = result._lines(LISTED_ITEMS, _MORE)
    else:
        lines = list(map(_for_a_shell, result._lines()))
    if result.ok and result.verdict not in FINE:
        lines.append("This counts as ok, since the narrower dtype is correctly rounded.")
    return [f"{result.verdict.capitalize()}. {result._headline}", *lines]


def _for_a_shell(advice: str) -> str:
    return _CALL.sub(r"Python's tensorlens.\1", advice)


def _data(result: Comparison, names: dict[str, str]) -> Json:
    data = result.to_dict()
    for item in data.get("items", {}).values():
        item["summary"] = _for_a_shell(item["summary"])
    files = {side.removeprefix("the "): name for side, name in names.items()}
    return data | {"summary": "\n".join(_lines(result)), "files": files}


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
