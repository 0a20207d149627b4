"""Where pandas keeps a column's values, which no public name gives without a copy.

Tried on pandas 3.1.
"""

from __future__ import annotations

from typing import Any

import numpy as np

# The attributes of each kind of extension array: backed by numpy, nullable, intervals, sparse.
_LAYOUTS = ("_ndarray",), ("_data", "_mask"), ("_left", "_right"), ("sp_values",)


def stored_arrays(values: Any) -> list[np.ndarray] | None:
    """Return the numpy arrays behind an extension array; None if it keeps its values otherwise."""
    if isinstance(values, np.ndarray):
        return [values]
    for names in _LAYOUTS:
        if all(hasattr(values, name) for name in names):
            found = [stored_arrays(getattr(values, name)) for name in names]
            return (
                None
                if any(each is None for each in found)
                else [array for each in found for array in each or ()]
            )
    return None
