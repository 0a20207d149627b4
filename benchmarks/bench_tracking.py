"""What tracking costs, as a ratio to the same code untracked. Fails if distilgpt2 exceeds 1.3."""

import sys

import numpy as np
import torch
from measuring import best_times
from pretrained import language_model

import tensorlens as tl

RUNS = 7
LOOP_STEPS = 20_000
MOST_FOR_A_FORWARD_PASS = 1.3


def best_of(work, *args):
    """Return the best time untracked and tracked."""
    tracked = tl.track(work)
    return best_times(lambda: work(*args), lambda: tracked(*args), runs=RUNS)


def time_model(title, work, inputs):
    plain, tracked = best_of(work, inputs)
    print(f"{title}: plain {plain:.2f} s, tracked {tracked:.2f} s, ratio {tracked / plain:.2f}")
    return tracked / plain


def add_up(total, term):
    for _ in range(LOOP_STEPS):
        total = total + term
    return total


def time_loop(title, total, term):
    plain, tracked = (1e6 * each / LOOP_STEPS for each in best_of(add_up, total, term))
    print(f"adding {title}: plain {plain:.2f} us, tracked {tracked:.1f} us, {tracked / plain:.0f}x")


if __name__ == "__main__":
    time_loop("Python ints", 0, 1)
    time_loop("Python floats", 0.0, 0.1)
    time_loop("numpy arrays of 4", np.zeros(4), np.ones(4))
    time_loop("tensors of 4", torch.zeros(4), torch.ones(4))
    model = language_model("distilbert/distilgpt2", 8, 128)
    ratio = time_model("distilgpt2, 8 x 128 tokens", model.logits, model.inputs)
    under_autocast = torch.autocast("cpu", torch.bfloat16)(model.logits)
    time_model("the same under bfloat16 autocast", under_autocast, model.inputs)
    sys.exit(ratio > MOST_FOR_A_FORWARD_PASS)
