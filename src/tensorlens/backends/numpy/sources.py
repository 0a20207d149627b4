"""References that come from numpy's own Python source, run on arrays of double words.

A copy of the function gets globals in which each of numpy's callables is redone. An array refuses
to turn into float64, so whatever is not followed ends in a refusal and never in fewer digits.

Every use of numpy's private names is here. All were tried on numpy 1.23 and 2.4.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import cache, partial
from operator import attrgetter
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from tensorlens.backends.numpy import references
from tensorlens.backends.numpy.operators import OPERATORS
from tensorlens.backends.numpy.watcher import UFUNCS, describe
from tensorlens.core.faults import attempt
from tensorlens.core.trees import leaves, map_leaves
from tensorlens.operations.entry import Rule, Trait, Way
from tensorlens.operations.operators import Operator
from tensorlens.precision.balls import Balls
from tensorlens.precision.double import DoubleWord, exact, quiet, where
from tensorlens.precision.edges import with_edges
from tensorlens.precision.errors import Declined, NoRule, require
from tensorlens.precision.literals import is_short, meant
from tensorlens.precision.probing import high_words, picked

_NOT_GIVEN = np._NoValue
_DESCRIPTIONS = frozenset("shape ndim size dtype itemsize flags strides".split())
_VIEWS = frozenset(["T", "mT", "real", "imag"])
_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
# A function may hand over to a method that hands back to it.
_under_way: ContextVar[frozenset[str]] = ContextVar("under_way", default=frozenset())


@quiet
def redo(operator: Operator, func: Rule, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Redo a call by its own rule, or else by its source, or else by what it picks."""
    try:
        return references.redo(operator, func, args, kwargs)
    except Declined:
        raise
    except NoRule:
        if any(isinstance(each, Balls) for each in leaves((args, dict(kwargs)))):
            raise  # numpy's code would look at values that a ball does not have
    try:
        found = _unwrapped(_derived(operator.name, func, *map_leaves(_entered, (args, kwargs))))
    except (Declined, MemoryError):
        raise
    except Exception:  # numpy's code may stumble over the arrays in any way
        return picked(func, args, kwargs)
    return with_edges(found, args, lambda: attempt(func, *high_words(args), **high_words(kwargs)))


