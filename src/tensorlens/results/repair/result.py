"""The result of `tl.repair` and `%%tensorlens --repair`."""

from __future__ import annotations

import ast
import linecache
import math
import textwrap
from collections.abc import Callable
from typing import Any

from tensorlens.analysis.repair.changes import THE_MODEL, Proposal
from tensorlens.analysis.repair.search import RepairOutcome
from tensorlens.arrays.registry import engine
from tensorlens.core.text import Json
from tensorlens.results import figures, markup
from tensorlens.results.audit.records import as_json
from tensorlens.results.audit.result import Audit
from tensorlens.results.base import SCHEMA, Result
from tensorlens.results.repair.words import paragraphs
from tensorlens.tracing.definitions import tree_of

_MAGIC = "# %%tensorlens\n"


class Repair(Result):
    """The smallest change that was found to make an audit ok, with the audits before and after."""

    def __init__(
        self,
        outcome: RepairOutcome,
        fn: Callable[..., Any] | None,
        cell: str = "",
        name: str | None = None,
    ) -> None:
        patched = outcome.patched
        change = patched.change if patched else Proposal()
        self.before = Audit(outcome.before)
        self.after: Audit | None = Audit(outcome.after) if outcome.after else None
        self.after = self.before if self.before.ok else self.after
        self.ok: bool = self.after is not None
        self.fn = (patched.callable(fn) if patched else fn) if fn is not None and self.ok else None
        self.patch: str | None = change.patch
        self.widened: list[str] = [each.name for each in change.layers]
        self._code = _new_code(change, cell, name or "model")
        self._paragraphs = paragraphs(outcome, self.before, self.after)

    @property
    def summary(self) -> str:
        return "\n".join([*self._paragraphs, *filter(None, [self.patch])]).rstrip()

    def to_dict(self) -> Json:
        return {
            "schema": SCHEMA,
            "kind": "repair",
            "ok": self.ok,
            "summary": self.summary,
            "patch": self.patch,
            "widened": self.widened,
            "before": self.before.to_dict(),
            "after": None if self.after is None else self.after.to_dict(),
        }

    def _audits(self) -> dict[str, Audit]:
        if self.after is None or self.after is self.before:
            return {"before": self.before}
        return {"before": self.before, "after": self.after}

    def plot(self, ax: figures.Axes | None = None) -> figures.Figure:
        """Draw the correct digits before and after."""
        figure, axes = figures.canvas(ax, (6.4, 1.8))
        audits = self._audits()
        bars = axes.barh([*audits], [_digits(each)[0] or 0 for each in audits.values()])
        axes.bar_label(bars, [str(each.verdict) for each in audits.values()], padding=4)
        axes.set(
            xlabel="correct digits", xlim=(0, 1.2 * max(_digits(x)[1] for x in audits.values()))
        )
        axes.invert_yaxis()
        return figure

    def _view(self) -> Json:
        rows = [
            {"label": label, "verdict": str(x.verdict), "digits": as_json(digits), "most": most}
            for label, x in self._audits().items()
            for digits, most in [_digits(x)]
        ]
        facts = {"ok": self.ok, "lines": self._paragraphs, "patch": self.patch, "code": self._code}
        return {"kind": "repair", **facts, "audits": rows}

    def _static_html(self) -> str:
        shown = markup.preformatted(self.patch or self._code) * bool(self._code)
        return markup.fragment(*map(markup.paragraph, self._paragraphs), shown)

    def __bool__(self) -> bool:
        raise TypeError("Repair has no truth value. Use .ok.")


def _digits(audit: Audit) -> tuple[float | None, float]:
    """Return how many digits are right, and how many the result's dtype holds."""
    limits = audit._lead and audit._lead.dtype.format
    most, digits = limits.digits if limits else 19.0, audit.correct_digits
    return None if digits is None else math.floor(10 * min(digits, most)) / 10, round(most, 1)


def _new_code(change: Proposal, cell: str, model: str) -> str:
    """Return the changed cell or definitions, or the code that widens the layers."""
    if change.layers:
        layers = {
            each.expression.replace(THE_MODEL, model, 1): each.narrows_result
            for each in change.layers
        }
        return engine(change.layers[0].library).widening_code(layers, change.narrow, change.wide)
    found = []
    for file, text in change.texts.items():
        if file == cell:
            found.append(text.removeprefix(_MAGIC))
            continue
        old, lines = tree_of("".join(linecache.getlines(file))).body, text.split("\n")
        for before, after in zip(old, tree_of(text).body, strict=False):
            if ast.dump(before) != ast.dump(after):
                first = min(x.lineno for x in [after, *getattr(after, "decorator_list", [])])
                found.append(textwrap.dedent("\n".join(lines[first - 1 : after.end_lineno])) + "\n")
    return "\n\n".join(found)
