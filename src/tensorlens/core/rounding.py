"""Make the processor round up or down, on this thread."""

from __future__ import annotations

import ctypes
import ctypes.util
import platform
import sys
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from tensorlens.core.faults import Unsupported
from tensorlens.core.undo import Undoing

Returned = TypeVar("Returned")

# FE_UPWARD and FE_DOWNWARD of <fenv.h>, which no library call gives.
_MODES = {"x86_64": (0x800, 0x400), "aarch64": (0x400000, 0x800000), "arm64": (0x400000, 0x800000)}
_WINDOWS_MODES = 0x200, 0x100


def rounded(upwards: bool, work: Callable[[], Returned]) -> Returned:
    """Do the work with every operation rounded one way. A pool's threads would round as before."""
    library, modes = _c_library()
    pools = _pools(len(sys.modules))
    with Undoing(partial(_set_threads, [(x, x.num_threads) for x in pools])):
        _set_threads([(x, 1) for x in pools])
        with Undoing(partial(library.fesetround, library.fegetround())):
            library.fesetround(modes[not upwards])
            if _direction() != (1 if upwards else -1):
                raise Unsupported("this processor's rounding cannot be changed")
            return work()


def _direction(one: float = 1.0, tiny: float = 2.0**-80) -> int:
    return (one + tiny > one) - (one - tiny < one)


@cache
def _c_library() -> tuple[ctypes.CDLL, tuple[int, int]]:
    if sys.platform == "win32":
        return ctypes.CDLL("ucrtbase"), _WINDOWS_MODES
    return ctypes.CDLL(ctypes.util.find_library("m")), _MODES.get(platform.machine(), (0, 0))


@lru_cache(maxsize=1)
def _pools(modules: int) -> list[Any]:
    """Looking for them takes milliseconds, and only an import brings a new one."""
    return list(ThreadpoolController().lib_controllers)


def _set_threads(counts: list[tuple[Any, int]]) -> None:
    for pool, count in counts:
        if pool.num_threads != count:
            pool.set_num_threads(count)
