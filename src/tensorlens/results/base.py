"""What every result offers, and the one place where a result reaches down to a host."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from tensorlens.analysis.verdict import FINE, Verdict

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SCHEMA = 1

Json = dict[str, Any]


class Result(ABC):
    """A measurement that can be read as text, as data, as a picture or in a widget."""

    @property
    @abstractmethod
    def summary(self) -> str:
        """Plain words: the answer first, then the evidence, then what to do."""

    @abstractmethod
    def to_dict(self) -> Json:
        """Return strict JSON data. A value that a JSON number cannot hold exactly is a string."""

    @abstractmethod
    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw the result on `ax`, or on a new figure, and return the figure."""

    @abstractmethod
    def _view(self) -> Json:
        """Return what the front end needs for its first paint; `kind` chooses the view."""

    @abstractmethod
    def _static_html(self) -> str:
        """Return a script-free HTML fragment, with all user text escaped."""

    def __str__(self) -> str:
        return self.summary

    def __repr__(self) -> str:
        return self.summary


class Judgement(Result):
    """A result with a verdict."""

    verdict: Verdict

    @property
    def ok(self) -> bool:
        """Whether nothing but rounding was found."""
        return self.verdict in FINE

    def __bool__(self) -> bool:
        raise TypeError(
            f"{type(self).__name__} has no truth value. Use .ok, or .verdict for the detail."
        )
