"""Redoing an aten operator in double words, by its reference or through torch's decomposition.

Only operators that the table marks are decomposed: others compute constants such as 1/n in Python
floats, which would silently leave 53 bits.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensorlens.backends.torch import private, signatures
from tensorlens.backends.torch.operators import OPERATORS
from tensorlens.backends.torch.private import OpOverload
from tensorlens.backends.torch.signatures import aten, is_inexact
from tensorlens.core.faults import attempt
from tensorlens.core.trees import leaves, map_leaves
from tensorlens.operations.entry import Trait
from tensorlens.precision.double import DoubleWord, quiet
from tensorlens.precision.errors import NoRule, require
from tensorlens.precision.movement import holds_doubles

# The `_foreach_` operators that are their plain operator on each item.
FOREACH = frozenset(
    "add sub mul div neg abs sqrt reciprocal pow lerp addcmul addcdiv maximum copy zero".split()
)

Positional = Sequence[Any]
Options = Mapping[str, Any]


@quiet
def redo(func: OpOverload, args: Positional, kwargs: Options) -> Any:
    """Redo an operator whose float tensors are double words, or raise `NoRule`. Nothing is mutated.

    In-place and `out=` overloads return their new values, and in-place `_foreach_` ones a list.
    """
    require(getattr(func, "namespace", "") == "aten", str(func))
    name = func.overloadpacket.__name__
    outs = [argument.name for argument in private.arguments_of(func) if argument.is_out]
    options = {key: _doubled(value) for key, value in kwargs.items() if key not in outs}
    args = _doubled(list(args))
    in_place = name.endswith("_") and not name.endswith("__")
    name = name.removesuffix("_") if in_place else name
    if name.startswith("_foreach_"):
        return _foreach(func, name.removeprefix("_foreach_"), args, options)
    if not (in_place or outs):
        require(not private.is_mutable(func), str(func))
        return _redo_pure(func, name, args, options)
    require(hasattr(aten, name), str(func))
    result = _redo_pure(getattr(aten, name), name, args, options)
    target = args[0] if in_place else _doubled(kwargs[outs[0]])
    return DoubleWord.of(result) if isinstance(target, DoubleWord) and len(outs) < 2 else result


def _redo_pure(func: OpOverload, name: str, args: Positional, kwargs: Options) -> Any:
    operator = OPERATORS.get(name)
    require(operator.signature, f"aten.{name}")
    sets_dtype = operator.signature in (signatures.to_copy, signatures.copy, signatures.filled)
    if not (sets_dtype or operator.has(Trait.COMPARES) or holds_doubles(args, dict(kwargs))):
        plain = attempt(func, *args, **kwargs)
        if not _has_floats(plain):
            return plain
    options = dict(kwargs)
    if operator.signature in signatures.DECOMPOSING:
        operator.redo(func, args, options)  # which only refuses
        return _decompose(func, args, options)
    if not sets_dtype:
        signatures.check_dtype(options.pop("dtype", None))
    return operator.redo(func, args, options)


def _foreach(func: OpOverload, name: str, args: Positional, kwargs: Options) -> list[object]:
    # The Tensor overloads of these two pack one scalar for each item into a single tensor.
    is_packed = name.startswith("addc") and func.name().endswith(".Tensor")
    require(name in FOREACH and not is_packed, str(func))
    length = next(len(arg) for arg in args if isinstance(arg, list | tuple))
    columns = [arg if isinstance(arg, list | tuple) else [arg] * length for arg in args]
    return [
        _redo_pure(getattr(aten, name), name, row, kwargs) for row in zip(*columns, strict=True)
    ]


def _has_floats(tree: object) -> bool:
    return any(is_inexact(leaf) or isinstance(leaf, float) for leaf in leaves(tree))


def _doubled(tree: object) -> Any:
    def convert(leaf: object) -> object:
        if isinstance(leaf, _Box):
            return leaf.value
        return DoubleWord.of(leaf) if is_inexact(leaf) else leaf

    return map_leaves(convert, tree)


class _Box(Tensor):  # type: ignore[misc]
    """A double word that passes for a float64 tensor inside a decomposition."""

    value: DoubleWord
    aliased: bool  # boxes do not share memory, so writing to one that should is refused

    @staticmethod
    def __new__(cls, value: DoubleWord, aliased: bool) -> _Box:
        if isinstance(value.hi, np.ndarray | np.generic):  # as balls are numbered
            value = value.map(torch.as_tensor)
        like = {"dtype": torch.float64, "device": value.hi.device}
        box: _Box = private.make_wrapper(cls, value.shape, **like)
        box.value, box.aliased = value, aliased
        return box

    @classmethod
    def __torch_dispatch__(
        cls, func: OpOverload, types: object, args: Positional = (), kwargs: Options | None = None
    ) -> Any:
        raise NoRule(f"no double-word rule for {func} outside a decomposition")


def _boxed(tree: object, aliased: bool) -> Any:
    return map_leaves(lambda x: _Box(x, aliased) if isinstance(x, DoubleWord) else x, tree)


class _Redoing(private.TorchDispatchMode):  # type: ignore[misc]
    """A mode rather than the box's own hook, so that floats made from integers are caught too."""

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: Positional = (), kwargs: Options | None = None
    ) -> Any:
        kwargs = kwargs or {}
        operands = list(leaves([args, list(kwargs.values())]))
        require(torch.Tag.nondeterministic_seeded not in func.tags, f"the random {func}")
        if not any(map(is_inexact, operands)):
            plain = func(*args, **kwargs)
            if not _has_floats(plain):
                return plain
        result = redo(func, args, kwargs)
        if private.is_mutable(func):
            box = args[0]
            alone = isinstance(box, _Box) and not box.aliased and "out" not in kwargs
            require(alone and box.shape == result.shape, f"{func} inside a decomposition")
            box.value = result
            return box
        if func.is_view and isinstance(args[0], _Box):
            args[0].aliased = True
        return _boxed(result, func.is_view)


def _decompose(func: OpOverload, args: Positional, kwargs: Options) -> Any:
    overload = getattr(func, "default", func)  # in-place forms come as a packet
    decomposition = private.decomposition_of(overload)
    boxes = _boxed(args, True)
    options = {key: _boxed(value, True) for key, value in kwargs.items()}
    with _Redoing():
        result = attempt(decomposition, *boxes, **options)
    require(result is not NotImplemented, str(func))
    return _doubled(result)
