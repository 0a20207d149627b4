"""Rules that work in numpy on the host, for arrays of any library and device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import to_device

from tensorlens.core.trees import leaves, map_leaves
from tensorlens.precision.double import DoubleWord, P, R, quiet


def fetched(x: object) -> Any:
    """Return any library's array, or a double word of them, in numpy."""
    if isinstance(x, DoubleWord):
        return DoubleWord(np.asarray(fetched(x.hi)), np.asarray(fetched(x.lo)))
    is_foreign = hasattr(x, "device") and not isinstance(x, np.ndarray | np.generic)
    return np.asarray(to_device(x, "cpu")) if is_foreign else x


def sent(x: object, like: DoubleWord) -> Any:
    """The reverse: return a numpy array in the library and on the device of `like`."""
    if isinstance(x, DoubleWord):
        return x.map(lambda word: sent(word, like))
    if isinstance(like.hi, np.ndarray | np.generic) or not isinstance(x, np.ndarray | np.generic):
        return x
    return like.xp.asarray(np.array(x, order="C"), device=like.hi.device)


def on_host(rule: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(rule)
    @quiet
    def hosted(*args: Any, **kwargs: Any) -> Any:
        like = next(x for x in leaves((args, kwargs)) if isinstance(x, DoubleWord))
        args, kwargs = map_leaves(fetched, (args, kwargs))
        return map_leaves(lambda x: sent(x, like), rule(*args, **kwargs))

    return hosted
