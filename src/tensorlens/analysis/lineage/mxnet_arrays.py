"""MXNet's part in lineage."""

from __future__ import annotations

from typing import Any

import mxnet as mx
import numpy as np

from tensorlens.analysis.lineage.libraries import Held
from tensorlens.arrays import HOST, leaves
from tensorlens.backends.mxnet.arrays import device_of
from tensorlens.backends.mxnet.chunks import from_host
from tensorlens.backends.mxnet.places import place_of


def hold(array: Any) -> Held | None:
    place = place_of(array)
    return Held(array, place.number, device_of(array), place) if place else None


def converted(array: Any, dtype: str, device: str | None = None) -> Any:
    if not isinstance(array, mx.nd.NDArray):
        return from_host(np.asarray(array).astype(dtype), mx.cpu())
    with mx.autograd.pause():
        copy = array.astype(dtype)
        return copy.as_in_context(_context(device)) if device else copy


def _context(device: str) -> Any:
    kind, _, number = device.rstrip(")").partition("(")
    return mx.Context(kind, int(number or 0))


def _spelling(device: str) -> str:
    return "mx.cpu()" if device == HOST else f"mx.{device}"


def is_dtype(value: Any) -> bool:
    return False  # it uses numpy's


def conversion(dtype: str | None, device: str | None) -> str:
    cast = f'.astype("{dtype}")' if dtype else ""
    return cast + (f".as_in_context({_spelling(device)})" if device else "")


def reassignment(name: str, array: Any, method: str) -> str:
    return f"{name} = {name}{method}" + ("" if array.grad is None else f"; {name}.attach_grad()")


def model_conversion(name: str, dtype: str | None, device: str | None) -> str:
    if device:
        return f"{name}.collect_params().reset_ctx({_spelling(device)})"
    return f'{name}.cast("{dtype}")  # in place: it returns None'


def weights_of(model: Any) -> list[Any]:
    return list(leaves(model).values()) if isinstance(model, mx.gluon.Block) else []
