"""How every benchmark measures time and memory, and reports a figure against its target."""

from __future__ import annotations

import math
import re
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

Work = Callable[[], object]


def seconds(work: Callable[..., object], *args: object) -> float:
    start = time.perf_counter()
    work(*args)
    return time.perf_counter() - start


def best_times(*works: Work, runs: int = 5) -> list[float]:
    """Return each work's best time. They take turns, so that all meet the same noise.

    With `--cpu` it is the process's CPU time, which a busy machine disturbs less.
    """
    clock = time.process_time if "--cpu" in sys.argv else time.perf_counter
    best = [math.inf] * len(works)
    for _ in range(runs):
        for at, work in enumerate(works):
            start = clock()
            work()
            best[at] = min(best[at], clock() - start)
    return best


def extra_megabytes(work: Work) -> float:
    """Return the peak that tracemalloc sees or, if more, the rise of the resident set.

    Only the latter includes torch's allocations, and it is measured on Linux only.
    """
    tracemalloc.start()
    before = None
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
        before = _status("self", "VmRSS")
    work()
    traced = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return traced if before is None else max(traced, _status("self", "VmHWM") - before)


@dataclass(frozen=True)
class Run:
    seconds: float
    private_megabytes: (
        float  # the peak of RssAnon with its children's, sampled; NaN except on Linux
    )
    output: str


def run_python(*arguments: object) -> Run:
    start, peak = time.perf_counter(), math.nan
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output)
        while process.poll() is None:
            with suppress(OSError):
                peak = max(sum(_status(x, "RssAnon") for x in _family(process.pid)), peak)
            time.sleep(0.005)
        taken = time.perf_counter() - start
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        output.seek(0)
        return Run(taken, peak, output.read())


def _family(process: int) -> list[int]:
    children = Path(f"/proc/{process}/task/{process}/children")
    return [process, *map(int, children.read_text().split() if children.exists() else ())]


def _status(process: int | str, field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return 1024 * int(found[1]) / 1e6 if found else 0.0


def report(figures: Iterable[tuple[str, float, str, float, str]]) -> int:
    """Print each name, value, "<=" or ">=", target and detail. Return 1 if any is missed."""
    missed = False
    for name, value, relation, target, detail in figures:
        miss = value > target if relation == "<=" else value < target
        missed |= miss
        print(f"{name:72} {value:6.1f}  {relation} {target:<4} {'MISS' * miss:4} {detail}")
    return int(missed)
