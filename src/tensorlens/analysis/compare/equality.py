"""Whether two arrays hold the same values: the first question, and the cheapest."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from tensorlens.analysis.compare import thresholds
from tensorlens.analysis.compare.operands import Aligned, BlockPair
from tensorlens.analysis.compare.passes import (
    BlockSummary,
    Counts,
    added,
    gather,
    on_chunks,
    totals,
)
from tensorlens.analysis.compare.rounding import bits, has_bits, parts
from tensorlens.analysis.compare.sample import lattice
from tensorlens.arrays import Block, Index, namespace
from tensorlens.arrays.chunks import Reduction
from tensorlens.arrays.scanning import scan
from tensorlens.core.work import finish


@dataclass(frozen=True)
class Equality:
    """How many of the equal values have other bits."""

    zero_signs: int = 0
    nan_bits: int = 0


def equality(operands: Aligned) -> tuple[Equality | None, Aligned]:
    """Return None as soon as two values differ, and the operands with what was learnt of them.

    The pass over lazy arrays also collects all that measuring their difference needs beforehand.
    """
    if operands.is_lazy:
        reductions: list[Reduction[Any]] = [
            on_chunks(operands, _other_bits, added),
            on_chunks(operands, attrgetter("integer_bits"), max),
        ]
        counts, known_bits = finish(scan(operands.sides, reductions, [lattice(operands.shape)]))
        operands = replace(operands, known_bits=known_bits)
    else:
        counts = _other_bits(operands)
    return None if counts is None else Equality(**counts), operands


def _other_bits(operands: Aligned) -> Counts:
    # Arrays that differ mostly do so from the start, and a whole block would be wasted on them.
    is_long = operands.on_host and math.prod(operands.scanned) > thresholds.SAMPLE
    if is_long and not _same_start(operands):
        return None
    names = ["zero_signs", "nan_bits"]
    return dict.fromkeys(names, 0) if _same_bits(operands) else totals(_summarise, names, operands)


def _same_start(operands: Aligned) -> bool:
    """Only floats are asked, since the dtype that holds two integers takes a pass to find."""
    return len(operands.formats) < 2 or bool(matches(operands.read(operands.first_few())).all())


def same(x: Block, y: Block) -> Block:
    """Compare real or complex values, with a NaN equal to a NaN."""
    first, *others = (
        (p == q) | ((p != p) & (q != q)) for p, q in zip(parts(x), parts(y), strict=True)
    )
    return first & others[0] if others else first


def matches(pair: BlockPair) -> Block:
    equal = same(pair.a, pair.b)
    if pair.rests:
        equal = equal & (pair.rests[0] == pair.rests[1])
    return equal if pair.lone_mask is None else equal & ~pair.lone_mask


def _same_bits(operands: Aligned) -> bool:
    a, b = (side.info for side in operands.sides)
    if a.value_dtype != b.value_dtype or a.masked or b.masked or a.itemsize > 8:
        return False

    def summarise(index: Index) -> BlockSummary:
        x, y = operands.stored(index)
        return {"holds": (bits(x) == bits(y)).all()}

    return gather(operands, operands.bit_indices(), summarise) is not None


def _summarise(operands: Aligned, index: Index) -> BlockSummary:
    pair = operands.read(index)
    equal = matches(pair).all()
    if operands.on_host and not equal:
        return {"holds": equal}
    xp = namespace(pair.a)
    one_dtype = operands.a.info.value_dtype == operands.b.info.value_dtype
    zero_signs = nan_bits = False
    for x, y in zip(parts(pair.a), parts(pair.b), strict=True):
        flipped = xp.signbit(x) != xp.signbit(y)
        zero_signs = zero_signs | (flipped & (x == 0))
        other_bits = bits(x) != bits(y) if one_dtype and has_bits(x) else flipped
        nan_bits = nan_bits | (other_bits & (x != x))
    return {
        "holds": equal,
        "zero_signs": xp.count_nonzero(zero_signs),
        "nan_bits": xp.count_nonzero(nan_bits),
    }
