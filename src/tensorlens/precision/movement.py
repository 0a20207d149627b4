"""Operations that only move data: run the library's own function on `hi`, then on `lo`."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np

from tensorlens.core.dtypes import Block
from tensorlens.core.faults import attempt
from tensorlens.core.trees import leaves, map_leaves
from tensorlens.precision.balls import Balls, as_balls, joined
from tensorlens.precision.double import DoubleWord
from tensorlens.precision.errors import Rule, require


def holds_doubles(*trees: object) -> bool:
    return any(isinstance(leaf, DoubleWord) for leaf in leaves(trees))


def move(
    func: Rule, slots: Container[int | str], args: Sequence[object], kwargs: Mapping[str, object]
) -> Any:
    """`slots` has the positions and keywords that hold values. A constant there has no `lo`."""

    def run(word_of: Callable[[object], Block]) -> Block:
        def pick(leaf: object) -> Block:
            value = word_of(leaf)
            return value.item() if isinstance(leaf, int | float | complex) else value

        def argument(slot: int | str, value: object) -> object:
            if slot in slots:
                return map_leaves(pick, value)
            require(not holds_doubles(value), f"floats in argument {slot!r}")
            return value

        named = {key: argument(key, value) for key, value in kwargs.items()}
        return attempt(func, *(argument(i, value) for i, value in enumerate(args)), **named)

    values = leaves([x for slot, x in (*enumerate(args), *kwargs.items()) if slot in slots])
    if any(isinstance(each, Balls) for each in values):
        formula, indices = joined([as_balls(each) for each in values])
        pairs = zip(values, indices, strict=True)
        numbers = {id(x): DoubleWord.of(x).xp.asarray(index) for x, index in pairs}
        return map_leaves(lambda index: Balls(formula, index), run(lambda x: numbers[id(x)]))
    return _joined(run(lambda x: DoubleWord.of(x).hi), run(lambda x: DoubleWord.of(x).lo))


def _joined(hi: Block, lo: Block) -> object:
    if isinstance(hi, list | tuple):
        parts = [_joined(*pair) for pair in zip(hi, lo, strict=True)]
        return parts if isinstance(hi, list) else tuple(parts)
    name = str(getattr(hi, "dtype", None) or np.asarray(hi).dtype)
    require(name.endswith(("float64", "complex128")), f"a result of type {name}")
    return DoubleWord.of(DoubleWord(hi, lo))
