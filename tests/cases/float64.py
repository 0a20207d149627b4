"""Code in numpy's default dtype, whose reference needs more than float64."""

import math
from fractions import Fraction

import mpmath
import numpy as np

from tests.cases.common import fine
from tests.cases.kinds import Function


def a_sound_analysis_of_a_signal() -> Function:
    def analyse(x):
        smooth = np.convolve(x, np.hanning(9), "same")
        spectrum = np.fft.rfft(np.gradient(smooth))
        features = np.stack([np.abs(spectrum), np.arctan2(spectrum.imag, 3.0)])
        return np.linalg.eigvalsh(np.cov(features))

    return fine(analyse, np.random.default_rng(0).normal(size=256))


def a_small_angle_from_its_cosine() -> Function:
    def angle(u, v):
        cosine = u @ v / (np.linalg.norm(u) * np.linalg.norm(v))
        return np.arccos(cosine)

    args = np.array([1.0, 0.0]), np.array([1.0, 3e-9])
    culprit, causes = ("np.arccos(", "np.linalg.norm("), "absorption cancellation singularity"
    return Function(angle, args, "unstable", math.atan(3e-9), culprit, causes)


def a_hilbert_system() -> Function:
    def solve(a, b):
        return np.linalg.solve(a, b)

    a = 1 / (1 + np.add.outer(np.arange(11.0), np.arange(11.0)))
    b = a.sum(1)
    with mpmath.workdps(60):
        truth = list(map(float, mpmath.lu_solve(mpmath.matrix(a.tolist()), b.tolist())))
    return Function(solve, (a, b), "unstable", truth, ("np.linalg.solve(",), "conditioning")


def a_line_fitted_against_raw_timestamps() -> Function:
    """numpy/numpy#5702"""

    def trend(seconds, level):
        design = np.stack([seconds, np.ones_like(seconds)], axis=1)
        return np.linalg.lstsq(design, level)[0]

    seconds = 1.8e9 + 15.0 * np.arange(60)
    level = 20 + 0.3 * np.arange(60) + np.random.default_rng(0).normal(0, 0.1, 60)
    t, y = (np.array(list(map(Fraction, each.tolist()))) for each in (seconds, level))
    slope = (t - t.mean()) @ y / ((t - t.mean()) ** 2).sum()
    truth = [float(slope), float(y.mean() - slope * t.mean())]
    return Function(trend, (seconds, level), "unstable", truth, ("lstsq(",), "conditioning")
