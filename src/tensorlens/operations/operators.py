"""A library's operators, each mapped onto an operation."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache, cached_property, partial
from typing import Any

from tensorlens.core.faults import attempt
from tensorlens.core.trees import leaves
from tensorlens.operations.entry import UNKNOWN, Kind, Operation, Rule, Trait, Use, Way
from tensorlens.precision.balls import Balls
from tensorlens.precision.double import DoubleWord, is_complex, lift
from tensorlens.precision.edges import on_side_of_cut, with_edges
from tensorlens.precision.errors import call_rule, require
from tensorlens.precision.evaluation import Evaluated
from tensorlens.precision.movement import move
from tensorlens.precision.probing import added, high_words

ArgumentKey = int | str  # a position or a keyword


@dataclass(frozen=True, eq=False)
class Operator:
    """What one library calls an operation, and how it passes the operands."""

    name: str  # for a reader
    library: str
    operation: Operation
    operands: str
    # Takes a `Reference`, then the operator's own arguments: those that it lists, and no others.
    signature: Rule | None = None

    @cached_property
    def uses(self) -> dict[ArgumentKey, Use]:
        found: dict[ArgumentKey, Use] = {}
        for position, operand in enumerate(self.operands.split()):
            names, _, use = operand.partition(":")
            found[position] = Use.OPTION if names == "_" else Use[use.upper() or "DATA"]
            found |= dict.fromkeys(names.split("|"), found[position])
        return found

    def has(self, fact: Trait | Use) -> bool:
        return fact in self._facts

    @cached_property
    def _facts(self) -> tuple[Trait | Use, ...]:
        return (*self.operation.traits, *self.uses.values())

    @cached_property
    def kind(self) -> Kind:
        return self.operation.kind

    def key_of(
        self, use: Use, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> ArgumentKey | None:
        """Return where a call has the operand with this use, if it was given."""
        keys = (key for key, each in self.uses.items() if each is use)
        return next((x for x in keys if x in kwargs or x in range(len(args))), None)

    def redo(self, func: Rule, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        """Redo a call whose floats are double words, or raise `NoRule`. Nothing is mutated."""
        require(self.signature, self.name)
        assert self.signature is not None
        operation, rule = self.operation, self.operation.reference
        if any(isinstance(each, Balls) for each in args):  # a signature may look at `hi` itself
            require(operation.in_balls or isinstance(rule, Way), self.name)
            rule = None
        elif _has_complex(args, kwargs):
            require(rule := operation.on_complex, f"{self.name} of complex numbers")
        found = call_rule(self.name, self.signature, (Reference(self, func), *args), kwargs)
        if not isinstance(rule, Evaluated):
            return found
        plain = cache(lambda: attempt(func, *high_words(args), **high_words(kwargs)))
        found = with_edges(found, args, plain)
        return (
            on_side_of_cut(found, DoubleWord.of(args[0], found), plain)
            if rule.is_complex
            else found
        )


def _has_complex(*arguments: object) -> bool:
    return any(is_complex(x.hi if isinstance(x, DoubleWord) else x) for x in leaves(arguments))


@dataclass(frozen=True)
class Reference:
    """An operation's reference, for one call of the library's function `func`."""

    operator: Operator
    func: Rule

    def __call__(self, *args: object, **kwargs: object) -> Any:
        operator = self.operator
        rule = operator.operation.reference
        if rule is Way.ADDED:
            key = operator.key_of(Use.DATA, args, kwargs)
            require(key is not None, operator.name)
            x = DoubleWord.of(args[key] if isinstance(key, int) else kwargs[key or ""])
            return added(partial(self._with, key, high_words(args), high_words(kwargs)), x)
        if rule is not Way.MOVED:
            if any(isinstance(each, Balls) for each in args):
                rule = operator.operation.in_balls
            elif _has_complex(args, kwargs):
                rule = operator.operation.on_complex
            require(rule, operator.name)
            assert callable(rule)
            return call_rule(operator.name, rule, args, kwargs)
        values = [key for key, use in operator.uses.items() if use not in (Use.OPTION, Use.INDEX)]
        return move(self.func, values, args, kwargs)

    def _with(
        self, key: object, args: Sequence[object], kwargs: Mapping[str, object], word: object
    ) -> Any:
        named = {name: word if name == key else x for name, x in kwargs.items()}
        return attempt(self.func, *(word if at == key else x for at, x in enumerate(args)), **named)


def as_is(reference: Reference, /, *args: object, **kwargs: object) -> Any:
    return reference(*args, **kwargs)


def unary(reference: Reference, x: object, /) -> Any:
    return reference(DoubleWord.of(x))


def binary(reference: Reference, a: object, b: object, /) -> Any:
    return reference(*lift(a, b))


def plain_number(x: Any) -> Any:
    """An option, such as the order of a norm, may be a float that the run has worked out."""
    if not isinstance(x, DoubleWord):
        return x
    require(math.prod(x.shape) == 1 and not x.lo.any(), "an option that is not one exact number")
    return x.hi.item()


def takes(parameters: str, then: Rule = as_is, **checks: Callable[[Any], object]) -> Rule:
    """Return the signature that lists these parameters, as in `x dim|axis=-1 ~dtype * keepdims`.

    The first is made a double word, and the others are passed on by keyword, to the reference or to
    `then`. `a|b` has two names, and is passed as `b`. `~a` changes no value, and is dropped. Those
    after `*` have no position. Without a default, None counts as not given. A given value first
    goes through the one of `checks` that has its name, which may change it or refuse it.
    """
    words = [word.partition("=") for word in parameters.replace("~", "").split()]
    order = [names.split("|")[-1] for names, _, _ in words]
    positions = order[: order.index("*")] if "*" in order else order
    keys = {name: names.split("|")[-1] for names, _, _ in words for name in names.split("|")}
    defaults = {keys[names.split("|")[0]]: ast.literal_eval(x) for names, _, x in words if x}
    dropped = {word[1:] for word in parameters.split() if word.startswith("~")}

    def signature(reference: Reference, /, *args: object, **kwargs: object) -> Any:
        call = f"this call of {reference.operator.name}"
        require(len(args) <= len(positions), f"{call}: {len(args)} positional arguments")
        require(kwargs.keys() <= keys.keys(), f"{call}: {', '.join(kwargs.keys() - keys.keys())}=")
        given = dict(defaults)
        for name, value in (*zip(positions, args, strict=False), *kwargs.items()):
            if value is not None or keys[name] in defaults:
                given[keys[name]] = checks[keys[name]](value) if keys[name] in checks else value
        x = DoubleWord.of(given.pop(order[0], None))
        return then(reference, x, **{key: given[key] for key in given.keys() - dropped})

    return signature


def arg_extreme(
    reference: Rule, x: DoubleWord, axis: int | None = None, keepdims: bool = False
) -> Any:
    """Without an axis, the position counts through all the values."""
    if axis is None or x.ndim == 0:
        return reference(x.reshape([-1]), 0).reshape([1] * x.ndim if keepdims else [])
    index = reference(x, axis)
    return index if keepdims else index.squeeze(axis)


class Operators:
    """One library's table.

    Each row gives a signature, or None where the operators have no reference of their own. Its key
    lists them: `sum` for one that has its operation's name, `amax,nanmax=max` for others, and
    `linalg_*=linear_algebra` for all of a family that are not listed.
    """

    def __init__(
        self,
        library: str,
        operations: Mapping[str, Operation],
        rows: Mapping[str, Rule | None],
        operands: Mapping[str, str] | None = None,  # where their order is not the operation's
        spell: Callable[[str], str] = lambda name: name.strip("_"),  # for a reader, and the rows
    ) -> None:
        self._library, self._spell = library, spell
        self._found: dict[tuple[str, str], Operator] = {}
        self.listed: dict[str, Operator] = {}
        for row, signature in rows.items():
            for entry in row.split():
                names, _, target = entry.partition("=")
                operation = operations[target or names]
                for name in names.split(","):
                    assert name not in self.listed, name
                    order = (operands or {}).get(name, operation.operands)
                    self.listed[name] = Operator(name, library, operation, order, signature)
        self._families = [each for name, each in self.listed.items() if {"*", "?"} & set(name)]

    def get(self, name: str, shown_as: str = "") -> Operator:
        """Return the same object each time. One that is not listed is still redone in float64."""
        if (found := self._found.get((name, shown_as))) is None:
            plain = self._spell(name)
            listed = self.listed.get(plain) or next(
                (each for each in self._families if fnmatchcase(plain, each.name)),
                Operator(plain, self._library, UNKNOWN, UNKNOWN.operands),
            )
            found = self._found[name, shown_as] = replace(listed, name=shown_as or plain)
        return found
