"""Random operands, on which the order of a sum shows in its result."""

from __future__ import annotations

import numpy as np

from tensorlens.analysis.summation.orders import NoOrder, Outcome
from tensorlens.analysis.summation.replay import agree
from tensorlens.analysis.summation.terms import Columns, Example, Terms

_ELEMENTS, _FEWEST_DRAWS, _MOST_DRAWS = 1 << 21, 2, 48
_REPEATS = 4
_EXPONENTS = -10, 4  # too wide a spread for float32 to add float16 terms exactly


def random_example(terms: Terms) -> Example:
    """Return several draws as one, with the positions of each after those of the last."""
    random, size = np.random.default_rng(0), sum(x.view.size for x in terms.slots)
    count = np.clip(_ELEMENTS // (size + terms.positions), _FEWEST_DRAWS, _MOST_DRAWS)
    draws = []
    for number in range(count):
        _draw(terms, random, cancels=number % 2 == 0)
        draws.append(terms.example(terms.bench()))
        if number < _FEWEST_DRAWS:
            require_steady(terms, draws[-1].result)
    factors = [_joined(list(each)) for each in zip(*(x.factors for x in draws), strict=True)]
    bias = _joined([x.bias for x in draws if x.bias]) if terms.bias else None
    return Example(factors, bias, np.concatenate([x.result for x in draws]))


def require_steady(terms: Terms, result: np.ndarray) -> None:
    for _ in range(_REPEATS):
        if changed := int((~agree(terms.bench(), result)).sum()):
            where = f"{changed:,} of {len(result):,} positions"
            raise NoOrder(f"the same operands gave other bits at {where}", Outcome.VARIES)


def _draw(terms: Terms, random: np.random.Generator, cancels: bool) -> None:
    """Where terms cancel in pairs, the result is all rounding error, and shows even in 16 bits."""
    half = terms.length // 2 * (cancels and terms.length > 2)
    originals, copies = random.permutation(terms.length)[: 2 * half].reshape(2, half)
    for each in terms.slots:
        length = 1 if each is terms.bias else terms.length
        shape, is_first = (length, each.view.size // length), each is terms.factors[0]
        table = random.standard_normal(shape)
        if is_first and cancels:
            table = np.ldexp(table, random.integers(*_EXPONENTS, shape, np.int8))
        if each is not terms.bias:
            table[copies] = -table[originals] if is_first else table[originals]
        each.write(table)


def _joined(parts: list[Columns]) -> Columns:
    width = parts[0].table.shape[1]
    columns = [x.of_position + number * width for number, x in enumerate(parts)]
    return Columns(np.concatenate([x.table for x in parts], 1), np.concatenate(columns))
