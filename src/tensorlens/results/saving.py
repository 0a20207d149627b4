"""What a page keeps of a result, so that its view needs no kernel. js/saved/ is the other end."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from tensorlens.arrays import Array
from tensorlens.results.base import Json
from tensorlens.results.inspection.stored import stored, stored_size
from tensorlens.results.wording import size_text

# Items of containers that one page can open. Each takes up to 40 kB beside its values.
MOST_OPENED = 500


@dataclass
class Saved:
    view: Json
    answers: list[Json] = field(default_factory=list)
    children: dict[str, Saved] = field(default_factory=dict)
    values: int | None = None  # the place of its array among the embedded ones

    def answer(self, method: str, value: Json, **params: Any) -> None:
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
        return sum(map(stored_size, new.values())) <= self._room

    def put(self, array: Array) -> int | None:
        """Return the array's place, or None if there is no room for it."""
        if id(array.raw) not in self._places:
            if not self.has_room([array]):
                return None
            self._room -= stored_size(array)
            self._places[id(array.raw)] = len(self.arrays), array
            self.arrays.append(stored(array))
        return self._places[id(array.raw)][0]

    def refusal(self, arrays: Iterable[Array]) -> str:
        """Say why arrays are not held whole."""
        size = sum(map(stored_size, arrays))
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
