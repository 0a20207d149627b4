"""Results as structures: dicts, lists, tuples and dataclasses, nested to any depth."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

# A longer list of floats is one series, such as the losses of a run, not that many results.
_LONGEST_RECORD = 16


def is_series(value: Any) -> bool:
    if type(value) is not list or len(value) <= _LONGEST_RECORD:
        return False
    return isinstance(value[0], float | np.floating) and all(
        type(each) is type(value[0]) for each in value
    )


def _members(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple):
        return zip(getattr(type(value), "_fields", range(len(value))), value, strict=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(each.name, getattr(value, each.name)) for each in dataclasses.fields(value)]
    return None


def paths(value: Any, path: str = "", ancestors: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yield each leaf or series with its path, as in `hidden_states.2`."""
    inner = None if is_series(value) else _members(value)
    if inner is None:
        yield path, value
    elif id(value) not in ancestors:
        for key, item in inner:
            yield from paths(item, f"{path}.{key}" if path else str(key), (*ancestors, id(value)))


def rebuilt(value: Any, change: Callable[[Any], Any], ancestors: tuple[int, ...] = ()) -> Any:
    """Return the same structure, of the same types where they allow it, with each leaf changed."""
    inner = _members(value)
    if inner is None or id(value) in ancestors:
        return change(value)
    items = {key: rebuilt(item, change, (*ancestors, id(value))) for key, item in inner}
    is_sequence = isinstance(value, list | tuple)
    try:
        if is_sequence:
            return getattr(type(value), "_make", type(value))(list(items.values()))
        if isinstance(value, Mapping) and not isinstance(value, dict):
            return items
        twin = copy.copy(value)
        for key, item in items.items():
            if isinstance(twin, dict):
                twin[key] = item
            else:
                object.__setattr__(twin, key, item)
        return twin
    except Exception:  # a type of the user's own may refuse in any way
        return tuple(items.values()) if is_sequence else items
