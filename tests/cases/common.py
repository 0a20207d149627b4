"""Inputs and formulas that the cases of several subjects use."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import nn

from tests.cases.kinds import FINE, Function

CANCELS = (("mean_sq - mean * mean",), "cancellation")


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def host_normal(*shape):
    return np.random.default_rng(1).normal(size=shape).astype("float32")


def readings(count=500, offset=1e4, dtype="float32"):
    return (offset + np.random.default_rng(0).random(count)).astype(dtype)


def variance_in_one_pass(x):
    mean = x.mean()
    mean_sq = (x * x).mean()
    return mean_sq - mean * mean


def variance_case(fn, x=None):
    x = readings() if x is None else x
    return Function(fn, (x,), "unstable", np.asarray(x, "float64").var(), *CANCELS)


def fine(fn, *args):
    return Function(fn, args, FINE)


def fine_as_in_float64(fn, *args):
    """A sound case whose truth is the same code on float64 arguments."""
    wide = [a.double() if torch.is_tensor(a) else a.astype("float64") for a in args]
    twin = copy.deepcopy(fn).double() if isinstance(fn, nn.Module) else fn
    return Function(fn, args, FINE, twin(*wide))


def unseen(func, *args):
    """Call a function where nothing is watched."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(func, *args).result()
