"""The safetensors files that `tensorlens diff` is timed on, and the two programs that are timed."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

# Each prints last how long its work took, after its imports.
DIFF = """
import sys, time, tensorlens.hosts.command.diff
from tensorlens.hosts.command.main import main
start = time.perf_counter()
status = main(["diff", *sys.argv[1:]])
print(time.perf_counter() - start)
sys.exit(status)
"""
LOAD_AND_ASSERT = """
import sys, time, torch, torch.testing
from safetensors.torch import load_file
start = time.perf_counter()
torch.testing.assert_close(load_file(sys.argv[1]), load_file(sys.argv[2]))
print(time.perf_counter() - start)
"""


def few_tensors(values: int) -> dict[str, tuple[int, ...]]:
    side = math.isqrt(values // 4)
    return {f"w{i}": (side, side) for i in range(4)}


def transformer(values: int) -> dict[str, tuple[int, ...]]:
    """36 blocks, of four matrices and eight vectors each."""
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


def nudged(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move two float32 values in three by an ulp or two, in place."""
    ulps = np.int8([-2, -1, 0, 0, 1, 2])[rng.integers(6, size=x.shape, dtype=np.uint8)]
    x.view(np.int32)[...] += ulps * (x != 0)  # an ulp below the bits of zero is a NaN
    return x


def write(folder: Path, shapes: dict[str, tuple[int, ...]]) -> tuple[Path, dict[str, Path]]:
    """Return a file, and others by the verdict that they should get against it."""
    rng = np.random.default_rng(0)
    first = folder / "a.safetensors"
    others = {case: folder / f"{case}.safetensors" for case in ("identical", "rounding")}
    tensors = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    save_file(tensors, first)
    save_file(tensors, others["identical"])
    save_file({name: nudged(x, rng) for name, x in tensors.items()}, others["rounding"])
    return first, others
