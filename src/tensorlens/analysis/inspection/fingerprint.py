"""Whether an array has changed. Version counters miss writes made through another library."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

from tensorlens.analysis.inspection.values import (
    AUTOMATIC_LIMIT,
    distinct_indices,
    has_numbers,
    workload,
)
from tensorlens.arrays import Array, Index, find
from tensorlens.arrays.blocks import block_shape
from tensorlens.arrays.containers import plain_members
from tensorlens.arrays.sparse import SparseArray
from tensorlens.core.trees import Items, walk

SAMPLE = 1024  # leading values that stand in for an array too large to read
OVERHEAD = 2000  # what one more array costs whole-array work, counted in values
_PLAIN = (bool, int, float, complex, str, bytes, type(None))


@dataclass(frozen=True)
class Fingerprint:
    digest: int
    complete: bool  # every value went into it, so an equal digest means that nothing changed


def fingerprint(array: Array, limit: int = AUTOMATIC_LIMIT) -> Fingerprint:
    info = array.info
    # A conversion makes a new buffer each time.
    address = None if array.converted else info.data_ptr
    layout = (info.shape, info.dtype, info.device, info.strides, address, info.stored, info.badges)
    digest = zlib.crc32(ascii((layout, info.unreadable, info.writable)).encode())
    if info.unreadable or not info.size:
        return Fingerprint(digest, True)
    if info.lazy:
        return Fingerprint(digest, False)
    complete = workload(info) <= limit
    if isinstance(array, SparseArray):
        if complete:
            entries = array.entries()
            digest = zlib.crc32(entries.coords.tobytes() + entries.values.tobytes(), digest)
        return Fingerprint(digest, complete)
    sample: Index = tuple(slice(0, n) for n in block_shape(info.shape, SAMPLE, info.strides))
    for index in distinct_indices(array) if complete else [sample]:
        digest = zlib.crc32(str(array.checksum(index)).encode(), digest)
        if (mask := array.mask(index)) is not None:
            digest = zlib.crc32(mask.tobytes(), digest)
    return Fingerprint(digest, complete and info.dtype != "object")  # an object can change within


def workload_of_all(arrays: Iterable[Array]) -> int:
    return sum(workload(array.info) + OVERHEAD for array in arrays)


def fingerprints(arrays: Mapping[str, Array]) -> Fingerprint:
    """Many arrays are read whole only if that takes no longer than one large array would."""
    limit = AUTOMATIC_LIMIT if workload_of_all(arrays.values()) <= AUTOMATIC_LIMIT else 0
    prints = {path: fingerprint(array, limit) for path, array in arrays.items()}
    complete = all(one.complete or not has_numbers(arrays[p].info) for p, one in prints.items())
    return Fingerprint(zlib.crc32(ascii(prints).encode()), complete)


def fingerprint_within(x: object, reach: int) -> Fingerprint:
    """Take in the first `reach` things in any object, running none of its code."""

    def members(item: object) -> Items | None:
        return enumerate(item) if type(item) is list else plain_members(item)

    nodes = walk([("", x)], members)
    leaves = {node.expression: node.value for node in islice(nodes, reach) if node.is_leaf}
    arrays = {path: array for path, leaf in leaves.items() if (array := find(leaf))}
    plain = {path: leaf for path, leaf in leaves.items() if type(leaf) in _PLAIN}
    found = fingerprints(arrays)
    is_all = len(arrays) + len(plain) == len(leaves) and next(nodes, None) is None
    written = ascii([(p, hex(x) if type(x) is int else x) for p, x in plain.items()])
    return Fingerprint(zlib.crc32(written.encode(), found.digest), found.complete and is_all)
