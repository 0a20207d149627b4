"""The settings of torch that change a result's digits."""

from __future__ import annotations

from functools import reduce

import torch

# Under torch.backends. Not every version has each, and some refuse to be read after their
# successor was set.
_SWITCHES = (
    "cuda.matmul.allow_tf32 cuda.matmul.fp32_precision "
    "cuda.matmul.allow_fp16_reduced_precision_reduction "
    "cuda.matmul.allow_bf16_reduced_precision_reduction cuda.matmul.allow_fp16_accumulation "
    "cudnn.allow_tf32 cudnn.conv.fp32_precision cudnn.benchmark cudnn.deterministic"
).split()
_CPU_SWITCHES = ["mkldnn.enabled", "mkldnn.matmul.fp32_precision", "mkldnn.conv.fp32_precision"]
VARIABLES = tuple(
    "ATEN_CPU_CAPABILITY ONEDNN_DEFAULT_FPMATH_MODE ONEDNN_MAX_CPU_ISA NVIDIA_TF32_OVERRIDE "
    "CUBLAS_WORKSPACE_CONFIG TORCH_ALLOW_TF32_CUBLAS_OVERRIDE PYTORCH_MPS_FAST_MATH".split()
)


def settings() -> dict[str, str]:
    found = {
        "torch": f"{torch.__version__}, {torch.backends.cpu.get_cpu_capability()} kernels",
        "torch threads": str(torch.get_num_threads()),
    }
    # Asking a GPU that is not in use for its name would start it up.
    on_gpu = torch.cuda.is_initialized()
    for n in range(torch.cuda.device_count() if on_gpu else 0):
        found[f"device cuda:{n}"] = f"{torch.cuda.get_device_name(n)}, CUDA {torch.version.cuda}"
    precision = {
        "default dtype": "get_default_dtype",
        "float32 matmul precision": "get_float32_matmul_precision",
        "deterministic algorithms": "are_deterministic_algorithms_enabled",
    } | {name: f"backends.{name}" for name in _CPU_SWITCHES + _SWITCHES * on_gpu}
    values = {label: _read(path) for label, path in precision.items()}
    values |= {
        f"autocast on {device}": str(torch.get_autocast_dtype(device))
        for device in ("cpu", "cuda")
        if torch.is_autocast_enabled(device)
    }
    found["torch precision"] = "; ".join(f"{k}: {v}" for k, v in values.items() if v is not None)
    return found


def _read(path: str) -> str | None:
    try:
        value = reduce(getattr, path.split("."), torch)
        return str(value() if callable(value) else value)
    except (AttributeError, RuntimeError):
        return None
