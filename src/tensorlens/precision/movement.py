"""Operations that only move data: run the library's own function on `hi`, then on `lo`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from tensorlens.core.trees import leaves, map_leaves
from tensorlens.precision.double import DoubleWord
from tensorlens.precision.errors import require

# The positions and keywords of the arguments that hold values, as opposed to shapes or indices.
Slots: TypeAlias = tuple[int | str, ...]


def holds_doubles(*trees: Any) -> bool:
    return any(isinstance(leaf, DoubleWord) for leaf in leaves(trees))


def move(
    func: Callable[..., Any], slots: Slots, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Fill values count as data: their `lo` is zero, not a second copy of the value."""

    def run(word: str) -> Any:
        def pick(leaf: Any) -> Any:
            value = getattr(DoubleWord.of(leaf), word)
            return float(value) if isinstance(leaf, int | float) else value

        def argument(slot: int | str, value: Any) -> Any:
            if slot in slots:
                return map_leaves(pick, value)
            require(not holds_doubles(value), f"floats in argument {slot!r}")
            return value

        named = {key: argument(key, value) for key, value in kwargs.items()}
        return func(*(argument(i, value) for i, value in enumerate(args)), **named)

    return _joined(run("hi"), run("lo"))


def _joined(hi: Any, lo: Any) -> Any:
    if isinstance(hi, list | tuple):
        parts = [_joined(*pair) for pair in zip(hi, lo, strict=True)]
        return parts if isinstance(hi, list) else tuple(parts)
    name = str(getattr(hi, "dtype", "float64" if isinstance(hi, float) else type(hi).__name__))
    require(name.endswith("float64"), f"a result of type {name}")
    return DoubleWord.of(DoubleWord(hi, lo))
