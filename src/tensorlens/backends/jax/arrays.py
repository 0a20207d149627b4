"""JAX's arrays: on one device or sharded, deleted, traced, or keys for random numbers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from tensorlens.arrays.base import UNKNOWN, Array, Badge, Block, Description, Unreadable
from tensorlens.arrays.blocks import Index
from tensorlens.arrays.host import piece_of
from tensorlens.arrays.memory import HOST, Location, Region
from tensorlens.backends.jax import private
from tensorlens.core.dtypes import host_dtype
from tensorlens.core.formats import bit_width

_DELETED = "This array has no values: it was deleted, or donated to a jit-compiled function."
_REMOTE = "Some of this array's shards belong to other processes, so it cannot be read here."
_TRACED = (
    "This is a tracer, which stands for an array while JAX traces a function, and has no values. "
    "Look at what the function returns, or use jax.debug.callback(f, x)."
)
_WEAK = Badge("weakly typed", "Like a Python number, it takes the dtype of the array it meets.")


class JaxArray(Array):
    def describe(self) -> Description:
        x = self.raw
        facts = {"device": device_of(x), "writable": False, "badges": tuple(self._badges())}
        info = Description.of("jax", tuple(x.shape), x.dtype, **facts)
        if problem := why_no_values(x):
            return replace(info, unreadable=problem)
        shards = x.addressable_shards if x.sharding.num_devices > 1 else None
        if not info.size or _is_packed(x.dtype):
            return info
        if shards:
            return replace(
                info, regions=tuple(_region(s.data, f"shard on {s.device}") for s in shards)
            )
        whole = _region(x)
        return replace(
            info, strides=whole.strides, data_ptr=whole.address, offset=0, regions=(whole,)
        )

    def _badges(self) -> Iterator[Badge]:
        x = self.raw
        if x.weak_type:
            yield _WEAK
        if (count := x.sharding.num_devices) > 1 and x.is_fully_replicated:
            yield Badge("replicated", f"Each of {count} devices holds all of it.")
        elif count > 1:
            part = x.sharding.shard_shape(x.shape)
            yield Badge("sharded", f"Each of {count} devices holds a part of shape {part}.")

    def wait(self) -> None:
        if not self.raw.is_deleted():
            self.raw.block_until_ready()

    def _slice(self, index: Index) -> np.ndarray:
        if problem := why_no_values(self.raw):  # it may have been donated since it was described
            raise Unreadable(problem)
        return piece_of(np.asarray(self.raw) if _is_in_host_memory(self.raw) else self._copy, index)

    @cached_property
    def _copy(self) -> np.ndarray:
        """JAX would keep a copy of the whole for as long as the array lives."""
        values = np.empty(self.raw.shape, self.raw.dtype)
        for shard in self.raw.addressable_shards:
            values[shard.index] = np.asarray(shard.data)
        return values

    def constructor(self, literal: str, dtype: str) -> str:
        return f'jnp.array({literal}, dtype="{dtype}")'

    def bytes_constructor(self, hexadecimal: str, dtype: str) -> str:
        return f"jnp.asarray({super().bytes_constructor(hexadecimal, dtype)})"


class KeyArray(Array):
    """Keys are shown as the words that they are made of, along one more axis."""

    def describe(self) -> Description:
        words, dtype = JaxArray(private.key_bits(self.raw)).describe(), str(self.raw.dtype)
        why = f"Keys of shape {self.raw.shape}, shown as jax.random.key_data gives them."
        return replace(words, dtype=dtype, badges=(Badge("PRNG key", why), *words.badges))

    def _slice(self, index: Index) -> Block:
        return JaxArray(private.key_bits(self.raw)).block(index)


class TracedArray(Array):
    def describe(self) -> Description:
        aval = self.raw.aval
        shape = tuple(n if isinstance(n, int) else UNKNOWN for n in getattr(aval, "shape", ()))
        dtype = getattr(aval, "dtype", None)
        dtype = dtype if isinstance(dtype, np.dtype) else np.dtype("uint32")
        info = Description.of("jax", shape, dtype, device="traced", writable=False)
        return replace(info, dtype=str(getattr(aval, "dtype", "")), unreadable=_TRACED)

    def _slice(self, index: Index) -> Block:
        raise Unreadable(_TRACED)


def why_no_values(x: jax.Array) -> str | None:
    return _DELETED if x.is_deleted() else None if x.is_fully_addressable else _REMOTE


def device_of(x: jax.Array) -> str:
    """The first CPU device goes by the name that other libraries have for the host."""
    devices = x.sharding.device_set
    first = min(devices, key=lambda each: each.id)
    if len(devices) > 1:
        return f"{len(devices)} {first.platform} devices"
    return HOST if (first.platform, first.id) == (HOST, 0) else f"{first.platform}:{first.id}"


def _is_in_host_memory(x: jax.Array) -> bool:
    return [each.platform for each in x.sharding.device_set] == [HOST]


def _is_packed(dtype: np.dtype) -> bool:
    return bool(host_dtype(dtype).kind) and dtype.kind != "b" and bit_width(dtype.name) < 8


def _strides(x: Any, order: tuple[int, ...] = ()) -> tuple[int, ...]:
    order = order or tuple(range(x.ndim))
    inner = ([x.shape[k] for k in order[order.index(axis) + 1 :]] for axis in range(x.ndim))
    return tuple(x.dtype.itemsize * math.prod(lengths) for lengths in inner)


def _region(x: jax.Array, part: str = "") -> Region:
    space, address = HOST if _is_in_host_memory(x) else device_of(x), x.unsafe_buffer_pointer()
    strides = _strides(x, getattr(x.format.layout, "major_to_minor", ()))
    return Region(space, address, x.shape, strides, x.dtype.itemsize, address, x.nbytes, part=part)


def locate(x: jax.Array) -> Location | None:
    """An array goes by itself and not by its address, which a donation hands on while it lives."""
    layout = tuple(x.shape), _strides(x), 0, x.size * x.dtype.itemsize
    return Location(x, host_dtype(x.dtype), device_of(x), *layout, address=0, start=0)
