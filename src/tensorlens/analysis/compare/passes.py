"""One pass over two arrays: in threads on the host, queued on a device, or as tasks on chunks."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import TypeVar, cast

import numpy as np

from tensorlens.analysis.compare.operands import Aligned, BlockPair
from tensorlens.arrays import Array, Block, Index, namespace, whole
from tensorlens.arrays.chunks import Reduction
from tensorlens.arrays.lazy import scan
from tensorlens.core.processes import IS_SHARING
from tensorlens.core.threads import usable_cores
from tensorlens.core.work import finish

T = TypeVar("T")

# What is kept of one block: a few small arrays, on the block's device until they are fetched.
BlockSummary = dict[str, Block]
PairTest = Callable[[BlockPair], Block]
Counts = dict[str, int] | None
_Summarise = Callable[[T], BlockSummary]
_Absorb = Callable[[BlockSummary], bool]

# Blocks that an accelerator is given before the host waits for their summaries.
QUEUED_BLOCKS = 64

# Each holds up to 26 MB of a block's temporaries, and a comparison keeps within 64 MB.
MOST_THREADS = 2


def sweep(operands: Aligned, items: Iterable[T], summarise: _Summarise[T], absorb: _Absorb) -> bool:
    """Give `absorb` each block's summary, on the host and in any order, until it returns False."""
    items = iter(items)
    if not operands.on_host:
        return all(map(absorb, _queued(map(summarise, items), operands.a)))
    threads = operands.most_threads
    if threads > 1 and (threads := min(threads, thread_count())) > 1:
        return _in_threads(items, summarise, absorb, threads)
    return all(map(absorb, map(summarise, items)))


def thread_count() -> int:
    return 1 if IS_SHARING.get() else usable_cores(MOST_THREADS)


def _in_threads(items: Iterator[T], summarise: _Summarise[T], absorb: _Absorb, count: int) -> bool:
    """Return whether `absorb` accepted every summary. It gets them one at a time, in any order."""
    lock, stopped = threading.Lock(), threading.Event()

    def work() -> None:
        try:
            while not stopped.is_set():
                with lock:
                    item = next(items, None)
                if item is None:
                    return
                with np.errstate(all="ignore"):  # before numpy 2, each thread has its own
                    summary = summarise(item)
                    with lock:
                        if not absorb(summary):
                            stopped.set()
        except BaseException:
            stopped.set()
            raise

    with ThreadPoolExecutor(count - 1) as pool:
        helpers = [pool.submit(copy_context().run, work) for _ in range(count - 1)]
        work()
        for helper in helpers:
            helper.result()
    return not stopped.is_set()


def gather(
    operands: Aligned, items: Iterable[T], summarise: Callable[[T], BlockSummary]
) -> list[BlockSummary] | None:
    """Return the summaries in any order, or None as soon as one's "holds" is false."""
    summaries: list[BlockSummary] = []

    def absorb(summary: BlockSummary) -> bool:
        summaries.append(summary)
        return bool(summary.get("holds", True))

    return summaries if sweep(operands, items, summarise, absorb) else None


def by_chunks(operands: Aligned, work: Callable[[Aligned], T], merge: Callable[[T, T], T]) -> T:
    """Do work on the whole of arrays in memory, or on each chunk of lazy ones, where it lies."""
    if not operands.is_lazy:
        return work(operands)
    return cast(T, finish(scan(operands.sides, [on_chunks(operands.settled(), work, merge)]))[0])


def on_chunks(
    operands: Aligned, work: Callable[[Aligned], T], merge: Callable[[T, T], T]
) -> Reduction[T]:
    shape, wanted = operands.shape, operands.box or whole(operands.shape)
    aligned = partial(Aligned, wide=operands.wide, known_bits=operands.known_bits)

    def on_chunk(held: Index, a: Array, b: Array) -> T:
        cuts = zip(wanted, held, strict=True)
        box = tuple(slice(max(p.start, q.start), min(p.stop, q.stop)) for p, q in cuts)
        return work(aligned(a, b, shape, shape, box=box, held=held))

    return Reduction(on_chunk, merge, wanted)


def count_where(operands: Aligned, required: PairTest | None = None, **counted: PairTest) -> Counts:
    """Count the elements that pass each test; None as soon as one fails the required test."""

    def summarise(part: Aligned, index: Index) -> BlockSummary:
        pair = part.read(index)
        count = namespace(pair.a).count_nonzero
        counts = {name: count(test(pair)) for name, test in counted.items()}
        return counts | {"holds": required is None or required(pair).all()}

    return by_chunks(operands, partial(totals, summarise, list(counted)), added)


def everywhere(operands: Aligned, test: PairTest) -> bool:
    return count_where(operands, test) is not None


def totals(
    summarise: Callable[[Aligned, Index], BlockSummary], names: list[str], operands: Aligned
) -> Counts:
    """Add up the blocks' counts, over arrays in memory."""
    summaries = gather(operands, operands.indices(), partial(summarise, operands))
    if summaries is None:
        return None
    return {name: operands.repeats * sum(int(each[name]) for each in summaries) for name in names}


def added(a: Counts, b: Counts) -> Counts:
    return None if a is None or b is None else {name: a[name] + b[name] for name in a}


def _queued(summaries: Iterator[BlockSummary], owner: Array) -> Iterator[BlockSummary]:
    """The first block comes alone, so that a caller who stops at a mismatch has wasted little."""
    count = 1
    while batch := list(itertools.islice(summaries, count)):
        yield from _fetched(batch, owner)
        count = QUEUED_BLOCKS


def _fetched(batch: list[BlockSummary], owner: Array) -> list[BlockSummary]:
    """Copy summaries to the host, in one transfer for each dtype."""
    groups: dict[object, list[tuple[BlockSummary, str]]] = {}
    for summary in batch:
        for name, value in summary.items():
            if hasattr(value, "dtype"):
                groups.setdefault(value.dtype, []).append((summary, name))
    for group in groups.values():
        values = [summary[name] for summary, name in group]
        xp = namespace(values[0])
        joined = owner.to_host(xp.concat([xp.reshape(value, (-1,)) for value in values]))
        ends = np.cumsum([math.prod(value.shape) for value in values])
        for (summary, name), piece in zip(group, np.split(joined, ends[:-1]), strict=True):
            summary[name] = piece.reshape(tuple(summary[name].shape))[()]
    return batch
