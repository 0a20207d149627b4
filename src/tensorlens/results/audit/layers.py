"""An audit by layer: the error that each adds, the error so far, and the range of its values."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from itertools import starmap
from operator import attrgetter

from tensorlens.analysis.audit.history import Step
from tensorlens.core.formats import float_format
from tensorlens.core.text import Json
from tensorlens.results.audit.plot import drawable

_LARGEST = 1.7e308  # in two digits


def layer_rows(steps: list[Step], most: int) -> list[Json]:
    """Return a row for each layer and pass, without the deepest layers if there are too many."""
    paths = {step.layer: re.split(r"(?=[./])", step.layer) for step in steps}
    if not any(paths):
        return []
    depth = max(map(len, paths.values()))
    while depth > 1 and len({tuple(path[:depth]) for path in paths.values()}) > most:
        depth -= 1
    groups: dict[tuple[str, bool], list[tuple[int, Step]]] = defaultdict(list)
    for index, step in enumerate(steps):
        groups["".join(paths[step.layer][:depth]), step.backward].append((index, step))
    turns = {step: at for at, step in enumerate(sorted(steps, key=attrgetter("last_run")))}
    return [_row(name, backward, group, turns) for (name, backward), group in groups.items()]


def _row(name: str, backward: bool, group: list[tuple[int, Step]], turns: dict[Step, int]) -> Json:
    floats = [each for each in group if float_format(each[1].dtype)] or group
    worst, adder = max(floats, key=lambda x: (bool(x[1].unchecked), x[1].error_added))
    # A constant that is made late, such as a mask, is not what the layer hands on.
    inexact = [each for each in floats if each[1].error_so_far]
    handed_on = max((step for _, step in inexact or floats), key=turns.__getitem__)
    peaks = [each for _, step in group for each in step.peaks.items()]
    peak = max((size for dtype, size in peaks if float_format(dtype) or floats is group), default=0)
    is_known = not any(step.unchecked or step.is_tainted for _, step in group)
    return {
        "name": name,
        "backward": backward,
        "added": None if adder.unchecked else drawable(adder.error_added),
        "soFar": drawable(handed_on.error_so_far) if is_known else None,
        "peak": float(f"{min(peak, _LARGEST):.2g}"),
        "step": worst,
        "last": turns[handed_on],
        "limit": list(min(filter(None, starmap(_limit, peaks)), default=())) or None,
    }


def _limit(dtype: str, peak: float) -> tuple[float, bool, str] | None:
    """Return the powers of two between a step's peak and the nearer end of its dtype's range."""
    limits = float_format(dtype)
    if limits is None or not 0 < peak < math.inf:
        return None
    above = math.log2(limits.largest) - math.log2(peak)
    below = math.log2(peak) - math.log2(limits.smallest_normal)
    return math.floor(10 * min(above, below)) / 10, above <= below, dtype
