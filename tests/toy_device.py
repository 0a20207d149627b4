"""A torch device that is not the CPU, for machines without a GPU.

`toy:0` computes in every dtype; `toy:1` refuses float64, as Apple's MPS does. Neither gives its
memory to numpy, both refuse to mix with CPU tensors, and `traffic` counts the bytes that leave.
Autograd works on `toy:0` only: torch gives a backend written in Python one queue. While
one of `toy_personalities` is in force, it also has the kernels and the quirks of CUDA or of MPS.

    x = to_toy(torch.ones(3))            # or torch.ones(3, device=start())
    with traffic() as sent:
        ...
    assert sent.to_host < 100
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import pytest
import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import _disable_current_modes, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

# Older versions of torch cannot have a backend that is written in Python.
IS_POSSIBLE = hasattr(backend_registration, "_setup_privateuseone_for_python_backend")
WITH_FLOAT64 = "toy:0"
WITHOUT_FLOAT64 = "toy:1"

aten = torch.ops.aten


@dataclass
class Traffic:
    to_host: int = 0  # bytes
    transfers: int = 0  # each one would make a real device wait
    largest: int = 0  # bytes in one transfer


_meters: list[Traffic] = []


@contextmanager
def traffic() -> Iterator[Traffic]:
    _meters.append(Traffic())
    try:
        yield _meters[-1]
    finally:
        _meters.pop()


def _count(nbytes):
    for meter in _meters:
        meter.to_host += nbytes
        meter.transfers += 1
        meter.largest = max(meter.largest, nbytes)


class Personality:
    """How the device differs from the CPU."""

    kind = "toy"
    has_float64 = True

    def run(self, func, args, kwargs):
        """Run an operator on the CPU tensors that hold the values."""
        return func(*args, **kwargs)

    def data_ptr(self, inner):
        return 0


class ToyTensor(torch.Tensor):
    """Keeps its values in a CPU tensor that nothing outside this file should touch."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    personality = Personality()
    is_cuda = property(lambda self: self.personality.kind == "cuda")
    is_mps = property(lambda self: self.personality.kind == "mps")

    @staticmethod
    def __new__(cls, inner, device):
        device = torch.device("toy", torch.device(device).index or 0)
        has_float64 = str(device) != WITHOUT_FLOAT64 and cls.personality.has_float64
        if not has_float64 and inner.dtype in (torch.float64, torch.complex128):
            raise TypeError(f"{device} does not support float64")
        self = torch.Tensor._make_wrapper_subclass(
            cls,
            inner.shape,
            strides=inner.stride(),
            storage_offset=inner.storage_offset(),
            dtype=inner.dtype,
            device=device,
            storage_size=inner.untyped_storage().nbytes(),
        )
        self._inner = inner
        return self

    def __repr__(self):
        return f"ToyTensor({self._inner}, device='{self.device}')"

    def tolist(self):
        return self.cpu().tolist()

    @property
    def data(self):
        return torch.Tensor.data.__get__(self)

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self._inner = other._inner

    def __deepcopy__(self, memo):
        """torch would copy the wrapper's storage, which holds nothing."""
        made = ToyTensor(copy.deepcopy(self._inner, memo), self.device)
        vars(made).update(vars(self) | vars(made))
        return made.requires_grad_(self.requires_grad)

    def data_ptr(self):
        return self.personality.data_ptr(self._inner)

    const_data_ptr = data_ptr

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        device = next(x.device for x in tensors if isinstance(x, cls))
        if func is aten.copy_.default:
            if not isinstance(args[0], cls):
                _count(args[1].numel() * args[1].element_size())
        elif func not in (aten.index.Tensor, aten.index_put_.default) and any(
            x.device != device and x.dim() for x in tensors
        ):
            raise RuntimeError(f"{func}: expected all tensors to be on {device}")
        if func is aten._cudnn_rnn_flatten_weight.default:
            return _moved_into_one_buffer(args[0])
        target = torch.device(kwargs.get("device") or device)
        inner_args, inner_kwargs = tree_map(_unwrap, (args, kwargs))
        if "device" in kwargs:
            inner_kwargs["device"] = "cpu"
        out = cls.personality.run(func, inner_args, inner_kwargs)
        if func is aten._local_scalar_dense.default:
            _count(args[0].element_size())
        if func is aten.copy_.default:
            return args[0]
        if target.type != "toy":
            _count(out.numel() * out.element_size())
            return out
        out = tree_map(lambda x: cls(x, target) if isinstance(x, torch.Tensor) else x, out)
        func = aten.view.default if func is aten._unsafe_view.default else func
        is_aliased = any(each.alias_info for each in func._schema.arguments)
        return return_and_correct_aliasing(func, args, kwargs, out) if is_aliased else out


def _moved_into_one_buffer(weights):
    """As cuDNN wants them: each weight becomes a view of the result, and the biases come last."""
    ordered = sorted(weights, key=lambda x: -x.ndim)
    flat = ToyTensor(torch.cat([x._inner.reshape(-1) for x in ordered]), weights[0].device)
    for weight, piece in zip(ordered, flat.split([x.numel() for x in ordered]), strict=True):
        weight.data = piece.view(weight.shape)
    return flat


def _unwrap(x):
    return x._inner if isinstance(x, ToyTensor) else x


def _on_toy(op):
    """Make a factory such as `aten::empty` run on the CPU and wrap what it returns."""

    def factory(*args, device=None, pin_memory=None, **kwargs):
        with _disable_current_modes():
            return ToyTensor(op(*args, **kwargs), device)

    return factory


def _copy_from(source, target, non_blocking=False):
    """`torch.tensor(..., device=...)` copies with Python dispatch switched off."""
    _unwrap(target).copy_(_unwrap(source))
    return target


class _Backend(getattr(backend_registration, "_DummyBackendModule", object)):
    """Says that it is absent, so that code which looks for an accelerator stays on the CPU."""

    def is_available(self):
        return False

    def device_count(self):
        return 0


_FACTORIES = [
    aten.empty.memory_format,
    aten.empty_strided.default,
    # These would start from an empty tensor and resize it, which a wrapper cannot follow.
    aten.arange.default,
    aten.arange.start,
    aten.arange.start_step,
    aten.eye.default,
    aten.eye.m,
    aten.linspace.default,
]


@cache
def _library():
    backend_registration._setup_privateuseone_for_python_backend("toy", _Backend())
    library = torch.library.Library("aten", "IMPL")
    for op in _FACTORIES:
        library.impl(op, _on_toy(op), "PrivateUse1")
    library.impl("_copy_from", _copy_from, "PrivateUse1")
    return library


def start(device=WITH_FLOAT64):
    """Register the backend, once for the process, and return the device."""
    if not IS_POSSIBLE:
        pytest.skip(f"torch {torch.__version__} cannot have a toy device")
    _library()
    return torch.device(device)


def to_toy(x, device=WITH_FLOAT64):
    """Return a copy of a CPU tensor on a toy device."""
    return ToyTensor(x.detach().clone(), start(device))
