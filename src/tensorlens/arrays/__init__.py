"""One file per array library: describe an array, read a window, give its namespace."""

from tensorlens.arrays.base import (
    HOST,
    UNKNOWN,
    Array,
    Badge,
    Block,
    Description,
    Entries,
    Region,
    namespace,
)
from tensorlens.arrays.blocks import Index, block_indices, whole
from tensorlens.arrays.containers import is_container, leaves
from tensorlens.arrays.conversion import adapt, is_array_like
from tensorlens.arrays.registry import find, type_name

__all__ = [
    "HOST",
    "UNKNOWN",
    "Array",
    "Badge",
    "Block",
    "Description",
    "Entries",
    "Index",
    "Region",
    "adapt",
    "block_indices",
    "find",
    "is_array_like",
    "is_container",
    "leaves",
    "namespace",
    "type_name",
    "whole",
]
