"""The result of `tl.summation_order`."""

from __future__ import annotations

import json
import operator
import textwrap
from dataclasses import replace

from tensorlens.analysis.summation.folding import folded
from tensorlens.analysis.summation.orders import Order, Outcome, Study
from tensorlens.core.text import Json
from tensorlens.results import figures, markup
from tensorlens.results.base import SCHEMA, FixedAnswers, Result
from tensorlens.results.saving import EmbeddedArrays, Saved
from tensorlens.results.summation import picture, words
from tensorlens.results.wording import plural

_IN_WORDS = 4  # orders
_PICTURE_BYTES = 30_000  # of the first view, which is saved with the notebook


class SummationOrder(Result):
    """The orders in which a kernel adds the terms of each position of its result."""

    def __init__(self, study: Study) -> None:
        # A step holds its operator, which cannot be pickled.
        self._study, self._op = replace(study, step=None, later=None), study.step and study.step.op
        self.orders: tuple[Order, ...] = study.orders
        self.exact = study.outcome is Outcome.EXACT
        self.kernel_calls = study.calls
        self._folds = [folded(each, study.has_bias) for each in study.orders]
        self._account = words.account(study, self._folds)

    def order_at(self, index: int | tuple[int, ...] = ()) -> Order:
        """Return the order at one position of the operation's result."""
        if (chosen := self._study.chosen) is None:
            raise ValueError(f"there is no order to give. {self._account.headline}")
        at = tuple(map(operator.index, index if isinstance(index, tuple | list) else [index]))
        if len(at) != chosen.ndim or not all(
            -n <= i < n for i, n in zip(at, chosen.shape, strict=True)
        ):
            raise IndexError(f"{index} is no position of a result with shape {chosen.shape}.")
        return self.orders[int(chosen[at])]

    @property
    def summary(self) -> str:
        headline, orders, notes = self._account
        more = len(orders) - _IN_WORDS
        rest = [f"The view has {plural(more, 'more order')}."] * (more > 0)
        return "\n".join([headline, *orders[:_IN_WORDS], *rest, *notes])

    def to_dict(self) -> Json:
        study, chosen = self._study, self._study.chosen
        return {
            "schema": SCHEMA,
            "kind": "summation",
            "summary": self.summary,
            "exact": self.exact,
            "outcome": study.outcome.name.lower(),
            "op": self._op,
            "kernel_calls": self.kernel_calls,
            "shape": None if chosen is None else list(chosen.shape),
            "positions": [] if chosen is None else picture.stretches(chosen),
            "orders": [
                {
                    "additions": list(map(list, each.additions)),
                    "accumulator": each.accumulator,
                    "count": each.count,
                    "dtypes": list(each.dtypes),
                    "fused": sorted(each.fused),
                    "division": each.division and each.division._asdict(),
                }
                for each in self.orders
            ],
        }

    def plot(self, ax: figures.Axes | None = None) -> figures.Figure:
        """Draw which position uses which order, or the tree if there is only one."""
        figure, ax = figures.canvas(ax)
        if len(self.orders) == 1:
            picture.draw_tree(self.orders[0], ax)
        elif self._study.chosen is not None:
            picture.draw_map(self._study.chosen, self.orders, ax)
        else:
            ax.set_axis_off()
        ax.set_title(figures.literal(textwrap.fill(self._account.headline, 70)), fontsize="medium")
        return figure

    def _view(self) -> Json:
        drawn = self._answer_picture() if self.orders else None
        is_known = self._study.outcome in (Outcome.NO_SUM, Outcome.INTEGERS, Outcome.UNDECIDED)
        return {
            "kind": "summation",
            "tone": "good" if self.exact else "quiet" if is_known else "warn",
            "exact": self.exact,
            "headline": self._account.headline,
            "notes": self._account.notes,
            "orders": self._account.orders[:_IN_WORDS],
            "picture": drawn if len(json.dumps(drawn)) <= _PICTURE_BYTES else None,
        }

    def _answer_picture(self) -> Json:
        chosen = self._study.chosen
        assert chosen is not None
        patterns, roots = picture.patterns(self._folds)
        return {
            "shape": list(chosen.shape),
            "stretches": picture.stretches(chosen),
            "bias": self.orders[0].terms - 1 if self._study.has_bias else None,
            "patterns": patterns,
            "orders": [
                {"words": text, "root": root}
                for text, root in zip(self._account.orders, roots, strict=True)
            ],
        }

    def _record(self) -> FixedAnswers:
        return FixedAnswers(picture=self._answer_picture().copy) if self.orders else FixedAnswers()

    def _save(self, embedded: EmbeddedArrays) -> Saved:
        saved = Saved(self._view())
        if self.orders and saved.view["picture"] is None:
            saved.answer("picture", self._answer_picture())
        return saved

    def _static_html(self) -> str:
        return markup.fragment(*map(markup.paragraph, self.summary.split("\n")))
