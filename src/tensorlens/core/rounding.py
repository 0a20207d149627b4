"""Make the processor round up or down, on this thread.

Only a worker process may: C code that works out a buffer's size in floats then overruns it.
"""

from __future__ import annotations

import ctypes
import ctypes.util
import platform
import sys
from collections.abc import Callable
from functools import cache
from typing import TypeVar

from tensorlens.core.faults import Unsupported

Returned = TypeVar("Returned")

# FE_UPWARD and FE_DOWNWARD of <fenv.h>, which no library call gives.
_MODES = {"x86_64": (0x800, 0x400), "aarch64": (0x400000, 0x800000), "arm64": (0x400000, 0x800000)}
_WINDOWS_MODES = 0x200, 0x100


def rounded(upwards: bool, work: Callable[[], Returned]) -> Returned:
    library, modes = _c_library()
    before = library.fegetround()
    try:
        library.fesetround(modes[not upwards])
        if _direction() != (1 if upwards else -1):
            raise Unsupported("this processor's rounding cannot be changed")
        return work()
    finally:
        library.fesetround(before)


def _direction(one: float = 1.0, tiny: float = 2.0**-80) -> int:
    return (one + tiny > one) - (one - tiny < one)


@cache
def _c_library() -> tuple[ctypes.CDLL, tuple[int, int]]:
    if sys.platform == "win32":
        return ctypes.CDLL("ucrtbase"), _WINDOWS_MODES
    return ctypes.CDLL(ctypes.util.find_library("m")), _MODES.get(platform.machine(), (0, 0))
