"""What a page keeps of a result, so that its view needs no kernel. js/saved/ is the other end."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from tensorlens.analysis.inspection.values import distinct_shape, workload
from tensorlens.arrays import Array
from tensorlens.arrays.sparse import SparseArray
from tensorlens.core.text import Json, text
from tensorlens.results import window
from tensorlens.results.wording import shortened, size_text

# Items of containers that one page can open. Each takes up to 40 kB beside its values.
MOST_OPENED = 500
COORDINATE = np.dtype("<i8")
MOST_IN_FULL = 1000  # texts that the grid cuts short, and that are stored in full as well


@dataclass
class Saved:
    view: Json
    answers: list[Json] = field(default_factory=list)
    children: dict[str, Saved] = field(default_factory=dict)
    values: int | None = None  # the place of its array among the embedded ones

    def answer(self, method: str, value: Json, **params: object) -> None:
        """Give `value` for every request that has these parameters, whatever others it has."""
        self.answers.append({"method": method, "params": params, "value": value})

    def leave_out(self, sentence: str) -> None:
        self.view["leftOut"] = " ".join(filter(None, [self.view.get("leftOut"), sentence]))

    def to_json(self) -> Json:
        children = {key: child.to_json() for key, child in self.children.items()}
        return vars(self) | {"children": children}


class EmbeddedArrays:
    """The arrays that a page holds whole, within a budget of bytes. Each is held once."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.arrays: list[Json] = []
        self._room = budget
        self._openings = MOST_OPENED
        # With the array itself, so that its id cannot pass to another meanwhile.
        self._places: dict[int, tuple[int, Array]] = {}

    def has_room(self, arrays: Iterable[Array]) -> bool:
        new = {id(array.raw): array for array in arrays if id(array.raw) not in self._places}
        return sum(map(_stored_size, new.values())) <= self._room

    def put(self, array: Array) -> int | None:
        """Return the array's place, or None if there is no room for it."""
        if id(array.raw) not in self._places:
            if not self.has_room([array]):
                return None
            self._room -= _stored_size(array)
            self._places[id(array.raw)] = len(self.arrays), array
            self.arrays.append(_stored(array))
        return self._places[id(array.raw)][0]

    def refusal(self, arrays: Iterable[Array]) -> str:
        """Say why arrays are not held whole."""
        size = sum(map(_stored_size, arrays))
        room = "its" if size > self.budget else "what is left of its"
        return (
            f"The values ({size_text(size)}) are not in this page, "
            f"since they exceed {room} budget of {size_text(self.budget)}."
        )

    def open_all(self, parent: Saved, keys: list[str], save: Callable[[str], Saved]) -> None:
        """Save children, the first ones first, for as many as the page can still open."""
        kept = keys[: self._openings]
        self._openings -= len(kept)
        parent.children |= {key: save(key) for key in kept}
        if len(kept) < len(keys):
            parent.leave_out(f"Only {len(kept):,} of these {len(keys):,} open in this page.")


def _stored_size(array: Array) -> int:
    """Return the bytes that an array takes of a page's budget."""
    info = array.info
    layout = window.format_of(info)
    each = layout["size"] * layout["parts"] if layout else window.MAX_TEXT
    each += info.masked + (COORDINATE.itemsize * len(info.shape) if info.sparse else 0)
    return int(each * workload(info))


def _stored(array: Array) -> Json:
    """Encode a sparse array's entries, or a dense one's values without a broadcast's repeats."""
    info = array.info
    if isinstance(array, SparseArray):
        coords = window.to_base64(array.summed.coords.T.astype(COORDINATE).tobytes())
        entries = {"coords": coords, "count": len(array.summed.values)}
        return entries | window.encoded(array.summed.values, None, info)
    shape = distinct_shape(info)
    values, mask = window.read(array, list(map(range, shape)))
    found: Json = {"shape": list(shape), "count": math.prod(shape)}
    found |= window.encoded(values, mask, info)
    if "texts" in found:
        cut = [i for i, shown in enumerate(found["texts"]["shortest"]) if shown.endswith("…")]
        flat = values.reshape(-1, 1)
        found["inFull"] = {
            str(i): shortened(text(flat[i]), window.MAX_FULL_TEXT) for i in cut[:MOST_IN_FULL]
        }
    return found
