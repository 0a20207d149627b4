"""The settings under which torch multiplies float32 matrices in fewer bits, such as TF32."""

from __future__ import annotations

import os
from functools import cache

import torch
from torch import Tensor

from tensorlens.core.formats import BFLOAT16, TF32, Shortened

_FIRST_WITH_TF32 = 8  # the compute capability of Ampere
_FORMATS = {"tf32": TF32, "bf16": BFLOAT16}
# Composites are listed too, since they arrive whole under inference_mode.
_OPERATORS = {
    "conv": """convolution convolution_backward conv1d conv2d conv3d conv_transpose1d
        conv_transpose2d conv_transpose3d cudnn_convolution cudnn_convolution_transpose
        cudnn_convolution_relu cudnn_convolution_add_relu""",
    "rnn": """cudnn_rnn cudnn_rnn_backward mkldnn_rnn_layer mkldnn_rnn_layer_backward lstm gru
        rnn_tanh rnn_relu""",
    "matmul": """mm bmm addmm addbmm baddbmm addmm_activation matmul linalg_matmul linear bilinear
        trilinear einsum tensordot inner linalg_multi_dot chain_matmul matrix_power
        linalg_matrix_power matrix_exp linalg_matrix_exp linalg_pinv cdist euclidean_dist cov
        corrcoef affine_grid_generator affine_grid_generator_backward scaled_dot_product_attention
        native_multi_head_attention transformer_encoder_layer_fwd lstm_cell gru_cell rnn_tanh_cell
        rnn_relu_cell""",
}
_FAMILIES = {name: family for family, names in _OPERATORS.items() for name in names.split()}


def family_of(operator: str) -> str:
    """Return the kind of product whose setting an operator heeds, or nothing."""
    return _FAMILIES.get(operator.strip("_"), "")


def shortened(family: str, operand: Tensor) -> Shortened | None:
    """Return what a setting allows such products on this tensor's device. It may go unused."""
    if operand.dtype not in (torch.float32, torch.complex64):
        return None
    if operand.is_cuda and _has_tf32(operand.device):
        uses_cudnn = family != "matmul" and torch.backends.cudnn.enabled
        return _setting("cudnn", family) if uses_cudnn else _setting("cuda", "matmul")
    return _setting("mkldnn", family) if operand.is_cpu else None


@cache
def _has_tf32(device: torch.device) -> bool:
    is_recent = torch.cuda.get_device_capability(device)[0] >= _FIRST_WITH_TF32
    return is_recent and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"


def _setting(backend: str, family: str) -> Shortened | None:
    try:
        precision = getattr(getattr(torch.backends, backend), family).fp32_precision
    except AttributeError:  # before torch 2.9
        precision = _old_setting(backend, family)
    held = _FORMATS.get(precision)
    return Shortened(held, _way_off(backend, family)) if held else None


def _old_setting(backend: str, family: str) -> str:
    if backend == "mkldnn":
        is_on = family == "matmul" and torch.get_float32_matmul_precision() == "medium"
        return "bf16" if is_on else ""
    options = torch.backends.cudnn if backend == "cudnn" else torch.backends.cuda.matmul
    return "tf32" if options.allow_tf32 else ""


def _way_off(backend: str, family: str) -> str:
    """Prefer the older switches, which torch refuses to read once the newer ones disagree."""
    if family == "matmul":
        return 'torch.set_float32_matmul_precision("highest")'
    # With `allow_tf32` off, cuDNN's operators would inherit these.
    inherited = {getattr(x, "fp32_precision", "") for x in (torch.backends, torch.backends.cudnn)}
    if backend == "cudnn" and "tf32" not in inherited:
        return "torch.backends.cudnn.allow_tf32 = False"
    return f'torch.backends.{backend}.{family}.fp32_precision = "ieee"'
