"""Whether two arrays hold the same values: the first question, and the cheapest."""

from __future__ import annotations

from dataclasses import dataclass

from tensorlens.adapters import Block, Index, namespace
from tensorlens.analysis.compare.grids import bits, has_bits, parts
from tensorlens.analysis.compare.operands import Operands, Pair, Summary


@dataclass(frozen=True)
class Equality:
    """How many of the equal values have other bits."""

    zero_signs: int = 0
    nan_bits: int = 0


def equality(operands: Operands) -> Equality | None:
    """Return None as soon as two values differ."""
    if _same_bits(operands):
        return Equality()
    zero_signs = nan_bits = 0
    for summary in operands.gather(_summarise(operands, index) for index in operands.indices()):
        if not summary["equal"]:
            return None
        zero_signs += int(summary["zero_signs"]) * operands.repeats
        nan_bits += int(summary["nan_bits"]) * operands.repeats
    return Equality(zero_signs, nan_bits)


def same(x: Block, y: Block) -> Block:
    """Compare real or complex values, with a NaN equal to a NaN."""
    first, *others = (
        (p == q) | ((p != p) & (q != q)) for p, q in zip(parts(x), parts(y), strict=True)
    )
    return first & others[0] if others else first


def matches(pair: Pair) -> Block:
    equal = same(pair.a, pair.b)
    if pair.rests:
        equal = equal & (pair.rests[0] == pair.rests[1])
    return equal if pair.lonely is None else equal & ~pair.lonely


def _same_bits(operands: Operands) -> bool:
    a, b = (side.info for side in operands.sides)
    if a.value_dtype != b.value_dtype or a.masked or b.masked or a.itemsize > 8:
        return False
    # One pass with no temporaries to speak of, so larger blocks cost nothing.
    pieces = map(operands.stored, operands.indices(4))
    summaries = ({"equal": (bits(x) == bits(y)).all()} for x, y in pieces)
    return all(summary["equal"] for summary in operands.gather(summaries))


def _summarise(operands: Operands, index: Index) -> Summary:
    pair = operands.read(index)
    equal = matches(pair).all()
    if operands.on_host and not equal:
        return {"equal": equal}
    xp = namespace(pair.a)
    one_dtype = operands.a.info.value_dtype == operands.b.info.value_dtype
    zero_signs = nan_bits = False
    for x, y in zip(parts(pair.a), parts(pair.b), strict=True):
        flipped = xp.signbit(x) != xp.signbit(y)
        zero_signs = zero_signs | (flipped & (x == 0))
        other_bits = bits(x) != bits(y) if one_dtype and has_bits(x) else flipped
        nan_bits = nan_bits | (other_bits & (x != x))
    return {
        "equal": equal,
        "zero_signs": xp.count_nonzero(zero_signs),
        "nan_bits": xp.count_nonzero(nan_bits),
    }
