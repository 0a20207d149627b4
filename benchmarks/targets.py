"""`make bench`: tensorlens beside its peers, in one table. docs/benchmarks.md gives the method.

Exits with 1 if a target is missed. Arguments choose among the parts: peers, layouts, growth, files
and memory.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import checkpoints
import numpy as np
import torch
from measuring import Work, best_times, extra_megabytes, run_python

import tensorlens as tl
from tensorlens.analysis.compare.passes import thread_count

SIZE = 5 * 10**7
RUNS = 5
SLOW_RUNS = 3
MOST_MB = 64
MOST_PRIVATE_MB = 300
LINEAR = 1.25  # how much more a value may cost in an array ten times as large

HEADER = (
    "work",
    "time",
    "memory",
    "reading",
    "against",
    "its time",
    "its memory",
    "ratio",
    "target",
)


@dataclass(frozen=True)
class Row:
    work: str
    seconds: float
    megabytes: float
    reading: float | None
    peer: str
    peer_seconds: float
    peer_megabytes: float | None = None
    faster: float | None = None  # the target: at least this many times as fast as the peer
    within: float | None = None  # or at most this many times its time
    most_megabytes: float | None = MOST_MB

    @property
    def missed(self) -> bool:
        return (
            self.seconds * (self.faster or 0) > self.peer_seconds
            or self.seconds > self.peer_seconds * (self.within or math.inf)
            or self.megabytes > (self.most_megabytes or math.inf)
        )

    def cells(self) -> list[str]:
        ratio = self.seconds / self.peer_seconds
        speed = f"≥ {self.faster:g}x faster" if self.faster else ""
        speed = f"≤ {self.within:g}x the time" if self.within else speed
        memory = f"≤ {self.most_megabytes:g} MB" if self.most_megabytes else ""
        return [
            self.work,
            f"{self.seconds:.3f} s",
            f"{self.megabytes:,.0f} MB",
            "" if self.reading is None else f"{self.reading:.3f} s",
            self.peer,
            f"{self.peer_seconds:.3f} s",
            "" if self.peer_megabytes is None else f"{self.peer_megabytes:,.0f} MB",
            f"{1 / ratio:.1f}x faster" if self.faster else f"{ratio:.2f}x the time",
            ", ".join(filter(None, [speed, memory])) + (": MISSED" if self.missed else ""),
        ]


def rounding_pair(size: int, width: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    width = width or math.isqrt(size)
    a = rng.standard_normal((size // width, width), np.float32)
    return a, checkpoints.nudged(a.copy(), rng)


def comparing(a: object, b: object, verdict: str = "rounding") -> Work:
    def work() -> str:
        result = tl.compare(a, b)
        assert result.verdict == verdict, result.summary
        return result.summary

    return work


def reporting(check: Callable[..., None], a: object, b: object) -> Work:
    """A peer reports on a pair only when it fails, so it is given no tolerance."""

    def work() -> None:
        with contextlib.suppress(AssertionError):
            check(a, b, rtol=0, atol=0)

    return work


def reading(*arrays: np.ndarray | torch.Tensor) -> Work:
    """The largest of each array's bits, which one thread finds as fast as memory gives them."""
    words = [
        x.view(getattr(torch, f"int{8 * x.itemsize}")).numpy()
        if isinstance(x, torch.Tensor)
        else x.view(f"i{x.itemsize}")
        for x in arrays
    ]
    return lambda: [x.max() for x in words]


def with_one_thread(work: Work) -> Work:
    return mock.patch.dict(os.environ, OMP_NUM_THREADS="1")(work)


def peers() -> Iterator[Row]:
    a, b = rounding_pair(SIZE)
    x, y = torch.from_numpy(a), torch.from_numpy(b)
    twin = x.clone()
    works = {
        "numpy": comparing(a, b),
        "torch": comparing(x, y),
        "numpy, one thread": with_one_thread(comparing(a, b)),
        "numpy, bit-identical": comparing(a, twin.numpy(), "identical"),
        "torch, bit-identical": comparing(x, twin, "identical"),
        "assert_close": reporting(torch.testing.assert_close, x, y),
        "assert_allclose": reporting(np.testing.assert_allclose, a, b),
        "torch.equal": lambda: torch.equal(x, twin),
        "reading": reading(a, b),
    }
    memory = {name: extra_megabytes(work) for name, work in works.items()}
    time = dict(zip(works, best_times(*works.values(), runs=SLOW_RUNS), strict=True))

    def row(ours: str, peer: str, **target: float) -> Row:
        figures = time[ours], memory[ours], time["reading"], peer, time[peer], memory[peer]
        return Row(f"compare, {ours}", *figures, **target)

    for library in ("numpy", "torch"):
        yield row(library, "assert_close", faster=5)
        yield row(library, "assert_allclose", faster=2.5)
    for library in ("numpy", "torch"):
        yield row(f"{library}, bit-identical", "torch.equal", within=2)
    yield row("numpy, one thread", "numpy")


