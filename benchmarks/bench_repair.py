"""Repair thirty textbook formulas, and check each on fresh inputs against mpmath."""

import sys
import warnings

import numpy as np
from textbook import FORMULAS, digits_lost

import tensorlens as tl

FRESH = 5
FLOOR = 27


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
