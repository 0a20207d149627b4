"""Large twins on the host, for which new memory pages cost more than the arithmetic.

torch takes its pages one by one. numpy asks for huge ones, and leaves those of zeros untouched.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

_LARGE = 1 << 22  # elements, below which the allocator uses its pages again
_ATEN = torch.ops.aten


def kernel_for(func: Any, real: Any) -> Callable[..., Tensor] | None:
    """Return what gives the float64 result of `func`, if its real one is large."""
    kernel = _KERNELS.get(func)
    if kernel is None or real.layout != torch.strided or real.is_nested:
        return None
    is_large = real.is_floating_point() and real.numel() > _LARGE
    return partial(kernel, func, tuple(real.shape)) if is_large else None


def _product(func: Any, shape: tuple[int, ...], *args: object, **kwargs: object) -> Any:
    return func.overloadpacket.out(*args, **kwargs, out=torch.from_numpy(np.empty(shape)))


def _embedding_gradient(
    func: Any, shape: tuple[int, ...], grad: Tensor, ids: Tensor, _: int, padding: int, scales: bool
) -> Tensor:
    rows, places = torch.unique(ids.long(), return_inverse=True)
    padding = int((rows < padding).sum()) if bool((rows == padding).any()) else -1
    found = torch.from_numpy(np.zeros(shape))
    return found.index_copy_(0, rows, func(grad, places, len(rows), padding, scales))


_KERNELS: dict[object, Callable[..., Tensor]] = {
    **dict.fromkeys((_ATEN.mm.default, _ATEN.addmm.default, _ATEN.bmm.default), _product),
    _ATEN.embedding_dense_backward.default: _embedding_gradient,
}
