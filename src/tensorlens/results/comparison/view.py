"""A comparison's evidence as the view, the static HTML and the plot show it."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tensorlens.analysis.compare.elements import ElementPair
from tensorlens.analysis.compare.findings import Findings
from tensorlens.analysis.compare.picture import Picture
from tensorlens.analysis.compare.ulps import EDGES
from tensorlens.core.text import Json
from tensorlens.results import figures
from tensorlens.results.comparison import numbers
from tensorlens.results.comparison.numbers import figure, gap_text, ulps_text, value_text
from tensorlens.results.levels import EMPTY, NAN, SPECIAL_COLOURS, TOP
from tensorlens.results.window import to_base64

# The colour scale is logarithmic, over at most this ratio: further down nothing matters.
WIDEST_SCALE = 1e9


@dataclass(frozen=True)
class Bar:
    label: str
    tick: str
    count: int
    marked: bool = False


def histogram(found: Findings, ulp: str = "ulp") -> list[Bar]:
    """Count the values by their distance in ulps, up to the last bar that holds any."""
    if found.difference is None or found.a is None or found.b is None:
        return []
    unit = f"{ulp}s" if found.narrow else "apart"
    differing = found.difference.mismatched - found.unmatched
    above = [differing, *found.difference.beyond, 0]
    is_whole = found.narrow is None or found.a.value_dtype == found.b.value_dtype
    bars = [Bar("equal", "0", found.a.size - found.difference.mismatched)]
    for i, (low, high) in enumerate(zip((0, *EDGES), (*EDGES, math.inf), strict=True)):
        if not above[i] or (is_whole and high < 1):
            continue
        if high == math.inf:
            label, tick = f"over {low:,} {unit}", f">{_brief(low)}"
        elif is_whole and high <= 2:
            label, tick = f"{high} {ulp if high == 1 and found.narrow else unit}", str(high)
        else:
            label, tick = f"over {low:,} and up to {high:,} {unit}", f"≤{_brief(high)}"
        bars.append(Bar(label, tick, above[i] - above[i + 1]))
    if found.unmatched:
        bars.append(Bar("not a finite number on one side", "nan/inf", found.unmatched, marked=True))
    return bars


def _brief(edge: float) -> str:
    if edge >= 2**10:
        return f"{edge / 2**20:g}M" if edge >= 2**20 else f"{edge / 2**10:g}k"
    return "½" if edge == 0.5 else str(edge)


def worst_row(found: Findings, element: ElementPair) -> Json:
    values = [element.a, element.b, *([element.reference] if found.reference else [])]
    is_finite = not isinstance(element.gap, float)
    return {
        "index": list(element.index),
        "values": [*numbers.side_by_side(element), *map(value_text, values[2:])],
        "exact": [value_text(value, "exact") for value in values],
        "gap": gap_text(found, element.gap) if is_finite else "",
        "steps": ulps_text(element.ulps(found.narrow)) if is_finite and found.narrow else "",
    }


def measure(found: Findings) -> Json | None:
    """Return what a page needs to find a cell's worst element, and to count its ulps."""
    if found.picture is None:
        return None
    fraction, exponent = np.frexp(found.floor)
    return {
        "floor": [int(float(fraction) * 2**53), int(exponent) - 53],
        "grid": found.narrow and [found.narrow.precision, found.narrow.min_exponent],
    }


def page_can_write(found: Findings) -> bool:
    """Whether js/saved/worst.ts writes the same rows: those of floats, a finite gap apart."""
    sides = [side for side in (found.a, found.b, found.reference) if side]
    are_doubles = all(x.kind == "float" and x.itemsize <= 8 and not x.masked for x in sides)
    if not are_doubles or found.difference is None or found.picture is None:
        return False
    return not found.unmatched and float(found.difference.peak) < sys.float_info.max / 2


def worst_table(found: Findings) -> tuple[list[str], list[list[str]]]:
    header = ["index", "a", "b", *(["reference"] if found.reference else []), "difference", "ulps"]
    rows = [worst_row(found, element) for element in found.worst]
    cells = [[numbers.index_text(r["index"]), *r["values"], r["gap"], r["steps"]] for r in rows]
    width = len(header) - (found.narrow is None) - (found.difference is None)
    return header[:width], [row[:width] for row in cells]


def _is_shown(errors: np.ndarray) -> np.ndarray:
    return (errors > 0) & (errors < math.inf)


def _scale(shown: np.ndarray) -> tuple[float, float] | None:
    if not shown.size:
        return None
    high = float(shown.max())
    return min(max(float(shown.min()), high / WIDEST_SCALE), high / 2), high


def heatmap(picture: Picture) -> Json:
    errors, layout = picture.errors, picture.layout
    cells = np.where(errors == 0, np.uint8(EMPTY), np.uint8(NAN))
    places = np.flatnonzero(_is_shown(errors))  # far quicker to pick by than an irregular mask
    if scale := _scale(shown := errors.take(places)):
        low, high = scale
        along = np.log(np.maximum(shown, low) / low) / np.log(high / low)
        cells.reshape(-1)[places] = np.rint(TOP * along)
    return {
        "rows": errors.shape[0],
        "columns": errors.shape[1],
        "levels": to_base64(cells.tobytes()),
        "scale": scale and list(scale),
        "ends": scale and [figure(end, 2) for end in scale],
        "shape": list(layout.shape),
        "cell": list(layout.cell),
    }


def draw(picture: Picture, axes: figures.Axes) -> None:
    from matplotlib.colors import LogNorm

    errors, layout = picture.errors, picture.layout
    groups = (slice(layout.split, None), slice(0, layout.split))
    # A side that is one axis is numbered by index; several axes folded together, by cell.
    spans = [layout.cell[group][0] if len(layout.cell[group]) == 1 else 1 for group in groups]
    width, height = errors.shape[1] * spans[0], errors.shape[0] * spans[1]
    scale = _scale(errors[_is_shown(errors)])
    low, high = scale or (0.5, 1)
    image = axes.imshow(
        np.ma.masked_where((errors == 0) | np.isinf(errors), errors),
        norm=LogNorm(low, high, clip=True),
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, width - 0.5, height - 0.5, -0.5),
    )
    if scale:
        axes.figure.colorbar(image, ax=axes, label="relative difference (blank: equal)")
    # Marked, since a single cell can be narrower than a pixel.
    marks: dict[str, tuple[Iterable[np.ndarray], Json]] = {
        "not finite": (np.nonzero(np.isinf(errors)), {"marker": "x", "c": SPECIAL_COLOURS[NAN][1]}),
        "worst": (np.argwhere(errors == high)[:1].T, {"s": 150, "c": "none", "edgecolors": "r"}),
    }
    for label, ((rows, columns), style) in marks.items():
        if len(rows):
            x, y = (columns + 0.5) * spans[0] - 0.5, (rows + 0.5) * spans[1] - 0.5
            axes.scatter(x, y, label=label, **style)
            axes.legend(loc="best")
    for axis, group in zip((axes.xaxis, axes.yaxis), groups, strict=True):
        named = [str(n) for n in range(len(layout.shape))[group]]
        label = f"{'axes' if named[1:] else 'axis'} {', '.join(named)}"
        axis.set_label_text(label if named else "")
        if len(named) == 1:
            axis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        else:
            axis.set_ticks([])
