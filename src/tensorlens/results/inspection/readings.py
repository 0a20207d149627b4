"""Whole-array findings, written for people: statistics, histograms and heatmaps."""

from __future__ import annotations

import textwrap
from itertools import pairwise

import numpy as np

from tensorlens.analysis.inspection.histogram import Histogram
from tensorlens.analysis.inspection.overview import PlaneAxes, overview
from tensorlens.analysis.inspection.statistics import Statistics
from tensorlens.analysis.inspection.values import has_numbers
from tensorlens.arrays import UNKNOWN, Array, Block, Description
from tensorlens.core.formats import COMPLEX_PARTS
from tensorlens.core.text import Json, json_number, text
from tensorlens.core.work import Work, finish
from tensorlens.results import figures
from tensorlens.results.levels import SPECIAL_COLOURS, TOP, Levels, levels
from tensorlens.results.window import corner, default_axes

DIGITS = 6  # shown of a mean or a deviation; the mean gets more where the values lie close together
COUNTS = ("nan", "inf", "zero", "subnormal")
CELLS = (200, 300)  # few enough that each gets a pixel at matplotlib's default size


def basic_data(info: Description) -> Json:
    """Return what a dictionary says of any array."""
    shape = [None if length is UNKNOWN else json_number(length) for length in info.shape]
    return {"library": info.library, "dtype": info.dtype, "shape": shape, "device": info.device}


def stats_texts(stats: Statistics, info: Description) -> dict[str, str]:
    """Write the extremes exactly, and the mean and deviation to a few digits."""
    texts = {}
    if stats.min is not None:
        for name, value in (("min", stats.min), ("max", stats.max)):
            texts[name] = text(value, dtype=info.value_dtype)
    if stats.min is not None and stats.min == stats.max:
        texts |= {"mean": texts["max"], "std": "0"}
    elif stats.mean is not None:
        with np.errstate(all="ignore"):
            closeness = float(np.abs(stats.mean) / stats.std)
        digits = 2 + len(str(int(min(closeness, 1e30)))) if closeness > 1 else 0
        texts["mean"] = f"≈ {_about(stats.mean, max(digits, DIGITS))}"
        texts["std"] = f"≈ {_about(stats.std, DIGITS)}"
    return texts | {name: f"{n:,}" for name in COUNTS if (n := getattr(stats, name))}


def stats_line(stats: Statistics, info: Description) -> str:
    texts = stats_texts(stats, info)
    line = ", ".join(f"{name} {value}" for name, value in texts.items() if name not in COUNTS)
    line += " (of the finite values)" if line and (stats.nan or stats.inf) else ""
    counts = ", ".join(f"{texts[name]} {name}" for name in COUNTS if name in texts)
    return "; ".join(filter(None, [line, counts]))


def _about(value: Block, digits: int) -> str:
    if np.iscomplexobj(value):
        real, imag = (_about(part, digits) for part in (value.real, value.imag))
        return f"{real}{'' if imag.startswith('-') else '+'}{imag}j"
    short = np.format_float_scientific(value, digits - 1, unique=True, trim="-")
    short = short.replace(".e", "e")  # numpy leaves the point where rounding made the zeros
    near = type(value)(short)
    # Written out, 1234570.0 would pass its padding off as digits.
    return short if near != value and abs(value) >= 10 ** (digits - 1) else text(near)


def bars(found: Histogram, info: Description, by_exponent: bool) -> Json:
    name = "|x|" if found.magnitudes else "x"
    dtype = None if info.kind in ("int", "uint", "bool", "complex") else info.value_dtype
    highest = text(found.highest, dtype=dtype)
    if by_exponent:
        starts = [f"2^{_exponent(start)}" if start else "0" for start in found.starts]
    else:
        starts = [text(start, dtype=dtype) for start in found.starts]
    labels = [f"{a} ≤ {name} < {b}" for a, b in pairwise(starts)]
    single = found.starts[-1] == found.highest
    labels.append(f"{name} = {starts[-1]}" if single else f"{starts[-1]} ≤ {name} ≤ {highest}")
    for i, (start, stop) in enumerate(pairwise(found.starts)):
        is_one_value = start.dtype.kind in "iu" and int(stop) - int(start) == 1
        if is_one_value or (by_exponent and not start):
            labels[i] = f"{name} = {starts[i]}"
    counted = zip(labels, found.counts, strict=True)
    shown = [{"label": label, "count": json_number(count)} for label, count in counted]
    return {"bars": shown, "ends": [starts[0], highest]}


def _exponent(power: np.integer | np.floating) -> int:
    return int(power).bit_length() - 1 if power.dtype.kind in "iu" else int(np.frexp(power)[1]) - 1


def picture(
    array: Array, ranges: list[range], axes: PlaneAxes, size: tuple[int, int], log: bool
) -> Work[tuple[Levels, tuple[int, int], list[str] | None]]:
    """Return a heatmap's cells, how many rows and columns each covers, and its scale's ends."""
    info = array.info
    reduced = yield from overview(array, ranges, axes, size, log or info.kind == "complex")
    found = levels(reduced.low, reduced.high, log)
    # A complex value's magnitude was computed, so it is no value of the stored format.
    dtype = None if info.value_dtype in COMPLEX_PARTS else info.value_dtype
    return found, reduced.cell, found.ends and [text(end, dtype=dtype) for end in found.ends]


def plot_array(array: Array, title: str, ax: figures.Axes | None) -> figures.Figure:
    from matplotlib.patches import Patch
    from matplotlib.ticker import MaxNLocator

    info = array.info
    figure, ax = figures.canvas(ax)
    ax.set_title(figures.literal(title), fontsize="medium")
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
        ax.set_title(figures.literal(f"{title}, other axes at 0"), fontsize="medium")
    return figure
