"""Changes to a file's text, which leave the rest of it as the user wrote it."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import NamedTuple

Position = tuple[int, int]  # a line from 1, and a column in bytes of UTF-8, as `ast` has them
Node = ast.expr | ast.stmt

_ATOMS = (ast.Name, ast.Call, ast.Attribute, ast.Subscript, ast.List, ast.ListComp)


class Splice(NamedTuple):
    start: Position
    end: Position
    text: str


def start_of(node: Node) -> Position:
    return node.lineno, node.col_offset


def end_of(node: Node) -> Position:
    return node.end_lineno or node.lineno, node.end_col_offset or 0


def replacing(node: Node, text: str) -> Splice:
    return Splice(start_of(node), end_of(node), text)


def with_its_brackets(node: Node, text: str, lines: list[str]) -> Splice:
    """Replace an operand, and the brackets around it if it has some."""
    (line, column), (last, end) = start, stop = start_of(node), end_of(node)
    has_them = _split(lines, start)[0].endswith("(") and _split(lines, stop)[1].startswith(")")
    return Splice((line, column - has_them), (last, end + has_them), text)


def around(node: Node, before: str, after: str, inside: Iterable[Splice] = ()) -> list[Splice]:
    start, end = start_of(node), end_of(node)
    return [Splice(start, start, before), *inside, Splice(end, end, after)]


def with_method(node: ast.expr, method: str, inside: Iterable[Splice] = ()) -> list[Splice]:
    is_atom = isinstance(node, _ATOMS)
    return around(node, "" if is_atom else "(", method if is_atom else f"){method}", inside)


def indent_of(statement: ast.stmt, lines: list[str]) -> str | None:
    """Return None unless the statement is the first thing on its line."""
    before, _ = _split(lines, start_of(statement))
    is_elif = isinstance(statement, ast.If) and _split(lines, start_of(statement))[1][:4] == "elif"
    return None if before.strip() or is_elif else before


def removal(
    statement: ast.stmt, body: list[ast.stmt], removed: set[ast.stmt], lines: list[str]
) -> list[Splice]:
    """Take a statement out of its body, where others may share its line."""
    row = [
        x
        for x in body
        if statement.lineno in (x.lineno, x.end_lineno) or x.lineno == statement.end_lineno
    ]
    at = row.index(statement)
    if not removed.issuperset(row[:at]):
        return [Splice(end_of(row[at - 1]), end_of(statement), "")]
    if not removed.issuperset(row):
        return [Splice(start_of(statement), start_of(row[at + 1]), "")]
    if indent_of(row[0], lines) is None or (removed.issuperset(body) and body[-1] in row):
        return [Splice(start_of(row[0]), end_of(row[-1]), "pass")] * (at == 0)
    return [Splice((row[0].lineno, 0), (end_of(row[-1])[0] + 1, 0), "")] * (at == 0)


def _split(lines: list[str], at: Position) -> tuple[str, str]:
    line = lines[at[0] - 1].encode()
    return line[: at[1]].decode(), line[at[1] :].decode()


def edited(lines: list[str], edits: Iterable[Splice]) -> str:
    """Edits do not overlap. Those at one place are made in the order given."""
    starts = [0]
    for line in lines:
        starts.append(starts[-1] + len(line.encode()))
    text, parts, done = "".join(lines).encode(), [], 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        parts += [text[done : starts[start[0] - 1] + start[1]], new.encode()]
        done = starts[end[0] - 1] + end[1]
    return b"".join([*parts, text[done:]]).decode()
