"""Repair thirty textbook formulas, and check each on fresh inputs against mpmath."""

import sys
import warnings

import mpmath as mp
import numpy as np
from textbook import FORMULAS

import tensorlens as tl

FRESH = 5
FLOOR = 27


def exactly(x):
    return x if isinstance(x, int) else np.vectorize(mp.mpf, [object])(np.asarray(x, "float64"))[()]


def digits_lost(formula, fn, seed):
    """Return the share of its dtype's digits that the worst element lacks."""
    args = formula.draw(np.random.default_rng(seed))
    got = np.asarray(fn(*args))
    with mp.workprec(2000):
        truth = np.ravel(np.array(formula.truth(*map(exactly, args)), object))
        typical = sorted(map(abs, truth))[(len(truth) - 1) // 2]
        pairs = zip(got.ravel().tolist(), truth, strict=True)
        errors = [float(abs(x - y) / max(abs(y), typical)) for x, y in pairs]
    unit = float(np.finfo(got.dtype).eps) / 2
    return 1 - np.log(np.clip(np.nan_to_num(errors, nan=1).max(), unit, 1)) / np.log(unit)


def main():
    warnings.simplefilter("ignore")
    repaired = 0
    for name, formula in FORMULAS.items():
        repair = tl.repair(formula.fn, *formula.draw(np.random.default_rng(0)))
        lost = [digits_lost(formula, repair.fn or formula.fn, 1 + seed) for seed in range(FRESH)]
        repaired += repair.ok and max(lost) < 1 / 2
        print(f"{name:22} {max(lost):4.0%} of the digits lost. {repair.summary.split('. The')[0]}")
        if "--patches" in sys.argv:
            print(repair.patch)
    print(f"{repaired} of {len(FORMULAS)} are repaired, and right on {FRESH} fresh inputs.")
    return repaired < FLOOR


if __name__ == "__main__":
    sys.exit(main())
