"""The rewrites that bear on a culprit, in the code that an audit has seen run."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tensorlens.analysis.audit.history import Finding, Step
from tensorlens.analysis.forms import edits
from tensorlens.analysis.forms.callees import kind_of
from tensorlens.analysis.forms.liveness import within
from tensorlens.analysis.forms.matching import FormMatch, matches
from tensorlens.analysis.forms.reading import Reader
from tensorlens.analysis.forms.spelling import MATH, Unspellable
from tensorlens.analysis.forms.table import Form
from tensorlens.analysis.forms.terms import FALSE, NONE, ZERO
from tensorlens.analysis.forms.writing import Occurrence, Writer
from tensorlens.arrays.registry import HOST_LIBRARY, engine, imported
from tensorlens.core.formats import wider
from tensorlens.tracing.definitions import Definition


class Rewrite(NamedTuple):
    form: Form
    file: str
    line: int
    text: str  # of the whole file
    old: str
    new: str  # in the user's own names; empty if other lines must change too
    narrow: str  # the dtype that it converts back to, if it does
    is_sure: bool  # the first suspect's line has no step of its kind outside the form


def rewrites(
    definitions: Iterable[Definition], steps: Sequence[Step], suspects: Sequence[Finding]
) -> Iterator[Rewrite]:
    """Yield those whose form holds a suspect's step and cures its cause, the largest first.

    Each comes first with the others of its name in that function, since other input may need them.
    """
    files = {each.step.site.file for each in suspects}
    found = [x for each in definitions if each.file in files for x in _occurrences(each, steps)]
    narrow = suspects[0].step.dtype
    dtypes = {"narrow": narrow} | ({"wide": wide} if (wide := wider(narrow)) else {})
    chosen = [x for x in found if any(_bears_on(x, each) for each in suspects)]
    for first in sorted(chosen, key=_rank):
        alike = [first]
        # One that holds only for some arguments must earn its place by itself.
        has_kin = len(first.match.fit.matched) > 1 and not first.match.form.holds
        for each in found if has_kin else ():
            is_kin = each.reader is first.reader and each.match.form.name == first.match.form.name
            is_kin &= not each.match.form.holds
            if is_kin and not any(_overlap(each.node, other.node) for other in alike):
                alike.append(each)
        for group in [alike, [first]][len(alike) == 1 :]:
            try:
                changes, new = Writer(group, dtypes).write()
            except Unspellable:
                continue
            definition = first.reader.definition
            text = edits.edited(definition.lines, changes)
            old = ast.get_source_segment("".join(definition.lines), first.node) or ""
            back = narrow * any(narrow in each.text for each in changes)
            place = definition.file, first.node.lineno
            yield Rewrite(
                _with_conditions(first.match),
                *place,
                text,
                " ".join(old.split()),
                new,
                back,
                _is_sure(first, suspects[0].step),
            )


def _with_conditions(match: FormMatch) -> Form:
    """Add what the match took on trust."""
    trusted, is_leading = match.fit.trusted, match.fit.values["a"] in (NONE, ZERO)
    conditions = {
        match.form.holds: True,
        "its count is that of the terms of its sums": any(x.op == "count" for x in trusted),
        "its products are of vectors": "product" in match.form.unstable
        and any(x.op == "@" for x in match.fit.matched),
        "its sum lines up as with `keepdims`": FALSE in trusted and not is_leading,
    }
    return match.form._replace(
        holds=" and ".join(x for x, is_due in conditions.items() if x and is_due)
    )


def _occurrences(definition: Definition, steps: Sequence[Step]) -> Iterator[Occurrence]:
    libraries = {x.site.line: x.operator.library for x in steps if x.site.file == definition.file}
    libraries |= {
        x.site.line: x.operator.library
        for x in steps
        if x.site.file == definition.file and x.operator.library not in ("", HOST_LIBRARY)
    }
    reader, seen = Reader(definition).read(), set()
    for node, spot in reader.spots.items():
        is_fold = isinstance(node, ast.Name) and not reader.reads[node].statement
        if not isinstance(node, ast.BinOp | ast.Call) and not (is_fold and spot.term.steps):
            continue
        for match in matches(spot.term):
            ran = [line for x in match.fit.matched for line, _ in x.steps if line in libraries]
            # The rest of a long sum holds the same form again.
            key = match.form, *(x.node for x in match.fit.matched[bool(match.op) :][:3])
            if ran and not (match.rest and key in seen):
                seen.add(key)
                library = libraries[max(ran)] or HOST_LIBRARY
                dialects = [MATH] * (library == HOST_LIBRARY and reader.callees.uses_math)
                dialects += filter(None, [engine(library).dialect])
                if library == HOST_LIBRARY:
                    dialects += filter(None, (each.dialect for each in imported().values()))
                yield Occurrence(reader, node, match, dialects)


def _rank(found: Occurrence) -> tuple[int, int, bool]:
    """A form inside a helper is better cured there than at each call of it."""
    fit = found.match.fit
    return (
        -sum(1 + len(x.args) for x in fit.matched),
        len(fit.values),
        any(x.reader not in (None, found.reader) for x in fit.matched),
    )


def _bears_on(found: Occurrence, suspect: Finding) -> bool:
    step, match = suspect.step, found.match
    made = step.site.line, kind_of(step.operator.operation.name)
    is_cured = suspect.cause is None or suspect.cause in match.form.cures
    is_here = step.site.file == found.reader.definition.file
    return is_cured and is_here and any(made in term.steps for term in match.fit.matched)


def _is_sure(found: Occurrence, step: Step) -> bool:
    """An audit merges the calls of one operator on one line."""
    made = step.site.line, kind_of(step.operator.operation.name)
    own = within([found.node, *(x.node for x in found.match.fit.matched if x.node)])
    alike = [node for node, steps in found.reader.steps.items() if made in steps]
    return len(alike) < 2 or own.issuperset(alike)


def _overlap(a: ast.expr, b: ast.expr) -> bool:
    return edits.start_of(a) < edits.end_of(b) and edits.start_of(b) < edits.end_of(a)
