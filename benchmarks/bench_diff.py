"""Time `tensorlens diff` on two safetensors files, beside loading both and `assert_close`.

An argument sets each file's size in megabytes. Both run as whole processes, in turn, on files in
the page cache; each time is the best of several. The peer's work is also given without its
imports. Private memory is the peak of RssAnon, sampled, and is measured on Linux only.
"""

from __future__ import annotations

import math
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

RUNS = 3
PEER = """
import sys, time, torch, torch.testing
from safetensors.torch import load_file
start = time.perf_counter()
torch.testing.assert_close(load_file(sys.argv[1]), load_file(sys.argv[2]))
print(time.perf_counter() - start)
"""


def few_tensors(values: int) -> dict[str, tuple[int, ...]]:
    side = math.isqrt(values // 4)
    return {f"w{i}": (side, side) for i in range(4)}


def checkpoint(values: int) -> dict[str, tuple[int, ...]]:
    """A transformer's 36 blocks: four matrices and eight vectors each."""
    width = math.isqrt(values // (36 * 12))
    shapes = {}
    for block in range(36):
        for name, (rows, columns) in {
            "qkv": (3, 1),
            "out": (1, 1),
            "up": (4, 1),
            "down": (1, 4),
        }.items():
            shapes[f"{block}.{name}.weight"] = (rows * width, columns * width)
            shapes[f"{block}.{name}.bias"] = (rows * width,)
        for name in ("norm1.weight", "norm1.bias", "norm2.weight", "norm2.bias"):
            shapes[f"{block}.{name}"] = (width,)
    return shapes


def write(folder: Path, shapes: dict[str, tuple[int, ...]]) -> None:
    """Write a, its copy, and a version in which two values in three move by a step or two."""
    rng = np.random.default_rng(0)
    tensors = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    save_file(tensors, folder / "a.safetensors")
    save_file(tensors, folder / "identical.safetensors")
    for x in tensors.values():
        steps = np.int8([-2, -1, 0, 0, 1, 2])[rng.integers(6, size=x.shape, dtype=np.uint8)]
        x.view(np.int32)[...] += steps * (x != 0)  # a step below the bits of zero is a NaN
    save_file(tensors, folder / "rounding.safetensors")


def run(*arguments: object) -> tuple[float, dict[str, float], str]:
    """Return the seconds, the peaks of memory in megabytes, and the output."""
    start, peaks = time.perf_counter(), {"RssAnon": 0.0, "VmHWM": 0.0}
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output)
        while process.poll() is None:
            with suppress(OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                for name, size in re.findall(r"(RssAnon|VmHWM):\s*(\d+)", status):
                    peaks[name] = max(peaks[name], 1024 * int(size) / 1e6)
            time.sleep(0.005)
        seconds = time.perf_counter() - start
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        output.seek(0)
        return seconds, peaks, output.read()


def race(title: str, a: Path, b: Path) -> None:
    ours, peers = [], []
    for _ in range(RUNS):
        ours.append(run("-m", "tensorlens", "diff", a, b))
        peers.append(run("-c", PEER, a, b))
    print(f"{title}. It says: {ours[0][2].splitlines()[0]}")
    best = min(seconds for seconds, _, _ in ours)
    for name, runs in (("tensorlens diff", ours), ("load and assert_close", peers)):
        seconds = min(seconds for seconds, _, _ in runs)
        private, resident = (max(r[1][key] for r in runs) for key in ("RssAnon", "VmHWM"))
        print(
            f"  {name:22}{seconds:6.2f} s {seconds / best:5.2f}x"
            f"{private:7.0f} MB private{resident:7.0f} MB resident"
        )
    work = min(float(output) for _, _, output in peers)
    print(f"  {'  without its imports':22}{work:6.2f} s {work / best:5.2f}x", flush=True)


def main(megabytes: int = 1000) -> None:
    for layout in (few_tensors, checkpoint):
        shapes = layout(megabytes * 10**6 // 4)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write(folder, shapes)
            for case in ("identical", "rounding"):
                other = folder / f"{case}.safetensors"
                race(f"{len(shapes)} tensors, {case}", folder / "a.safetensors", other)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
