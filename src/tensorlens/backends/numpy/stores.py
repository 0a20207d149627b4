"""Which of the values that numpy is given to store it really stores."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorlens.operations.calls import Call, Role
from tensorlens.operations.entry import Use
from tensorlens.operations.operators import ArgumentKey


def _option(call: Call, at: int, keyword: str, default: object = None) -> Any:
    return call.args[at] if at < len(call.args) else call.kwargs.get(keyword, default)


def fills_nothing(call: Call, shape: tuple[int, ...]) -> bool:
    is_insert = call.operator.name == "insert"
    return is_insert and bool(np.size(call.operand(Use.DATA)) == math.prod(shape))


def stored_part(call: Call, key: ArgumentKey) -> np.ndarray | None:
    name, index = call.operator.name, call.operand(Use.INDEX)
    if call.role is not Role.PURE or call.operator.uses.get(key) not in (Use.STORED, Use.FILL):
        return None

    def positions() -> np.ndarray:
        shape = np.shape(call.args[key] if isinstance(key, int) else call.kwargs[key])
        return np.arange(math.prod(shape)).reshape(shape)

    match name:
        case "copyto" if index is not None:
            spread, mask = np.broadcast_arrays(positions(), index)
            return np.asarray(spread[mask.astype(bool)])
        case "pad":
            spread, widths = np.broadcast_arrays(positions(), _option(call, 1, "pad_width"))
            return np.asarray(spread[widths > 0])
        case "putmask":
            return np.flatnonzero(index) % size if (size := positions().size) else np.arange(0)
        case "place":
            count = int(np.count_nonzero(index))
        case "put":
            count = np.size(index)
        case "fromiter" if _option(call, 2, "count", -1) >= 0:
            count = _option(call, 2, "count")
        case "fill_diagonal":
            target = call.overwrites[0]
            wraps = target.ndim == 2 and _option(call, 2, "wrap")
            count = math.ceil(target.size / (target.shape[1] + 1)) if wraps else min(target.shape)
        case _:
            return None
    return positions().ravel()[:count]
