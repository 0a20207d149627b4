"""Values as a heatmap's cells, one byte each. js/components/colours.ts gives them colours."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

TOP, NAN, PLUS_INF, MINUS_INF, EMPTY = range(250, 255)
SPECIAL_COLOURS = {
    NAN: ("nan", "#ff2fd2"),
    PLUS_INF: ("inf", "#ff8c00"),
    MINUS_INF: ("-inf", "#00e0ff"),
}

# The scale is centred on zero if the smaller side reaches this share of the larger.
DIVERGING_SHARE = 0.05


@dataclass(frozen=True)
class Levels:
    cells: NDArray[np.uint8]
    ends: tuple[np.generic, np.generic] | None  # the values at the two ends of the scale
    diverging: bool = False
    typical: float = TOP / 2  # a cell above this level shows its highest value


def levels(low: np.ndarray, high: np.ndarray, log: bool = False) -> Levels:
    """Colour each cell by whichever of its extremes lies farther from the typical value.

    The scale spans just the values at hand, so a difference in the last bit fills all of it.
    """
    with np.errstate(all="ignore"):
        cells = np.full(low.shape, EMPTY, np.uint8)
        filled = low <= high
        if low.dtype.kind == "f":
            cells[filled & (low == -np.inf)] = MINUS_INF
            cells[filled & (high == np.inf)] = PLUS_INF
            cells[np.isnan(low) | np.isnan(high)] = NAN
        plain = filled & (cells == EMPTY)
        if not plain.any():
            return Levels(cells, None)
        both = np.stack([low[plain], high[plain]])
        along, ends, diverging = _logarithmic(both) if log else _linear(both)
        typical = 0.5 if diverging else float(np.median(along))
        distance = np.abs(along - typical)
        cells[plain] = np.rint(TOP * np.where(distance[0] > distance[1], along[0], along[1]))
    return Levels(cells, ends, diverging, TOP * typical)


def _linear(values: np.ndarray) -> tuple[np.ndarray, tuple[np.generic, np.generic], bool]:
    least, most = values.min(), values.max()
    if least == most:
        return np.full(values.shape, 0.5), (least, most), False
    if values.dtype.kind != "f":
        # Differences first, which uint64 holds exactly, and only then the conversion.
        above = (values.astype("uint64") - least.astype("uint64")).astype("float64")
        return above / above.max(), (least, most), False
    wide = values.astype(np.promote_types(values.dtype, "float64"))
    reach = max(-least, most)
    if min(-least, most) / reach >= DIVERGING_SHARE:
        return (wide / reach + 1) / 2, (-reach, reach), True
    wide = wide / 2 if reach > 1 else wide  # so that the difference cannot overflow
    above = wide - wide.min()
    return above / above.max(), (least, most), False


def _logarithmic(magnitudes: np.ndarray) -> tuple[np.ndarray, tuple[np.generic, np.generic], bool]:
    positive = magnitudes[magnitudes > 0]
    if not positive.size or positive.max() / positive.min() < 2:
        return _linear(magnitudes)
    least, most = positive.min(), positive.max()
    logs = np.log2(np.maximum(magnitudes, least))
    return (logs - logs.min()) / (logs.max() - logs.min()), (least, most), False
