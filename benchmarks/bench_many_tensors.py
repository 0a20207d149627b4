"""Many tensors at once: `diff` of two checkpoints, and exporting a comparison of small ones."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import checkpoints
import numpy as np
from measuring import best_times, report, run_python

import tensorlens as tl

ROUNDS = 7
SMALL_TENSORS, SMALL_SHAPE = 200, (32, 32)

Figure = tuple[str, float, str, float, str]


def diff() -> Iterator[Figure]:
    """Each is a new process, which times its own work after its imports."""
    shapes = checkpoints.transformer(10**9 // 4)
    with tempfile.TemporaryDirectory() as folder:
        a, others = checkpoints.write(Path(folder), shapes)
        programs = checkpoints.DIFF, checkpoints.LOAD_AND_ASSERT
        rounds = [
            [run_python("-c", program, a, others["rounding"]).output for program in programs]
            for _ in range(ROUNDS)
        ]
    assert all(printed.startswith("Rounding") for printed, _ in rounds)
    ours, theirs = (min(float(x.split()[-1]) for x in each) for each in zip(*rounds, strict=True))
    name = f"diff of {len(shapes)} tensors, times as fast as load and assert_close"
    yield name, theirs / ours, ">=", 4, f"{ours:.2f} s and {theirs:.2f} s"


def export() -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    a = {f"w{i}": rng.standard_normal(SMALL_SHAPE, np.float32) for i in range(SMALL_TENSORS)}
    b = {name: checkpoints.nudged(x.copy(), rng) for name, x in a.items()}
    made: list[tl.Comparison] = []
    making, exporting = best_times(
        lambda: made.append(tl.compare(a, b)), lambda: made.pop().to_html(), runs=ROUNDS
    )
    name = f"exporting a comparison of {SMALL_TENSORS} small tensors, times making it"
    yield name, exporting / making, "<=", 2, f"{exporting:.2f} s and {making:.2f} s"


if __name__ == "__main__":
    parts = [globals()[name] for name in sys.argv[1:]] or [diff, export]
    sys.exit(report(figure for part in parts for figure in part()))
