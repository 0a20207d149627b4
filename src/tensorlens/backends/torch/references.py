"""Redoing an aten operator in double words: by its rule, its decomposition, or what it picks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensorlens.backends.torch import kernels, private, schemas, signatures
from tensorlens.backends.torch.operators import OPERATORS
from tensorlens.backends.torch.private import OpOverload
from tensorlens.backends.torch.signatures import aten, is_inexact
from tensorlens.core.faults import attempt
from tensorlens.core.trees import leaves, map_leaves
from tensorlens.operations.entry import Trait
from tensorlens.operations.operators import plain_number
from tensorlens.precision.balls import Balls, as_balls
from tensorlens.precision.double import DoubleWord, exact, quiet
from tensorlens.precision.edges import with_edges
from tensorlens.precision.errors import Declined, NoRule, require
from tensorlens.precision.literals import Literals
from tensorlens.precision.movement import holds_doubles, move
from tensorlens.precision.probing import high_words, picked

# The `_foreach_` operators that are their plain operator on each item.
FOREACH = frozenset(
    "add sub mul div neg abs sqrt reciprocal pow lerp addcmul addcdiv maximum copy zero".split()
)
# An operator may decompose into a primitive that is carried out by the operator.
_under_way: ContextVar[frozenset[object]] = ContextVar("under_way", default=frozenset())

Positional = Sequence[Any]
Options = Mapping[str, Any]


@quiet
def redo(func: OpOverload, args: Positional, kwargs: Options, written: Sequence[int] = ()) -> Any:
    """Redo an operator whose float tensors are double words, or raise `NoRule`. Nothing is mutated.

    In-place and `out=` overloads return their new values, and in-place `_foreach_` ones a list.
    Any other returns its result, and then the new values of the arguments that are `written`.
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
        if written:
            return _decompose(func, args, options, written)
        require(not private.is_mutable(func), str(func))
        return _redo_pure(func, name, args, options)
    require(hasattr(aten, name), str(func))
    result = _redo_pure(getattr(aten, name), name, args, options)
    target = args[0] if in_place else _doubled(kwargs[outs[0]])
    return DoubleWord.of(result) if isinstance(target, DoubleWord) and len(outs) < 2 else result


def _redo_pure(func: Any, name: str, args: Positional, kwargs: Options) -> Any:
    try:
        return _by_rule(func, name, args, kwargs)
    except Declined:
        raise
    except NoRule:
        pass
    if not isinstance(func, OpOverload):  # in-place forms come as a packet
        func = private.overload_for(func, high_words(args), high_words(kwargs))
    if _is_replay([args, dict(kwargs)]):
        return _decompose(func, args, kwargs)
    args, kwargs = _with_numbers(func, args, kwargs)
    try:
        found = _decompose(func, args, kwargs)
    except Declined:
        raise
    except NoRule:
        require(torch.Tag.nondeterministic_seeded not in func.tags, f"the random {func}")
        return picked(func, args, kwargs)
    return with_edges(found, args, lambda: attempt(func, *high_words(args), **high_words(kwargs)))


def _with_numbers(func: OpOverload, args: Positional, kwargs: Options) -> tuple[Any, Any]:
    """A float that the run knows comes as a double word, also where torch takes no tensor."""
    arguments = private.arguments_of(func)
    numbers = {each.name for each in arguments if "Tensor" not in str(each.type)}

    def given(name: str, x: object) -> object:
        is_exact = name in numbers and isinstance(x, DoubleWord) and not x.lo.any()
        return plain_number(x) if is_exact else x

    by_position = [given(each.name, x) for each, x in zip(arguments, args, strict=False)]
    return by_position, {name: given(name, x) for name, x in kwargs.items()}


def _by_rule(func: Any, name: str, args: Positional, kwargs: Options) -> Any:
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
        return _decompose(getattr(func, "default", func), args, options)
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


def _is_replay(args: Positional) -> bool:
    return any(isinstance(each, Balls) for each in leaves(args))


def _has_floats(tree: object) -> bool:
    return any(is_inexact(leaf) or isinstance(leaf, float) for leaf in leaves(tree))


def _doubled(tree: object) -> Any:
    def convert(leaf: object) -> object:
        if isinstance(leaf, _Box):
            return leaf.value
        return DoubleWord.of(leaf) if is_inexact(leaf) else leaf

    return map_leaves(convert, tree)


class _Box(Tensor):  # type: ignore[misc]
    """A double word that passes for a tensor inside a decomposition. Views share its words."""

    value: DoubleWord
    aliased: bool  # balls cannot be written to, so such a box can only be given others

    @staticmethod
    def __new__(cls, value: DoubleWord, aliased: bool, is_view: bool) -> _Box:
        if isinstance(value.hi, np.ndarray | np.generic):  # as balls are numbered
            value = value.map(torch.as_tensor)
        if not (is_view or isinstance(value, Balls)):  # both words in one layout, and unshared
            hi = value.hi.clone()
            value = DoubleWord(hi, torch.empty_like(hi).copy_(value.lo))
        hi = value.hi
        layout = {"strides": hi.stride(), "storage_offset": hi.storage_offset()}
        box: _Box = private.make_wrapper(cls, hi.shape, dtype=hi.dtype, device=hi.device, **layout)
        box.value, box.aliased = value, aliased
        return box

    @classmethod
    def __torch_dispatch__(
        cls, func: OpOverload, types: object, args: Positional = (), kwargs: Options | None = None
    ) -> Any:
        raise NoRule(f"no double-word rule for {func} outside a decomposition")

    def store(self, new: DoubleWord) -> None:
        require(self.shape == new.shape, "a change of shape inside a decomposition")
        if isinstance(self.value, Balls) or isinstance(new, Balls):
            require(not self.aliased, "writing to a view in ball arithmetic")
            self.value = new
        else:
            new = new.map(Tensor.clone)  # it may be a view of the same words
            self.value.hi.copy_(new.hi)
            self.value.lo.copy_(new.lo)


