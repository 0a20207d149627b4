"""What every result offers, and what it needs of a host."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from tensorlens.analysis.verdict import FINE, Verdict
from tensorlens.core.text import Json
from tensorlens.core.work import Work
from tensorlens.results import figures
from tensorlens.results.saving import EmbeddedArrays, Saved

if TYPE_CHECKING:
    from ipywidgets import DOMWidget

SCHEMA = 1
# Bytes of arrays that a page embeds whole. In base64 they still fit a 25 MB attachment.
BUDGET = 16_000_000

Bundle = Json | tuple[Json, Json]  # forms by MIME type, and any metadata
Recipe = tuple[Callable[..., "Result"], tuple[object, ...]]


class Host(NamedTuple):
    """What shows results. hosts/display.py gives `Result` one."""

    page: Callable[[Sequence[Result], str | os.PathLike[str] | None, float], str]
    widget: Callable[[Result], DOMWidget]
    bundle: Callable[[Result], Bundle]


class Answerer:
    """What a view sends its requests to."""

    def _answer(self, method: str, params: Json) -> Json | Work[Json]:
        """Answer a view's request with the method named `_answer_<method>`."""
        handler: Callable[..., Json | Work[Json]] | None = getattr(self, f"_answer_{method}", None)
        if handler is None:
            raise ValueError(f"{type(self).__name__} does not answer the request {method!r}")
        return handler(**params)

    def _answer_revision(self) -> Json:
        """Return a number that changes with the data, and whether it is sure to (`complete`)."""
        return {"revision": 0, "complete": True}

    def _child(self, key: str) -> Answerer:
        """Return what a view opens under `key`, such as one array of a container."""
        raise KeyError(key)


class FixedAnswers(Answerer):
    """Answers that stay the same whatever the session does later."""

    def __init__(
        self, children: Mapping[str, FixedAnswers] = {}, **answers: Callable[[], Json]
    ) -> None:
        self._children, self._answers = children, answers

    def _answer(self, method: str, params: Json) -> Json | Work[Json]:
        answer = self._answers.get(method)
        return answer() if answer else super()._answer(method, params)

    def _child(self, key: str) -> FixedAnswers:
        return self._children[key]


class Result(Answerer, ABC):
    """A measurement that can be read as text, as data, as a picture or in a widget."""

    _host: ClassVar[Host]
    # A function and the arguments that make this result again, if that is harmless. A displayed
    # view then holds those arguments by name, and need not keep the result alive.
    _made_by: Recipe | None = None

    @property
    @abstractmethod
    def summary(self) -> str:
        """Plain words: the answer first, then the evidence, then what to do."""

    @abstractmethod
    def to_dict(self) -> Json:
        """Return strict JSON data. A value that a JSON number cannot hold exactly is a string."""

    @abstractmethod
    def plot(self, ax: figures.Axes | None = None) -> figures.Figure:
        """Draw the result on `ax`, or on a new figure, and return the figure."""

    @abstractmethod
    def _view(self) -> Json:
        """Return what the front end needs for its first paint; `kind` chooses the view."""

    @abstractmethod
    def _static_html(self) -> str:
        """Return a script-free HTML fragment, with all user text escaped."""

    def _save(self, embedded: EmbeddedArrays) -> Saved:
        """Return the view with all that it may ask for, for a page that has no kernel."""
        return Saved(self._view())

    def to_html(self, path: str | os.PathLike[str] | None = None, *, budget: float = BUDGET) -> str:
        """Return a page that needs no kernel and no network, and write it to `path` if given.

        Arrays are embedded whole up to `budget` bytes in all.
        """
        return self._host.page([self], path, budget)

    def widget(self) -> DOMWidget:
        """Return the view as an ipywidgets widget, whose `selection` trait can be observed."""
        return self._host.widget(self)

    def _repr_mimebundle_(self, **_: object) -> Bundle:
        return self._host.bundle(self)

    def __getstate__(self) -> dict[str, object]:
        """Take the host along, for a process that has only unpickled a result."""
        return vars(self) | {"_host": self._host}

    def _answer_view(self) -> Json:
        return self._view()

    def _record(self) -> FixedAnswers | None:
        """Return all that its view can ask for, if it tells of a past run and needs no array."""
        return None

    def _digest(self) -> int:
        """Return a checksum of the measurements that a result made again must have, if any."""
        return 0

    def _steady(self) -> Result:
        """Return it for one display or one page, whose forms then share what a lazy array gives."""
        return self

    def __repr__(self) -> str:
        return self.summary


class Judgement(Result):
    """A result with a verdict."""

    verdict: Verdict

    @property
    def ok(self) -> bool:
        """Whether nothing but rounding was found."""
        return self.verdict in FINE

    def _least_digits(self) -> float | None:
        """Return the fewest digits that are right, or agree; None if unknown, or more differs."""
        return None

    def _opening(self, kind: str) -> Json:
        """Return what every judgement's dictionary starts with."""
        verdict = {"verdict": str(self.verdict), "ok": self.ok}
        return {"schema": SCHEMA, "kind": kind, **verdict, "summary": self.summary}

    def __bool__(self) -> bool:
        raise TypeError(
            f"{type(self).__name__} has no truth value. Use .ok, or .verdict for the detail."
        )
