"""What an array is to us, whatever its library, and the protocol that a backend implements."""

from tensorlens.arrays.base import UNKNOWN, Array, Badge, Description, Entries
from tensorlens.arrays.blocks import Index, block_indices, whole
from tensorlens.arrays.containers import is_container, named_leaves
from tensorlens.arrays.conversion import adapt, is_array_like
from tensorlens.arrays.memory import HOST, Region
from tensorlens.arrays.registry import find, type_name
from tensorlens.core.dtypes import Block, namespace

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
    "named_leaves",
    "namespace",
    "type_name",
    "whole",
]
