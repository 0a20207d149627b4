"""Whether an array has changed. Version counters miss writes made through another library."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

from tensorlens.analysis.inspection.values import AUTOMATIC_LIMIT, distinct_indices, workload
from tensorlens.arrays import Array, Index
from tensorlens.arrays.blocks import block_shape
from tensorlens.arrays.sparse import SparseArray

SAMPLE = 1024  # leading values that stand in for an array too large to read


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
