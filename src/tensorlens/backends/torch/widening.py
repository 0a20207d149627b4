"""Run a module in a wider dtype for a while, from the weights that it has."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from tensorlens.arrays.registry import is_a
from tensorlens.backends.torch import private
from tensorlens.core.trees import rebuilt
from tensorlens.tracing.run import call_as_watched

_CODE = '''import torch
from torch.utils._pytree import tree_map_only


def widen(layer, narrow_result=True):
    """Run a layer in {wide}. Call it after converting the model."""
    forward = layer.to(torch.{wide}).forward

    def cast(values, old, new):
        return tree_map_only(torch.Tensor, lambda x: x.to(new) if x.dtype == old else x, values)

    def wide_forward(*args, **kwargs):
        args, kwargs = cast((args, kwargs), torch.{narrow}, torch.{wide})
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            result = forward(*args, **kwargs)
        return cast(result, torch.{wide}, torch.{narrow}) if narrow_result else result

    layer.forward = wide_forward
    layer.register_forward_pre_hook(lambda *_: None)  # keeps fused paths from passing it by


'''


def widening_code(layers: Mapping[str, bool], narrow: str, wide: str) -> str:
    calls = (
        f"widen({x}{', narrow_result=False' * (not narrows)})\n" for x, narrows in layers.items()
    )
    return _CODE.format(narrow=narrow, wide=wide) + "".join(calls)


def widened_layer(
    layer: Any, narrow: str, wide: str, narrows_result: bool, callers: Sequence[Any] = ()
) -> AbstractContextManager[object] | None:
    dtypes = getattr(torch, narrow), getattr(torch, wide)
    is_able = is_a(layer, torch.nn.Module)
    return _widened(layer, *dtypes, narrows_result, callers) if is_able else None


def _cast(values: Any, old: torch.dtype, new: torch.dtype) -> Any:
    return rebuilt(values, lambda x: x.to(new) if is_a(x, Tensor) and x.dtype == old else x)


@contextmanager
def _widened(
    layer: torch.nn.Module,
    narrow: torch.dtype,
    wide: torch.dtype,
    narrows_result: bool,
    callers: Sequence[Any],
) -> Iterator[None]:
    """The weights are swapped while a layer around it runs, which may ask for their dtype.

    Other code must find the real ones, to clear, clip and apply their gradients.
    """

    def with_wide_weights(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack:
            for table in (x for module in layer.modules() for x in private.own_weights(module)):
                for name, old in table.items():
                    if old is not None and old.dtype == narrow:
                        table[name] = new = old.to(wide)
                        stack.callback(_put_back, table, name, old, new, private.version(new))
            return call_as_watched(forward, args, kwargs)

    def wide_forward(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack:
            for device in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps", "xpu")):
                stack.enter_context(torch.autocast(device, enabled=False))
            args, kwargs = _cast((args, kwargs), narrow, wide)
            result = with_wide_weights(forward, *args, **kwargs)
        return _cast(result, wide, narrow) if narrows_result else result

    with ExitStack() as stack:
        _wrap_forward(layer, wide_forward, stack)
        for each in callers:
            if is_a(each, torch.nn.Module):
                _wrap_forward(each, with_wide_weights, stack)
        # A transformer layer's fused path calls none of its layers, unless one has a hook.
        stack.enter_context(layer.register_forward_pre_hook(lambda *_: None))
        yield


def _wrap_forward(layer: torch.nn.Module, wrapper: Callable[..., Any], stack: ExitStack) -> None:
    attributes, forward = vars(layer), layer.forward
    if "forward" in attributes:
        stack.callback(attributes.__setitem__, "forward", forward)
    else:
        stack.callback(attributes.pop, "forward", None)

    @wraps(forward, updated=())  # `generate` reads the signature
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(forward, *args, **kwargs)

    attributes["forward"] = wrapped


def _put_back(table: dict[str, Any], name: str, old: Tensor, new: Tensor, version: int) -> None:
    """A buffer, such as a running mean, may have been updated meanwhile."""
    if table.get(name) is new:
        table[name] = old
        if not old.requires_grad and (private.version(new) != version or "running" in name):
            old.copy_(new)
