"""Run a call's real kernel again and again, on values that are written on the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from tensorlens.arrays.memory import host_view, reach
from tensorlens.backends.torch.strided import to_numpy
from tensorlens.core.trees import leaves, map_leaves
from tensorlens.operations.calls import Call

_ALIGNMENT = 512  # that of CUDA's allocations


def repeater(call: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> Callable[[], object]:
    reals, uploads = iter(leaves((call.args, call.kwargs))), []

    def as_tensor(x: object) -> object:
        real = next(reals)
        if not isinstance(x, np.ndarray):
            return x
        size = reach(x.shape, x.strides, x.itemsize)[1]
        flat = torch.from_numpy(host_view(x.ctypes.data, np.dtype("uint8"), (size,)))
        flat = flat.view(real.dtype)
        if not real.is_cpu or any(real is each for each in call.mutates):
            start = x.ctypes.data % _ALIGNMENT // x.itemsize
            own = torch.empty(start + len(flat), dtype=real.dtype, device=real.device)[start:]
            uploads.append((own, flat))
            flat = own
        return flat.as_strided(x.shape, [each // x.itemsize for each in x.strides])

    tensors, options = map_leaves(as_tensor, (args, kwargs))

    def run(keeper: object = (args, kwargs)) -> object:  # the tensors do not hold their memory
        for own, flat in uploads:
            own.copy_(flat)
        return to_numpy(call.func(*tensors, **options))

    return run
