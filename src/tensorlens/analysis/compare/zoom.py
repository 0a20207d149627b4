"""The worst element within one cell of the heatmap, looked up when the user asks for it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tensorlens.analysis.compare.difference import measure
from tensorlens.analysis.compare.elements import ElementPair, element_at, value_at
from tensorlens.analysis.compare.findings import Findings
from tensorlens.analysis.compare.operands import Aligned, align
from tensorlens.arrays import Array, Index, adapt


class Changed(Exception):
    """The arrays no longer give the picture that was drawn from them."""


def worst_within(
    found: Findings, box: Index, a: Array, b: Array, reference: Array | None = None
) -> ElementPair | None:
    """Return None if the two are equal throughout the cell."""
    a, b = adapt(a.raw), adapt(b.raw)  # afresh, since either may have been resized
    if found.picture is None or (a.info, b.info) != (found.a, found.b):
        raise Changed
    operands = _restricted(replace(align(a, b), known_bits=found.integer_bits), box)
    with np.errstate(all="ignore"):
        difference, picture = measure(operands, found.floor)
    if picture.error_at(box) != found.picture.error_at(box):
        raise Changed
    if not difference.worst:
        return None
    element = element_at(operands, difference.worst[0].position)
    if reference is None:
        return element
    return replace(element, reference=value_at(reference.again(), element.index))


def _restricted(operands: Aligned, box: Index) -> Aligned:
    if operands.coords is None:
        cuts = zip(box, operands.scanned, strict=True)
        return replace(operands, box=tuple(slice(cut.start, min(cut.stop, n)) for cut, n in cuts))
    along = zip(operands.coords, box, strict=True)
    inside = np.all([(cut.start <= at) & (at < cut.stop) for at, cut in along], axis=0)
    a, b = (adapt(side.raw[inside]) for side in operands.sides)
    return replace(operands, a=a, b=b, scanned=a.info.shape, coords=operands.coords[:, inside])
