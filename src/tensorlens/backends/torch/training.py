"""torch's part in a guard: its backward passes, its optimizers, and quick tests of their arrays."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor

from tensorlens.arrays.backend import SavedState, TrainingListener, Update
from tensorlens.arrays.registry import is_a
from tensorlens.backends.torch import private
from tensorlens.core.trees import leaves

_KEY = "tensorlens"


def saved(x: Any) -> SavedState | None:
    if is_a(x, torch.Generator):
        return SavedState(lambda: True, partial(x.set_state, x.get_state()))
    if x.layout != torch.strided or x.is_nested or x.is_meta or x.is_quantized or 0 in x.stride():
        return None
    values = x.data  # a write to it leaves x's version alone, so x's graphs stay valid
    old = values.clone()

    def has_changed() -> bool:
        return not torch.equal(old, values) and not ((old == values) | (old != old)).all()

    def restore() -> None:
        with torch.inference_mode(values.is_inference()):
            values.copy_(old)

    return SavedState(has_changed, restore, old_values=lambda: [old])


def _dense(tensors: Sequence[Tensor]) -> list[Tensor]:
    found = (
        private.stored_values(x) if x.is_nested or x.layout != torch.strided else x for x in tensors
    )
    return [x for x in found if (x.is_floating_point() or x.is_complex()) and not x.is_meta]


def are_finite(arrays: Sequence[Tensor]) -> bool:
    """A norm is quick, but it can overflow by itself."""
    arrays = [x.float() if x.itemsize == 1 else x for x in _dense(arrays)]  # float8 has no norm
    if math.isfinite(TRAINER.length([], arrays)):
        return True
    return all(bool(each.isfinite().all()) for each in arrays)


class _Heard(threading.local):
    def __init__(self) -> None:
        self.listeners: list[TrainingListener] = []
        self.hidden: list[tuple[Tensor, Tensor | None]] = []  # the gradients of a skipped step


class TorchTrainer:
    """Its stand-ins are in place for the whole process while any thread has a listener."""

    def __init__(self) -> None:
        self._heard, self._lock, self._users = _Heard(), threading.Lock(), 0
        self._stand_ins: dict[Callable[..., Any], Callable[..., Any]] = {}
        self._originals: list[tuple[object, str, object]] = []
        self._hooks = self._before, self._after

    @contextmanager
    def hearing(self, listener: TrainingListener) -> Iterator[None]:
        self._count(1)
        self._heard.listeners.append(listener)
        try:
            yield
        finally:
            self._heard.listeners.remove(listener)
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            self._users += change
            if self._users == 0:
                for owner, name, original in self._originals:
                    setattr(owner, name, original)
                for hooks in private.optimizer_hooks():
                    hooks.pop(_KEY, None)
            elif self._users == change:
                points = {(torch.autograd, "backward"): self._backward}
                points |= {(torch.amp.GradScaler, "scale"): self._scale}  # type: ignore[dict-item]
                self._originals = [(*point, getattr(*point)) for point in points]
                for point, tell in points.items():
                    setattr(*point, self._stand_in(getattr(*point), tell))
                for hooks, hook in zip(private.optimizer_hooks(), self._hooks, strict=True):
                    hooks[_KEY] = hook

    def _stand_in(self, original: Callable[..., Any], tell: Callable[..., None]) -> Any:
        if original not in self._stand_ins:

            @wraps(original)
            def stand_in(*args: Any, **kwargs: Any) -> Any:
                if not torch.compiler.is_compiling():
                    tell(*args, *kwargs.values())
                return original(*args, **kwargs)

            self._stand_ins[original] = stand_in
        return self._stand_ins[original]

    def _backward(self, roots: object, *_: object) -> None:
        losses = _losses(roots)
        for each in self._heard.listeners:
            each.differentiates(losses)

    def _scale(self, scaler: Any, outputs: object, *_: object) -> None:
        for each in self._heard.listeners if scaler.is_enabled() else ():
            each.scales(_losses(outputs))

    def _before(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not self._heard.listeners:
            return None
        weights = [x for group in optimizer.param_groups for x in group["params"]]
        has_closure = any(map(callable, [*args[1:], *kwargs.values()]))
        weights = weights if has_closure else [x for x in weights if x.grad is not None]
        # A fused step is handed a scaler's infinite gradients, and skips them itself.
        is_own_check = has_closure or getattr(optimizer, "found_inf", None) is not None
        gradients = [] if is_own_check else [x.grad for x in weights]
        is_safe = not has_closure and weights and optimizer.state
        is_safe = is_safe or (type(optimizer) is torch.optim.SGD and not has_closure)
        update = Update(
            optimizer, weights, gradients, _safe_length(optimizer, weights) if is_safe else 0.0
        )
        if not all([each.before(update) for each in reversed(self._heard.listeners)]):  # noqa: C419
            self._heard.hidden = [(x, x.grad) for x in weights]
            for each in weights:
                each.grad = None
        return None

    def _after(self, optimizer: object, *_: object) -> None:
        if torch.compiler.is_compiling():
            return
        while self._heard.hidden:
            weight, gradient = self._heard.hidden.pop()
            weight.grad = gradient
        for each in reversed(self._heard.listeners):
            each.after(optimizer)

    def is_optimizer(self, x: object) -> bool:
        return is_a(x, torch.optim.Optimizer)

    def has_gradient(self, x: Any) -> bool:
        return is_a(x, Tensor) and x.is_leaf and x.requires_grad

    def written_by(self, optimizer: Any) -> list[Tensor]:
        weights = [x for group in optimizer.param_groups for x in group["params"]]
        return [*weights, *(x for x in leaves(list(optimizer.state.values())) if is_a(x, Tensor))]

    def tables(self, optimizer: Any) -> list[dict[Any, Any]]:
        return [optimizer.state, *optimizer.state.values()]

    def length(self, gradients: Sequence[Tensor], others: Sequence[Tensor]) -> float:
        with torch.no_grad():
            first, second = _dense(gradients), _dense(others)
            if not first and not second:
                return 0.0
            found = private.norms(first + second)
            device = found[0].device
            if any(x.device != device for x in found):
                found = [x.to(device) for x in found]
            sizes = torch.stack(tuple(found)).tolist()
        return float(
            max(sizes[: len(first)], default=0.0) if math.isfinite(sum(sizes)) else math.inf
        )

    def version(self, array: Tensor) -> object:
        is_plain = array.layout == torch.strided and not array.is_nested
        return (array.data_ptr(), array.numel(), private.version(array)) if is_plain else object()


def _losses(roots: object) -> list[Tensor]:
    return [x.detach() for x in leaves(roots) if is_a(x, Tensor) and x.numel() == 1]


def _safe_length(optimizer: Any, weights: list[Tensor]) -> float:
    """torch's own steps multiply the gradient by a setting or by itself, and divide by `eps`."""
    if not type(optimizer).__module__.startswith("torch.optim"):
        return 0.0
    room = math.sqrt(min((torch.finfo(x).max for x in {x.dtype for x in weights}), default=0.0))
    largest = 1.0
    for group in optimizer.param_groups:
        for name, value in group.items():
            if name == "eps" and type(value) in (int, float):
                if not value * room > 1:
                    return 0.0
            elif type(value) in (int, float) and not abs(value) <= largest:
                largest = abs(value)
    return room / largest if largest < room else 0.0


TRAINER = TorchTrainer()
