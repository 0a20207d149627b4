"""The values that a step converts in order to store them, and which of them it really stores."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorlens.operations.calls import Call, Role

Key = int | str  # of an argument

# Where a step finds the values that it fills in: by position, or under one of `_FILL_KEYWORDS`.
_FILLS = {
    "fromiter": 0, "full": 1, "full_like": 1, "new_full": 2, "insert": 2, "masked_fill": 2,
    "constant_pad_nd": 2, "index_fill": 3, "pad": None,
}  # fmt: skip
_FILL_KEYWORDS = ("iter", "fill_value", "value", "values", "constant_values")
# The same for numpy's steps that may store only some of the values that they are given.
_PARTIAL = {
    "copyto": (1, "src"), "putmask": (2, "values"), "place": (2, "vals"), "put": (2, "v"),
    "fill_diagonal": (1, "val"), "fromiter": (0, "iter"), "pad": (None, "constant_values"),
}  # fmt: skip


def _argument(operation: Call, at: int, keyword: str, default: Any = None) -> Any:
    args = operation.args
    return args[at] if at < len(args) else operation.kwargs.get(keyword, default)


def fill_key(operation: Call, name: str) -> Key | None:
    if operation.narrowed and not operation.narrowed.dtype.startswith("float"):
        return len(operation.args) - 1  # a scalar that is made an integer first
    if name not in _FILLS or operation.role is not Role.PURE or operation.backward:
        return None
    if (at := _FILLS[name]) is not None and at < len(operation.args):
        return at
    return next((each for each in _FILL_KEYWORDS if each in operation.kwargs), None)


def fills_nothing(operation: Call, name: str, shape: tuple[int, ...]) -> bool:
    """`shape` is the result's."""
    if 0 in shape:
        return True
    if name == "masked_fill":
        return not operation.args[1].any()
    if name == "index_fill":
        return 0 in operation.args[2].shape
    if name == "constant_pad_nd":
        return all(width <= 0 for width in operation.args[1])
    return name == "insert" and bool(np.size(_argument(operation, 0, "arr")) == math.prod(shape))


def mask_of(operation: Call, name: str) -> Any:
    """Return the step's `where`, or None."""
    is_copy = name == "copyto" and operation.library == "numpy"
    return _argument(operation, 3, "where") if is_copy else operation.kwargs.get("where")


def stored_part(operation: Call, name: str, key: Key) -> Any:
    """Return the flat positions of an argument's values that are stored, or None for all."""
    is_numpys = operation.library == "numpy" and operation.role is Role.PURE
    if not is_numpys or key not in _PARTIAL.get(name, ()):
        return None
    if name == "copyto" and mask_of(operation, name) is None:
        return None
    shape = np.shape(operation.args[key] if isinstance(key, int) else operation.kwargs[key])
    at = np.arange(math.prod(shape))
    if name == "copyto":
        spread, mask = np.broadcast_arrays(at.reshape(shape), mask_of(operation, name))
        return spread[mask.astype(bool)]
    if name == "putmask":
        return np.flatnonzero(_argument(operation, 1, "mask")) % at.size if at.size else at
    if name == "place":
        return at[: np.count_nonzero(_argument(operation, 1, "mask"))]
    if name == "put":
        return at[: np.size(_argument(operation, 1, "ind"))]
    if name == "pad":
        spread, widths = np.broadcast_arrays(
            at.reshape(shape), _argument(operation, 1, "pad_width")
        )
        return spread[widths > 0]
    if name == "fromiter":
        count = _argument(operation, 2, "count", -1)
        return None if count < 0 else at[:count]
    target = operation.overwrites[0]
    if target.ndim == 2 and _argument(operation, 2, "wrap"):
        return at[: math.ceil(target.size / (target.shape[1] + 1))]
    return at[: min(target.shape)]
