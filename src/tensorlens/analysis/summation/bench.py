"""The real kernel, on stand-ins that have the real shapes, strides and alignment."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

import numpy as np

from tensorlens.analysis.summation.capture import Caught, Copied
from tensorlens.analysis.summation.orders import NoOrder, Outcome
from tensorlens.arrays.memory import reach
from tensorlens.arrays.registry import engine
from tensorlens.core.faults import attempt
from tensorlens.core.trees import map_leaves
from tensorlens.core.work import progress

MOST_SECONDS = 60
_PAGE = 4096  # no kernel goes by a coarser alignment
_CALLS_A_REPORT = 256


class Bench:
    """Write to the `arrays`, and call it to get the kernel's result, flat."""

    def __init__(self, kernel: Callable[[], object], arrays: list[np.ndarray]) -> None:
        self._kernel = kernel
        # An axis that is broadcast holds one value.
        self.arrays = [x[(*(slice(None if s else 1) for s in x.strides), ...)] for x in arrays]
        self.calls = 0
        self._fastest, self._deadline = math.inf, time.monotonic() + MOST_SECONDS

    def __call__(self) -> np.ndarray:
        start = time.monotonic()
        result = np.asarray(attempt(self._kernel)).flatten()
        self._fastest = min(self._fastest, time.monotonic() - start)
        self.calls += 1
        if not self.calls % _CALLS_A_REPORT:
            progress().report(self.calls)
        self.require_time(0)
        return result

    def require_time(self, calls: int) -> None:
        if time.monotonic() + calls * self._fastest > self._deadline:
            more = f"about {calls:,} more calls of {1000 * self._fastest:.2g} ms" if calls else ""
            why = f"{more or 'the probes'} would pass the limit of {MOST_SECONDS} seconds"
            raise NoOrder(why, Outcome.TOO_LARGE)


def bench_of(caught: Caught) -> Bench:
    """The stand-ins start with the real values. An array that is passed twice gets two."""
    call, floats = caught.call, []

    def replaced(x: object) -> object:
        if (copied := caught.operands.get(id(x))) is None:
            return x
        array = _stand_in(copied)
        floats.extend([array] * bool(copied.at.dtype.format))
        return array

    args, kwargs = map_leaves(replaced, (call.args, call.kwargs))
    return Bench(engine(call.operator.library).repeater(call, args, kwargs), floats)


def _stand_in(copied: Copied) -> np.ndarray:
    at, values = copied.at, copied.values
    assert values is not None
    low, high = reach(at.shape, at.strides, values.itemsize)
    memory = np.zeros(high - low + _PAGE + -(high - low) % 16, np.uint8)
    first = (at.address + at.offset + low - memory.ctypes.data) % _PAGE - low
    array = np.ndarray(at.shape, values.dtype, memory, first, at.strides)
    array[...] = values
    return array
