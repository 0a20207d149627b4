"""What an audit costs, as a ratio to a float32 run plus a float64 run of the same code."""

import copy
import sys

import numpy as np
import torch
from measuring import seconds
from pretrained import Model, image_model, language_model

import tensorlens as tl

RUNS = 2
LOOP_STEPS = 50_000


def time_model(title, model):
    inputs = model.inputs.double() if model.inputs.is_floating_point() else model.inputs
    wide = Model(copy.deepcopy(model.net).double(), inputs, model.labels)
    for task in ("logits", "gradients"):
        narrow_run, wide_run = getattr(model, task), getattr(wide, task)
        rounds = [
            (
                seconds(narrow_run, model.inputs),
                seconds(wide_run, inputs),
                seconds(tl.audit, narrow_run, model.inputs),
            )
            for _ in range(RUNS)
        ]
        narrow, double, audit = map(min, zip(*rounds, strict=True))
        print(
            f"{title}, {task}: float32 {narrow:.2f} s, float64 {double:.2f} s, "
            f"audit {audit:.2f} s, ratio {audit / (narrow + double):.1f}"
        )


def add_up(total, term):
    for _ in range(LOOP_STEPS):
        total = total + term
    return total


def time_loop(title, total, term):
    plain, audit = seconds(add_up, total, term), seconds(tl.audit, add_up, total, term)
    each = audit / LOOP_STEPS * 1e6
    print(f"an addition of {title}: audit {each:.0f} µs, {audit / plain:.0f} times plain")


if __name__ == "__main__":
    parts = sys.argv[1:] or ["models", "loops"]
    if "models" in parts:
        time_model("distilgpt2, 4 x 128 tokens", language_model("distilbert/distilgpt2", 4, 128))
        time_model("resnet-50, 2 images", image_model("microsoft/resnet-50", 2))
    if "loops" in parts:
        time_loop("numpy scalars", np.float32(0), np.float32(0.1))
        time_loop("0-d tensors", torch.zeros(()), torch.tensor(0.1))
