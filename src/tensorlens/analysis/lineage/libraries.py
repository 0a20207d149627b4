"""What lineage needs from an array library, and which library an object belongs to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tensorlens.analysis import by_library
from tensorlens.arrays import HOST
from tensorlens.arrays.memory import DType, Location, number_of_dtype


@dataclass(slots=True, eq=False)
class Held:
    """An array or a scalar, described without reading it."""

    source: Any
    number: DType
    device: str = HOST
    place: Location | None = None  # without values; None for a scalar

    @property
    def shape(self) -> tuple[int, ...]:
        return self.place.shape if self.place else ()

    def shares_buffer(self, other: Held) -> bool:
        a, b = self.place, other.place
        if a is None or b is None:
            return False
        overlap = a.start < b.start + b.nbytes and b.start < a.start + a.nbytes
        return a.owner is b.owner or bool(a.start and b.start and overlap)


class Library(Protocol):
    """One module of this package for each library, named `<library>_arrays`."""

    def hold(self, array: Any) -> Held | None:
        """Return None for an array without plain numbers in one buffer."""

    def converted(self, array: Any, dtype: str, device: str | None = None) -> Any:
        """Return a copy by the library's own cast, of one of its arrays or of an ndarray."""

    def is_dtype(self, value: Any) -> bool: ...

    def conversion(self, dtype: str | None, device: str | None) -> str:
        """Return the method call that converts an array, such as `.float()`."""

    def reassignment(self, name: str, array: Any, method: str) -> str:
        """Return the statement that converts the variable `name`, and keeps it its gradient."""

    def model_conversion(self, name: str, dtype: str | None, device: str | None) -> str:
        """Return the statement that converts the model called `name`."""

    def weights_of(self, model: Any) -> list[Any]:
        """Return the arrays that `model_conversion` converts; none if this is no model."""


def library_named(name: str) -> Library:
    library: Library = by_library.module_for("analysis.lineage.{}_arrays", name)
    return library


def library_of(value: Any) -> Library | None:
    kind: type = np.ndarray if issubclass(type(value), np.generic) else type(value)
    name = by_library.library_of_type(kind)
    return library_named(name) if name else None


def is_dtype(value: Any) -> bool:
    return any(library_named(name).is_dtype(value) for name in by_library.imported())


_PYTHON = {kind: number_of_dtype(np.dtype(kind)) for kind in (float, complex)}


def hold(value: Any) -> Held | None:
    """Describe an array, a numpy scalar or a Python float. Anything else gives None."""
    if number := _PYTHON.get(type(value)):
        return Held(value, number)
    library = library_of(value)
    return library.hold(value) if library else None
