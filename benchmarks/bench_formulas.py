"""Audits of random formulas against mpmath. It fails on any wrong verdict or wrong digit count."""

import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import torch

import tensorlens as tl

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.random_formulas import fault_of, formulas, ruined_formulas

FORMS = [(np, 1, True), (torch, 1, False), (np, 1025, False), (torch, 5000, True)]


def report(title, trials):
    verdicts, faults = Counter(), 0
    for formula, truth, xp, count, one_line in trials:
        audit = tl.audit(formula.function(xp, one_line), *formula.arguments(xp, count))
        verdicts[str(audit.verdict)] += 1
        if fault := fault_of(audit, formula, truth):
            faults += 1
            print(f"{fault}: {xp.__name__}, {count} elements, {formula}")
    print(f"{title}: {verdicts.total():,} audits, {faults} wrong; {dict(verdicts)}")
    return faults


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    seed = int(sys.argv[1]) if sys.argv[1:] else 100
    drawn = enumerate(formulas(seed, 10_000))
    faults = report("formulas", ((*pair, (np, torch)[i % 2], 1, False) for i, pair in drawn))
    ruined = ruined_formulas(seed + 1, 250)
    faults += report("ruined, in four forms", ((*x, *form) for x in ruined for form in FORMS))
    sys.exit(faults > 0)
