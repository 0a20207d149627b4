"""Which assignments are of no use once some expressions are replaced."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

from tensorlens.analysis.forms.reading import Binding, Reader
from tensorlens.tracing.definitions import FUNCTIONS


def within(nodes: Iterable[ast.AST]) -> set[ast.AST]:
    return {each for node in nodes for each in ast.walk(node)}


def dead(reader: Reader, replaced: Sequence[ast.expr], needed: Iterable[Binding]) -> set[Binding]:
    """One that was of no use before stays: in a cell it is a result."""
    owners: dict[ast.AST, list[Binding]] = {}
    assignments = [each for each in reader.bindings if each.statement]
    for each in assignments:
        for node in within(filter(None, [each.statement])):
            owners.setdefault(node, []).append(each)

    def live(reads: Iterable[ast.Name], kept: list[Binding]) -> set[Binding]:
        needs: dict[Binding, list[Binding]] = {}
        found, waiting = set(), kept.copy()
        for node in reads:
            waiting += [reader.reads[node]] * (node not in owners)
            for owner in owners.get(node, ()):
                needs.setdefault(owner, []).append(reader.reads[node])
        while waiting:
            if (each := waiting.pop()) not in found:
                found.add(each)
                waiting += [*needs.get(each, ()), *each.sources]
        return found

    used = {*reader.reads.values(), *(x for each in reader.bindings for x in each.sources)}
    shared = _shared(reader)
    kept = [each for each in assignments if each not in used or each.name in shared]
    kept += [each for node in replaced for each in owners.get(node, ())]
    before = live(reader.reads, kept)
    kept += [each for each in assignments if each not in before]
    return before - live(reader.reads.keys() - within(replaced), [*kept, *needed])


def _shared(reader: Reader) -> set[str]:
    """Name the variables that other functions may read at any time."""
    found: set[str] = set()
    for node in reader.definition.nodes():
        if isinstance(node, ast.Global | ast.Nonlocal):
            found.update(node.names)
        elif isinstance(node, FUNCTIONS):
            own = {x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)}
            found |= {x.id for x in ast.walk(node) if isinstance(x, ast.Name)} - own
    return found
