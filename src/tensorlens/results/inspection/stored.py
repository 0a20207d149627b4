"""A whole array as a page stores it, bit for bit. js/saved/values.ts reads it."""

from __future__ import annotations

import math

import numpy as np

from tensorlens.analysis.inspection.values import distinct_shape, workload
from tensorlens.arrays import Array
from tensorlens.arrays.sparse import SparseArray
from tensorlens.core.text import text
from tensorlens.results.base import Json
from tensorlens.results.inspection import window
from tensorlens.results.wording import shortened

COORDINATE = np.dtype("<i8")
MOST_IN_FULL = 1000  # texts that the grid cuts short, and that are stored in full as well


def stored_size(array: Array) -> int:
    """Return the bytes that an array takes of a page's budget."""
    info = array.info
    layout = window.format_of(info)
    each = layout["size"] * layout["parts"] if layout else window.MAX_TEXT
    each += info.masked + (COORDINATE.itemsize * len(info.shape) if info.sparse else 0)
    return int(each * workload(info))


def stored(array: Array) -> Json:
    """Encode a sparse array's entries, or a dense one's values without a broadcast's repeats."""
    info = array.info
    if isinstance(array, SparseArray):
        coords = window.to_base64(array.summed.coords.T.astype(COORDINATE).tobytes())
        entries = {"coords": coords, "count": len(array.summed.values)}
        return entries | window.encoded(array.summed.values, None, info)
    shape = distinct_shape(info)
    values, mask = window.read(array, list(map(range, shape)))
    found: Json = {"shape": list(shape), "count": math.prod(shape)} | window.encoded(
        values, mask, info
    )
    if "texts" in found:
        cut = [i for i, shown in enumerate(found["texts"]["shortest"]) if shown.endswith("…")]
        flat = values.reshape(-1, 1)
        found["inFull"] = {
            str(i): shortened(text(flat[i]), window.MAX_FULL_TEXT) for i in cut[:MOST_IN_FULL]
        }
    return found