def _boxed(tree: object, aliased: bool = False, is_view: bool = False) -> Any:
    return map_leaves(lambda x: _Box(x, aliased, is_view) if isinstance(x, DoubleWord) else x, tree)


class _Redoing(private.TorchDispatchMode):  # type: ignore[misc]
    """A mode rather than the box's own hook, so that floats made from integers are caught too."""

    def __init__(self, literals: Literals, is_replay: bool) -> None:
        super().__init__()
        self._literals, self._is_replay = literals, is_replay

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: Positional = (), kwargs: Options | None = None
    ) -> Any:
        kwargs, operator = kwargs or {}, OPERATORS.get(func.overloadpacket.__name__)
        require(torch.Tag.nondeterministic_seeded not in func.tags, f"the random {func}")
        is_spelled_out = private.is_composite(func) and (func.is_view or not operator.signature)
        writes_unmarked = func.overloadpacket.__name__ in schemas.BATCH_NORMS
        if func.namespace == "prims" or is_spelled_out or writes_unmarked:
            with self:
                return _run(func, args, kwargs)
        is_box = bool(args) and isinstance(args[0], _Box)
        if operator.has(Trait.UNINITIALISED) or not any(map(is_inexact, leaves((args, kwargs)))):
            plain = func(*high_words(map_leaves(self._plain, args)), **kwargs)
            if not _has_floats(plain):
                return plain
            if operator.has(Trait.UNINITIALISED):
                signatures.check_dtype(plain.dtype)
                return _boxed(exact(plain.zero_()))
        require(torch.Tag.inplace_view not in func.tags, f"{func} inside a decomposition")
        if func.is_view and is_box:
            return self._view(func, args, kwargs)
        result = redo(func, *map_leaves(self.read, (args, kwargs)))
        if operator.has(Trait.TO_PYTHON):
            require(not result.lo.any(), "a float that leaves a decomposition")
            self._literals.held.add(number := result.hi.item())
            return number
        if not private.is_mutable(func):
            return _boxed(result)
        target = kwargs.get("out", args[0])
        require(isinstance(target, _Box), f"{func} inside a decomposition")
        target.store(result)
        return target

    @staticmethod
    def _view(func: OpOverload, args: Positional, kwargs: Options) -> Any:
        box = args[0]
        require(not any(isinstance(x, torch.dtype) for x in args), "floats as another dtype")
        if func.overloadpacket.__name__ == "_conj":  # a box has no bit that says so
            return _boxed(box.value.conj())
        box.aliased = True
        return _boxed(move(func, [0], [box.value, *args[1:]], kwargs), True, is_view=True)

    def _plain(self, x: object) -> object:
        return float(self._literals.meant(x)) if isinstance(x, float) else _doubled(x)

    def read(self, x: Any) -> object:
        """torch's own code has made this number or tensor, perhaps by rounding."""
        if isinstance(x, float):
            found = self._literals.meant(x)
            if isinstance(found, float):
                return found
            return as_balls(found).map(torch.as_tensor) if self._is_replay else DoubleWord.of(found)
        if isinstance(x, complex):
            require(all(self._literals.meant(y) == y for y in (x.real, x.imag)), repr(x))
        elif is_inexact(x) and not isinstance(x, _Box):
            signatures.check_dtype(x.dtype)
            values = [self._literals.meant(each) for each in x.reshape(-1).tolist()]
            return DoubleWord.of(values).map(lambda word: x.new_tensor(word).reshape(x.shape))
        return x


def _decomposition_of(func: OpOverload) -> Callable[..., object] | None:
    return kernels.spelled_out(func) or private.decomposition_of(func)


def _run(func: OpOverload, args: Positional, kwargs: Options) -> Any:
    decomposition = _decomposition_of(func)
    require(decomposition, str(func))
    assert decomposition is not None
    result = decomposition(*args, **kwargs)
    require(result is not NotImplemented, str(func))
    return result


def _decompose(
    func: OpOverload, args: Positional, kwargs: Options, written: Sequence[int] = ()
) -> Any:
    require(_decomposition_of(func) and func not in _under_way.get(), str(func))
    literals, defaults = Literals(), [x.default_value for x in private.arguments_of(func)]
    literals.held |= {x for x in defaults if isinstance(x, float)}
    mode = _Redoing(literals, _is_replay(args))
    boxes, options = _boxed(map_leaves(literals.stand_in, (args, dict(kwargs))), aliased=True)
    token = _under_way.set(_under_way.get() | {func})
    try:
        with mode:
            result = _run(func, boxes, options)
    except (NoRule, MemoryError):
        raise
    except Exception as error:  # torch's code may stumble over the boxes in any way
        raise NoRule(f"no double-word rule for {func}: {error}") from error
    finally:
        _under_way.reset(token)
    result = [result, *(boxes[at] for at in written)] if written else result
    return _doubled(map_leaves(mode.read, result))
