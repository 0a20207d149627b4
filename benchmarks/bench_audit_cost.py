"""What an audit of a model costs, as a ratio to a float32 run plus a float64 run of it."""

import copy
import sys
from functools import partial

from measuring import best_times, report
from pretrained import Model, image_model, language_model

import tensorlens as tl

RUNS = 3
SMALL, LARGE = {"gradients": 3.5}, {"logits": 2.5, "gradients": 2.5}  # the most, for each task
PARTS = {
    "short": ("distilgpt2, 2 x 24 tokens", language_model, ("distilbert/distilgpt2", 2, 24), SMALL),
    "long": (
        "distilgpt2, 4 x 128 tokens",
        language_model,
        ("distilbert/distilgpt2", 4, 128),
        LARGE,
    ),
    "images": ("resnet-50, 2 images", image_model, ("microsoft/resnet-50", 2), LARGE),
}


def audited(run, inputs):
    assert tl.audit(run, inputs).verdict == "rounding"


def figures(title, load, arguments, targets):
    model = load(*arguments)
    inputs = model.inputs.double() if model.inputs.is_floating_point() else model.inputs
    wide = Model(copy.deepcopy(model.net).double(), inputs, model.labels)
    for task, target in targets.items():
        run = getattr(model, task)
        works = partial(run, model.inputs), partial(getattr(wide, task), inputs)
        narrow, double, audit = best_times(*works, partial(audited, run, model.inputs), runs=RUNS)
        detail = f"{audit:.2f} s against {narrow:.2f} + {double:.2f}"
        yield f"{title}, {task}", audit / (narrow + double), "<=", target, detail


if __name__ == "__main__":
    parts = [each for each in sys.argv[1:] if each in PARTS] or PARTS
    sys.exit(report(figure for part in parts for figure in figures(*PARTS[part])))
