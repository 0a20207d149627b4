"""Whether two arrays hold the same values in any order, with no sorted copy of either."""

from __future__ import annotations

import math
import operator
from functools import partial

import numpy as np

from tensorlens.analysis.compare.operands import Aligned, BlockPair
from tensorlens.analysis.compare.passes import BlockSummary, gather
from tensorlens.analysis.compare.rounding import bits, has_bits, parts
from tensorlens.arrays import Array, Block, Index, adapt, namespace
from tensorlens.arrays.blocks import extent
from tensorlens.arrays.chunks import Reduction
from tensorlens.arrays.scanning import reduced
from tensorlens.core.work import finish, progress

# Odd multipliers that spread every bit of a value over all 64 (from SplitMix64), as int64.
_MIXERS = (0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64)


def same_values(operands: Aligned) -> bool:
    """Compare sums of 64-bit hashes, which no order changes."""
    a, b = (_total(operands, side) % 2**64 for side in operands.sides)
    return a == b


def _total(operands: Aligned, side: Array) -> int:
    if side.lazy:
        of_chunk = partial(_of_chunk, operands.working, operands.integer_bits)
        return int(finish(reduced(side, Reduction(of_chunk, operator.add))))

    def summarise(index: Index) -> BlockSummary:
        progress().advance(math.prod(extent(index)))
        return {"hash": _hashes(operands.alone(side, index)).sum()}

    summaries = gather(operands, side.indices(operands.block_size), summarise)
    return sum(int(summary["hash"]) for summary in summaries or ())


def _of_chunk(working: np.dtype, integer_bits: int, box: Index, chunk: Array) -> int:
    # The other side's only part here is to decide the working dtype.
    shape, other = chunk.info.shape, adapt(np.zeros((), working))
    return _total(Aligned(chunk, other, shape, shape, known_bits=integer_bits, held=box), chunk)


def _hashes(pair: BlockPair) -> Block:
    xp = namespace(pair.a)
    total: Block = 0
    for part in (*parts(pair.a), *(pair.rests or ())[:1]):
        for word in _words(part):
            # Adding zero makes the two zeros one, and all NaNs are made one.
            word = xp.where(xp.isnan(word), xp.full_like(word, math.nan), word + 0.0)
            total = total + xp.astype(bits(word), xp.int64)
            for mixer in _MIXERS:
                total = (total ^ ((total >> 31) & 2**33 - 1)) * mixer
            total = total ^ ((total >> 31) & 2**33 - 1)
    return total


def _words(x: Block) -> list[Block]:
    """Split a longdouble into float64 numbers that determine it."""
    if has_bits(x):
        return [x]
    fraction, exponent = np.frexp(x)
    high = fraction.astype(np.float64)
    return [high, (fraction - high).astype(np.float64), exponent.astype(np.float64)]
