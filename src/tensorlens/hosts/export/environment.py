"""What a bug report needs to know of this process: versions, devices, threads and precision."""

from __future__ import annotations

import os
import platform
from pathlib import Path

import tensorlens
from tensorlens.arrays.registry import settings

# Variables that change results. Others may hold secrets, so none is taken by pattern.
_VARIABLES = (
    "OMP_NUM_THREADS MKL_NUM_THREADS OPENBLAS_NUM_THREADS MKL_CBWR ATEN_CPU_CAPABILITY "
    "ONEDNN_DEFAULT_FPMATH_MODE ONEDNN_MAX_CPU_ISA NVIDIA_TF32_OVERRIDE CUBLAS_WORKSPACE_CONFIG "
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE PYTORCH_MPS_FAST_MATH MXNET_SAFE_ACCUMULATION "
    "MXNET_ENGINE_TYPE MXNET_MKLDNN_ENABLED"
).split()


def environment() -> dict[str, str]:
    facts = {
        "tensorlens": tensorlens.__version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "device cpu": f"{_processor()}, {os.cpu_count()} cores",
    }
    return (
        facts | settings() | {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    )


def _processor() -> str:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, "") or platform.processor() or platform.machine()
