"""Library calls in float64, from sound to ruined, with their exact results."""

import math
import statistics
from fractions import Fraction

import mpmath
import numpy as np
import pandas as pd
from scipy import linalg, signal
from sklearn import metrics


def exactly(values):
    return [Fraction(v) for v in np.ravel(values).tolist()]


def true_digits(found, truth):
    """By the audit's own measure: against each value, or the median one if that is larger."""
    floor = statistics.median_low(abs(x) for x in truth if x)
    pairs = zip(exactly(found), truth, strict=True)
    return -math.log10(max(max(abs(a - b) / max(abs(b), floor) for a, b in pairs), 2**-53))


def solved(a, b):
    with mpmath.workdps(80):
        found = mpmath.lu_solve(mpmath.matrix(a.tolist()), b.tolist())
        return [Fraction(mpmath.nstr(v, 60)) for v in found]


def filtered(b, a, x):
    b, a, x, y = exactly(b), exactly(a), exactly(x), []
    for n in range(len(x)):
        fed = sum(b[k] * x[n - k] for k in range(min(n + 1, len(b))))
        y.append(fed - sum(a[k] * y[n - k] for k in range(1, min(n + 1, len(a)))))
    return y


def rolling_variance(x):
    return [statistics.variance(exactly(x[at : at + 4])) for at in range(4, len(x) - 3)]


def squared_distances(a, b):
    pairs = (zip(exactly(p), exactly(q), strict=True) for p in a for q in b)
    return [sum((u - v) ** 2 for u, v in each) for each in pairs]


def with_outlier(values, size):
    return np.r_[values[:2], size, values[3:]]


def problems(seed):
    """Return each as its function, its arguments and its oracle."""
    x = np.random.default_rng(seed).normal(size=(40, 4))
    v, found = x[:, 0].copy(), {}
    for n in (3, 6, 9, 11):
        found[f"solve {n}"] = linalg.solve, (linalg.hilbert(n), v[:n]), solved
    for n in (2, 5, 9):
        found[f"filter {n}"] = signal.lfilter, (*signal.butter(n, 0.02), x[:30].ravel()), filtered
    for size in (3.0, 9e2, 9e4):
        found[f"rolling {size}"] = rolling, (with_outlier(v, size),), rolling_variance
    for far in (0, 1e2, 1e7):
        found[f"distances {far}"] = distances, (x[:4] + far, x[4:8] + far), squared_distances
    found["mean"] = lambda x: pd.Series(x).mean(), (v + 5,), lambda x: [statistics.mean(exactly(x))]
    return found


def rolling(x, ddof=1):
    return pd.Series(x).rolling(4).var(ddof).to_numpy()[7:]


def distances(a, b):
    return metrics.pairwise.euclidean_distances(a, b, squared=True)
