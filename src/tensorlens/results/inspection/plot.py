"""An array's first plane as a matplotlib figure."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from tensorlens.analysis.inspection.values import has_numbers
from tensorlens.arrays import Array
from tensorlens.core.work import finish
from tensorlens.results.figures import canvas, literal
from tensorlens.results.inspection.readings import picture
from tensorlens.results.levels import SPECIAL_COLOURS, TOP
from tensorlens.results.window import corner, default_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CELLS = (200, 300)  # few enough that each gets a pixel at matplotlib's default size


def plot_array(array: Array, title: str, ax: Axes | None) -> Figure:
    from matplotlib.patches import Patch
    from matplotlib.ticker import MaxNLocator

    info = array.info
    figure, ax = canvas(ax)
    ax.set_title(literal(title), fontsize="medium")
    if not has_numbers(info):
        reason = info.unreadable or "There are no numbers to draw."
        ax.text(0.5, 0.5, textwrap.fill(reason, 60), ha="center", transform=ax.transAxes)
        ax.set_axis_off()
        return figure
    axes, ranges = default_axes(info.shape), corner(info.shape, info.size, info.size)
    found, cell, ends = finish(picture(array, ranges, axes, CELLS, log=False))
    rows, columns = (n * each for n, each in zip(found.cells.shape, cell, strict=True))
    extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    image = ax.imshow(
        np.ma.masked_greater(found.cells, TOP),
        cmap="RdBu_r" if found.diverging else "viridis",
        vmin=0,
        vmax=TOP,
        extent=extent,
        aspect="auto",
        interpolation="nearest",
    )
    if ends:
        label = "magnitude" if info.kind == "complex" else ""
        figure.colorbar(image, ax=ax, label=label).set_ticks([0, TOP], labels=ends)
    legend = []
    for level, (label, colour) in SPECIAL_COLOURS.items():
        down, across = np.nonzero(found.cells == level)
        if down.size:
            x, y = (across + 0.5) * cell[1] - 0.5, (down + 0.5) * cell[0] - 0.5
            ax.scatter(x, y, s=36 if down.size < 100 else 2, marker="s", color=colour)
            legend.append(Patch(color=colour, label=label))
    if legend:
        ax.legend(handles=legend, loc="upper right", fontsize="small")
    for side, axis in zip((ax.yaxis, ax.xaxis), axes, strict=True):
        side.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        side.set_label_text("" if axis is None else f"axis {axis}")
        side.set_visible(axis is not None)
    if len(info.shape) > 2:
        ax.set_title(literal(f"{title}, other axes at 0"), fontsize="medium")
    return figure
