"""Histories as a picture: the precision at each step."""

from __future__ import annotations

from tensorlens.analysis.lineage.trails import Trail
from tensorlens.core.dtypes import integer_range, kind_of
from tensorlens.core.formats import float_format
from tensorlens.results import figures
from tensorlens.results.lineage import words

_LOSSY = "#d55e00"


def _bits(dtype: str) -> int:
    if limits := float_format(dtype):
        return limits.precision
    return integer_range(dtype)[1].bit_length() if kind_of(dtype) in ("int", "uint") else 1


def plot_trails(trails: dict[str, Trail], ax: figures.Axes | None) -> figures.Figure:
    figure, axes = figures.canvas(ax, (6.4, 3.2))
    levels: dict[int, dict[str, None]] = {}
    for name, trail in trails.items():
        dtypes = [trail.origin.dtype, *(each.to_dtype for each in trail.changes)]
        bits = list(map(_bits, dtypes))
        for level, dtype in zip(bits, dtypes, strict=True):
            levels.setdefault(level, {})[dtype] = None
        axes.step(range(len(bits)), bits, "o-", where="post", label=figures.literal(name))
        for at, change in enumerate(trail.changes, 1):
            if change.loss:
                point = (at, _bits(change.to_dtype))
                axes.plot(*point, "v", color=_LOSSY, markersize=10)
                if len(trails) == 1:
                    text = words.loss(change)
                    axes.annotate(text, point, (0, -18), textcoords="offset points", ha="center")
    axes.set_yticks(list(levels), [f"{', '.join(names)} ({n})" for n, names in levels.items()])
    axes.set_ylabel("significant bits")
    axes.margins(0.15, 0.25)
    if len(trails) == 1:
        [(name, trail)] = trails.items()
        steps = [f"{each.op}\nline {each.site.line}" for each in trail.changes]
        axes.set_xticks(range(len(steps) + 1), ["start", *map(figures.literal, steps)])
        axes.set_title(figures.literal(f"{name}: " if name else "") + words.label(trail))
    elif trails:
        axes.set_xlabel("change")
        axes.locator_params(axis="x", integer=True)
        axes.legend()
    return figure
