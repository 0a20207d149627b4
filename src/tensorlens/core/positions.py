"""Where one element lies in an array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

Position = tuple[int, ...]
N = TypeVar("N", int, np.ndarray)


def unravel(flat: N, shape: Sequence[int]) -> tuple[N, ...]:
    """Like `np.unravel_index`, which refuses a shape of more than 2**63 elements."""
    position = []
    for length in reversed(shape):
        flat, i = divmod(flat, length)
        position.append(i)
    return tuple(reversed(position))
