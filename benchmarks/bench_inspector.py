"""Measure the inspector against its targets: `python benchmarks/bench_inspector.py`.

Times are the best of several runs, taken in turn with the peer's. Exits with 1 on a miss.
"""

import json
import subprocess
import sys
import tempfile

import lovely_tensors
import numpy as np
import torch
from ipywidgets.widgets.widget import _instances
from measuring import best_times, extra_megabytes, report

import tensorlens as tl
from tensorlens.hosts.forms import WIDGET


def first_view(x):
    """Do all that displaying does, and return the bytes of the output and its widget's state."""
    output = tl.inspect(x)._repr_mimebundle_()
    widget = _instances[output[WIDGET]["model_id"]]
    size = len(json.dumps([output, widget.get_state()]))
    widget.close()
    return size


def mapped(shape):
    with tempfile.TemporaryFile() as file:
        x = np.memmap(file, "float32", "w+", shape=shape)
    x[:100, :100] = np.random.default_rng(0).standard_normal((100, 100))
    return x


def first_views():
    huge, small = mapped((40_000, 25_000)), mapped((100, 100))
    slow, fast = best_times(lambda: first_view(huge), lambda: first_view(small), runs=15)
    detail = f"{slow * 1e3:.1f} ms against {fast * 1e3:.1f} ms"
    yield "first view, 10^9 against 10^4 elements", slow / fast, "<=", 2, detail


def saved_sizes():
    rng = np.random.default_rng(0)
    rows = rng.random((1000, 1000))
    outputs = {
        "float64 matrix": rows,
        "float32 matrix sent whole": rng.random((50, 60), "float32"),
        "dict of 1,000 arrays": {f"layers.{i}.weight": row for i, row in enumerate(rows)},
    }
    for name, x in outputs.items():
        yield f"kB saved, {name}", first_view(x) / 1e3, "<=", 100, ""


def statistics():
    x = torch.randn(50_000_000, generator=torch.Generator().manual_seed(0))
    works = (lambda: tl.inspect(x).stats, lambda: str(lovely_tensors.lovely(x)))
    our_memory, their_memory = map(extra_megabytes, works)
    ours, theirs = best_times(*works)
    detail = f"{ours:.2f} s against {theirs:.2f} s"
    yield "statistics of 5e7 float32, speed-up on lovely-tensors", theirs / ours, ">=", 3, detail
    yield (
        "extra MB for those statistics",
        our_memory,
        "<=",
        64,
        f"lovely-tensors: {their_memory:.0f}",
    )


def importing():
    code = "import numpy, time; t = time.perf_counter(); import tensorlens; "
    command = [sys.executable, "-c", code + "print(time.perf_counter() - t)"]
    seconds = min(float(subprocess.check_output(command)) for _ in range(3))
    yield "ms to import beyond numpy", seconds * 1e3, "<=", 100, ""


if __name__ == "__main__":
    sys.exit(report([*first_views(), *saved_sizes(), *statistics(), *importing()]))
