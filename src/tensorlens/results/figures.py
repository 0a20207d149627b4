"""Where a result's plot goes. matplotlib is imported only to draw."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
    from matplotlib.figure import Figure as Figure


def canvas(ax: Axes | None, size: tuple[float, float] = (6.4, 4.0)) -> tuple[Figure, Axes]:
    """Return the caller's axes with their figure, or new ones."""
    if ax is not None:
        return ax.figure.figure, ax
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=size, layout="constrained")
    if "inline" in pyplot.get_backend():
        pyplot.close(figure)  # or a notebook would show it twice: returned, and at the cell's end
    return figure, axes


def literal(text: str) -> str:
    """Keep matplotlib from reading the user's text as mathematics."""
    return text.replace("$", r"\$")
