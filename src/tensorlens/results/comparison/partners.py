"""Words for what was compared with what: items paired by values, and rows paired by label."""

from __future__ import annotations

from collections.abc import Iterator

from tensorlens.analysis.compare.containers import TableFindings
from tensorlens.analysis.compare.labels import Lineup
from tensorlens.analysis.compare.pairing import Partner
from tensorlens.core.text import Json
from tensorlens.results.wording import listing, plural, shortened

# Characters of a path in a sentence.
LONGEST_PATH = 100
# Pairs that a summary lists.
LISTED_PAIRS = 20

_Pairing = dict[str, Partner] | None


def short(path: str) -> str:
    return shortened(path, LONGEST_PATH)


def in_brief(pairing: _Pairing) -> str:
    if not pairing:
        return ""
    turned = sum(partner.transposed for partner in pairing.values())
    return f", paired by their values{f' ({turned:,} transposed)' if turned else ''}"


def _how(partner: Partner) -> str:
    if partner.code == "b":
        return ""
    return f", {'transposed' if partner.transposed else 'reshaped'} ({partner.code})"


def listed(pairing: _Pairing) -> list[str]:
    if not pairing:
        return []
    lines = [
        f"  {short(path)} ↔ {short(partner.path)}{_how(partner)}"
        for path, partner in pairing.items()
        if partner.path != path or partner.code != "b"
    ]
    if len(lines) > LISTED_PAIRS:
        more = f'  and {len(lines) - LISTED_PAIRS:,} more, in .to_dict()["pairing"]'
        lines = [*lines[:LISTED_PAIRS], more]
    return ["Paired otherwise than by name alone, a ↔ b:", *lines] if lines else []


def doubts(pairing: _Pairing, by_name: list[str]) -> Iterator[str]:
    if tied := [short(path) for path, partner in (pairing or {}).items() if partner.tied]:
        yield (
            f"More than one partner looked alike for {listing(tied)}. Among equal ones, names and "
            "order decided."
        )
    if by_name:
        yield f"Paired by name, since no values fit: {listing(list(map(short, by_name)))}."


def cell(partner: Partner | None) -> Json:
    return {"partner": short(partner.path) + _how(partner)} if partner else {}


def data(pairing: _Pairing) -> list[Json] | None:
    if pairing is None:
        return None
    return [
        {"a": path, "b": x.path, "transposed": x.transposed, "code": x.code, "tied": x.tied}
        for path, x in pairing.items()
    ]


def elsewhere(found: dict[str, Partner]) -> Iterator[str]:
    pairs = [
        f"a's {short(path)} in b's {short(x.path)}{' (transposed)' if x.transposed else ''}"
        for path, x in found.items()
    ]
    if pairs:
        yield (
            f"The same values are found under other names: {listing(pairs)}. "
            'match="values" pairs items by what they hold.'
        )


def lone_rows(lineup: Lineup) -> str:
    sentences = []
    for side, count, labels in zip("ab", lineup.lone_rows, lineup.lone_labels, strict=True):
        names = [shortened(label, 40) for label in labels]
        names += [f"{count - len(names):,} more"] * (count > len(names))
        if count:
            rows = f"{plural(count, 'row')}, labelled {listing(names, len(names))}"
            sentences.append(f"Only {side} has {rows}.")
    return " ".join(sentences)


def of_labels(found: TableFindings, worst: str | None) -> Iterator[str]:
    lineup = found.lineup
    if worst in found.worst_rows:
        column = f" of {short(worst)}" if len(lineup.shapes[0]) > 1 else ""
        yield f"The worst value{column} is in the row labelled {short(found.worst_rows[worst])}."
    if lineup.reordered:
        yield f"b has its {listing(lineup.reordered)} in another order; they were paired by label."
    if lineup.repeated:
        yield f"Some {listing(lineup.repeated)} share a label; those were paired in their order."
    if any(lineup.lone_rows):
        yield "The columns were compared on the rows that both have."
    if found.ok_by_position:
        yield "By position the values agree, so it is the labels that differ."
