"""The memory that an object itself holds, which is not that of a copy made to read it."""

from __future__ import annotations

from tensorlens.analysis.memory.overlap import Sharing, sharing
from tensorlens.arrays import Region, adapt, type_name
from tensorlens.arrays.conversion import is_numbers
from tensorlens.arrays.host import region_of
from tensorlens.arrays.registry import ask, find


def regions_of(x: object) -> tuple[Region, ...] | None:
    """Return None where reading x makes a copy, and its own memory is hidden."""
    if find(x):
        return adapt(x).info.regions
    if (buffers := ask(lambda backend: backend.buffers(x))) is not None:
        return tuple(region_of(values, part) for part, values in buffers) or None
    if is_numbers(x):
        return None
    # Two copies that are alive at once lie apart, and two views of x's own memory do not.
    first, second = adapt(x), adapt(x)
    values = first.info.regions[:1]
    if first.info.size and sharing(values, second.info.regions) is Sharing.NO:
        return None
    return tuple(region for region in first.info.regions if region in second.info.regions)


def own_regions(name: str, x: object) -> tuple[Region, ...]:
    if (regions := regions_of(x)) is None:
        raise TypeError(
            f"cannot tell what memory {name} shares: reading this {type_name(x)} as an array makes "
            "a copy. Pass the array that holds its values, if it has one."
        )
    return regions
