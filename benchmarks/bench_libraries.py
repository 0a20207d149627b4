"""How many common calls of scipy, scikit-learn and pandas get a verdict, and at what cost.

Usage: python benchmarks/bench_libraries.py [name ...]
"""

import statistics
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from library_calls import CALLS

import tensorlens as tl

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.analysis.audit.estimated import problems, true_digits

TARGET, SEEDS = 54, 20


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


def check_estimates():
    """Hold each range of digits, and its verdict, against exact arithmetic."""
    places, verdicts, worst = Counter(), Counter(), 0.0
    for name, (fn, args, oracle) in (x for seed in range(SEEDS) for x in problems(seed).items()):
        audit = tl.audit(fn, *args)
        digits = true_digits(audit.value, oracle(*args))
        low, high = audit.outputs["result"].estimated_digits
        places["below" if digits < low else "above" if digits > high + 0.05 else "inside"] += 1
        worst = max(worst, low - digits, digits - high)
        is_wrong = audit.verdict == ("unstable" if digits > 8 else "rounding")
        verdicts["wrong" if is_wrong else str(audit.verdict)] += 1
        if is_wrong:
            print(f"  {name}: {audit.verdict}, with {digits:.1f} digits")
    print(f"true digits and the range: {dict(places)}, by {worst:.1f} at most; {dict(verdicts)}")
    return not verdicts["wrong"]


if __name__ == "__main__":
    sys.exit(not all([main(sys.argv[1:] or list(CALLS)), sys.argv[1:] or check_estimates()]))
