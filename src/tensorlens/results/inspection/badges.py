"""The facts about an array that its view shows, each with the sentence that explains it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from fractions import Fraction

from tensorlens.analysis.memory.buffers import buffers_of
from tensorlens.analysis.memory.layout import fastest_axis, order_of, touched_bytes
from tensorlens.analysis.memory.overlap import Sharing, self_overlap, sharing, strongest
from tensorlens.arrays import HOST, UNKNOWN, Array, Badge, Description
from tensorlens.core.dtypes import integer_range
from tensorlens.core.formats import float_format
from tensorlens.results.wording import listing, plural, shortened, size_text

_ORDERS = {
    "both": ("contiguous", "The elements follow each other with no gap"),
    "C": ("C-contiguous", "The elements follow each other with no gap, row after row"),
    "F": ("F-contiguous", "The elements follow each other with no gap, column after column"),
    "channels_last": ("channels_last", "The elements have no gap, with the channels innermost"),
    "permuted": ("permuted", "The elements have no gap, but are in neither C nor Fortran order"),
    "none": ("not contiguous", "The strides skip, repeat or reverse elements"),
}


_SHARING = {
    Sharing.YES: ("shares", "It has bytes in common with {}, so a write to one shows in both."),
    Sharing.MAYBE: ("may share", "Whether it has a byte in common with {} was too hard to settle."),
}


def badges_of(array: Array, others: Mapping[str, Array], names: list[str]) -> list[Badge]:
    """`others` are the arrays that it could share memory with, and `names` are all its own."""
    info = array.info
    where = "the host" if info.device == HOST else f"the device {info.device}"
    device = Badge(f"{info.library} · {info.device}", f"It is a {info.library} array on {where}.")
    found = [_dtype(info), _shape(info), device]
    if array.converted:
        found.append(Badge("converted", array.converted))
    if info.sparse and info.unreadable:
        found.append(Badge(f"sparse {info.sparse}", "Only its non-zero entries would be stored."))
    elif info.sparse:
        stored = plural(info.stored, "entry", "entries")
        explanation = f"It stores {stored} in {info.sparse.upper()} format; all other values are 0."
        found.append(Badge(f"sparse {info.sparse}, {info.stored:,} stored", explanation))
    found += [*_layout(info), *_ownership(info, others), *info.badges, *_sharing(info, others)]
    if names:
        explanation = f"{listing(names, 20)} are one array, so a write to one shows in all."
        found.append(Badge(f"tied: {listing(names, last=', ')}", explanation, warning=True))
    return list(map(_brief, found))


def _brief(badge: Badge) -> Badge:
    label, explanation = shortened(badge.label, 120), shortened(badge.explanation, 600)
    is_same = label is badge.label and explanation is badge.explanation
    return badge if is_same else Badge(label, explanation, badge.warning)


def _dtype(info: Description) -> Badge:
    explanation = f"Each element takes {plural(info.itemsize, 'byte')}"
    if info.dtype != info.value_dtype:
        pass
    elif limits := float_format(info.dtype):
        parts = " in each part" if info.kind == "complex" else ""
        bits = plural(limits.precision, "significant bit")
        explanation += f", with {bits}{parts}, about {limits.digits:.1f} decimal digits"
    elif info.kind in ("int", "uint"):
        low, high = integer_range(info.dtype)
        explanation += f", and holds a whole number from {low:,} to {high:,}"
    return Badge(info.dtype, explanation + ".")


def _shape(info: Description) -> Badge:
    if any(length is UNKNOWN for length in info.shape):
        return Badge(f"shape {info.shape}", "Only computing it would tell the lengths shown as ?.")
    size = f"{plural(info.size, 'element')} on {plural(len(info.shape), 'axis', 'axes')}"
    dense = size_text(info.size * info.itemsize)
    explanation = f"It has {size}, which a dense copy would store in {dense}."
    return Badge(f"shape {info.shape}", explanation)


def _layout(info: Description) -> Iterator[Badge]:
    if info.strides:
        counts = (_in_elements(stride, info) for stride in info.strides)
        elements = f"({', '.join(counts)}{',' if len(info.strides) == 1 else ''})"
        yield Badge(
            f"strides {info.strides} bytes = {elements} elements",
            "One step along each axis moves this far through memory.",
        )
        label, explanation = _ORDERS[order_of(info)]
        if len(info.shape) > 1 and (axis := fastest_axis(info)) is not None:
            label += f", axis {axis} fastest"
            explanation += f"; neighbours along axis {axis} lie nearest in memory"
        yield Badge(label, explanation + ".")
    if info.data_ptr is not None:
        yield Badge(f"data_ptr {info.data_ptr:#x}", "The address of the first element.")
    if info.offset is not None:
        yield Badge(
            f"storage offset {_in_elements(info.offset, info)}",
            f"The first element lies this many elements ({info.offset:,} bytes) into its buffer.",
        )


def _in_elements(nbytes: int, info: Description) -> str:
    whole, rest = divmod(nbytes, info.itemsize or 1)
    return str(Fraction(nbytes, info.itemsize) if rest else whole)


def _ownership(info: Description, others: Mapping[str, Array]) -> Iterator[Badge]:
    if info.owner:
        yield Badge("owner", "It is no view: its buffer is its own, though others may use it too.")
    elif info.owner is not None:
        yield Badge("view", "It looks into a buffer that belongs to another object.")
    elif lender := _lender(info, others):
        yield Badge("view", f"It looks into a buffer that belongs to {lender}.")
    elif info.data_ptr is not None:
        yield Badge(
            "borrowed or lent",
            "Its buffer came from outside the library or was handed out, as by from_numpy, "
            "numpy() or a file; the library does not record which.",
        )
    if not info.writable:
        yield Badge("read-only", "Writing to it raises an error; another view may still change it.")
    if repeats := strongest(map(self_overlap, info.regions)):
        yield Badge(
            "overlaps itself" if repeats is Sharing.YES else "may overlap itself",
            "It is unsafe to write to: a write changes every index that leads to the same bytes.",
            warning=True,
        )


def _lender(info: Description, others: Mapping[str, Array]) -> str | None:
    """Name the array of another library that owns this one's bytes."""
    for name, other in others.items():
        foreign = other.info.owner and other.info.library != info.library
        if foreign and sharing(info.regions, other.info.regions) is Sharing.YES:
            return name
    return None


def partners(info: Description, others: Mapping[str, Array]) -> list[str]:
    """Name those that it shares memory with, or may."""
    return [name for name, other in others.items() if sharing(info.regions, other.info.regions)]


def _sharing(info: Description, others: Mapping[str, Array]) -> Iterator[Badge]:
    answers = {name: sharing(info.regions, other.info.regions) for name, other in others.items()}
    for answer, (verb, explanation) in _SHARING.items():
        if names := [name for name, found in answers.items() if found is answer]:
            label = f"{verb} memory with {listing(names, last=', ')}"
            yield Badge(label, explanation.format(listing(names, 20)), warning=True)
    is_all_used = all(touched_bytes(region) == region.buffer_size for region in info.regions)
    if is_all_used or all(buffer.needed is None for buffer in buffers_of({"": info.regions})):
        return
    everyone = {"": info.regions} | {name: other.info.regions for name, other in others.items()}
    for buffer in buffers_of(everyone):
        if "" in buffer.names and (needed := buffer.needed) is not None:
            yield Badge(
                f"keeps {size_text(buffer.size)} alive",
                f"The variables use only {size_text(needed)} of this buffer; if nothing else "
                "uses it, copying would free the rest.",
                warning=True,
            )
