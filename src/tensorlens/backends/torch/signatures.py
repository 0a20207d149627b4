"""How each of aten's signatures calls an operation's reference in double words."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tensorlens.operations import operators
from tensorlens.operations.entry import Rule, Use
from tensorlens.operations.operators import Reference, arg_extreme, plain_number
from tensorlens.precision import contractions, exponential, layers, ordering, reductions
from tensorlens.precision.double import DoubleWord, exact, from_parts, lift, where
from tensorlens.precision.errors import require
from tensorlens.precision.matmul import matmul
from tensorlens.precision.movement import holds_doubles
from tensorlens.precision.probing import high_words
from tensorlens.precision.reductions import Axes

aten = torch.ops.aten

# The kernel's 1e-12 is a float32, and the decomposition's is not.
_LEAST_VARIANCE = 9.999999960041972e-13
_RENORM_EPS = 1e-7
_WIDE = (torch.float64, torch.complex128)
_MOST_DIFFERENCES = 1 << 24  # between two sets of points, which are all held at once
_ROUNDED_DIVISIONS = {"floor": ordering.floor_divide, "trunc": ordering.trunc_divide}


def is_inexact(x: object) -> bool:
    return isinstance(x, Tensor) and (x.is_floating_point() or x.is_complex())


def check_dtype(dtype: torch.dtype | None) -> None:
    require(dtype in (None, *_WIDE), f"dtype={dtype}")


def _all_if_empty(dim: Axes) -> Axes:
    return None if isinstance(dim, Sequence) and not dim else dim


takes = partial(
    operators.takes, axis=_all_if_empty, order=plain_number, dtype=lambda x: check_dtype(x or None)
)


def decomposed(_: Reference, /, *args: object, **kwargs: object) -> None:
    """Marks an operator whose decomposition serves a replay in balls too."""


# The same without `label_smoothing`, which torch divides by the number of classes.
cross_entropy = takes("x target weight reduction ignore_index", decomposed)


DECOMPOSING = (decomposed, cross_entropy)


def moved(reference: Reference, x: object, /, *args: object, **kwargs: object) -> Any:
    require(holds_doubles(x), "floats stored among integers")
    if reference.operator.has(Use.FILL):
        reference = Reference(reference.operator, partial(_fill_with_number, reference.func))
    return reference(x, *args, **kwargs)


def _fill_with_number(func: Rule, /, *args: Any, **kwargs: object) -> Any:
    """A float that the run has computed comes as a tensor, which not every overload takes."""
    value = args[-1].item() if is_inexact(args[-1]) and not args[-1].ndim else args[-1]
    return getattr(func, "overloadpacket", func)(*args[:-1], value, **kwargs)


def _cast(x: Any, dtype: torch.dtype | None, device: object = None) -> Any:
    if dtype is not None and dtype not in _WIDE:
        require(not (dtype.is_floating_point or dtype.is_complex), f"dtype={dtype}")
    if not isinstance(x, DoubleWord) and dtype not in _WIDE:
        return x.to(device=device, dtype=dtype, copy=True)
    value = DoubleWord.of(x).map(lambda word: word.to(device=device, copy=True))
    if dtype is torch.bool:
        return ordering.not_equal(value, 0.0)
    if dtype is None:
        return value
    if dtype in _WIDE:
        return (value if dtype.is_complex else value.real).map(lambda word: word.to(dtype))
    return ordering.to_integer(value.real, lambda word: word.to(dtype))


def to_copy(
    _: Reference, x: Any, /, *, dtype: torch.dtype | None = None, **placement: object
) -> Any:
    """Pinning and the order in memory change no value."""
    require((layout := placement.get("layout")) in (None, torch.strided), f"layout={layout}")
    return _cast(x, dtype, placement.get("device"))


def copy(_: Reference, target: Any, source: Any, non_blocking: bool = False) -> Any:
    like = target.hi if isinstance(target, DoubleWord) else target
    if not isinstance(source, DoubleWord | Tensor):
        source = DoubleWord.of(source, DoubleWord(like, like))
    value = _cast(source, like.dtype, like.device)
    return value.broadcast_to(like.shape)


def view(_: Reference, x: DoubleWord, size: Sequence[int]) -> DoubleWord:
    """A reshape, as the words need not have the strides of the real tensor."""
    require(not isinstance(size, torch.dtype), "viewing floats as another dtype")
    return x.reshape(size)


def filled(reference: Reference, /, *args: object, **kwargs: Any) -> object:
    """A factory, of zeros and ones or of a value that it is given."""
    uses = reference.operator.uses
    places = [at for at in range(len(args)) if uses.get(at) in (Use.FILL, Use.DATA)]
    plain = high_words(list(args))
    for at in places:  # torch takes no tensor there
        plain[at] = plain[at].item() if isinstance(plain[at], torch.Tensor) else plain[at]
    result = reference.func(*plain, **kwargs)
    if not is_inexact(result):
        return result
    check_dtype(kwargs.get("dtype"))
    value, fills = DoubleWord.of(result), [args[at] for at in places]
    if not fills:
        return value
    fill = DoubleWord.of(fills[0], value).broadcast_to(value.shape)
    return from_parts(fill.real, fill.imag) if value.is_complex else fill


def _counting(
    length: int, device: object = None, layout: object = None, pin_memory: object = None
) -> DoubleWord:
    require(layout in (None, torch.strided), f"layout={layout}")
    return exact(torch.arange(length, dtype=torch.float64, device=device))


def arange(reference: Reference, *bounds: object, **placement: object) -> Any:
    start, stop, step = (*((0,) if len(bounds) == 1 else ()), *bounds, 1)[:3]
    plain = [x.hi.item() if isinstance(x, DoubleWord) else x for x in (start, stop, step)]
    length = torch.arange(*plain, dtype=torch.float64, device="meta").shape[0]
    return reference(_counting(length, **placement), start, step)


def linspace(
    reference: Reference, start: object, stop: object, num: int, **placement: object
) -> Any:
    return reference(_counting(num, **placement), start, stop, num - 1)


def _scaled(x: object, factor: object) -> DoubleWord:
    is_one = isinstance(factor, int | float) and factor == 1
    return DoubleWord.of(x) if is_one else DoubleWord.of(x) * factor


def with_alpha(reference: Reference, a: object, b: object, alpha: object = 1) -> Any:
    return reference(DoubleWord.of(a), _scaled(b, alpha))


def plus_scaled(combine: Rule) -> Rule:
    return lambda _, x, a, b, value=1: x + _scaled(combine(DoubleWord.of(a), b), value)


def divide(reference: Reference, a: object, b: object, *, rounding_mode: str | None = None) -> Any:
    return (_ROUNDED_DIVISIONS[rounding_mode] if rounding_mode else reference)(*lift(a, b))


def plus_product(
    reference: Reference, bias: object, a: object, b: object, *, beta: object = 1, alpha: object = 1
) -> DoubleWord:
    value = reference(a, b)
    value = _scaled(
        reductions.total(value, 0) if reference.operator.name == "addbmm" else value, alpha
    )
    return value if beta == 0 else value + _scaled(bias, beta)  # beta = 0 ignores even NaN


def spread(reference: Reference, x: DoubleWord, axis: Axes = None, **options: Any) -> Any:
    if isinstance(axis, bool):  # the overload without `dim`
        options["correction"], axis = axis, None
    value = reference(x, axis, **{"correction": 1} | options)
    with_mean = reference.operator.name.endswith("_mean")
    return (value, reductions.mean(x, axis, options["keepdims"])) if with_mean else value


def extreme(of_two: Rule, position: Rule) -> Rule:
    """`max` and `min` take two tensors too, and along an axis they also say where."""

    def signature(reference: Reference, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
        if isinstance(dim, DoubleWord | Tensor):
            return of_two(*lift(x, dim))
        value = reference(x, dim, keepdim)
        return value if dim is None else (value, arg_extreme(position, x, dim, keepdim))

    return signature


def sort(reference: Reference, x: DoubleWord, axis: int, descending: bool, k: int = -1) -> Any:
    """With `k`, only the first so many."""
    require(x.ndim, "sorting a scalar")
    index = reference(x, axis, descending)
    index = index if k < 0 else index.narrow(axis, 0, k)
    return ordering.take_along(x, index, axis), index


def topk(reference: Reference, x: DoubleWord, sorted: bool = True, **options: Any) -> Any:
    require(sorted, "topk in no particular order")
    return sort(reference, x, **options)


def positions(x: DoubleWord) -> Tensor:
    return torch.arange(math.prod(x.shape), device=x.hi.device).reshape(x.shape)


def index_put(
    reference: Reference,
    x: object,
    indices: object,
    values: object,
    accumulate: bool = False,
    _: object = None,
) -> Any:
    require(isinstance(x, DoubleWord), "floats stored among integers")
    x = DoubleWord.of(x)
    if accumulate:
        return layers.add_at(x, aten.index(positions(x), indices), DoubleWord.of(values))
    return Reference(reference.operator, aten.index_put)(x, indices, values)


def index_add(
    reference: Reference, x: DoubleWord, dim: int, index: Tensor, source: object, alpha: object = 1
) -> Any:
    return reference(x, positions(x).index_select(dim, index), _scaled(source, alpha))


def scatter_add(reference: Rule, x: DoubleWord, dim: int, index: Tensor, source: DoubleWord) -> Any:
    used = source[tuple(slice(n) for n in index.shape)]
    return reference(x, positions(x).gather(dim, index), used)


def scatter_reduce(
    reference: Reference,
    x: DoubleWord,
    dim: int,
    index: Tensor,
    source: DoubleWord,
    reduce: str,
    *,
    include_self: bool = True,
) -> Any:
    require(reduce in ("sum", "mean") and x.ndim and index.ndim, f"reduce={reduce}")
    counts = torch.zeros_like(x.hi).scatter_add(dim, index, torch.ones_like(source.hi))
    start = x if include_self else where(counts > 0, 0.0, x)
    total = scatter_add(reference, start, dim, index, source)
    return total if reduce == "sum" else total / (counts + include_self).clip(1)


def index_reduce(
    reference: Reference,
    x: DoubleWord,
    dim: int,
    index: Tensor,
    source: DoubleWord,
    *rest: Any,
    **options: Any,
) -> Any:
    along = [-1 if axis == dim % max(x.ndim, 1) else 1 for axis in range(x.ndim)]
    spread_out = index.long().reshape(along).expand(source.shape)
    return scatter_reduce(reference, x, dim, spread_out, source, *rest, **options)


def scatter(
    reference: Reference, x: DoubleWord, dim: int, index: Tensor, source: Any, *, reduce: str = ""
) -> Any:
    if not reduce:
        return reference(x, dim, index, source)
    require(reduce == "add" and x.ndim and index.ndim, f"reduce={reduce}")
    values = DoubleWord.of(source, x)
    values = values if values.ndim else values.broadcast_to(index.shape)
    return scatter_add(layers.add_at, x, dim, index, values)


def renormalised(
    _: Reference, weight: DoubleWord, indices: Tensor, largest: object, order: object
) -> DoubleWord:
    norms = reductions.norm(weight, 1, True, order=plain_number(order))
    is_used = torch.zeros_like(norms.hi, dtype=torch.bool).index_fill(0, indices.ravel().long(), 1)
    is_long = is_used & ordering.less(largest, norms)
    return where(is_long, weight * largest / (norms + _RENORM_EPS), weight)


def put(
    reference: Reference, x: DoubleWord, index: Tensor, source: DoubleWord, accumulate: bool = False
) -> Any:
    at, values = [index.reshape(-1)], source.reshape([-1])
    return index_put(reference, x.reshape([-1]), at, values, accumulate).reshape(x.shape)


def trilinear(_: Reference, *arguments: Any, unroll_dim: int = 1) -> DoubleWord:
    """Three factors, the axes that each lacks, and the axes that are summed."""
    labels = string.ascii_letters[: arguments[0].ndim + len(arguments[3])]
    *terms, kept = (
        "".join(label for at, label in enumerate(labels) if at not in axes)
        for axes in arguments[3:7]
    )
    return contractions.einsum(f"{','.join(terms)}->{kept}", arguments[:3])


def distances(reference: Reference, a: DoubleWord, b: DoubleWord, p: object, *_: object) -> Any:
    require(a.hi.numel() * b.shape[-2] <= _MOST_DIFFERENCES, "so many distances")
    return reference(a[..., None, :] - b[..., None, :, :], -1, order=plain_number(p))


def pair_distances(reference: Reference, x: DoubleWord, p: object = 2) -> Any:
    rows, columns = torch.triu_indices(x.shape[0], x.shape[0], 1, device=x.hi.device)
    return distances(reference, x, x, p)[rows, columns]


def running_logsumexp(_: Reference, x: DoubleWord, dim: int) -> DoubleWord:
    return reductions.accumulate(x, dim, exponential.logaddexp)


def embedding_backward(
    _: Reference, grad: DoubleWord, indices: Tensor, rows: int, padding_idx: int, by_freq: bool
) -> DoubleWord:
    require(not by_freq, "scale_grad_by_freq")
    zeros = exact(grad.hi.new_zeros(rows, grad.shape[-1]))
    kept = where((indices != padding_idx)[..., None], grad, 0.0)
    return layers.add_at(zeros, positions(zeros)[indices], kept)


def dropout(_: Reference, x: DoubleWord, p: float, train: bool) -> DoubleWord:
    require(p == 0 or not train, "dropout that draws its own mask")
    return x


def fft(inverse: bool | None, half: bool) -> Rule:
    """The last argument is the direction, whether to leave out the mirrored half, or the length."""

    def transform(reference: Reference, x: DoubleWord, dim: Axes, scaling: int, last: int) -> Any:
        if inverse:
            return reference(x, dim, True, scaling, last, True)
        return reference(x, dim, inverse is None and not last, scaling, None, half and bool(last))

    return transform


def mse_loss(_: Reference, x: DoubleWord, target: DoubleWord, reduction: int = 1) -> DoubleWord:
    error = x - target
    squares = error * error
    return (reductions.mean, reductions.total)[reduction - 1](squares) if reduction else squares


def mse_loss_backward(
    _: Reference, grad: DoubleWord, x: DoubleWord, target: DoubleWord, reduction: int
) -> DoubleWord:
    return (x - target) * grad * 2.0 / (x.hi.numel() if reduction == 1 else 1)


def binary_cross_entropy_backward(
    _: Reference,
    grad: DoubleWord,
    x: DoubleWord,
    y: object,
    weight: object = None,
    reduction: int = 1,
) -> DoubleWord:
    slope = grad * (x - y) / ordering.clip(x * (1.0 - x), _LEAST_VARIANCE)
    return _scaled(slope, 1 if weight is None else weight) / (x.hi.numel() if reduction == 1 else 1)


def attention(_: Reference, q: DoubleWord, k: DoubleWord, v: DoubleWord, **options: Any) -> Any:
    return matmul(layers.safe_softmax(_scores(q, k, **options), -1), v)


def _scores(q: DoubleWord, k: DoubleWord, dropout_p: float = 0.0, **options: Any) -> DoubleWord:
    require(dropout_p == 0, "attention with dropout")
    require(q.shape[:-2] == k.shape[:-2], "attention that shares keys between heads")
    return layers.attention_scores(q, k, **options)


def flash_attention(
    _: Reference, q: DoubleWord, k: DoubleWord, v: DoubleWord, **options: Any
) -> tuple[DoubleWord, DoubleWord]:
    scores = _scores(q, k, **options)
    log_sum = reductions.logsumexp(scores, -1)
    return matmul(layers.safe_softmax(scores, -1), v), where(log_sum.hi == -math.inf, 0.0, log_sum)


def flash_attention_backward(
    _: Reference, grad: DoubleWord, q: DoubleWord, k: DoubleWord, v: DoubleWord, **options: Any
) -> tuple[DoubleWord, DoubleWord, DoubleWord]:
    return layers.attention_backward(grad, q, k, v, _scores(q, k, **options), options["scale"])