def _derived(name: str, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    ufunc = getattr(func, "__self__", func)
    if isinstance(ufunc, np.ufunc):
        return _of_ufunc(ufunc, name.partition(".")[2], args, dict(kwargs))
    if name in _REDUCTIONS and len(args) <= 2:
        axis = {} if len(args) == 2 else {"axis": None}
        return _of_ufunc(_REDUCTIONS[name], "reduce", args, axis | dict(kwargs))
    is_method = not getattr(func, "__module__", "").startswith("numpy")
    source = inspect.unwrap(getattr(np, name) if is_method else func)
    require(isinstance(source, FunctionType) and name not in _under_way.get(), name)
    token = _under_way.set(_under_way.get() | {name})
    try:
        return _rebound(source)(*args, **kwargs)
    finally:
        _under_way.reset(token)


def _of_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The uses of a ufunc that follow from its plain ones."""
    x = _call(np.asarray, args[0])
    if method == "outer":
        return _call(ufunc, x[(..., *[None] * np.ndim(args[1]))], args[1], **kwargs)
    require(method == "reduce" and kwargs.keys() & {"where", "initial"}, ufunc.__name__)
    initial, mask = kwargs.pop("initial", None), kwargs.pop("where", True)
    is_idempotent = ufunc.identity is None  # as maximum is
    x = (
        x
        if mask is True
        else _call(np.where, mask, x, initial if is_idempotent else ufunc.identity)
    )
    result = _call(ufunc.reduce, x, *args[1:], **kwargs)
    return result if initial is None else _call(ufunc, result, initial)


@cache
def _rebound(source: Any) -> Rule:
    names = {name: _followed(value) for name, value in source.__globals__.items()}
    names.setdefault("float", _Float)
    copy = FunctionType(source.__code__, names, None, source.__defaults__, source.__closure__)
    copy.__kwdefaults__ = source.__kwdefaults__
    return copy


def _followed(value: Any) -> Any:
    """Return what stands for one of a module's names."""
    if isinstance(value, ModuleType):
        return _Followed(value) if value.__name__.startswith("numpy") else value
    if isinstance(value, type):
        if value is np.broadcast:  # of which only the shape is read
            return lambda *arrays: np.broadcast(*high_words(_unwrapped(arrays)))
        return _Converter if value.__name__ == "_array_converter" else value
    home = str(getattr(value, "__module__", None) or type(getattr(value, "__self__", 0)).__module__)
    is_numpys = isinstance(value, np.ufunc) or (callable(value) and home.startswith("numpy"))
    return _Followed(value) if is_numpys else value


class _Followed:
    """One of numpy's modules or callables."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __getattr__(self, name: str) -> Any:
        return _followed(getattr(self.original, name))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _call(self.original, *args, **kwargs)


class _LikeFloat(type):
    def __instancecheck__(cls, x: object) -> bool:
        return isinstance(x, float)

    def __call__(cls, x: Any) -> Any:
        return _call(np.asarray, x, float).reshape(())[()] if type(x) is _Array else float(x)


class _Float(metaclass=_LikeFloat):
    """In place of Python's `float`, which would drop a low word."""

    dtype = np.dtype(float)


class _Converter(list[Any]):
    """In place of the class with which numpy 2 turns arguments into arrays, and results back."""

    def __init__(self, *given: object) -> None:
        super().__init__(_call(np.asarray, each) for each in given)

    def as_arrays(self, **_: object) -> tuple[Any, ...]:
        return tuple(self)

    def result_type(self, ensure_inexact: bool = False) -> Any:
        return np.result_type(*(each.dtype for each in self), *[1.0] * ensure_inexact)

    def wrap(self, x: object, **_: object) -> object:
        return x


def _call(func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of numpy's functions on behalf of its own code."""
    if func is np.copyto:
        return args[0].store(args[1], kwargs.get("where", True))
    name = (describe(func, args) or (func.__name__,))[0]
    if isinstance(func, np.ufunc) and len(args) > func.nin:
        args, kwargs["out"] = args[: func.nin], args[func.nin :]
    return _step(name, func, args, kwargs)


def _step(name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    operator = OPERATORS.get(name)
    is_python = isinstance(inspect.unwrap(func), FunctionType)
    if is_python and not (operator.signature or operator.has(Trait.UNINITIALISED)):
        return _rebound(inspect.unwrap(func))(*args, **kwargs)
    kwargs = {key: x for key, x in kwargs.items() if x is not _NOT_GIVEN}
    kwargs.pop("overwrite_input", None)  # which only saves memory
    out, mask = leaves(kwargs.pop("out", None))[0], True
    if isinstance(func, np.ufunc) or kwargs.get("where") is True:
        mask = kwargs.pop("where", True)
        kwargs = {key: x for key, x in kwargs.items() if key not in ("casting", "subok")}
    result = _result(operator, func, args, kwargs)
    if type(out) is not _Array:
        require(mask is True and (out is None or out is ...), "out= or where=")
        return result if out is None else _call(np.array, result)
    out.store(result, mask)
    return out


def _result(operator: Operator, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    operands, options = _unwrapped((args, kwargs))
    try:
        found = references.redo(operator, func, operands, options)
        return _wrapped(found, is_new=operator.operation.reference is not Way.MOVED)
    except Declined:
        raise
    except NoRule:
        plain = func(*high_words(operands), **high_words(options))
    require(plain is not None, f"{operator.name}, which writes to its operand")
    if not any(isinstance(x, float | complex) or _is_inexact(x) for x in leaves(plain)):
        return _wrapped(plain)  # it describes, counts or finds
    if operator.has(Trait.UNINITIALISED):
        return _wrapped(exact(np.zeros_like(plain)))
    try:
        return _wrapped(picked(func, operands, options))
    except NoRule:
        return _derived(operator.name, func, args, kwargs)


def _is_inexact(x: object) -> bool:
    return isinstance(x, np.ndarray | np.generic) and x.dtype.kind not in "biu"


def _entered(x: Any) -> Any:
    """The caller's floats mean what they hold, so arithmetic on them must be followed too."""
    is_long = isinstance(x, float | complex) and not (is_short(x.real) and is_short(x.imag))
    return _wrapped(DoubleWord.of(x) if is_long else x)


def _wrapped(result: object, is_new: bool = True) -> Any:
    """What is not a view gets memory of its own, since numpy's code may write to it."""

    def wrap(x: object) -> object:
        if isinstance(x, DoubleWord):
            return _Array(x.map(own) if is_new else x)
        require(not _is_inexact(x), "floats that have only 53 bits")
        return _Array(own(x) if is_new else x) if isinstance(x, np.ndarray | np.generic) else x

    def own(word: Any) -> Any:
        return word.copy() if isinstance(word, np.ndarray) else word

    return map_leaves(wrap, result)


def _unwrapped(tree: object) -> Any:
    def unwrap(x: Any) -> object:
        if type(x) is _Array:
            return x.value
        if type(x) is _Followed:
            return x.original
        if x is _Float:
            return float
        if isinstance(x, float):
            return x if isinstance(found := meant(float(x)), float) else DoubleWord.of(found)
        if isinstance(x, complex) or _is_inexact(x):
            parts = np.ravel([np.real(x), np.imag(x)]).tolist()
            require(all(map(is_short, parts)), "a table of constants that have only 53 bits")
            return DoubleWord.of(x)
        return x

    return map_leaves(unwrap, tree)


def _run_method(name: str, array: Any, /, *args: object, **kwargs: object) -> Any:
    return getattr(array, name)(*args, **kwargs)


class _Array:
    """Passes for an array or a scalar of numpy's. It holds a double word, integers or a mask."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(high_words(self.value))

    def __getattr__(self, name: str) -> Any:
        if name in _DESCRIPTIONS:
            return getattr(high_words(self.value), name)
        if name in _VIEWS:
            is_plain, part = not isinstance(self.value, DoubleWord), attrgetter(name)
            return _Array(part(self.value) if is_plain else self.value.map(part))
        if name.startswith("_") or not callable(getattr(self.__class__, name)):
            raise AttributeError(name)
        return lambda *args, **kwargs: _step(
            name, partial(_run_method, name), (self, *args), kwargs
        )

    def store(self, source: object, mask: object = True) -> None:
        source, mask = _unwrapped((source, mask))
        if mask is not True:
            is_float = isinstance(self.value, DoubleWord)
            source = (where if is_float else np.where)(np.asarray(mask), source, self.value)
        self[...] = _wrapped(source, is_new=False)

    def __setitem__(self, key: object, source: object) -> None:
        key, source = _unwrapped((key, source))
        if isinstance(self.value, DoubleWord):
            words = DoubleWord.of(source)
            self.value.hi[key], self.value.lo[key] = words.hi, words.lo
        else:
            require(not isinstance(source, DoubleWord), "floats stored among integers")
            self.value[key] = source

    def __getitem__(self, key: object) -> Any:
        return _wrapped(self.value[_unwrapped(key)], is_new=False)

    def sort(self, axis: int = -1, **_: object) -> None:
        self.store(_call(np.sort, self, axis))

    def partition(self, kth: object, axis: int = -1, **_: object) -> None:
        self.sort(axis)

    def __len__(self) -> int:
        return len(high_words(self.value))

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __bool__(self) -> bool:
        return bool(high_words(self.value))

    def __index__(self) -> int:
        return int(self.value.__index__())

    def __int__(self) -> int:
        return int(self.astype(int).value)

    def __float__(self) -> float:
        value = DoubleWord.of(self.value)
        require(is_short(value.hi.item()) and not value.lo.any(), "a float that leaves numpy")
        return float(value.hi.item())

    def __array__(self, dtype: Any = None, copy: object = None) -> np.ndarray:
        require(not isinstance(self.value, DoubleWord), "an array that leaves numpy's Python")
        return np.asarray(self.value, dtype)

    def __array_wrap__(self, result: object, *_: object) -> object:
        return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return _call(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, func: Any, types: object, args: Any, kwargs: Any) -> Any:
        return _call(func, *args, **kwargs)


def _operator(ufunc: np.ufunc, form: str) -> Rule:
    def method(x: _Array, *other: object) -> Any:
        if form == "r":
            return _call(ufunc, *other, x)
        return _call(ufunc, x, *other, out=x if form and isinstance(x, np.ndarray) else None)

    return method


for _name, _ufunc in UFUNCS.items():
    for _form in ("", "r", "i"):
        setattr(_Array, f"__{_form}{_name}__", _operator(_ufunc, _form))
