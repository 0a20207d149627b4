"""How many common calls of scipy, scikit-learn and pandas get a verdict, and at what cost.

Usage: python benchmarks/bench_libraries.py [name ...]
"""

import statistics
import sys
import time
from collections import Counter

import numpy as np
from library_calls import CALLS

import tensorlens as tl

TARGET = 54


def seconds(func, *args):
    start = time.perf_counter()
    result = func(*args)
    return time.perf_counter() - start, result


def main(names):
    data, is_met = np.random.default_rng(0).normal(size=(60, 4)), True
    for dtype in ("float32", "float64"):
        verdicts, costs = Counter(), []
        for name in names:
            call, x = CALLS[name], data.astype(dtype)
            call(x)
            audited, audit = seconds(tl.audit, call, x)
            costs.append(audited / seconds(call, x)[0])
            verdicts[str(audit.verdict)] += 1
            if not audit.ok or len(names) < len(CALLS):
                print(f"  {name} in {dtype}: {audit.summary}")
        decided = len(names) - verdicts["undecided"]
        is_met &= decided >= TARGET
        print(f"{dtype}: {decided} of {len(names)} decided, {dict(verdicts)}")
        print(f"  an audit takes {statistics.median(costs):.0f} times the plain call (median)")
    return is_met


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:] or list(CALLS)))
