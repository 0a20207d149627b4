"""An array's values as a stream of flat blocks, for work that does not care where they are."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar, cast

import numpy as np

from tensorlens.arrays import Array, Block, Description, Index, block_indices, namespace
from tensorlens.arrays.chunks import Reduction
from tensorlens.arrays.lazy import reduced
from tensorlens.arrays.sparse import SparseArray
from tensorlens.core.dtypes import basic_namespace, computable
from tensorlens.core.formats import Real
from tensorlens.core.work import Work, finish

T = TypeVar("T")

# Up to this many values, whole-array work takes some tens of milliseconds and is done unasked.
AUTOMATIC_LIMIT = 1 << 22


@dataclass(frozen=True)
class WeightedBlock:
    numbers: Block  # flat, never empty, on the array's device
    weight: int  # how many times each value occurs in the array
    done: float  # the fraction of the array that has been read


_Summarise = Callable[[Array, WeightedBlock], T]


def distinct_shape(info: Description) -> tuple[int, ...]:
    """Return the shape without the repeats of a broadcast, which need not be read twice."""
    if info.strides is None or info.masked or all(info.strides):
        return info.shape
    pairs = zip(info.shape, info.strides, strict=True)
    return tuple(length if stride else min(length, 1) for length, stride in pairs)


def workload(info: Description) -> int:
    """Return how many values whole-array work has to read."""
    return info.stored if info.sparse else math.prod(distinct_shape(info))


def is_cheap(info: Description) -> bool:
    """Whether whole-array work may start unasked. One chunk of a lazy array can take any time."""
    return not info.lazy and workload(info) <= AUTOMATIC_LIMIT


def has_numbers(info: Description) -> bool:
    return info.kind != "other" and info.size > 0 and not info.unreadable


def distinct_indices(array: Array) -> Iterator[Index]:
    # One array's work has half the temporaries of a comparison, for which blocks are sized.
    return block_indices(distinct_shape(array.info), 2 * array.block_size, array.info.strides)


def fold(array: Array, summarise: _Summarise[T], merge: Callable[[T, T], T], nothing: T) -> Work[T]:
    """Merge the summaries of all blocks. Those of a lazy array are made where its chunks are."""
    if array.info.lazy and array.info.size:
        of_chunks = Reduction(lambda _, x: finish(fold(x, summarise, merge, nothing)), merge)
        return (yield from reduced(array, of_chunks))
    total = nothing
    for block in () if array.info.lazy else weighted_blocks(array):
        with np.errstate(all="ignore"):
            total = merge(total, summarise(array, block))
        yield block.done
    return total


def weighted_blocks(array: Array) -> Iterator[WeightedBlock]:
    """Yield every value that is not masked, of an array that is not lazy. Booleans are 0 and 1."""
    if isinstance(array, SparseArray):
        yield from _sparse_blocks(array)
        return
    total, done = workload(array.info), 0
    for index in distinct_indices(array):
        block = array.numbers(index)
        done += math.prod(block.shape)
        if (mask := array.mask(index)) is not None:
            block = block[~mask]
        flat = block.ravel("K") if isinstance(block, np.ndarray) else block.reshape(-1)
        if flat.shape[0]:
            yield WeightedBlock(ordered(flat), array.info.size // total, done / total)


def _sparse_blocks(array: SparseArray) -> Iterator[WeightedBlock]:
    values = ordered(computable(array.summed.values))
    for start in range(0, len(values), array.block_size):
        yield WeightedBlock(values[start : start + array.block_size], 1, start / len(values))
    if implicit := array.info.size - len(values):
        yield WeightedBlock(np.zeros(1, values.dtype), implicit, 1.0)


def ordered(block: Block) -> Block:
    """Return booleans as small integers, which every library can sort, add and subtract."""
    xp = namespace(block)
    return xp.astype(block, xp.uint8) if block.dtype == xp.bool else block


def splittable(array: Array, block: WeightedBlock) -> Block:
    """Return floats where `frexp` takes them apart: MPS, which has no float64, lacks that too."""
    return block.numbers if array.has_float64 else array.to_host(block.numbers)


def parts_of(array: Array, x: Block) -> list[Block]:
    """Return real numbers themselves, or the two parts of complex ones."""
    xp = namespace(x)
    return [xp.real(x), xp.imag(x)] if array.info.kind == "complex" else [x]


def magnitudes_of(array: Array, x: Block) -> Block:
    """Return |x| of floats. That of a finite complex value is finite: clipped, if it must be."""
    if array.info.kind != "complex":
        return namespace(x).abs(x)
    x = array.widened(x)
    xp = namespace(x)
    with np.errstate(all="ignore"):
        size = xp.abs(x)
    largest = xp.full_like(size, xp.finfo(size.dtype).max)
    return xp.where(xp.isnan(x), xp.nan, xp.where(xp.isfinite(x) & xp.isinf(size), largest, size))


def count(flags: Block) -> int:
    return int(basic_namespace(flags).count_nonzero(flags))


def like(x: Block, value: Real) -> Real:
    """Return a constant to combine with x. numpy 1 would join uint64 and `int` in float64."""
    return x.dtype.type(value) if isinstance(x, np.ndarray) else value


def scalar(array: Array, value: Block) -> Real:
    """Fetch a reduction's result as a Python number, or as a longdouble, which none can hold."""
    return cast("Real", array.to_host(value).item())
