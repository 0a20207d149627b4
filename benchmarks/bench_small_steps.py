"""What an audit costs for each step on four elements, beside torch's DebugMode with hashes."""

import sys
from functools import partial

import numpy as np
import torch
from measuring import best_times, report
from torch.utils._debug_mode import DebugMode

import tensorlens as tl

TURNS, STEPS_IN_A_TURN = 500, 4


def relax(x, rate, target):
    """Sound arithmetic in which every step rounds, and no value comes to rest."""
    for _ in range(TURNS):
        x = x + (target - x * rate) / 1000
    return x


def operands(dtype):
    values = [0.3, 1.1, 2.3, 0.7], [0.9, 0.6, 0.3, 1.3], [5.1, 4.3, 6.7, 7.9]
    return [np.array(each, dtype) for each in values]


def with_hashes(*tensors):
    with DebugMode(), DebugMode.log_tensor_hashes():
        relax(*tensors)


def audited(*arrays):
    audit = tl.audit(relax, *arrays)
    assert audit.verdict == "rounding"
    assert sum(step.count for step in audit.steps) == TURNS * STEPS_IN_A_TURN


def main():
    tensors = [torch.from_numpy(each).clone() for each in operands("float32")]
    rows = {
        "tensors, float32": (tensors, 1.0),
        "numpy arrays, float32": (operands("float32"), 0.7),
        "numpy arrays, float64": (operands("float64"), 0.7),
    }
    audits = [partial(audited, *arrays) for arrays, _ in rows.values()]
    scalars = partial(audited, *(each[0] for each in operands("float32")))
    times = best_times(partial(with_hashes, *tensors), scalars, *audits, runs=15)
    peer, scalar, *ours = (each / (TURNS * STEPS_IN_A_TURN) * 1e6 for each in times)
    print(
        f"a step on numpy scalars, which has no target: {scalar:.0f} µs, {scalar / peer:.1f} times"
    )
    return report(
        (f"a step on {name}", each / peer, "<=", floor, f"{each:.0f} µs against {peer:.0f}")
        for (name, (_, floor)), each in zip(rows.items(), ours, strict=True)
    )


if __name__ == "__main__":
    sys.exit(main())
