"""Kernel calls and seconds for `tl.summation_order`. It fails if a replay is not exact."""

import sys
import time

import jax.numpy as jnp
import numpy as np
import torch

import tensorlens as tl

TARGET = 2000  # calls, for the first case


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def tensor(*shape):
    return torch.from_numpy(normal(*shape))


CASES = {
    "torch, 256 x 9 x 9, sum(0)": (lambda x: x.sum(0), tensor(256, 9, 9)),
    "numpy, 3000 x 4 float64, sum(0)": (lambda x: x.sum(0), normal(3000, 4, dtype="float64")),
    "numpy, 10,000, mean()": (np.mean, normal(10_000)),
    "torch, 10,000, sum()": (torch.sum, tensor(10_000)),
    "torch, 10,000 bfloat16, sum()": (torch.sum, tensor(10_000).bfloat16()),
    "JAX, 3 x 1000, mean(1)": (lambda x: x.mean(1), jnp.asarray(normal(3, 1000))),
    "torch, 64 x 1000 @ 1000 x 64": (torch.mm, tensor(64, 1000), tensor(1000, 64)),
    "numpy, 256 x 256 @ 256 x 256": (np.matmul, normal(256, 256), normal(256, 256).T),
}

if __name__ == "__main__":
    tl.summation_order(torch.sum, torch.ones(3))  # loads the machinery
    print("| sum | orders | exact | calls | seconds |\n|---|---|---|---|---|")
    results = []
    for name, (fn, *args) in CASES.items():
        start = time.perf_counter()
        results.append(found := tl.summation_order(fn, *args))
        cells = len(found.orders), found.exact, f"{found.kernel_calls:,}"
        print(f"| {name}", *cells, f"{time.perf_counter() - start:.1f} |", sep=" | ")
    sys.exit(results[0].kernel_calls >= TARGET or not all(each.exact for each in results))
