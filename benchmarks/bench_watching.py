"""Whether watching changes a program, and whether its time is linear in the length of a run.

It fails if a step of a long loop costs over twice a step of a short one, or an interrupt does harm.
"""

import bisect
import heapq
import random
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from measuring import best_times, report

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.tracing import interrupts, standard_tests
from tests.tracing.standard_tests import WATCHERS

SHORT, LONG, INTERRUPTS = 500, 8_000, 2_000
SUBJECTS = (
    "augassign bisect builtin class contextlib copy descr dict enumerate float fstring "
    "functools generators grammar heapq iter itertools list math operator patma property scope "
    "set sort super with"
).split()
# Each is called with a list that grows by a float in every turn.
STEPS = {
    "heappush": lambda items: heapq.heappush(items, 0.5),
    "insort": lambda items: bisect.insort(items, 1e9),
    "random.choice": random.choice,
    "len": len,
    "an index": lambda items: items[len(items) // 2],
    "an object that holds it": lambda items: random.Random(0).sample({"a": items}["a"], 1),
    "a library's function": lambda items: np.isscalar(items),
    "an unknown function": lambda items: partial(id, items)(),
}


def loop(step, turns):
    items = []
    for turn in range(turns):
        items.append(turn * 0.1)
        step(items)


def growth():
    for name, step in STEPS.items():
        for title, watch in WATCHERS.items():
            runs = (partial(watch, partial(loop, step, turns)) for turns in (SHORT, LONG))
            short, long = best_times(*runs, runs=2)
            ratio, detail = long / LONG / (short / SHORT), f"{1e6 * long / LONG:.0f} us a turn"
            yield f"{title}, {name}: a turn of {LONG} to one of {SHORT}", ratio, "<=", 2, detail


def harm():
    for title, watch in WATCHERS.items():
        found = list(interrupts.faults(watch, INTERRUPTS, seed=1))
        yield f"{title}: harmful interrupts of {INTERRUPTS}", len(found), "<=", 0, str(found or "")


def print_standard_tests(subjects):
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in filter(standard_tests.source_of, subjects):
            results.update(standard_tests.outcomes(name, folder))
    failed = {name: text for name, text in results.items() if text}
    print(f"Python's own tests: {len(failed)} of {len(results)} fail when watched")
    for name, text in failed.items():
        print(f"  {name}: {text.strip().splitlines()[-1][:100]}")


if __name__ == "__main__":
    missed = report([*growth(), *harm()])
    print_standard_tests(SUBJECTS)
    sys.exit(missed)
