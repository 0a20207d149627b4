"""The distance between two blocks in ulps of a format, as keys that sort exactly."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from tensorlens.analysis.compare.rounding import at_least, binade, bits, has_bits, own_format
from tensorlens.arrays import Block, namespace
from tensorlens.core.formats import FloatFormat, Real

# The histogram's upper edges, each included in its bar. One more bar holds all beyond the last.
EDGES = (0.5, 1, 2, 4, 8, 16, 64, 256, 2**12, 2**16, 2**20)
# Under one part in this many of a block, picking elements out costs less than another sweep.
RARE = 16
_GLANCE = 4096


@dataclass(frozen=True)
class Ulps:
    keys: Block
    key_of: Callable[[float], float] = float  # the key that a number of ulps would have
    are_close: bool = False  # all lie within a factor of two, so subtracting is exact (Sterbenz)
    farthest_at: Block | None = None  # the first largest key, if it has been looked for


def close_ulps(x: Block, y: Block, fmt: FloatFormat) -> Ulps | None:
    """Count ulps between finite blocks on the host, if subtracting their bits does it for all.

    That takes one range of exponents, and values within a factor of two.
    """
    own = own_format(x)
    if not has_bits(x) or fmt.min_exponent > own.min_exponent:
        return None
    # Sides that are far apart anywhere mostly are so from the start.
    for count in (_GLANCE, len(x)) if len(x) > 8 * _GLANCE else (len(x),):
        keys = _bits_apart(x[:count], y[:count])
        if int(keys[at := keys.argmax()]) >= 1 << own.precision - 1:
            return None
    return Ulps(keys, _key_of(x, fmt), True, at)


def _bits_apart(x: Block, y: Block) -> Block:
    keys = bits(x) - bits(y)
    return np.abs(keys, out=keys).view(f"u{x.itemsize}")


def _key_of(x: Block, fmt: FloatFormat) -> Callable[[float], float]:
    return _keys(own_format(x).precision - fmt.precision, x.itemsize)


@cache
def _keys(spare_bits: int, itemsize: int) -> Callable[[float], float]:
    """Each block asks for the same few."""
    return cache(lambda n: min(int(n * 2**spare_bits), 2 ** (8 * itemsize) - 1))


def ulps_between(x: Block, y: Block, size: Block, fmt: FloatFormat) -> Ulps:
    """Count ulps between finite real blocks, whose larger magnitudes are `size`."""
    if not has_bits(x):
        return Ulps(abs(signed_ulps(x, y, fmt)))
    if isinstance(x, np.ndarray):
        keys, are_close = _on_host(x, y, size, fmt)
        return Ulps(keys, _key_of(x, fmt), are_close)
    width = 8 * x.dtype.itemsize
    scale = 2 ** (own_format(x).precision - fmt.precision)
    # A device may lack unsigned integers. Flipping the top bit gives signed ones their order.
    top = 1 << width - 1
    return Ulps(_distances(x, y, size, fmt) ^ -top, lambda n: min(int(n * scale) - top, top - 1))


def _on_host(x: Block, y: Block, size: Block, fmt: FloatFormat) -> tuple[Block, bool]:
    """Within a factor of two and above the subnormal range, the bits need only be subtracted."""
    own, unsigned = own_format(x), f"u{x.itemsize}"
    keys = _bits_apart(x, y)
    per_binade = 1 << own.precision - 1
    are_close = int(keys.max()) < per_binade
    others = None if are_close else keys >= per_binade
    if fmt.min_exponent > own.min_exponent and size.min() < 2 * fmt.smallest_normal:
        tiny = (size < 2 * fmt.smallest_normal) & (x != y)
        others = tiny if others is None else others | tiny
    if others is not None:
        at = np.flatnonzero(others) if RARE * np.count_nonzero(others) < len(x) else slice(None)
        keys[at] = _distances(x[at], y[at], size[at], fmt).view(unsigned)
    return keys, are_close


def _distances(x: Block, y: Block, size: Block, fmt: FloatFormat) -> Block:
    """The bits of a magnitude count its ulps from zero. A distance across zero needs one bit more
    than a signed integer has, so it wraps."""
    xp = namespace(x)
    across = (bits(x) ^ bits(y)) >> 8 * x.dtype.itemsize - 1
    near = _ordinals(xp.minimum(xp.abs(x), xp.abs(y)), fmt) ^ across
    near -= across
    return _ordinals(size, fmt) - near


def count_beyond(keys: Block, edges: list[float], farthest: Real) -> list[int]:
    """Count the keys above each edge, on the host."""
    edges = [edge for edge in edges if edge < farthest]
    counts = [0] * len(EDGES)
    if keys.dtype.kind == "u" and farthest < 256 and edges[1:]:
        keys = keys.astype(np.uint8)
    for i, edge in enumerate(edges):
        above = keys if not edge and keys.itemsize == 1 else keys > keys.dtype.type(edge)
        counts[i] = int(np.count_nonzero(above))
        if RARE * counts[i] < len(keys) and edges[i + 2 :]:
            keys = keys[np.flatnonzero(above)]
    return counts


def _ordinals(size: Block, fmt: FloatFormat) -> Block:
    """Count the working dtype's ulps from zero, as if its normal range ended with fmt's."""
    own = own_format(size)
    if fmt.min_exponent <= own.min_exponent:
        return bits(size)
    least = fmt.smallest_normal
    # Adding the smallest normal number puts a subnormal one into a binade with the same spacing.
    ordinals = bits(size.clip(0, least) + least)
    bits_of_least = fmt.min_exponent - own.min_exponent + 1 << own.precision - 1
    ordinals -= 2 * bits_of_least
    ordinals += bits(size.clip(least, math.inf))
    return ordinals


def signed_ulps(x: Block, y: Block, fmt: FloatFormat) -> Block:
    """Return the ulps from y up to x in floating point: slower, and needs no view of the bits."""
    xp = namespace(x)
    whole, part = [], []
    for values in (x, y):
        power = binade(fmt, values)
        whole.append(xp.sign(values) * at_least(xp.round(xp.log2(power)) - fmt.min_exponent, 0))
        part.append(values / power)
    return ((whole[0] - whole[1]) + (part[0] - part[1])) / (2 * fmt.unit)
