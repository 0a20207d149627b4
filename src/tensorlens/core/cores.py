"""How many threads an analysis may keep busy."""

from __future__ import annotations

import os


def usable_cores(most: int) -> int:
    """Return the cores that this process may use, or OMP_NUM_THREADS if that is set."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal():
        cores = int(asked)
    else:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return min(cores or os.cpu_count() or 1, most)
