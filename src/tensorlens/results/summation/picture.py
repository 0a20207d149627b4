"""The map and the trees of a sum's orders, in a form that is short where they are regular."""

from __future__ import annotations

import math

import numpy as np

from tensorlens.analysis.summation.folding import Fold
from tensorlens.analysis.summation.orders import Order
from tensorlens.core.text import Json
from tensorlens.results import figures
from tensorlens.results.summation.words import label

# Okabe and Ito's, as in js/views/summation/map.tsx.
_COLOURS = "#0072b2 #e69f00 #009e73 #cc79a7 #56b4e9 #d55e00 #f0e442 #999999".split()
_LABELLED_TERMS = 32


def stretches(chosen: np.ndarray) -> list[list[int]]:
    """Return the order and the length of each stretch of flat positions that share one."""
    flat = chosen.reshape(-1)
    starts = np.flatnonzero(np.diff(flat, prepend=-1))
    return np.stack([flat[starts], np.diff(starts, append=len(flat))], 1).tolist()  # type: ignore[no-any-return]


def patterns(folds: list[Fold]) -> tuple[list[Json], list[int]]:
    """Return the distinct subtrees, wherever they start, and the number of each fold's.

    A part is a pattern, its first term counted from its parent's, how often it repeats, and how
    many terms further on each time.
    """
    found: list[Json] = [{"label": "", "size": 1, "parts": []}]
    numbers: dict[object, int] = {}

    def number_of(fold: Fold) -> int:
        parts: list[list[int]] = []
        for part in fold.parts:
            number, offset = number_of(part) if part.parts else 0, part.first - fold.first
            last = parts[-1] if parts and parts[-1][0] == number else None
            if last and (last[2] == 1 or offset == last[1] + last[2] * last[3]):
                last[2:] = last[2] + 1, (offset - last[1]) // last[2]
            else:
                parts.append([number, offset, 1, 0])
        key = label(fold), *map(tuple, parts)
        if key not in numbers:
            numbers[key] = len(found)
            found.append({"label": label(fold), "size": fold.size, "parts": parts})
        return numbers[key]

    return found, list(map(number_of, folds))


def draw_map(chosen: np.ndarray, orders: tuple[Order, ...], ax: figures.Axes) -> None:
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch
    from matplotlib.ticker import MaxNLocator

    colours = [_COLOURS[k % len(_COLOURS)] for k in range(len(orders))]
    rows = chosen.reshape(math.prod(chosen.shape[:-1]), -1)
    ax.imshow(rows, cmap=ListedColormap(colours), aspect="auto", interpolation="nearest")
    keys = [
        Patch(color=colour, label=f"order {k}: {order.count:,}")
        for k, (colour, order) in enumerate(zip(_COLOURS, orders, strict=False))
    ]
    ax.legend(handles=keys, title="positions", loc="upper left", bbox_to_anchor=(1, 1))
    ax.set(xlabel="last axis", ylabel="other axes" if chosen.ndim > 1 else "")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def draw_tree(order: Order, ax: figures.Axes) -> None:
    """Draw a dendrogram, in which an addition is as high as it has terms."""
    from matplotlib.collections import LineCollection

    count, terms = order.terms, list[int]()
    stack = [count + len(order.additions) - 1]
    while stack:
        node = stack.pop()
        terms += [node] * (node < count)
        stack += order.additions[node - count][::-1] if node >= count else ()
    points = [(float(x), 1) for x in np.argsort(terms)]
    lines = []
    for parts in order.additions:
        below = [points[x] for x in parts]
        x, y = sum(x for x, _ in below) / len(below), sum(y for _, y in below)
        lines += [[each, (each[0], y), (x, y)] for each in below]
        points.append((x, y))
    ax.add_collection(LineCollection(lines, colors=_COLOURS[0], linewidths=0.8))
    ax.set(xlim=(-1, count), yscale="log", ylim=(1, 1.3 * count), ylabel="terms in the sum")
    shown = range(0, count, -(-count // (_LABELLED_TERMS if count <= _LABELLED_TERMS else 8)))
    ax.set_xticks(shown, [str(terms[x]) for x in shown], fontsize="x-small")
    ax.set_xlabel("term, arranged as the tree has them")
