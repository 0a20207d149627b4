"""What looking costs on an accelerator, beside torch's own ways. `make test-device` runs it.

The argument names the device, and the default is the one that is present. Nothing here has a floor
yet, since it has not been measured on real hardware.
"""

from __future__ import annotations

import contextlib
import copy
import sys
from pathlib import Path

import torch
from measuring import Work, best_times

import tensorlens as tl

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests import accelerators


def finished(work: Work, device: accelerators.Accelerator) -> Work:
    def wait() -> None:
        work()
        if not device.is_toy:
            getattr(torch, device.kind).synchronize()

    return wait


def arrays(device: accelerators.Accelerator) -> dict[str, tuple[Work, Work]]:
    x = torch.randn(10**6 if device.is_toy else 5 * 10**7)
    a, b = device(x), device(torch.nextafter(x, x + 1))

    def assert_close() -> None:
        with contextlib.suppress(AssertionError):
            torch.testing.assert_close(a, b, rtol=0, atol=0)

    return {
        f"compare of {len(x):,} values, against assert_close": (
            lambda: tl.compare(a, b).summary,
            assert_close,
        ),
        "inspect, against min, max, mean and std": (
            lambda: tl.inspect(a).summary,
            lambda: [float(f()) for f in (a.min, a.max, a.mean, a.std)],
        ),
    }


def model(device: accelerators.Accelerator) -> dict[str, tuple[Work, Work]]:
    layer = torch.nn.TransformerEncoderLayer(256, 8, 1024, 0.0, batch_first=True)
    net = torch.nn.Sequential(*(copy.deepcopy(layer) for _ in range(4)))
    x = torch.randn(2 if device.is_toy else 32, 128, 256)
    wide = [copy.deepcopy(net).double(), x.double()]
    narrow = [device(net), device(x)]
    wide = list(map(device, wide)) if device.has_float64 else wide

    def step(net: torch.nn.Module, x: torch.Tensor) -> None:
        net.zero_grad()
        net(x).sin().mean().backward()

    def audit() -> None:
        result = tl.audit(step, *narrow)
        assert result.verdict == "rounding", result.summary

    name = "audit of a transformer with gradients, against a float32 and a float64 run"
    return {name: (audit, lambda: (step(*narrow), step(*wide)))}


def main(name: str) -> None:
    if not name:
        print("Left out bench_device.py: there is no accelerator.")
        return
    torch.manual_seed(0)
    with accelerators.started(name) as device:
        for label, works in (arrays(device) | model(device)).items():
            ours, theirs = best_times(*(finished(x, device) for x in works), runs=3)
            print(f"{label:76} {ours / theirs:6.2f}x the time  {ours:.4f} s and {theirs:.4f} s")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else accelerators.present())
