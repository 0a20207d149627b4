"""What a bug report needs to know of this process: versions, devices, threads and precision."""

from __future__ import annotations

import os
import platform
from pathlib import Path

from tensorlens.arrays.registry import settings
from tensorlens.core.version import __version__


def environment() -> dict[str, str]:
    facts = {
        "tensorlens": __version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "device cpu": f"{_processor()}, {os.cpu_count()} cores",
    }
    return facts | settings()


def _processor() -> str:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, "") or platform.processor() or platform.machine()
