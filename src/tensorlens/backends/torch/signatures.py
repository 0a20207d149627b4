"""Rules for torch's general operators, in aten's signatures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tensorlens.core.trees import map_leaves
from tensorlens.precision import (
    contractions,
    elementwise,
    layers,
    ordering,
    reductions,
)
from tensorlens.precision.double import DoubleWord, exact, lift, where
from tensorlens.precision.elementwise import Rule
from tensorlens.precision.errors import require
from tensorlens.precision.movement import move
from tensorlens.precision.reductions import Axes

aten: Any = torch.ops.aten


def is_inexact(x: Any) -> bool:
    return isinstance(x, Tensor) and (x.is_floating_point() or x.is_complex())


def check_dtype(dtype: Any) -> None:
    require(dtype in (None, torch.float64), f"dtype={dtype}")


def _cast(x: Any, dtype: Any, device: Any = None) -> Any:
    if dtype not in (None, torch.float64):
        require(not (dtype.is_floating_point or dtype.is_complex), f"dtype={dtype}")
    if not isinstance(x, DoubleWord) and dtype is not torch.float64:
        return x.to(device=device, dtype=dtype, copy=True)
    value = DoubleWord.of(x).map(lambda word: word.to(device=device, copy=True))
    if dtype is torch.bool:
        return value.hi != 0
    if dtype in (None, torch.float64):
        return value
    return ordering.to_integer(value, lambda word: word.to(dtype))


def to_copy(
    x: Any,
    *,
    dtype: Any = None,
    device: Any = None,
    layout: Any = None,
    pin_memory: Any = None,
    non_blocking: Any = None,
    memory_format: Any = None,
) -> Any:
    require(layout in (None, torch.strided), f"layout={layout}")
    return _cast(x, dtype, device)


def copy(target: Any, source: Any, non_blocking: bool = False) -> Any:
    like = target.hi if isinstance(target, DoubleWord) else target
    if not isinstance(source, DoubleWord | Tensor):
        source = DoubleWord.of(source, DoubleWord(like, like))
    value = _cast(source, like.dtype, like.device)
    return value.broadcast_to(like.shape)


def view(x: DoubleWord, size: Any) -> DoubleWord:
    """A reshape, as the words need not have the strides of the real tensor."""
    require(not isinstance(size, torch.dtype), "viewing floats as another dtype")
    return x.reshape(size)


def filled(func: Any, fill: int | None) -> Rule:
    """A factory. `fill` is the position of its fill value, if it takes one."""

    def rule(*args: Any, **kwargs: Any) -> Any:
        plain = map_leaves(lambda x: x.hi if isinstance(x, DoubleWord) else x, args)
        result = func(*plain, **kwargs)
        if not is_inexact(result):
            return result
        require(not result.is_complex(), "complex values")
        check_dtype(kwargs.get("dtype"))
        value = exact(result.double())
        return value if fill is None else DoubleWord.of(args[fill], value).broadcast_to(value.shape)

    return rule


def _counting(length: int, device: Any, layout: Any, pin_memory: Any) -> DoubleWord:
    require(layout in (None, torch.strided), f"layout={layout}")
    return exact(torch.arange(length, dtype=torch.float64, device=device))


def arange(
    *bounds: Any, device: Any = None, layout: Any = None, pin_memory: Any = None
) -> DoubleWord:
    start, stop, step = (*((0,) if len(bounds) == 1 else ()), *bounds, 1)[:3]
    length = torch.arange(start, stop, step, dtype=torch.float64, device="meta").shape[0]
    return _counting(length, device, layout, pin_memory) * step + start


def linspace(
    start: Any,
    stop: Any,
    num: int,
    *,
    device: Any = None,
    layout: Any = None,
    pin_memory: Any = None,
) -> DoubleWord:
    steps, first, last = lift(_counting(num, device, layout, pin_memory), start, stop)
    intervals = max(num - 1, 1)
    return where(steps.hi == intervals, last, first + (last - first) * steps / intervals)


def scaled(x: Any, factor: Any) -> DoubleWord:
    return (
        DoubleWord.of(x)
        if isinstance(factor, int | float) and factor == 1
        else DoubleWord.of(x) * factor
    )


def divide(a: Any, b: Any, *, rounding_mode: str | None = None) -> Any:
    return DIVISIONS[rounding_mode](*lift(a, b))


def lerp(start: Any, end: Any, weight: Any) -> DoubleWord:
    start, end, weight = lift(start, end, weight)
    span = end - start
    return where(abs(weight.hi) < 0.5, start + weight * span, end - (1.0 - weight) * span)


def plus_product(product: Callable[[DoubleWord, DoubleWord], DoubleWord]) -> Rule:
    def rule(
        bias: DoubleWord, a: DoubleWord, b: DoubleWord, *, beta: Any = 1, alpha: Any = 1
    ) -> DoubleWord:
        value = scaled(product(a, b), alpha)
        return value if beta == 0 else value + scaled(bias, beta)  # beta = 0 ignores even NaN

    return rule


def _all_if_empty(dim: Axes) -> Axes:
    return None if isinstance(dim, Sequence) and not dim else dim


def reduce(function: Callable[..., DoubleWord]) -> Rule:
    return lambda x, dim=None, keepdim=False: function(
        DoubleWord.of(x), _all_if_empty(dim), keepdim
    )


def spread(root: bool, with_mean: bool) -> Rule:
    def rule(
        x: DoubleWord,
        dim: Any = None,
        unbiased: Any = True,
        keepdim: Any = False,
        *,
        correction: Any = None,
    ) -> Any:
        if isinstance(dim, bool):  # the overload without `dim`
            dim, unbiased = None, dim
        dim, lost = _all_if_empty(dim), int(unbiased) if correction is None else correction
        value = reductions.variance(x, dim, keepdim, correction=lost, root=root)
        return (value, reductions.mean(x, dim, keepdim)) if with_mean else value

    return rule


def vector_norm(x: DoubleWord, ord: Any = 2, dim: Axes = None, keepdim: bool = False) -> DoubleWord:
    return reductions.norm(x, _all_if_empty(dim), keepdim, order=2 if ord is None else ord)


def arg_extreme(x: DoubleWord, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None or x.ndim == 0:
        return ordering.argmax(x.reshape([-1]), 0).reshape([1] * x.ndim if keepdim else [])
    index = ordering.argmax(x, dim)
    return index if keepdim else index.squeeze(dim)


def largest(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, DoubleWord | Tensor):
        return ordering.maximum(*lift(x, dim))
    value = reductions.largest(x, dim, keepdim)
    return value if dim is None else (value, arg_extreme(x, dim, keepdim))


def smallest(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, DoubleWord | Tensor):
        return ordering.minimum(*lift(x, dim))
    value = reductions.smallest(x, dim, keepdim)
    return value if dim is None else (value, arg_extreme(-x, dim, keepdim))


def sort(x: DoubleWord, dim: int = -1, descending: bool = False, *, stable: Any = None) -> Any:
    require(x.ndim, "sorting a scalar")
    index = ordering.argsort(x, dim, descending)
    return ordering.take_along(x, index, dim), index


def topk(x: DoubleWord, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    require(sorted, "topk in no particular order")
    index = sort(x, dim, largest)[1].narrow(dim, 0, k)
    return ordering.take_along(x, index, dim), index


def softmax(function: Callable[[DoubleWord, int], DoubleWord]) -> Rule:
    def rule(x: Any, dim: int, dtype_or_widen: Any = None, /) -> DoubleWord:
        check_dtype(dtype_or_widen or None)
        return function(DoubleWord.of(x), dim)

    return rule


def positions(x: DoubleWord) -> Tensor:
    return torch.arange(x.hi.numel(), device=x.hi.device).reshape(x.shape)


def index_put(x: Any, indices: Any, values: Any, accumulate: bool = False, _: Any = None) -> Any:
    require(isinstance(x, DoubleWord), "floats stored among integers")
    if accumulate:
        return layers.add_at(x, aten.index(positions(x), indices), DoubleWord.of(values))
    return move(aten.index_put, (0, 2), [x, indices, values], {})


def index_add(
    x: DoubleWord, dim: int, index: Tensor, source: DoubleWord, *, alpha: Any = 1
) -> DoubleWord:
    return layers.add_at(x, positions(x).index_select(dim, index), scaled(source, alpha))


def scatter_add(x: DoubleWord, dim: int, index: Tensor, source: DoubleWord) -> DoubleWord:
    used = source[tuple(slice(n) for n in index.shape)]
    return layers.add_at(x, positions(x).gather(dim, index), used)


def scatter(x: DoubleWord, dim: int, index: Tensor, source: Any) -> Any:
    return move(aten.scatter, (0, 3), [x, dim, index, source], {})


def embedding_backward(
    grad: DoubleWord, indices: Tensor, rows: int, padding_idx: int, scale_grad_by_freq: bool
) -> DoubleWord:
    require(not scale_grad_by_freq, "scale_grad_by_freq")
    zeros = exact(grad.hi.new_zeros(rows, grad.shape[-1]))
    kept = where((indices != padding_idx)[..., None], grad, 0.0)
    return layers.add_at(zeros, positions(zeros)[indices], kept)


def dropout(x: DoubleWord, p: float, train: bool) -> DoubleWord:
    require(p == 0 or not train, "dropout that draws its own mask")
    return x


def solve(a: DoubleWord, b: DoubleWord, *, left: bool = True) -> DoubleWord:
    require(left, "left=False")
    if b.ndim > 1 and b.shape == a.shape[:-1]:  # a batch of vectors
        return contractions.solve(a, b[..., None])[..., 0]
    return contractions.solve(a, b)


def solve_ex(a: DoubleWord, b: DoubleWord, *, left: bool = True, check_errors: bool = False) -> Any:
    """The LU factors are float64's own: they are scratch space that torch keeps for backward."""
    x = solve(a, b, left=left)
    factors, pivots, info = aten._linalg_solve_ex(a.hi, b.hi)[1:]
    return x, exact(factors), pivots, info


def inverse_ex(a: DoubleWord, *, check_errors: bool = False) -> Any:
    return contractions.inverse(a), a.hi.new_zeros(a.shape[:-2], dtype=torch.int32)


DIVISIONS: dict[str | None, Callable[[DoubleWord, DoubleWord], Any]] = {
    None: elementwise.BINARY["divide"],
    "floor": ordering.floor_divide,
    "trunc": ordering.trunc_divide,
}