def layouts() -> Iterator[Row]:
    a, b = rounding_pair(SIZE)
    x = torch.from_numpy(a)

    def spaced(values: np.ndarray) -> np.ndarray:
        return np.repeat(values, 2, axis=1)[:, ::2]

    def wide() -> np.ndarray:
        return a * np.float64([1 + 1e-9])

    def power_of_two() -> tuple[np.ndarray, np.ndarray]:
        a, b = rounding_pair(SIZE, 8192)
        return np.ascontiguousarray(a.T), b.T

    pairs = {
        "both transposed": (lambda: (a.T, b.T), "rounding"),
        "one side transposed": (lambda: (a, np.asfortranarray(b)), "rounding"),
        "the same, with a stride of 2^15 bytes": (power_of_two, "rounding"),
        "both with step 2": (lambda: (spaced(a), spaced(b)), "rounding"),
        "float32 and float64": (lambda: (b, wide()), "rounding"),
        "float64 and its float32 cast": (lambda: (wide(), a), "cast"),
        "float32 and bfloat16": (lambda: (x, torch.from_numpy(b).bfloat16()), "rounding"),
        "float32 and its bfloat16 cast": (lambda: (x, x.bfloat16()), "cast"),
        "float32 and float16": (lambda: (a, b.astype("float16")), "rounding"),
        "float32 and its float16 cast": (lambda: (a, a.astype("float16")), "cast"),
    }
    for name, (make, verdict) in pairs.items():
        pair = make()
        work = comparing(*pair, verdict)
        ours, read, contiguous = best_times(work, reading(*pair), comparing(a, b), runs=RUNS)
        yield Row(name, ours, extra_megabytes(work), read, "contiguous", contiguous, within=2)


def growth() -> Iterator[Row]:
    small, large = rounding_pair(10**7), rounding_pair(10**8)
    work = comparing(*large)
    ours, read, base = best_times(work, reading(*large), comparing(*small), runs=RUNS)
    memory, base_memory = extra_megabytes(work), extra_megabytes(comparing(*small))
    yield Row("10^8 values", ours, memory, read, "10^7", base, base_memory, within=10 * LINEAR)


def files() -> Iterator[Row]:
    for layout in (checkpoints.few_tensors, checkpoints.transformer):
        shapes = layout(10**9 // 4)
        with tempfile.TemporaryDirectory() as folder:
            a, others = checkpoints.write(Path(folder), shapes)
            for case, b in others.items():
                yield from _diffs(f"diff, {len(shapes)} tensors, {case}", case, a, b)


def _diffs(name: str, verdict: str, a: Path, b: Path) -> Iterator[Row]:
    scripts = (checkpoints.DIFF, checkpoints.LOAD_AND_ASSERT)
    rounds = [[run_python("-c", script, a, b) for script in scripts] for _ in range(SLOW_RUNS)]
    ours, theirs = zip(*rounds, strict=True)
    assert ours[0].output.lower().startswith(verdict), ours[0].output
    [read] = best_times(lambda: [np.memmap(path, "i1", "r").max() for path in (a, b)], runs=2)
    memory, their_memory = (max(run.private_megabytes for run in runs) for runs in (ours, theirs))
    for label, time_of in (
        (name, lambda run: run.seconds),
        ("the same, without either's imports", lambda run: float(run.output.split()[-1])),
    ):
        time, their_time = (min(map(time_of, runs)) for runs in (ours, theirs))
        figures = time, memory, read, "load, assert_close", their_time, their_memory
        yield Row(label, *figures, faster=1, most_megabytes=MOST_PRIVATE_MB)


def memory() -> Iterator[Row]:
    owners = [np.zeros(100) for _ in range(500)]
    arrays = {f"x{i}": x for i, x in enumerate(owners + [x[::2] for x in owners])}
    pairs = list(itertools.combinations(arrays.values(), 2))
    works = (lambda: tl.memory(arrays).groups, lambda: [p for p in pairs if np.shares_memory(*p)])
    (ours, theirs), sizes = best_times(*works, runs=3 * RUNS), list(map(extra_megabytes, works))
    figures = ours, sizes[0], None, "np.shares_memory", theirs, sizes[1]
    yield Row("tl.memory, 1,000 arrays", *figures, faster=5, most_megabytes=None)


def main(names: list[str]) -> int:
    parts = {part.__name__: part for part in (peers, layouts, growth, files, memory)}
    comparing(*rounding_pair(10**6))()  # what happens once in a process
    rows = []
    for name in names or parts:
        print(f"measuring {name}", file=sys.stderr, flush=True)
        rows += parts[name]()
    lines = [HEADER, *(row.cells() for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print(f"numpy {np.__version__}, torch {torch.__version__}, {thread_count()} threads\n")
    for line in lines:
        print(f"| {' | '.join(map(str.ljust, line, widths))} |")
    return int(any(row.missed for row in rows))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
