"""dask arrays that count how often each of their chunks is computed."""

import itertools
import threading
import uuid
from collections import Counter
from functools import partial

import dask.array as da
import numpy as np


class Counted:
    """`x` has the values of a numpy array. `counts` says how often each chunk was computed."""

    def __init__(self, values, chunks, change=lambda chunk, cell, count: chunk):
        self.counts = Counter()
        self.threads = set()
        self._values, self._change, self._lock = values, change, threading.Lock()
        chunks = da.core.normalize_chunks(chunks, values.shape)
        name = f"counted-{uuid.uuid4().hex}"
        cells = itertools.product(*(range(len(sizes)) for sizes in chunks))
        boxes = da.core.slices_from_chunks(chunks)
        tasks = {
            (name, *cell): (partial(self._compute, cell, box),)
            for cell, box in zip(cells, boxes, strict=True)
        }
        self.x = da.Array(tasks, name, chunks, meta=np.atleast_1d(values)[:0])

    def _compute(self, cell, box):
        with self._lock:
            self.counts[cell] += 1
            self.threads.add(threading.get_ident())
        return self._change(self._values[(*box, ...)].copy(), cell, self.counts[cell])

    @property
    def passes(self):
        return max(self.counts.values(), default=0)


def normal(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def nudged(x, seed=1):
    """Return floats of which most have moved by a step, up or down."""
    toward = np.random.default_rng(seed).choice([-np.inf, np.inf, np.inf, -np.inf], x.shape)
    return np.nextafter(x, toward.astype(x.dtype))


def findings(result):
    """Return all that a comparison found, apart from the names of the libraries."""
    data = result.to_dict()
    for key in ("summary", "a", "b", "reference"):
        del data[key]
    return data | {"heatmap": result._view()["heatmap"]}
