"""`tensorlens diff`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from tensorlens.analysis.verdict import FINE
from tensorlens.core.text import Json
from tensorlens.core.work import stage
from tensorlens.files import Contents
from tensorlens.hosts.command.files import Page, check_page, opened, titles, working, write_page
from tensorlens.hosts.command.pairing import paired
from tensorlens.hosts.command.terminal import CommandError, say
from tensorlens.results.comparison.items import ContainerComparison, compare
from tensorlens.results.comparison.result import Comparison
from tensorlens.results.wording import listing, shortened

LISTED_ITEMS = 20
_MORE = "--json has the evidence for every item, and --html OUT shows it."
_CALL = re.compile(r"\btl\.(\w+\((?:f, g|fn), \*args\))")


def diff(a: str, b: str, reference: str | None, page: Page | None, *, as_json: bool) -> bool:
    """Print the comparison, and return whether it is ok."""
    paths = {"a": a, "b": b} | ({} if reference is None else {"the reference": reference})
    if page is not None:
        check_page(page, list(paths.values()))
    names = dict(zip(paths, titles(list(paths.values())), strict=True))
    with working():
        files = {side: opened(path) for side, path in paths.items()}
        (x, y, *truth), notes = paired({side: file.value for side, file in files.items()})
        try:
            with stage("comparing"):
                result = compare(x, y, reference=truth[0] if truth else None)
        except (TypeError, ValueError) as error:
            raise CommandError(f"cannot compare the files: {error}") from None
        result._remarks = (*_remarks(files, names), *notes)
        lines = [json.dumps(_data(result, names), allow_nan=False)] if as_json else _lines(result)
    say(lines)
    if page is not None:
        write_page(result, page)
    return result.ok


def _remarks(files: dict[str, Contents], names: dict[str, str]) -> Iterator[str]:
    yield f"{listing([f'{side} is {shortened(name, 200)}' for side, name in names.items()])}."
    for side, file in files.items():
        yield from (f"{shortened(names[side], 200)}: {note}" for note in file.notes)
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
