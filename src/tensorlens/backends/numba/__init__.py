"""numba's compiled functions, which are checked through their Python source, or as wholes."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

import numba
import numba.extending

from tensorlens.arrays.backend import Backend

_copies: WeakKeyDictionary[Any, Callable[..., Any]] = WeakKeyDictionary()


class NumbaBackend(Backend):
    is_checked_whole = True

    def python_source(self, func: Any) -> FunctionType | None:
        is_compiled = numba.extending.is_jitted(func) and func.targetoptions.get("nopython", True)
        return func.py_func if is_compiled else None

    def recompiled(self, func: Any) -> Callable[..., Any]:
        """The user's own keeps its signatures and its cache. Threads would round as before."""
        if func not in _copies:
            options = func.targetoptions | {"parallel": False}
            _copies[func] = numba.jit(locals=func.locals, **options)(func.py_func)
        return _copies[func]


BACKEND = NumbaBackend()
