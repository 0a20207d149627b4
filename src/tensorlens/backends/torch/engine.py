"""torch's part in the twin."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from tensorlens.analysis.twin.redo import Redo
from tensorlens.backends.torch import references as torch_rules
from tensorlens.backends.torch import substitutes as torch_substitutes
from tensorlens.backends.torch.spaces import link_view, locate, number_of_dtype, packed
from tensorlens.core.trees import map_leaves
from tensorlens.precision import DoubleWord

__all__ = [
    "copied",
    "gradient_of",
    "is_trained",
    "link_view",
    "locate",
    "present",
    "random_state",
    "redo",
]

_CPU = torch.device("cpu")


def redo(request: Redo, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    operation = request.operation
    func, on_host = operation.func, request.space.xp is np

    def as_argument(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return torch.from_numpy(value if value.flags.writeable else value.copy())
        if isinstance(value, DoubleWord):
            return value.map(
                lambda word: as_argument(np.asarray(word) if np.isscalar(word) else word)
            )
        if isinstance(value, torch.dtype) and (number := number_of_dtype(value)):
            return getattr(torch, number.wide)
        return _CPU if on_host and isinstance(value, torch.device) else value

    args, kwargs = map_leaves(as_argument, (args, kwargs))
    args = [_repacked(*pair) for pair in zip(args, operation.args, strict=True)]
    if request.wants_floats and not request.has_floats:
        args, kwargs = _without_default_dtype(func, args, kwargs, request.double)
    # TF32 and the like apply to float32 only, and autocast leaves float64 alone.
    with torch.no_grad():
        if request.double:
            result = torch_rules.redo(func, args, kwargs)
        else:
            result = torch_substitutes.run(request, args, kwargs)
    if getattr(result, "is_nested", False):
        result = packed(result)
    return map_leaves(_as_host_array, result) if on_host else result


def _repacked(twin: Any, real: Any) -> Any:
    if not (isinstance(real, torch.Tensor) and real.is_nested and isinstance(twin, torch.Tensor)):
        return twin
    layout = real._nested_tensor_size(), real._nested_tensor_strides()
    return torch._nested_view_from_buffer(twin, *layout, real._nested_tensor_storage_offsets())


def _without_default_dtype(func: Any, args: Any, kwargs: Any, double: bool) -> tuple[Any, Any]:
    """With no float among its operands, an operation would fall back on the default dtype."""
    arguments = getattr(getattr(func, "_schema", None), "arguments", ())
    if any(each.name == "dtype" and each.kwarg_only for each in arguments):
        return args, kwargs | {"dtype": kwargs.get("dtype") or torch.float64}
    conditions = {"condition", "mask"}
    widened = [
        value.double()
        if isinstance(value, torch.Tensor) and argument.name not in conditions and not double
        else value
        for value, argument in zip(args, arguments, strict=False)
    ]
    return widened or args, kwargs


def _as_host_array(value: Any) -> Any:
    if isinstance(value, DoubleWord):
        return value.map(_as_host_array)
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        if value.is_conj() or value.is_neg():
            value = value.resolve_conj().resolve_neg()
        return value.numpy()
    return value


def present(twin: Any, like: Any) -> Any:
    return torch.from_numpy(twin) if isinstance(twin, np.ndarray) else twin


def copied(tensor: Any, memory: Any, offset: int, buffers: dict[Any, Any]) -> Any:
    if tensor.layout != torch.strided or tensor.is_nested:
        return tensor.detach().clone()
    if tensor.is_leaf and (memory is None or tensor.is_conj() or tensor.is_neg()):
        return None
    size = tensor.element_size()
    if memory is None or offset % size:
        twin = tensor.detach().clone()
    else:
        storage = torch.from_numpy(memory).untyped_storage()
        twin = torch.empty(0, dtype=tensor.dtype).set_(
            storage, offset // size, tensor.shape, tensor.stride()
        )
    if is_trained(tensor):
        twin = torch.nn.Parameter(twin, tensor.requires_grad)
    elif type(tensor) is not torch.Tensor and type(twin) is torch.Tensor:
        twin = twin.as_subclass(type(tensor))
    twin.requires_grad_(tensor.requires_grad)
    if tensor.is_leaf and tensor.grad is not None:
        twin.grad = tensor.grad.clone()
    return twin


def is_trained(array: Any) -> bool:
    return isinstance(array, torch.nn.Parameter)


def gradient_of(leaf: Any) -> Any:
    return leaf.grad


def random_state() -> list[Callable[[], None]]:
    calls: list[Callable[[], None]] = [partial(torch.set_rng_state, torch.get_rng_state())]
    if torch.cuda.is_initialized():
        calls.append(partial(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all()))
    if torch.backends.mps.is_available():
        calls.append(partial(torch.mps.set_rng_state, torch.mps.get_rng_state()))
    return calls
