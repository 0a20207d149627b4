"""Every array library and device at hand, for the `library` fixture."""

from dataclasses import dataclass

import numpy as np
import pytest

from tests.accelerators import CHOSEN

PLACES = [CHOSEN] if CHOSEN else ["numpy", "torch", "torch-toy:0", "torch-toy:1"]


@dataclass(frozen=True)
class Library:
    name: str
    device: str = "cpu"
    has_float64: bool = True

    @classmethod
    def at(cls, place):
        return cls(*place.split("-"), has_float64=not place.endswith("toy:1"))

    def array(self, values, dtype=None):
        """Return a copy of `values` with the same bits. Skips a dtype that cannot exist here."""
        import ml_dtypes

        values = np.array(values, getattr(ml_dtypes, str(dtype), dtype), order="C")
        if self.name == "numpy":
            return values
        import torch

        from tests.toy_device import to_toy

        name = values.dtype.name
        wide = name in ("float64", "complex128")
        if not hasattr(torch, name) or name in ("int4", "uint4") or (wide and not self.has_float64):
            pytest.skip(f"{self.name} has no {name} on {self.device}")
        tensor = torch.empty(values.shape, dtype=getattr(torch, name))
        if values.size:
            raw = torch.from_numpy(values.reshape(-1).view("uint8"))
            tensor.view(-1).view(torch.uint8).copy_(raw)
        if self.device.startswith("toy"):
            return to_toy(tensor, self.device)
        try:
            return tensor.to(self.device)
        except (TypeError, RuntimeError) as refusal:
            pytest.skip(str(refusal))
