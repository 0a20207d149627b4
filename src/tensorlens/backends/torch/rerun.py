"""Running an operator on twins."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensorlens.arrays.backend import Rerun
from tensorlens.backends.torch import kernels, pages, private, references
from tensorlens.backends.torch.spaces import packed
from tensorlens.backends.torch.storage import dtype_of
from tensorlens.core.faults import attempt
from tensorlens.core.trees import map_arguments, map_leaves
from tensorlens.operations.entry import Trait
from tensorlens.precision import DoubleWord

_CPU = torch.device("cpu")
_AS_IT_IS = nullcontext()
_ONE_ELEMENT = torch.from_numpy(np.zeros(1))


def redo(rerun: Rerun) -> Any:
    call = rerun.call
    args, kwargs = map_arguments(partial(_as_argument, rerun.on_host), rerun.args, rerun.kwargs)
    args = list(map(_repacked, args, call.args))
    if rerun.gives_floats and not rerun.takes_floats:
        args, kwargs = _without_default_dtype(call.func, args, kwargs, rerun.in_double_words)
    # TF32 and the like apply to float32 only, and autocast leaves float64 alone.
    is_plain = rerun.on_host and call.operator.operation.is_pointwise  # nothing needs a gradient
    with _AS_IT_IS if is_plain else private.without_gradients():
        if rerun.in_double_words:
            if call.operator.has(Trait.CUTS_RANK):  # by default, at the real dtype's precision
                kwargs["eps"] = torch.finfo(call.args[0].dtype).eps
            written = [at for at, x in enumerate(call.args) if any(x is y for y in call.mutates)]
            result = _warning_at_once(partial(references.redo, call.func, args, kwargs, written))
        else:
            result = _warning_at_once(partial(_in_float64, rerun, args, kwargs))
    if getattr(result, "is_nested", False):
        result = packed(result)
    return map_leaves(_as_host_array, result) if rerun.on_host else result


def _warning_at_once(run: Callable[[], object]) -> Any:
    """Run inside a call of torch's, while the twin's warnings are still being ignored.

    A kernel's warnings wait for the innermost such call to return, which would be the user's.
    """
    results: list[object] = []
    _ONE_ELEMENT.apply_(lambda x: results.append(run()) or x)  # type: ignore[func-returns-value]
    return results[0]


def _as_argument(on_host: bool, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value if value.flags.writeable else value.copy())
    if isinstance(value, DoubleWord):
        return value.map(lambda x: _as_argument(on_host, np.asarray(x) if np.isscalar(x) else x))
    if isinstance(value, torch.dtype) and dtype_of(value).kind:
        return getattr(torch, dtype_of(value).wide)
    return _CPU if on_host and isinstance(value, torch.device) else value


def _repacked(twin: object, real: object) -> object:
    is_nested = isinstance(real, torch.Tensor) and real.is_nested
    return private.nested_like(twin, real) if is_nested and isinstance(twin, torch.Tensor) else twin


def _without_default_dtype(
    func: object, args: Sequence[object], kwargs: dict[str, object], double: bool
) -> tuple[Sequence[object], dict[str, object]]:
    """With no float among its operands, an operation would fall back on the default dtype."""
    arguments = private.arguments_of(func)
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


def _in_float64(rerun: Rerun, args: Sequence[object], kwargs: dict[str, object]) -> Any:
    func = rerun.call.func
    if stand_in := kernels.stand_in_for(func):
        return attempt(stand_in, rerun, *args, **kwargs)
    if rerun.on_host and (kernel := pages.kernel_for(func, rerun.result)):
        return attempt(kernel, *args, **kwargs)
    try:
        return attempt(func, *args, **kwargs)
    except NotImplementedError:  # a device's own kernel, which the host or float64 lacks
        is_elsewhere = any(isinstance(x, Tensor) and not x.is_cpu for x in rerun.call.args)
        if not (is_elsewhere and isinstance(func, private.OpOverload)) or rerun.call.mutates:
            raise
        if (decomposition := private.decomposition_of(func)) is None:
            raise
    return attempt(decomposition, *args, **kwargs)
