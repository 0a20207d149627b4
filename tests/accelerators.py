"""The accelerator that a test runs on: a toy personality, or what `make test-device` has chosen."""

import os
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from tests import toy_device, toy_personalities

TOYS = {"toy-cuda": toy_personalities.Cuda, "toy-mps": toy_personalities.Mps}
CHOSEN = os.environ.get("TENSORLENS_TEST_DEVICE", "")
NAMES = [CHOSEN] if CHOSEN else list(TOYS)


@dataclass(frozen=True)
class Accelerator:
    name: str  # as a tensor's `device` prints
    kind: str

    @property
    def has_float64(self):
        return self.kind != "mps"

    @property
    def is_toy(self):
        return self.name.startswith("toy")

    def __call__(self, x):
        """Return a copy of a tensor on the device, or move a model there."""
        if not torch.is_tensor(x):
            return x._apply(self) if self.is_toy else x.to(self.name)
        moved = toy_device.to_toy(x) if self.is_toy else x.detach().to(self.name)
        return moved.requires_grad_(x.requires_grad and torch.is_grad_enabled())


def present():
    """Return the name of this machine's accelerator, or nothing."""
    return "cuda" if torch.cuda.is_available() else "mps" * torch.backends.mps.is_available()


@contextmanager
def started(name):
    if name not in TOYS:
        device = torch.empty(0, device=name).device
        yield Accelerator(str(device), device.type)
        return
    with toy_personalities.acting_as(TOYS[name]()) as personality:
        yield Accelerator(toy_device.WITH_FLOAT64, personality.kind)
