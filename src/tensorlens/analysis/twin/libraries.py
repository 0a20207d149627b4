"""What the twin needs from an array library, and which library an object belongs to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from tensorlens.analysis import by_library
from tensorlens.arrays.memory import Location
from tensorlens.operations.calls import Call

if TYPE_CHECKING:
    from tensorlens.analysis.twin.redo import Redo


class Library(Protocol):
    """One module of this package for each library, named `<library>_twin`."""

    def locate(self, array: Any) -> Location | None:
        """Return None for an array without plain numbers: sparse, quantized, meta, strings."""

    def link_view(self, operation: Call, result: Any) -> None:
        """Hear of a view, in case its place cannot be read off it."""

    def redo(self, request: Redo, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Run an operation on twin arrays; on `Double`s, if the request is for double words."""

    def present(self, twin: Any, like: Any) -> Any:
        """Return a twin array as an array of this library, where the real one is."""

    def copied(self, array: Any, memory: Any, offset: int, buffers: dict[Any, Any]) -> Any:
        """Return a like array over `memory`, which holds its bytes. None: `deepcopy` will do.

        Without `memory`, arrays that are copied together can keep their sharing in `buffers`.
        """

    def is_trained(self, array: Any) -> bool:
        """Whether this is a model's parameter."""

    def gradient_of(self, leaf: Any) -> Any: ...

    def random_state(self) -> list[Callable[[], None]]:
        """Return the calls that put the global generators back as they are now."""


def library_named(name: str) -> Library:
    library: Library = by_library.module_for("backends.{}.engine", name)
    return library


def library_of(value: Any) -> Library | None:
    name = by_library.library_of_type(type(value))  # type: ignore[arg-type]
    return library_named(name) if name else None


def locate(value: Any) -> Location | None:
    library = library_of(value)
    return library.locate(value) if library else None
