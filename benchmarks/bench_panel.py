"""Time the panel's refresh and the memory map of 1,000 arrays: `python benchmarks/bench_panel.py`.

A refresh is all that the kernel does for it, JSON included. Its peer is `%whos`, IPython's own list
of variables. Times are the best of several runs, taken in turn with the peer's.
Exits with 1 on a miss.
"""

import contextlib
import io
import itertools
import json
import sys
from functools import partial

import numpy as np
import torch
from IPython.core.interactiveshell import InteractiveShell
from measuring import best_times, report
from traitlets.config import Config

import tensorlens as tl
from tensorlens.hosts.panel.channel import answer

COUNT = 1000
REFRESH_MS = 50
MAP_SPEED_UP = 5

best_of = partial(best_times, runs=21)


def named(arrays):
    return {f"x{i}": x for i, x in enumerate(arrays)}


def separate():
    return named(np.zeros((8, 8)) for _ in range(COUNT))


def with_views():
    bases = [np.zeros((8, 8)) for _ in range(COUNT // 2)]
    return named([*bases, *(x[::2] for x in bases)])


def columns():
    return named(np.zeros((COUNT, COUNT)).T)


def tensors():
    return named(torch.zeros(8, 8) for _ in range(COUNT))


def model():
    return {"model": torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(COUNT // 2)))}


def tracked_tensors():
    return named(tl.track(lambda: [torch.rand(8, 8).half() for _ in range(COUNT)])())


def refreshes():
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    question = {"type": "request", "id": "1", "method": "list", "params": {}}

    def whos():
        with contextlib.redirect_stdout(io.StringIO()):
            shell.run_line_magic("whos", "")

    for make in (separate, with_views, columns, tensors, model, tracked_tensors):
        shell.reset()
        shell.user_ns.update(make())
        rows = answer(question)["value"]["rows"]
        assert sum("dtype" in row for row in rows) == COUNT
        ours, theirs = best_of(lambda: json.dumps(answer(question)), whos)
        detail = f"%whos: {theirs * 1e3:.1f} ms"
        yield f"ms to refresh, {make.__name__}", ours * 1e3, "<=", REFRESH_MS, detail


def maps():
    for make in (separate, with_views, columns):
        arrays = make()
        pairs = list(itertools.combinations(arrays.values(), 2))
        ours, theirs = best_of(
            lambda arrays=arrays: tl.memory(arrays).groups,
            lambda pairs=pairs: [pair for pair in pairs if np.shares_memory(*pair)],
        )
        name = f"tl.memory's speed-up on pairwise np.shares_memory, {make.__name__}"
        yield (
            name,
            theirs / ours,
            ">=",
            MAP_SPEED_UP,
            f"{ours * 1e3:.0f} against {theirs * 1e3:.0f} ms",
        )


if __name__ == "__main__":
    sys.exit(report(itertools.chain(maps(), refreshes())))
