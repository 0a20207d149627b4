"""Time `tl.compare` beside the checks that people use today. An argument sets the size.

Each time is the best of several runs, taken in turn with its peer's. Memory is the peak that
tracemalloc sees during one call or, if more, the rise of the resident set. Only the latter includes
torch's allocations, and it is measured on Linux only.
"""

from __future__ import annotations

import contextlib
import math
import re
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import tensorlens as tl

RUNS = 3
STATUS = Path("/proc/self/status")


def rounding_pair(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Two square float32 arrays, of which two values in three differ by a step or two."""
    rng = np.random.default_rng(0)
    side = math.isqrt(size)
    a = rng.standard_normal((side, side), np.float32)
    b = a.copy()
    b.view(np.int32)[...] += rng.choice(np.int8([-2, -1, 0, 0, 1, 2]), a.shape)
    b[a == 0] = 0  # a step below the bits of zero is a NaN
    return a, b


def extra_megabytes(work: Callable[[], object]) -> float:
    def resident(field: str) -> int:
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", STATUS.read_text())[1])

    tracemalloc.start()
    try:
        STATUS.with_name("clear_refs").write_text("5")  # starts the peak afresh
        before = resident("VmRSS")
    except OSError:
        before = None
    work()
    traced = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return max(traced, 0 if before is None else resident("VmHWM") - before) / 1e6


def race(title: str, entrants: dict[str, Callable[[], object]]) -> None:
    """Print each entrant's time, and its ratio to the first one's."""
    memory = {name: extra_megabytes(work) for name, work in entrants.items()}
    best = dict.fromkeys(entrants, math.inf)
    for _ in range(RUNS):
        for name, work in entrants.items():
            start = time.perf_counter()
            work()
            best[name] = min(best[name], time.perf_counter() - start)
    print(f"\n{title}")
    for name, seconds in best.items():
        ratio = seconds / next(iter(best.values()))
        print(f"  {name:<34}{seconds:8.3f} s{ratio:7.2f} x{memory[name]:7.0f} MB")


def comparing(a: object, b: object, verdict: str = "rounding") -> Callable[[], object]:
    def work() -> str:
        result = tl.compare(a, b)
        assert result.verdict == verdict, result.summary
        return result.summary

    return work


def reporting(check: Callable[..., None], a: object, b: object) -> Callable[[], None]:
    """A peer reports on a pair only when it fails, so it is given no tolerance."""

    def work() -> None:
        with contextlib.suppress(AssertionError):
            check(a, b, rtol=0, atol=0)

    return work


def against_peers(a: np.ndarray, b: np.ndarray) -> None:
    x, y = torch.from_numpy(a), torch.from_numpy(b)
    race(
        f"{a.size:,} float32 values that differ by rounding",
        {
            "tl.compare, numpy": comparing(a, b),
            "tl.compare, torch": comparing(x, y),
            "torch.testing.assert_close": reporting(torch.testing.assert_close, x, y),
            "np.testing.assert_allclose": reporting(np.testing.assert_allclose, a, b),
            "reading both (max)": lambda: (a.max(), b.max()),
        },
    )
    twin = x.clone()
    race(
        "Bit-identical",
        {
            "torch.equal": lambda: torch.equal(x, twin),
            "tl.compare, torch": comparing(x, twin, "identical"),
            "tl.compare, numpy": comparing(a, twin.numpy(), "identical"),
        },
    )


def layouts(a: np.ndarray, b: np.ndarray) -> None:
    x = torch.from_numpy(a)
    strided = np.repeat(b, 2, axis=1)[:, ::2]
    race(
        "Layouts and dtypes",
        {
            "contiguous": comparing(a, b),
            "both transposed": comparing(a.T, b.T),
            "one transposed": comparing(a, np.asfortranarray(b)),
            "one strided": comparing(a, strided),
            "float32 and float64": comparing(a, b * np.float64([1 + 1e-9])),
            "float32 and its bfloat16 cast": comparing(x, x.bfloat16(), "cast"),
        },
    )


def main(size: int) -> None:
    comparing(*rounding_pair(10**6))()  # what happens once in a process
    against_peers(*rounding_pair(size))
    layouts(*rounding_pair(size))
    race(
        "Growth",
        {f"{n:,} values": comparing(*rounding_pair(n)) for n in (size // 5, size * 2)},
    )


if __name__ == "__main__":
    main(int(float(sys.argv[1])) if sys.argv[1:] else 5 * 10**7)
